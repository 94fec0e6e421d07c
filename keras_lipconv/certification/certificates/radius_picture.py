"""The picture of a segmentation's radii."""

import io
import os
from pathlib import Path

import numpy as np

from keras_lipconv.utils import arguments, files


def write(
    path: str | os.PathLike,
    images: np.ndarray,
    predictions: np.ndarray,
    radii: np.ndarray,
) -> None:
    """Draw a column for each image. A volume shows its middle slice, and a sequence is a strip."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    if Path(path).suffix.lower() != ".png":
        raise arguments.invalid("path", "a name that ends in .png", os.fspath(path))
    count = min(len(images), len(radii))
    figure = Figure(figsize=(2 * count + 1.2, 6), layout="constrained")
    panels = figure.subplots(3, count, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    top = min(float(radii[:count].max()), 1e30) or 1.0
    aspect = "auto" if radii.ndim == 2 else "equal"
    options = {"interpolation": "nearest", "aspect": aspect}
    colours = colormaps["viridis"].with_extremes(bad="red")
    axes = radii.ndim - 1
    for index, column in enumerate(panels.T):
        column[0].imshow(_drawable(_plane(images[index], axes)), "gray", **options)
        column[1].imshow(colormaps["tab10"](_plane(predictions[index], axes) % 10), **options)
        shown = np.ma.masked_equal(_plane(radii[index], axes).clip(0, top), 0)
        drawn = column[2].imshow(shown, colours, vmin=0, vmax=top, **options)
    for panel, title in zip(panels[:, 0], ("input", "class", "radius (red: 0)"), strict=True):
        panel.set_ylabel(title)
    figure.colorbar(drawn, ax=panels[2], label="L2 radius")
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=90)
    files.write_bytes(Path(path).expanduser(), content.getvalue())


def _plane(sample: np.ndarray, axes: int) -> np.ndarray:
    """Return a sample with two spatial axes, from one with this many."""
    if axes == 1:
        return sample[None]
    if axes == 2:
        return sample
    return sample[len(sample) // 2]


def _drawable(image: np.ndarray) -> np.ndarray:
    """Return the first three channels, or the first one, in [0, 1]."""
    image = image.astype(float)
    if image.min() < 0 or image.max() > 1:
        image = (image - image.min()) / (np.ptp(image) or 1)
    if image.shape[2] > 2:
        return image[..., :3]
    return image[..., 0]
