"""Draw the pictures of the README and of Concepts: `python docs/drawings.py`."""

import io
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook
from PIL import Image, ImageOps

import keras_lipconv as klc

PICTURES = Path(__file__).parent / "pictures"
BARE = {"xticks": [], "yticks": []}
BLUE, RED = "#0072b2", "#d55e00"
plt.rcParams |= {"figure.constrained_layout.use": True, "font.size": 10}
plt.rcParams |= {"axes.titlesize": 10, "axes.spines.top": False, "axes.spines.right": False}


def save(name: str) -> None:
    plt.savefig(PICTURES / f"{name}.png", dpi=100, bbox_inches="tight")
    plt.close()


def trained(data: klc.data.ImageData, **options: object) -> keras.Model:
    options = {"width": 16, "epochs": 15, "augment": "none", "verbose": False, **options}
    return klc.train("widelipnet-3", data, **options).model


def ordinary(data: klc.data.ImageData) -> keras.Model:
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8, 8, 1))])
    for filters, strides in ((16, 1), (32, 2), (32, 1), (64, 2)):
        model.add(keras.layers.Conv2D(filters, 3, strides, "same", activation="relu"))
    model.add(keras.layers.Flatten())
    model.add(keras.layers.Dense(10))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*data.train.arrays(), epochs=15, verbose=0)
    return model


