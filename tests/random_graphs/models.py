"""Whole random classifiers: an input, a dtype policy, blocks and a head."""

import dataclasses
import math

import keras
import numpy as np
from keras import layers, ops

from keras_lipconv import layers as own
from tests.oracles import BACKEND, array
from tests.random_graphs import code
from tests.random_graphs.layers import Dice

# JAX compiles for each batch size, so all checks use that of the product's own.
BATCH = 11
NARROW = ("mixed_float16", "mixed_bfloat16", "float16", "bfloat16")
POLICIES = ("float32",) * 7 + NARROW + (("float64",) if BACKEND == "tensorflow" else ())


@dataclasses.dataclass
class Case:
    """A model with samples for it.

    Attributes:
        model: As its user has it.
        exact: The same code and weights in float32, if `model` has 16 bits; else `model` itself.
        x: Samples.
        threshold: The single output above which the class is 1.
        squashed: Whether the outputs are probabilities, which tie where their logits do not.
        may_refuse: Whether the model holds something that has no bound.
        policy: Its dtype policy.
    """

    model: keras.Model
    exact: keras.Model
    x: np.ndarray
    threshold: float = 0.0
    squashed: bool = False
    may_refuse: bool = False
    policy: str = "float32"


def _head(dice, case):
    kind = dice.pick(
        *["flat"] * 4, "linear", "linear", "softmax", "sigmoid", "one", "one", "smooth"
    )
    flat = layers.Flatten()
    if kind == "flat":
        return [flat]
    if kind == "linear":
        return [flat, dice.pick(layers.Dense, own.OrthogonalDense, own.UnitRowDense)(3)]
    if kind == "smooth":
        stock = [layers.Dense(4, "softplus"), layers.Dense(dice.up_to(3))]
        return [flat, *dice.pick(stock, [own.SmoothHead(3, 4)])]
    case.squashed = True
    if kind == "softmax":
        return dice.pick(
            [flat, layers.Dense(3, "softmax")],
            [flat, layers.Dense(2), layers.Softmax(), layers.Flatten()],
            [flat, layers.Dense(3), lambda x: ops.log_softmax(x)],
            [
                *(flat, layers.Dense(6, "softmax"), layers.Reshape((2, 3))),
                *(layers.Permute((2, 1)), layers.Flatten()),
            ],
        )
    if kind == "sigmoid":
        case.threshold = 0.5
        return dice.pick(
            [flat, layers.Dense(1, "sigmoid")],
            [flat, layers.Dense(1, "sigmoid"), layers.Flatten()],
            [flat, layers.Dense(1), ops.sigmoid, layers.Reshape((1,)), layers.Dropout(0.5)],
            [layers.Conv2D(1, 1, activation="sigmoid"), layers.GlobalAveragePooling2D()],
            [flat, layers.Dense(2, "softmax"), lambda x: x[:, 1:]],
            [flat, layers.Dense(1, "hard_sigmoid")],
            [flat, layers.Dense(1, "tanh"), layers.Rescaling(0.5, 0.5)],
        )
    return dice.pick(
        [flat, layers.Dense(1)],
        [flat, layers.Dense(1, "tanh")],
        [flat, layers.Dense(1), lambda x: ops.squeeze(x, -1)],
    )


def _from_integers(dice, case):
    scale = layers.Rescaling(1 / 128)
    starts = [
        [scale],
        [layers.RandomFlip(), layers.Resizing(2, 2), scale],
        [lambda x: x / 128],
        [layers.Permute((2, 1, 3)), code.Custom(lambda x: ops.cast(x, "float32") / 128)],
        [layers.Resizing(2, 2), scale],
        [lambda x: x + x, scale],
    ]
    index = dice.up_to(len(starts)) - 1
    case.may_refuse = index >= 4
    return starts[index]


def _build(seed, policy=None):
    dice = Dice(seed)
    case = Case(None, None, None, policy=dice.pick(*POLICIES))
    keras.config.set_dtype_policy(policy or case.policy)
    start = dice.pick(*["floats"] * 9, "integers", "long")
    form = dice.pick("functional", "functional", "sequential", "subclass")
    shape = (dice.up_to(7), dice.up_to(7), dice.up_to(4))
    if start == "long":
        shape = (dice.pick(40, 96, 160),) * 2 + (2,)
    dtype = "uint8" if start == "integers" else "float64" if case.policy == "float64" else "float32"
    x = inputs = keras.Input(shape, dtype=dtype)
    parts = []

    def add(*more):
        nonlocal x
        for part in more:
            parts.append(part if form == "functional" else code.as_layer(part))
            x = parts[-1](x)

    if start == "integers":
        form = form.replace("subclass", "sequential")
        add(*_from_integers(dice, case))
    elif start == "long":
        add(code.long_sum(dice, x))
    # Short models come close to their bounds, which is where a wrong rule shows.
    for _ in range(dice.pick(*((1, 1, 2, 3, 4) if start == "floats" else (0, 0, 1, 2)))):
        if math.prod(x.shape[1:]) <= 200:
            add(code.block(dice, x))
    if dice.chance(0.01):
        case.may_refuse = True
        add(code.Custom(lambda x, part: part(x, training=True), layers.BatchNormalization()))
    elif dice.chance(0.01) and form == "functional":
        case.may_refuse = True
        x = layers.BatchNormalization()(x, training=True)
    add(*_head(dice, case))
    if form == "functional":
        case.model = keras.Model(inputs, x)
    else:
        is_subclass = form == "subclass"
        case.model = code.CustomModel(*parts) if is_subclass else keras.Sequential([inputs, *parts])
    if start == "integers":
        case.x = dice.random.integers(256, size=(BATCH, *shape)).astype("uint8")
    elif start == "long":  # Equal terms round alike, so flat images are the worst.
        case.x = np.broadcast_to(dice.random.random((BATCH, 1, 1, 2)), (BATCH, *shape)).astype(
            dtype
        )
    else:
        case.x = dice.random.normal(size=(BATCH, *shape)).astype(dtype)
    case.model(case.x)  # This builds the layers that are used as activations.
    _draw_weights(dice, case.model)
    # A block may end in a softmax or a sigmoid, which a flat head leaves at the end.
    y = array(case.model(case.x)).reshape(BATCH, -1)
    with np.errstate(over="ignore"):
        logs = np.allclose(np.exp(y).sum(1), 1, atol=1e-5)
    case.squashed |= y.shape[1] > 1 and (logs or bool(((y > 0) & (y < 1)).all()))
    return case


def _draw_weights(dice, model):
    sign = dice.pick(np.abs, np.positive)  # Taps of one sign add up, as the bounds fear.
    for weight in model.weights:
        value = sign(dice.random.normal(size=weight.shape))
        if "variance" in weight.name:
            value = np.abs(value) ** 3 + 0.01
        elif "long/kernel" in weight.path:
            periodic = np.resize(value.ravel()[: 2 * value.shape[-1]], value.shape)
            value = dice.pick(periodic / value.size, value / math.sqrt(value.size))
        elif weight.name == "factors" and dice.chance(0.3):
            value *= 0.01
        weight.assign(value)


def random_case(seed):
    """Return a small classifier with random weights, and samples for it."""
    try:
        case = _build(seed)
        case.exact = case.model
        if case.policy in NARROW:
            case.exact = _build(seed, "float32").model
            for ours, theirs in zip(case.exact.weights, case.model.weights, strict=True):
                ours.assign(ops.cast(theirs.value, ours.dtype))
        return case
    finally:
        keras.config.set_dtype_policy("float32")
