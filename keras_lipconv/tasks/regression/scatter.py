"""The picture of a regression's outputs against their targets."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

_PANELS = 3
_POINTS = 200


def write(
    names: Sequence[str],
    targets: np.ndarray,
    outputs: np.ndarray,
    half_widths: np.ndarray,
    path: Path,
) -> None:
    """Draw a panel for each of the first outputs, with a bar for each of some samples."""
    from matplotlib.figure import Figure

    count = min(len(names), _PANELS)
    figure = Figure(figsize=(1.4 + 3.2 * count, 3.8), layout="constrained")
    shown = slice(None, None, -(-len(targets) // _POINTS))
    for index, panel in enumerate(figure.subplots(1, count, squeeze=False)[0]):
        true = targets[shown, index]
        panel.plot([true.min(), true.max()], [true.min(), true.max()], color="#777777", lw=0.8)
        bars = half_widths[shown, index]
        panel.errorbar(true, outputs[shown, index], bars, fmt=".", color="#0072b2", lw=0.6, ms=4)
        panel.set(xlabel="target", ylabel="output")
        panel.set_title(names[index][:40], fontsize=10, parse_math=False)
        panel.spines[["top", "right"]].set_visible(False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    path.write_bytes(content.getvalue())
