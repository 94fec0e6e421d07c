"""COCK Table 1: against SOC, BCOP and Cayley"""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.experiments import drawing, published
from benchmarks.experiments.cock_setup import (
    LABELS,
    PAPER,
    PLAIN_LOSS,
    on_each_data_set,
    table_9_steps,
)
from benchmarks.experiments.findings import (
    FAILS,
    RADII,
    UNTOLD,
    Claim,
    above,
    claims_table,
    column,
    slashed,
    spread,
    spreads,
)
from benchmarks.experiments.lab import Lab
from benchmarks.experiments.presets import Preset, smoke
from benchmarks.harness import markdown

BASELINES = ("soc", "bcop", "cayley")
PRESETS = {
    **on_each_data_set(dataclasses.replace(PAPER, learning_rates=(3e-4, 1e-3, 3e-3))),
    "small": Preset(
        None,
        (5,),
        epochs=4,
        seeds=3,
        width=8,
        images=10_000,
        attacked=256,
        learning_rates=(3e-3, 1e-2),
    ),
    "smoke": smoke(5, learning_rates=(3e-3,)),
}


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Give each layer the same search for a learning rate, then train it from every seed."""
    return {
        str(depth): {layer: _measure_layer(lab, preset, depth, layer) for layer in LABELS}
        for depth in preset.depths
    }


def _measure_layer(lab: Lab, preset: Preset, depth: int, layer: str) -> dict[str, Any]:
    options = {**PLAIN_LOSS, **({"conv": layer} if layer in BASELINES else {})}
    if layer == "paper":
        options.update(mode="paper", t=table_9_steps(preset, depth, [5] * (depth - 1) + [1]))
    candidates = {
        rate: lab.runs(preset.configs(f"lipconvnet-{depth}", learning_rate=rate, **options))
        for rate in preset.learning_rates
    }

    def score(rate: float) -> float:
        figures = candidates[rate][0].certified("train", "validation", "test")
        # Algorithm 1 is tuned for the figure that the paper reports.
        return (figures["claimed"] if layer == "paper" else figures)["validation"][1]

    rate = max(candidates, key=score)
    seeds = [dict(run.certified("train", "validation", "test")) for run in candidates[rate]]
    if layer not in BASELINES:
        for figures, run in zip(seeds, candidates[rate], strict=True):
            figures["pgd"] = run.pgd(preset.attacked, 1.0 if layer == "paper" else None)
    return {"learning_rate": rate, "seeds": seeds}


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return the tables of accuracies, of attacks and of claims."""
    rows, attacks, claims = [], [], []
    for depth, layers in results.items():
        seeds = {layer: found["seeds"] for layer, found in layers.items()}
        for split in ("train", "test"):
            for layer, label, figures, bound in _lines(seeds, split):
                theirs = published.COCK_ACCURACY[preset.published].get((split, int(depth), layer))
                rows.append(
                    [f"{split}, {depth}: {label}", *spreads(figures), bound, slashed(theirs)]
                )
        for layer in ("orthogonal", "paper"):
            pgd = column(seeds[layer], "pgd")
            broken = f"{sum(column(pgd, 'broken')):,} of {sum(column(pgd, 'audited')):,}"
            kind = "claimed" if layer == "paper" else "certified"
            name = f"{depth}: {LABELS[layer]}"
            attacks.append([f"{name}, {kind}", *spreads(column(pgd, "by_radii")), broken])
            attacks.append([f"{name}, after PGD", *spreads(column(pgd, "standing")), ""])
        claims += _claims(seeds, depth)
    return "\n\n".join(
        [
            markdown(["split, depth: layer", *RADII, "bound", "published"], rows),
            f"On {preset.attacked:,} test images for each seed:",
            markdown(["depth: layer", *RADII, "radii that PGD broke"], attacks),
            claims_table(claims),
        ]
    )


def _lines(seeds: dict[str, Any], split: str) -> list[tuple[Any, ...]]:
    """Return each table line's key among the published figures, label, figures and bound."""
    lines = [
        (layer, LABELS[layer], column(runs, split), spread(column(runs, "bound"), 2))
        for layer, runs in seeds.items()
    ]
    _, label, *true = lines.pop()
    claimed = column(seeds["paper"], "claimed", split)
    return [*lines, ("paper", f"{label}, claimed", claimed, "-"), (None, f"{label}, true", *true)]


def _claims(seeds: dict[str, Any], depth: str) -> list[Claim]:
    pgd = column(seeds["paper"], "pgd")
    broken = sum(column(pgd, "broken"))
    claims = [
        Claim(
            f"Depth {depth}: Algorithm 1's radii for L = 1 are certificates",
            f"PGD broke {broken:,}",
            FAILS if broken else UNTOLD,
        )
    ]
    for split, index in (("train", 1), ("test", 1), ("test", 3)):
        best = max(BASELINES, key=lambda name: np.mean(column(seeds[name], split, index)))
        for layer in ("paper", "orthogonal") if (split, index) == ("test", 1) else ("orthogonal",):
            statement = (
                f"Depth {depth}: {LABELS[layer]} certifies more {split} images at {RADII[index]} "
                f"than the best baseline, {LABELS[best]}"
            )
            ours, theirs = (column(seeds[name], split, index) for name in (layer, best))
            claims.append(above(statement, ours, theirs))
    return claims


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot accuracy by radius, and the three figures of Algorithm 1."""
    figure, grid = drawing.panels(len(results), 2, sharey=True)
    for (left, right), (depth, layers) in zip(grid, results.items(), strict=True):
        for colour, layer in enumerate(("orthogonal", *BASELINES)):
            points = np.transpose(column(layers[layer]["seeds"], "test"))
            drawing.curve(left, RADII, points, colour, label=LABELS[layer])
        three = {
            "claimed with L = 1": ("pgd", "by_radii"),
            "left standing after PGD": ("pgd", "standing"),
            "certified with the true bound": ("test",),
        }
        for colour, (label, path) in enumerate(three.items(), 4):
            points = np.transpose(column(layers["paper"]["seeds"], *path))
            drawing.curve(right, RADII, points, colour, label=label)
        left.set(title=f"LipConvNet-{depth}, certified", ylabel="test accuracy, %")
        right.set(title=f"LipConvNet-{depth} on Algorithm 1")
        for panel in (left, right):
            panel.set(xlabel="L2 radius")
            panel.legend(frameon=False, fontsize="small")
    return figure
