"""COCK Figure 2: the best k for clean and for certified accuracy"""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.experiments import drawing
from benchmarks.experiments.cock_setup import PAPER, PLAIN_LOSS, on_each_data_set
from benchmarks.experiments.findings import RADII, above, claims_table, column, spreads
from benchmarks.experiments.lab import Lab
from benchmarks.experiments.presets import Preset, smoke
from benchmarks.harness import markdown

# The k of each of the first four stages, from the weakest model up. Each rung refines the last.
LADDER = ((1, 1, 1, 1), (2, 2, 1, 1), (2, 2, 2, 2), (5, 5, 3, 2), (5, 5, 5, 4), (9, 9, 9, 4))
PRESETS = {
    **on_each_data_set(dataclasses.replace(PAPER, cases=LADDER)),
    "small": Preset(
        None, (5,), epochs=8, seeds=3, width=8, images=5000, cases=(*LADDER[::2], LADDER[-1])
    ),
    "smoke": smoke(5, cases=LADDER[:2]),
}


def per_layer(rung: tuple[int, ...], depth: int) -> list[int]:
    """Return each layer's k. The fifth stage takes the fourth's, but for its 1x1 layer."""
    return [rung[min(5 * layer // depth, 3)] for layer in range(depth - 1)] + [1]


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Train orthogonal mode on each rung."""
    return {
        str(depth): {
            ",".join(map(str, rung)): [
                run.certified("train", "validation", "test")
                for run in lab.runs(
                    preset.configs(f"lipconvnet-{depth}", k=per_layer(rung, depth), **PLAIN_LOSS)
                )
            ]
            for rung in preset.cases
        }
        for depth in preset.depths
    }


def best_rungs(rungs: dict[str, Any], index: int) -> list[int]:
    """Return each seed's best rung on the validation split, counted from 1."""
    by_rung = [column(seeds, "validation", index) for seeds in rungs.values()]
    return (np.argmax(by_rung, axis=0) + 1).tolist()


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return the table by rung, and the claims."""
    rows, claims = [], []
    for depth, rungs in results.items():
        for number, (rung, seeds) in enumerate(rungs.items(), 1):
            ours = spreads([[run["train"][0], *run["test"]] for run in seeds])
            rows.append([f"{depth}, {number}: {rung}", *ours])
        weakest, *_, strongest = rungs.values()
        claims.append(
            above(
                f"Depth {depth}: in training, the top rung beats the first at 36/255",
                column(strongest, "train", 1),
                column(weakest, "train", 1),
            )
        )
        claims += [
            above(
                f"Depth {depth}: the best rung at {RADII[index]} is above the best clean one",
                best_rungs(rungs, index),
                best_rungs(rungs, 0),
            )
            for index in (1, 3)
        ]
    return "\n\n".join(
        [
            "Orthogonal mode. The paper gives curves without their values of k, so ours differ.",
            "A seed's best rung is chosen on the validation split.",
            markdown(["depth, rung: k by stage", "train", *RADII], rows),
            claims_table(claims),
        ]
    )


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot test accuracy by rung, in one panel for each radius."""
    figure, grid = drawing.panels(len(results), len(RADII), width=2.6)
    for row, (depth, rungs) in zip(grid, results.items(), strict=True):
        for index, panel in enumerate(row):
            points = [column(seeds, "test", index) for seeds in rungs.values()]
            drawing.curve(panel, list(rungs), points, index)
            panel.set(title=RADII[index], xlabel="k by stage")
            panel.tick_params("x", labelrotation=60)
        row[0].set(ylabel=f"LipConvNet-{depth}\ntest accuracy, %")
    return figure