def radius(model: keras.Model, x: np.ndarray) -> None:
    """The test digit of median radius, under attacks of growing size."""
    radii = klc.certify(model, x).radii
    index = np.argsort(radii)[len(x) // 2]
    own, attacker = radii[index], klc.attacks.Attacker(model)
    sizes = own * np.array([0, 0.5, 0.99, 1.6, 2.2])
    found = attacker.pgd_l2(x[[index] * len(sizes)], None, sizes, clip=None)
    classes = attacker.predict(found)
    _, panels = plt.subplot_mosaic("01234;aaaaa", figsize=(8, 2.9), height_ratios=(3, 1))
    for number, (image, size, answer) in enumerate(zip(found, sizes, classes, strict=True)):
        panels[str(number)].imshow(image, "gray_r", vmin=0, vmax=1)
        panels[str(number)].set(**BARE, xlabel=f"changed by {size:.2f}" if size else "original")
        colour = BLUE if answer == classes[0] else RED
        panels[str(number)].set_title(f"read as {answer}", color=colour, weight="bold")
        panels[str(number)].spines[:].set_visible(True)
        panels["a"].plot(size, 0, "o", color=colour, clip_on=False, zorder=3)
    line = panels["a"]
    line.axvspan(0, own, color=BLUE, alpha=0.15, linewidth=0)
    line.text(own / 2, 0.5, f"certified: nothing below {own // 0.01 / 100} alters it", ha="center")
    line.text(1.6 * own, 0.5, "no promise", ha="center")
    line.set(yticks=[], ylim=(0, 1.2), xlabel="L2 size of the attack")
    line.spines["left"].set_visible(False)
    save("radius")


def distances() -> None:
    photo = Image.open(cbook.get_sample_data("grace_hopper.jpg"))
    small = ImageOps.fit(photo, (32, 32), Image.Resampling.BICUBIC)
    small.save(jpeg := io.BytesIO(), "JPEG", quality=75)
    x = np.asarray(small) / 255
    noise = np.random.default_rng(0).normal(size=x.shape)
    noise, spot = noise / np.linalg.norm(noise), x.copy()
    spot[26, 8, 0] += 108 / 255
    images = {
        "original": x,
        "noise of 36/255": x + 36 / 255 * noise,
        "noise of 108/255": x + 108 / 255 * noise,
        "108/255 in one value": spot,
        "saved as JPEG": np.asarray(Image.open(jpeg)) / 255,
        "moved one pixel": np.concatenate([x[:, :1], x[:, :-1]], 1),
    }
    _, panels = plt.subplots(1, len(images), figsize=(9.6, 2.1), subplot_kw=BARE)
    for panel, (title, image) in zip(panels, images.items(), strict=True):
        panel.imshow(image.clip(0, 1), interpolation="nearest")
        panel.set(title=title, xlabel=f"distance {np.linalg.norm(image - x):.2f}")
    save("distances")


def orthogonal(models: dict[str, keras.Model], x: np.ndarray) -> None:
    _, (left, middle, right) = plt.subplots(1, 3, figsize=(9.6, 2.9), width_ratios=(1, 1, 1.7))
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
    shapes = {
        "an ordinary layer stretches": (left, 1.9 * circle.real + 0.45j * circle.imag, RED),
        "an orthogonal layer only turns": (middle, circle, BLUE),
    }
    for title, (panel, shape, colour) in shapes.items():
        turned = shape * np.exp(0.7j)
        panel.fill(turned.real, turned.imag, color=colour, alpha=0.3)
        panel.plot(circle.real, circle.imag, "k--", linewidth=1)
        for points, ink in ((circle, "black"), (turned, colour)):
            arrow = {"arrowstyle": "->", "color": ink, "linewidth": 1.5}
            panel.annotate("", (points[0].real, points[0].imag), (0, 0), arrowprops=arrow)
        panel.set(title=title, xlim=(-1.7, 1.7), ylim=(-1.7, 1.7), aspect=1)
        panel.axis("off")
    for (name, model), colour in zip(models.items(), (RED, BLUE), strict=True):
        rows = klc.layer_bounds(model)
        bounds = [1] + [
            row.running_bound for row in rows if "Conv" in row.kind or row.kind == "Dense"
        ]
        right.semilogy(bounds, "o-", color=colour, label=name)
        slope = klc.lipschitz_lower_bound(model, x[:32])
        right.plot(len(bounds) - 1, slope, "x", color=colour, markersize=9)
    right.plot([], "kx", label="steepest slope found")
    right.set(title="two networks trained on digits", xlabel="layers", ylabel="Lipschitz bound")
    right.legend(frameon=False)
    save("orthogonal")


def k_t_rank() -> None:
    _, panels = plt.subplot_mosaic("1259;ttrr", figsize=(8.4, 4.8))
    impulse = np.zeros((1, 27, 27, 2), "float32")
    impulse[0, 0, 0, 0] = 1
    for k in (1, 2, 5, 9):
        layer = klc.COCKConv2D(2, k=k, proxy_initializer=keras.initializers.RandomNormal(seed=k))
        response = np.fft.fftshift(np.fft.fft2(np.asarray(layer(impulse))[0, ..., 0])).round(3)
        bands = np.unique(response, return_inverse=True)[1].reshape(response.shape)
        extent = (-0.5, 0.5, -0.5, 0.5)
        panels[str(k)].imshow(bands, "tab10", vmin=0, vmax=10, extent=extent)
        panels[str(k)].set(title=f"k = {k}", xticks=(-0.5, 0, 0.5), yticks=(-0.5, 0, 0.5))
        panels[str(k)].set_xlabel("cycles per pixel")
    for t in (1, 3, 5, 7, 13):
        start = keras.initializers.RandomNormal(seed=0)
        layer = klc.OrthogonalDense(32, t=t, proxy_initializer=start)
        layer.build((None, 64))
        panels["t"].plot(np.linalg.svd(np.asarray(layer.kernel))[1], label=f"t = {t}")
    panels["t"].set(xlabel="direction", ylabel="stretch (singular value)", xlim=(0, 48), ylim=0)
    panels["t"].legend(frameon=False, loc="center right")
    kinds = {f"PSD, rank {rank}": klc.PSDConv2D(rank=rank) for rank in (8, 16, 32, 64)}
    kinds["Conv2D"] = keras.layers.Conv2D(64, 3, use_bias=False)
    for layer in kinds.values():
        layer.build((None, 8, 8, 64))
    counts = [layer.count_params() for layer in kinds.values()]
    panels["r"].barh(list(kinds), counts, color=[BLUE] * 4 + [RED])
    panels["r"].set_xlabel("weights, for 3x3 and 64 channels")
    save("k_t_rank")


def cost(models: dict[str, keras.Model], x: np.ndarray, y: np.ndarray) -> None:
    _, panel = plt.subplots(figsize=(6.4, 3))
    radii = np.linspace(0, 1.5, 150)
    for (name, model), colour in zip(models.items(), (RED, "#56b4e9", BLUE, "black"), strict=True):
        found = klc.certify(model, x, y)
        curve = [100 * found.certified_accuracy(each) for each in radii]
        panel.plot(radii, curve, color=colour, label=f"{name}: {found.accuracy:.1%} clean")
    panel.set(xlabel="L2 radius", ylabel="certified digits, %")
    panel.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    plt.gcf().set_size_inches(8.4, 3)
    save("cost")


if __name__ == "__main__":
    digits = klc.data.load("digits")
    images, labels = digits.test.arrays()
    stock = ordinary(digits)
    ours = {f"train_radius {r}": trained(digits, train_radius=r) for r in (0.05, 0.4, 2)}
    radius(ours["train_radius 0.4"], images)
    distances()
    orthogonal({"ordinary": stock, "orthogonal": ours["train_radius 0.4"]}, images)
    k_t_rank()
    cost({"ordinary network": stock, **ours}, images, labels)
