"""PSD Tables 1 to 3: variants, ranks and the generalisation gap"""

import dataclasses
from typing import Any

from matplotlib.figure import Figure

from benchmarks.experiments import drawing, published
from benchmarks.experiments.findings import above, below, claims_table, column, spreads
from benchmarks.experiments.lab import Lab, Run
from benchmarks.experiments.presets import Preset, smoke
from benchmarks.harness import markdown

VARIANTS: dict[str, dict[str, Any]] = {
    "baseline": {"variant": "baseline"},
    "PSD": {"variant": "psd"},
    "linear PSD": {"variant": "linear_psd"},
    "symmetric": {"variant": "symmetric"},
    **{
        f"{name}/{divisor}": {"variant": name.lower(), "rank_ratio": 1 / divisor}
        for divisor in (2, 4)
        for name in ("PSD", "UV")
    },
}
# The paper finds the first of each pair more accurate.
_ORDERINGS = (
    *(("PSD", "baseline"), ("linear PSD", "PSD"), ("PSD", "symmetric")),
    *(("PSD/2", "UV/2"), ("PSD/4", "UV/4"), ("PSD/2", "baseline"), ("PSD/4", "baseline")),
)
_PAPER = Preset("cifar10", (18, 34), epochs=200, seeds=5, cases=tuple(VARIANTS))
PRESETS = {
    "paper": _PAPER,
    **{
        f"paper_{name}": dataclasses.replace(
            _PAPER, data=name, published=name, cases=("baseline", "PSD")
        )
        for name in ("cifar100", "svhn", "small_imagenet")
    },
    "small": Preset(None, (18,), epochs=6, seeds=3, width=8, images=4000, cases=tuple(VARIANTS)),
    "smoke": smoke(18, cases=("baseline", "PSD")),
}


def runs(lab: Lab, preset: Preset, depth: int, variant: str) -> list[Run]:
    """Return a ResNet's run for each seed."""
    return lab.runs(preset.configs(f"resnet-{depth}", **VARIANTS[variant]))


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Train each variant with the paper's recipe."""
    return {
        str(depth): {
            variant: [
                {**run.accuracy(), "weights": run.training()["weights"]}
                for run in runs(lab, preset, depth, variant)
            ]
            for variant in preset.cases
        }
        for depth in preset.depths
    }


def _gaps(seeds: list[dict[str, float]]) -> list[float]:
    return [run["train"] - run["test"] for run in seeds]


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return the table of variants, and the claims."""
    rows, claims = [], []
    for depth, variants in results.items():
        for name, seeds in variants.items():
            ours = spreads([(run["train"], run["test"], *_gaps([run])) for run in seeds])
            theirs = published.PSD_ACCURACY[preset.published][name][depth == "34"]
            rows.append([f"{depth}: {name}", f"{seeds[0]['weights']:,}", *ours, theirs])
        claims += [
            above(
                f"ResNet-{depth}: {first} is more accurate than {second}",
                column(variants[first], "test"),
                column(variants[second], "test"),
            )
            for first, second in _ORDERINGS
            if first in variants and second in variants
        ]
        statement = f"ResNet-{depth}: PSD has a smaller gap than baseline"
        claims.append(below(statement, _gaps(variants["PSD"]), _gaps(variants["baseline"])))
    header = ["depth: variant", "weights", "train", "test", "gap", "published test"]
    return f"{markdown(header, rows)}\n\n{claims_table(claims)}"


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot each seed's test accuracy and gap."""
    figure, grid = drawing.panels(len(results), 2, sharey=True)
    for (left, right), (depth, variants) in zip(grid, results.items(), strict=True):
        drawing.dots(left, {name: column(seeds, "test") for name, seeds in variants.items()})
        drawing.dots(right, {name: _gaps(seeds) for name, seeds in variants.items()})
        left.set(xlabel="test accuracy, %", ylabel=f"ResNet-{depth}")
        right.set(xlabel="training minus test accuracy, points")
    return figure
