"""Random hand-written code: bare ops, custom layers, branches and nesting."""

import keras
import numpy as np
from keras import layers, ops

from keras_lipconv import layers as own
from keras_lipconv.certification.rules.activations import SLOPES
from tests.random_graphs.layers import changes_shape, keeps_shape


class Custom(keras.Layer):
    """`function(x, *parts)`, with no config, as most people's own layers have none."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, list(parts)

    def call(self, x):
        return self.function(x, *self.parts)


class CustomModel(keras.Model):
    def __init__(self, *parts):
        super().__init__()
        self.parts = list(parts)

    def call(self, x, training=None):
        for part in self.parts:
            x = part(x)
        return x


class Weighted(keras.Layer):
    """`function(x, weight)`."""

    def __init__(self, function, shape):
        super().__init__()
        self.function, self.weight = function, self.add_weight(shape)

    def call(self, x):
        return self.function(x, self.weight)


class LouderDense(layers.Dense):
    def call(self, x):
        return 3 * super().call(x)


def _bare(dice, x):
    """A function of `keras.ops` alone, from images to images."""
    _, height, width, channels = x.shape
    axis, number, cut = dice.up_to(3), float(dice.numbers()), dice.up_to(channels)
    name = dice.pick(*sorted(set(SLOPES) - {"mish", "hard_silu", "linear"}))
    picks = dice.random.integers(x.shape[axis], size=dice.up_to(4)).tolist()
    step, join = dice.pick(2, -1), dice.pick(ops.maximum, ops.minimum, ops.subtract, ops.add)
    mode = dice.pick("constant", "symmetric")
    reduce = dice.pick(ops.sum, ops.mean, ops.max, ops.min, ops.logsumexp)
    unary = dice.pick(ops.abs, ops.negative, ops.sin, ops.cos, ops.stop_gradient, ops.sort)
    return dice.pick(
        lambda x: x / number - 1,
        lambda x: 1 - number * x,
        lambda x: join(x, number),
        lambda x: join(x, ops.flip(x, axis)),
        lambda x: join(x, ops.mean(x, axis, keepdims=True)),
        lambda x: getattr(keras.activations, name)(x),
        lambda x: ops.leaky_relu(ops.elu(x, 2.0), abs(number)),
        lambda x: ops.gelu(ops.clip(x, -2, 2)),
        lambda x: ops.log_softmax(x, axis),
        lambda x: unary(x),
        lambda x: reduce(x, axis, keepdims=True),
        lambda x: ops.expand_dims(reduce(x, (1, 2)), (1, 2)),
        lambda x: x[:, ::step, :, :cut],
        lambda x: x[..., -1][..., None],
        lambda x: ops.take(x, picks, axis),
        lambda x: ops.roll(ops.transpose(x, (0, 2, 1, 3)), 1, axis),
        lambda x: ops.repeat(x, 2, axis) + ops.tile(x, [1 + (a == axis) for a in range(4)]),
        lambda x: ops.pad(x, [(0, 0), (1, 0), (0, 1), (0, 0)], mode),
        lambda x: ops.reshape(x, (-1, width, 1, height * channels)),
        lambda x: ops.concatenate([x[..., :cut], number * x[..., cut - 1 :]], -1),
        lambda x: ops.concatenate([x, ops.zeros_like(x)], axis),
        lambda x: ops.stack(ops.unstack(x, axis=axis)[::-1], 1),
        lambda x: ops.max_pool(x, 2, 1, "same") - ops.average_pool(x, 2, 1, "same"),
        lambda x: ops.cast(ops.cast(x, "float32") * number, x.dtype),
    )


def _in_call(dice, x):
    """A layer whose code runs on real tensors, but not as it stands on symbolic ones."""
    channels, row = x.shape[-1], dice.numbers(x.shape[-1]).astype("float32")
    pixels = x.shape[1] * x.shape[2]
    makers = [
        lambda: Weighted(lambda x, w: w * x + w, (channels,)),
        lambda: Weighted(lambda x, w: ops.sigmoid(w) * x + (1 - ops.sigmoid(w)) * abs(x), ()),
        lambda: Weighted(lambda x, w: ops.matmul(x, ops.transpose(w)), (dice.up_to(3), channels)),
        lambda: Weighted(lambda x, w: ops.matmul(w, x), (2, x.shape[2])),
        lambda: Weighted(lambda x, w: ops.einsum("bhwc,hc->bhw", x, w)[..., None], x.shape[1::2]),
        lambda: Weighted(lambda x, w: ops.conv(x, w, padding="same"), (2, 3, channels, 2)),
        lambda: Custom(lambda x: ops.convert_to_tensor(row, x.dtype) - x),
        lambda: Custom(lambda x: ops.reshape(x, (ops.shape(x)[0], 1, pixels, channels))),
        lambda: Custom(lambda x: keras.activations.mish(x) + keras.activations.hard_silu(x)),
        lambda: LouderDense(dice.up_to(3), activation=dice.pick(None, "relu")),
    ]
    return dice.pick(*makers)()


def _halves(dice, x):
    """The halves of a split, each through a layer or sorted in pairs, and joined again."""
    if x.shape[-1] % 2:
        return Custom(lambda x, part: 0.5 * (x + part(x)), keeps_shape(dice, x))
    half = keras.Input((*x.shape[1:3], x.shape[-1] // 2))
    join = dice.pick(ops.maximum, ops.minimum, ops.add)

    def apart(x, first, second):
        a, b = ops.split(x, 2, -1)
        return ops.concatenate([second(b), first(a)], -1)

    def paired(x, first, second):
        a, b = ops.split(x, 2, -1)
        return ops.concatenate([first(ops.maximum(a, b)), second(join(a, b))], -1)

    parts = [dice.pick(layers.Identity(), keeps_shape(dice, half)) for _ in range(2)]
    return Custom(dice.pick(apart, paired), *parts)


def _linear_run(dice, x):
    channels = x.shape[-1]
    makers = [
        lambda: layers.Conv2D(channels, dice.up_to(3), padding="same"),
        lambda: layers.Conv2D(channels, 2, padding="same", groups=channels),
        lambda: layers.Conv2DTranspose(channels, 2, padding="same"),
        lambda: own.COCKConv2D(channels, k=dice.up_to(9)),
        lambda: layers.BatchNormalization(dice.pick(-1, -1, 1)),
        lambda: layers.BatchNormalization(),
        lambda: layers.Dense(channels),
        lambda: layers.Rescaling(dice.numbers(channels).tolist()),
    ]
    return keras.Sequential([dice.pick(*makers)() for _ in range(1 + dice.up_to(3))])


def _graph(function, x):
    inner = keras.Input(x.shape[1:], dtype=x.dtype)
    return keras.Model(inner, function(inner))


def _merge(dice, x):
    merge = dice.pick(
        *(layers.Add, layers.Subtract, layers.Average, layers.Maximum, layers.Minimum),
        *(layers.Concatenate, own.ConvexResidual, own.CropConcatenate),
    )
    other = dice.pick(layers.Identity(), keeps_shape(dice, x))
    if merge in (layers.Add, layers.Maximum, layers.Average) and dice.chance(0.5):
        other = layers.GlobalMaxPooling2D(keepdims=True)
    parts, merge = (other, keeps_shape(dice, x)), merge()
    if dice.chance(0.5):
        return _graph(lambda x: merge([part(x) for part in parts]), x)
    return Custom(lambda x, merge, *parts: merge([part(x) for part in parts]), merge, *parts)


def block(dice, x):
    """Return a layer or a function of `keras.ops` that takes images like `x` to images."""
    makers = [
        *(lambda: changes_shape(dice, x),) * 3,
        *(lambda: keeps_shape(dice, x),) * 2,
        *(lambda: _bare(dice, x),) * 2,
        lambda: dice.pick(layers.Lambda, Custom)(_bare(dice, x)),
        lambda: _in_call(dice, x),
        lambda: _halves(dice, x),
        lambda: _linear_run(dice, x),
        lambda: _merge(dice, x),
        lambda: Custom(lambda x, part: part(part(x)), keeps_shape(dice, x)),
        lambda: dice.pick(CustomModel, lambda part: _graph(part, x))(as_layer(block(dice, x))),
    ]
    return dice.pick(*makers)()


def as_layer(part):
    return part if isinstance(part, keras.Layer) else layers.Lambda(part)


def long_sum(dice, x):
    """Return a layer that sums a large image down to one pixel."""
    size = int(np.prod(x.shape[1:3]))
    makers = [
        lambda: layers.GlobalAveragePooling2D(keepdims=True),
        lambda: layers.GlobalAveragePooling2D(keepdims=True),
        lambda: layers.AveragePooling2D(x.shape[1:3]),
        lambda: own.L2NormPooling2D(x.shape[1:3]),
        lambda: Custom(lambda x: ops.sum(x, (1, 2), keepdims=True) / size),
        lambda: layers.Conv2D(2, x.shape[1:3], name="long"),
        lambda: keras.Sequential(
            [layers.Flatten(), layers.Dense(3, name="long"), layers.Reshape((1, 1, 3))]
        ),
    ]
    return dice.pick(*makers)()
