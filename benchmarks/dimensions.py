"""Forward plus backward of layers that are built or traced without a size, as ratios."""

import keras
import tensorflow as tf

from benchmarks import harness
from keras_lipconv import layers

stock = keras.layers
# By name: the batch's shape, our layer and Keras's.
CASES = {
    "3-D, 16^3 x 32": (
        (8, 16, 16, 16, 32),
        lambda: layers.COCKConv3D(32),
        lambda: stock.Conv3D(32, 3, padding="same"),
    ),
    "1-D, 1,024 x 64, kernel 9": (
        (64, 1024, 64),
        lambda: layers.COCKConv1D(64, 9),
        lambda: stock.Conv1D(64, 9, padding="same"),
    ),
    "transposed, 16^2 x 128 to 32^2 x 32": (
        (128, 16, 16, 128),
        lambda: layers.COCKConv2DTranspose(32, strides=2),
        lambda: stock.Conv2DTranspose(32, 3, 2, "same"),
    ),
    "transposed, 16^2 x 64 to 32^2 x 64": (
        (128, 16, 16, 64),
        lambda: layers.COCKConv2DTranspose(64, strides=2),
        lambda: stock.Conv2DTranspose(64, 3, 2, "same"),
    ),
    "2-D, 32^2 x 32": (
        (128, 32, 32, 32),
        lambda: layers.COCKConv2D(32),
        lambda: stock.Conv2D(32, 3, padding="same"),
    ),
}


def step(layer: keras.Layer, shape: tuple[int, ...], is_open: bool = False) -> harness.Pass:
    """Return a compiled pass with all gradients, whose graph may leave the size open."""
    x = tf.constant(harness.images(*shape))
    upstream = tf.random.normal(layer(x).shape)
    specs = [
        tf.TensorSpec((*[None] * (t.ndim - 1), t.shape[-1]) if is_open else t.shape)
        for t in (x, upstream)
    ]

    @tf.function(autograph=False, input_signature=specs)
    def run(x: tf.Tensor, upstream: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        return y, tape.gradient(y, [x, *layer.trainable_weights], upstream)

    return lambda: run(x, upstream)


def main() -> None:
    rows = []
    for name, (shape, ours, _) in CASES.items():
        free = ours()
        free.build((*[None] * (len(shape) - 1), shape[-1]))
        steps = {
            "ours": step(ours(), shape),
            "free": step(free, shape),
            "open": step(free, shape, True),
        }
        ms = harness.in_turns(steps, rounds=9)
        ratios = ms["free"] / ms["ours"], ms["open"] / ms["ours"]
        rows.append([name, f"{ms['ours']:.0f}", *(f"{ratio:.2f}" for ratio in ratios)])
    header = ["layer", "ms", "size-free to fixed", "open graph to fixed"]
    print(harness.markdown(header, rows))


if __name__ == "__main__":
    main()
