"""PSD Tables 1 to 3: variants, ranks and the generalisation gap"""

import dataclasses
from typing import Any

from matplotlib.figure import Figure

from benchmarks.experiments import drawing, published
from benchmarks.experiments.findings import Claim, above, below, claims_table, column, spread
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
# The % of its training images that a network must pass for its gap to say anything.
_FITTED = 99
_FGSM = 1 / 255
_PAPER = Preset(
    "cifar10",
    (18, 34),
    epochs=200,
    seeds=5,
    attacked=10_000,
    learning_rates=(0.03, 0.1, 0.3),
    cases=tuple(VARIANTS),
)
# The paper's optimiser, at the one rate for all. Without flips, the images are fitted sooner.
_MEDIUM = Preset(
    None,
    (18,),
    epochs=24,
    seeds=3,
    width=16,
    augment="none",
    images=10_000,
    attacked=2000,
    learning_rates=(0.1,),
    cases=("baseline", "PSD", "PSD/4"),
    batch_size=64,
)
PRESETS = {
    "paper": _PAPER,
    **{
        f"paper_{name}": dataclasses.replace(
            _PAPER, data=name, published=name, cases=("baseline", "PSD")
        )
        for name in ("cifar100", "svhn", "small_imagenet")
    },
    "medium": _MEDIUM,
    "few": dataclasses.replace(_MEDIUM, images=500, epochs=40, batch_size=32),
    "small": Preset(
        None,
        (18,),
        epochs=36,
        seeds=3,
        width=8,
        augment="none",
        images=1000,
        attacked=2000,
        learning_rates=(0.03, 0.1, 0.3),
        cases=("baseline", "PSD", "PSD/4", "symmetric", "UV/4"),
        batch_size=32,
    ),
    "smoke": smoke(18, cases=("baseline", "PSD"), learning_rates=(0.1,)),
}


def runs(lab: Lab, preset: Preset, depth: int, variant: str) -> list[Run]:
    """Return a ResNet's run for each seed, at the rate that the first seed validates best."""
    candidates = [
        lab.runs(preset.configs(f"resnet-{depth}", learning_rate=rate, **VARIANTS[variant]))
        for rate in preset.learning_rates
    ]
    if len(candidates) == 1:
        return candidates[0]

    def score(seeds: list[Run]) -> tuple[bool, float]:
        figures = seeds[0].accuracy("train", "validation")
        return figures["train"] > _FITTED, figures["validation"]

    return max(candidates, key=score)


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Train each variant with the paper's recipe, at a learning rate of its own."""
    return {
        str(depth): {
            variant: [_figures(run, preset) for run in runs(lab, preset, depth, variant)]
            for variant in preset.cases
        }
        for depth in preset.depths
    }


def _figures(run: Run, preset: Preset) -> dict[str, Any]:
    return {
        **run.accuracy(),
        "fgsm": run.fgsm(preset.attacked, [_FGSM])[0],
        "weights": run.training()["weights"],
        "learning_rate": run.config.learning_rate,
    }


def _gaps(seeds: list[dict[str, float]]) -> list[float]:
    return [run["train"] - run["test"] for run in seeds]


def _claims(depth: str, variants: dict[str, Any]) -> list[Claim]:
    claims = [
        above(
            f"ResNet-{depth}: {first} is more accurate than {second}",
            column(variants[first], "test"),
            column(variants[second], "test"),
        )
        for first, second in _ORDERINGS
        if first in variants and second in variants
    ]
    baseline = variants["baseline"]
    statement = f"ResNet-{depth}: PSD has a smaller gap than baseline"
    claims.append(below(statement, _gaps(variants["PSD"]), _gaps(baseline)))
    for name in ("PSD", "PSD/4"):
        if name in variants:
            statement = f"ResNet-{depth}: {name} is more accurate under FGSM than baseline"
            after_attack = column(variants[name], "fgsm")
            claims.append(above(statement, after_attack, column(baseline, "fgsm")))
    return claims


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return the table of variants, and the claims."""
    rows = []
    claims = []
    fits = []
    for depth, variants in results.items():
        for name, seeds in variants.items():
            train = column(seeds, "train")
            figures = (train, column(seeds, "test"), _gaps(seeds), column(seeds, "fgsm"))
            ours = [spread(each) for each in figures]
            theirs = published.PSD_ACCURACY[preset.published][name][depth == "34"]
            size = f"{seeds[0]['weights']:,}"
            rows.append([f"{depth}: {name}", size, seeds[0]["learning_rate"], *ours, theirs])
            fits += train
        claims += _claims(depth, variants)
    note = (
        f"FGSM is the accuracy on {preset.attacked:,} test images after a step of 1/255. The run "
        f"that fits its training images least has {min(fits):.1f}% of them right"
        + ("." if min(fits) > _FITTED else ", so a smaller gap may be only a poorer fit.")
    )
    header = ["depth: variant", "weights", "learning rate", "train", "test", "gap", "FGSM"]
    return "\n\n".join([note, markdown([*header, "published test"], rows), claims_table(claims)])


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot each seed's test accuracy and gap."""
    figure, grid = drawing.panels(len(results), 2, sharey=True)
    for (left, right), (depth, variants) in zip(grid, results.items(), strict=True):
        drawing.dots(left, {name: column(seeds, "test") for name, seeds in variants.items()})
        drawing.dots(right, {name: _gaps(seeds) for name, seeds in variants.items()})
        left.set(xlabel="test accuracy, %", ylabel=f"ResNet-{depth}")
        right.set(xlabel="training minus test accuracy, points")
    return figure
