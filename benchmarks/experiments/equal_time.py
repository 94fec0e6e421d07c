"""WideLipNet: COCK against the baselines at equal training time"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.experiments import drawing
from benchmarks.experiments.cock_setup import LABELS
from benchmarks.experiments.findings import RADII, above, claims_table, column, spreads
from benchmarks.experiments.lab import Lab
from benchmarks.experiments.presets import Preset, smoke
from benchmarks.harness import markdown
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.plan import Plan

LEAD = 2
# Of COCK's time. A step's timing is too rough to grant a whole epoch for less than the rest.
LEAST_SHARE = 0.95
_ALL = ("cock", "bcop", "cayley", "soc")
PRESETS = {
    # SOC would not finish one epoch in this time.
    "small": Preset(None, (3,), epochs=5, seeds=3, cases=_ALL[:3]),
    "paper": Preset("cifar10", (3,), epochs=100, seeds=3, cases=_ALL, learning_rates=(0.05, 0.15)),
    "gpu": Preset("cifar10", (12,), epochs=400, seeds=1, width=256, cases=_ALL[:1]),
    "smoke": smoke(3, cases=_ALL[:2]),
}


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Give each baseline the epochs that take as long as COCK's."""
    return {str(depth): _measure_depth(lab, preset, depth) for depth in preset.depths}


def matching_epochs(epochs: int, cost: float) -> int:
    """Return the fewest epochs that fill the time of COCK's, if each costs `cost` times as much."""
    return epochs if cost == 1 else math.ceil(LEAST_SHARE * epochs / cost)


def _measure_depth(lab: Lab, preset: Preset, depth: int) -> dict[str, Any]:
    configs = {conv: preset.configs(f"widelipnet-{depth}", conv=conv) for conv in preset.cases}
    key = {conv: dataclasses.asdict(seeds[0]) for conv, seeds in configs.items()}
    step = lab.remembered("step-times", key, lambda: _step_times(lab, configs))
    results = {}
    for conv, seeds in configs.items():
        epochs = matching_epochs(preset.epochs, step[conv] / step["cock"])
        candidates = [
            lab.runs([dataclasses.replace(c, epochs=epochs, learning_rate=rate) for c in seeds])
            for rate in preset.learning_rates or [None]
        ]
        runs = max(candidates, key=lambda r: r[0].certified("validation", "test")["validation"][1])
        results[conv] = {
            "epochs": epochs,
            "time": epochs * step[conv] / (preset.epochs * step["cock"]),
            "weights": runs[0].inference_weights(),
            "seeds": [{**run.certified("validation", "test"), **run.training()} for run in runs],
        }
    return results


def _step_times(lab: Lab, configs: dict[str, list[TrainConfig]]) -> dict[str, float]:
    steps = {}
    for conv, (config, *_) in configs.items():
        plan = Plan.of(config, lab.data)
        model = plan.blueprint.build(steps=1000)
        batch = lab.data.train.sample(plan.batch_size).arrays()
        steps[conv] = functools.partial(model.train_on_batch, *batch)
    return harness.in_turns(steps, rounds=9, warmup=1)


def _label(conv: str) -> str:
    return LABELS.get(conv, LABELS["orthogonal"])


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return each layer's epochs, time and test accuracy, and the claim."""
    rows, claims = [], []
    for depth, convs in results.items():
        for conv, found in convs.items():
            cost = found["epochs"], f"{found['time']:.2f} of COCK's"
            figures = spreads(column(found["seeds"], "test"))
            rows.append([f"{depth}: {_label(conv)}", f"{found['weights']:,}", *cost, *figures])
        certified = {conv: column(found["seeds"], "test", 1) for conv, found in convs.items()}
        ours = certified.pop("cock")
        if certified:
            best = max(certified, key=lambda conv: np.mean(certified[conv]))
            statement = f"Depth {depth}: COCK at 36/255 is above {_label(best)} plus {LEAD} points"
            claims.append(above(statement, ours, np.add(certified[best], LEAD).tolist()))
    table = markdown(["depth: layer", "inference weights", "epochs", "time", *RADII], rows)
    note = (
        "Every layer has the `certified_muon` recipe, which was tuned with COCK. A baseline gets "
        f"the fewest epochs that fill {LEAST_SHARE:.0%} of COCK's time. Times are from the "
        "median of a few training steps, which the layers take in turns, so compiling is left out."
    )
    return "\n\n".join([note, table, *([claims_table(claims)] if claims else [])])


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot test accuracy by radius."""
    figure, grid = drawing.panels(1, len(results), width=5.5)
    for panel, (depth, convs) in zip(grid[0], results.items(), strict=True):
        for colour, (conv, found) in enumerate(convs.items()):
            points = np.transpose(column(found["seeds"], "test"))
            label = f"{_label(conv)}, epochs: {found['epochs']}"
            drawing.curve(panel, RADII, points, colour, label=label)
        panel.set(title=f"WideLipNet-{depth}", xlabel="L2 radius", ylabel="test accuracy, %")
        panel.legend(frameon=False)
    return figure
