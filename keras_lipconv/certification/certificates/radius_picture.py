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
    options = {"interpolation": "nearest", "aspect": "auto" if radii.ndim == 2 else "equal"}
    for column, *arrays in zip(panels.T, images, predictions, radii, strict=False):
        if radii.ndim != 3:
            arrays = [a[None] if radii.ndim == 2 else a[len(a) // 2] for a in arrays]
        image, classes, radius = arrays[0].astype(float), arrays[1], arrays[2]
        if image.min() < 0 or image.max() > 1:
            image = (image - image.min()) / (np.ptp(image) or 1)
        column[0].imshow(image[..., :3] if image.shape[2] > 2 else image[..., 0], "gray", **options)
        column[1].imshow(colormaps["tab10"](classes % 10), **options)
        colours = colormaps["viridis"].with_extremes(bad="red")
        shown = np.ma.masked_equal(radius.clip(0, top), 0)
        drawn = column[2].imshow(shown, colours, vmin=0, vmax=top, **options)
    for panel, title in zip(panels[:, 0], ("input", "class", "radius (red: 0)"), strict=True):
        panel.set_ylabel(title)
    figure.colorbar(drawn, ax=panels[2], label="L2 radius")
    figure.savefig(content := io.BytesIO(), format="png", dpi=90)
    files.write_bytes(Path(path).expanduser(), content.getvalue())
