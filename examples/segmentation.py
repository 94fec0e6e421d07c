"""Segment cells with `LipUNet`, beside a stock U-Net, and certify every pixel.

    python examples/segmentation.py "Dataset 1/*.bmp" "Dataset 1/*.png"

The arguments are the images and their masks: two folders, or two patterns. Without them, it makes
up small pictures of cells. Writes `segmentation.png`.
"""

import sys

import keras
import numpy as np
from keras import layers

import keras_lipconv as klc

# What `load_masks` gives the pixels that belong to no class.
VOID = 255


def made_up(count: int) -> klc.data.MaskedImages:
    random = np.random.default_rng(0)
    offsets = np.indices((16, 16)) - random.uniform(5, 11, (count, 2, 1, 1))
    masks = 2 - np.digitize(np.linalg.norm(offsets, axis=1), (2.5, 5))
    colours = np.array([[0.9, 0.9, 0.7], [0.8, 0.5, 0.6], [0.3, 0.1, 0.5]])
    images = (colours[masks] + random.normal(0, 0.05, (*masks.shape, 3))).clip(0, 1)
    return klc.data.MaskedImages(images, masks, tuple(map(str, range(count))), (0, 1, 2))


def unet(x: keras.KerasTensor, depth: int, width: int = 16) -> keras.KerasTensor:
    x = layers.Conv2D(width, 3, 1, "same", activation="relu")(x)
    if not depth:
        return x
    below = unet(layers.Conv2D(2 * width, 3, 2, "same", activation="relu")(x), depth - 1, 2 * width)
    x = layers.Concatenate()([x, layers.Conv2DTranspose(width, 2, 2)(below)])
    return layers.Conv2D(width, 3, 1, "same", activation="relu")(x)


paths = sys.argv[1:] if __name__ == "__main__" else []
data = klc.data.load_masks(*paths, image_size=64) if paths else made_up(100)
train, test = data.hold_out(0.2)
depth = 3 if paths else 1
epochs = 30 if paths else 5
classes = len(data.values)

keras.utils.set_random_seed(0)
inputs = keras.Input(data.images.shape[1:])
stock = keras.Model(inputs, layers.Dense(classes)(unet(inputs - 0.5, depth)))
ours = klc.models.LipUNet(depth, input_shape=data.images.shape[1:], classes=classes)

for name, model, rate, temperature in (("U-Net", stock, 0.002, 1), ("LipUNet", ours, 0.01, 0.02)):
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs * len(train.files) // 8)
    loss = klc.losses.TemperatureCrossEntropy(temperature, ignore_class=VOID)
    model.compile(keras.optimizers.Adam(schedule), loss)
    model.fit(train.images, train.masks, batch_size=8, epochs=epochs, verbose=0)
    found = klc.certification.certify_segmentation(
        model, test.images, test.masks, epsilon=0.5, ignore_class=VOID
    )
    print(
        f"{name}: {found.accuracy:.1%} of pixels right, {found.certified_accuracy:.1%} certified; "
        f"mean IoU {np.nanmean(found.iou):.1%}, {np.nanmean(found.certified_iou):.1%} certified; "
        f"bound {found.lipschitz_bound:,.2f}, {model.count_params():,} weights"
    )
found.plot(test.images, "segmentation.png")
