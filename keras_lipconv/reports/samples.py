"""Pictures of samples: one at a time, or a sheet of each class."""

import io
import math

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from keras_lipconv.data import ImageData
from keras_lipconv.reports.plots import BLUE, GREEN, ORANGE, png

_SHOWN = 20
_SAMPLES = 8


def thumbnail(values: np.ndarray) -> bytes:
    """Return a small PNG of one sample."""
    image = Image.fromarray(as_bytes(values))
    image.thumbnail((192, 192))
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return buffer.getvalue()


def as_bytes(pixels: np.ndarray) -> np.ndarray:
    """Return an image in [0, 1] as one that can be shown: its first three channels, or one.

    A sequence is drawn as lines, and a volume by its middle slice, each over its own range.
    """
    if pixels.ndim != 3:
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    if pixels.ndim == 4:
        pixels = pixels[len(pixels) // 2]
    elif pixels.ndim == 2:
        pixels = _as_lines(pixels)
    shown = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
    return (255 * shown).round().clip(0, 255).astype("uint8")


def _as_lines(sequence: np.ndarray) -> np.ndarray:
    picture = Image.new("RGB", (192, 128), "white")
    across = np.linspace(0, 191, len(sequence))
    for values, colour in zip(sequence.T, (BLUE, ORANGE, GREEN), strict=False):
        points = np.stack([across, 125 - 123 * values], 1)
        ImageDraw.Draw(picture).line(points.ravel().tolist(), colour, 2)
    return np.asarray(picture) / 255


def sheet(data: ImageData) -> bytes:
    """Return a PNG with a row of images for each of the first classes, as the model gets them."""
    name, split = next(iter(data.splits.items()))
    if data.noun == "row":
        return _histograms(data, *split.sample(10_000).arrays())
    labels = np.unique(split.labels)[:_SHOWN]
    height, width = as_bytes(split.images([0])[0]).shape[:2]
    aspect = float(np.clip(height / width, 0.4, 2))
    figure = Figure(figsize=(_SAMPLES + 1.6, aspect * len(labels) + 0.5), layout="constrained")
    panels = figure.subplots(len(labels), _SAMPLES, squeeze=False)
    for panel in panels.ravel():
        panel.set_axis_off()
    for label, row in zip(labels, panels, strict=True):
        images = split.subset(split.labels == label).sample(_SAMPLES).arrays()[0]
        for image, panel in zip(images, row, strict=False):
            panel.imshow(as_bytes(image), "gray", vmin=0, vmax=255, interpolation="nearest")
        row[0].text(
            -0.08,
            0.5,
            _short_name(data, label),
            ha="right",
            va="center",
            transform=row[0].transAxes,
            parse_math=False,
        )
    figure.suptitle(f"{'x'.join(map(str, data.image_shape))}, from the {name} split", fontsize=10)
    return png(figure)


def _histograms(data: ImageData, x: np.ndarray, labels: np.ndarray) -> bytes:
    """Return a PNG of the first columns' values, by class."""
    count = min(x.shape[1], _SHOWN)
    rows = math.ceil(count / 4)
    classes = np.unique(labels)[:10]
    figure = Figure(figsize=(10, 1.7 * rows + 0.5), layout="constrained")
    for index, values in enumerate(x.T[:count].astype("float64")):
        panel = figure.add_subplot(rows, 4, index + 1, yticks=[])
        edges = np.histogram_bin_edges(values, 20)
        outlines = []
        for label in classes:
            heights, _ = np.histogram(values[labels == label], edges)
            outlines.append(panel.stairs(heights, edges))
        title = data.columns[index][:30] if data.columns else f"number {index + 1}"
        panel.set_title(title, fontsize=9, parse_math=False)
    names = [_short_name(data, label) for label in classes]
    legend = figure.legend(outlines, names, loc="outside upper center", ncols=5)
    for entry in legend.get_texts():
        entry.set_parse_math(False)
    return png(figure)


def _short_name(data: ImageData, label: int) -> str:
    return f"{label} {data.class_names[label][:18]}"
