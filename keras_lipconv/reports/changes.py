"""A sample beside its changed copies: as a picture, and for a sound also to listen to."""

import io

import numpy as np
import soundfile
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keras_lipconv.reports.plots import BLUE, GREY, ORANGE, png
from keras_lipconv.tasks.findings import Changes

_WIDTH = 9
_MOST_SOUND_SAMPLES = 2**17


def picture(changes: Changes) -> bytes:
    """Return a PNG with a row for each way to change the sample, and a column for each radius."""
    columns = 1 + len(next(iter(changes.ways.values())))
    height = 1.7 if changes.sample.ndim == 2 else min(_WIDTH / columns, 2.2)
    figure = Figure(figsize=(_WIDTH, height * len(changes.ways) + 0.4), layout="constrained")
    panels = figure.subplots(len(changes.ways), columns, sharex=True, sharey=True, squeeze=False)
    draw = _draw_sequence if changes.sample.ndim == 2 else _draw_image
    for row, (way, copies) in zip(panels, changes.ways.items(), strict=True):
        row[0].set_ylabel(way)
        for panel, values in zip(row, [changes.sample, *copies.values()], strict=True):
            draw(panel, values, changes)
    for panel, title in zip(panels[0], ["as it is", *copies], strict=True):
        panel.set_title(title, fontsize=10, parse_math=False)
    if changes.sample.ndim == 2:
        lines = panels[0, -1].lines
        figure.legend(lines, ["changed", "the change"], loc="outside lower center", ncols=2)
    return png(figure)


def _draw_sequence(panel: Axes, values: np.ndarray, changes: Changes) -> None:
    """Draw the first channel, and the change in it about its mean."""
    steps = np.arange(len(values)) / (changes.sample_rate or 1)
    original = changes.sample[:, 0]
    if values is changes.sample:
        panel.plot(steps, original, color=GREY, linewidth=0.8)
    else:
        panel.plot(steps, values[:, 0], color=BLUE, linewidth=0.8)
        panel.plot(steps, original.mean() + values[:, 0] - original, color=ORANGE, linewidth=0.8)
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=8)
    if changes.sample_rate:
        panel.xaxis.set_major_formatter("{x:g} s")


def _draw_image(panel: Axes, values: np.ndarray, changes: Changes) -> None:
    """Draw an image, or a volume's middle slice. All copies share the sample's range."""
    if not changes.are_pixels:
        values = (values - changes.sample.min()) / (np.ptp(changes.sample) or 1)
    while values.ndim > 3:
        values = values[len(values) // 2]
    shown = values[..., :3] if values.shape[-1] >= 3 else values[..., 0]
    panel.imshow(shown.clip(0, 1), "gray", vmin=0, vmax=1, interpolation="nearest")
    panel.set(xticks=[], yticks=[])


def sounds(changes: Changes) -> dict[str, bytes]:
    """Return a sound's start as WAV files, by their captions: as it is, and with each noise."""
    if not changes.sample_rate:
        return {}
    way, copies = next(iter(changes.ways.items()))
    waves = {"as it is": changes.sample}
    waves.update({f"{name}, {way}": values for name, values in copies.items()})
    loudest = max(1.0, *(np.abs(values).max() for values in waves.values()))
    wavs = {}
    for caption, values in waves.items():
        buffer = io.BytesIO()
        start = values[:_MOST_SOUND_SAMPLES, 0] / loudest
        soundfile.write(buffer, start, changes.sample_rate, format="WAV")
        wavs[caption] = buffer.getvalue()
    return wavs
