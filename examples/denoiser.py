"""Train a denoiser that cannot amplify a change, and use it to deblur a photograph.

    python examples/denoiser.py cifar10/

The argument is any set of colour images that `klc.data.load` takes. Without it, a short run learns
from patches of scikit-learn's two sample photographs. Writes `deblurring.png`.
"""

import sys

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import layers
from matplotlib import cbook
from scipy import ndimage
from sklearn import datasets
from sklearn.feature_extraction.image import extract_patches_2d

import keras_lipconv as klc

random = np.random.default_rng(0)


def noisy(images: np.ndarray, deviation: float = 25 / 255) -> np.ndarray:
    return (images + random.normal(0, deviation, images.shape)).astype("float32")


def psnr(images: np.ndarray, truth: np.ndarray) -> float:
    return -10 * np.log10(np.mean((images - truth) ** 2))


def blur(image: np.ndarray) -> np.ndarray:
    """It is its own adjoint, and its norm is 1."""
    return ndimage.gaussian_filter(image, (0, 1.6, 1.6, 0), mode="wrap")


def unet(x: keras.KerasTensor, depth: int, width: int = 16) -> keras.KerasTensor:
    x = layers.Conv2D(width, 3, 1, "same", activation="relu")(x)
    if not depth:
        return x
    below = unet(layers.Conv2D(2 * width, 3, 2, "same", activation="relu")(x), depth - 1, 2 * width)
    x = layers.Concatenate()([x, layers.Conv2DTranspose(width, 2, 2)(below)])
    return layers.Conv2D(width, 3, 1, "same", activation="relu")(x)


if full := __name__ == "__main__" and len(sys.argv) > 1:
    data = klc.data.load(sys.argv[1], image_size=32)
    train, test = (random.permutation(part.arrays()[0])[:5000] for part in (data.train, data.test))
else:
    train, test = (
        extract_patches_2d(photo / 255, (16, 16), max_patches=600, random_state=0)
        for photo in datasets.load_sample_images().images
    )
epochs, steps, side = (8, 300, 256) if full else (2, 20, 64)
photo = plt.imread(cbook.get_sample_data("grace_hopper.jpg")) / 255
photo = photo[None, 80 : 80 + side, 130 : 130 + side]
blurred = noisy(blur(photo), 0.01)

keras.utils.set_random_seed(0)
x = keras.Input((None, None, 3))
stock = keras.Model(x, x + layers.Dense(3)(unet(x - 0.5, 2)))
# With 0.999 this mean is a contraction even after rounding, so the iteration below has one limit.
ours = keras.Model(x, (x + 0.999 * klc.models.LipUNet(1, width=32, classes=3)(x) + 0.5) / 2)

figure, panels = plt.subplots(1, 4, figsize=(12, 3.3), layout="constrained")
shown = {"blurred": blurred}
for name, model, rate in (("U-Net", stock, 0.003), ("LipUNet", ours, 0.01)):
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs * len(train) // 16)
    model.compile(keras.optimizers.Adam(schedule), "mse")
    for _ in range(epochs):
        model.fit(noisy(train), train, batch_size=16, verbose=0)
    found = klc.certification.certify_regression(model, noisy(test), test, epsilon=0.5)

    # Plug and play: a gradient step towards the data, then a part of the denoiser's change.
    image, moves = blurred, []
    for _ in range(steps):
        fitted = image - 1.8 * blur(blur(image) - blurred)
        last, image = image, fitted + 0.05 * (model.predict_on_batch(fitted) - fitted)
        moves.append(np.linalg.norm(image - last))
    shown[name] = image
    panels[3].semilogy(moves, label=name)
    print(
        f"{name}: {-20 * np.log10(found.rmse):.2f} dB denoised, "
        f"{-20 * np.log10(found.certified_rmse):.2f} certified, bound {found.lipschitz_bound:.5g}; "
        f"deblurred from {psnr(blurred, photo):.2f} to {psnr(image, photo):.2f} dB, "
        f"last step {moves[-1]:.1e}"
    )

for panel, (name, image) in zip(panels, shown.items(), strict=False):
    panel.imshow(image[0].clip(0, 1))
    panel.set(title=f"{name}, {psnr(image, photo):.1f} dB", xticks=[], yticks=[])
panels[3].set(xlabel="iteration", ylabel="length of the step")
panels[3].legend()
figure.savefig("deblurring.png", dpi=70)
plt.close()
