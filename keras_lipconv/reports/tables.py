"""Results as tables of text, for the terminal, the HTML page and CSV files."""

import collections
import dataclasses
import decimal
import math
import os
import shlex
import subprocess
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_lipconv.training.evaluation import Evaluation
from keras_lipconv.training.robustness import Robustness
from keras_lipconv.utils.progress import printable as printable

if TYPE_CHECKING:
    from keras_lipconv.tuning.leaderboard import TrialResult


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells of text. The first `text_columns` columns are aligned left, the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def __str__(self) -> str:
        lines = [[printable(cell) for cell in line] for line in [self.header, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = ["<" if index < self.text_columns else ">" for index in range(len(widths))]
        specs = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
        return "\n".join("  ".join(map(format, line, specs)).rstrip() for line in lines)


def percent(fraction: float | None) -> str:
    """Format a fraction."""
    return "-" if fraction is None else f"{fraction:.1%}"


def bound_text(bound: float) -> str:
    """Format an upper bound, rounded up so that it stays one."""
    if not math.isfinite(bound):
        return "inf"
    digits = 8 if bound < 1.001 else 5  # Enough to tell an orthogonal layer's rounding from 1.
    rounded = decimal.Context(prec=digits, rounding=decimal.ROUND_CEILING).create_decimal(bound)
    return f"{float(rounded):.{digits}g}"


def radius_text(radius: float, digits: int = 4) -> str:
    """Format a radius, rounded down so that it stays true."""
    return f"{float(decimal.Context(digits, decimal.ROUND_FLOOR).create_decimal(radius)):.4g}"


def accuracy_table(evaluation: Evaluation) -> Table:
    """Clean and certified accuracy of each split, and the gap between training and test."""
    figures = {
        split: np.array([c.accuracy, *map(c.certified_accuracy, evaluation.epsilons.values())])
        for split, c in evaluation.certificates.items()
    }
    rows = [
        [split, f"{len(evaluation.data.splits[split]):,}", *map(percent, row)]
        for split, row in figures.items()
    ]
    if {"train", "test"} <= figures.keys():
        rows.append(
            ["gap", "", *(f"{100 * gap:+.1f} " for gap in figures["train"] - figures["test"])]
        )
    return Table(
        [
            "",
            f"{evaluation.data.noun}s",
            "clean",
            *(f"certified {name}" for name in evaluation.epsilons),
        ],
        rows,
    )


def bound_remarks(evaluation: Evaluation) -> list[str]:
    """Say what the bound is and, if it certifies nothing, why."""
    test = evaluation.test
    unit = "in the data's own units" if evaluation.data.are_signals else "for pixels in [0, 1]"
    remarks = [
        f"Lipschitz bound from the weights: {bound_text(test.lipschitz_bound)} (steepest slope "
        f"found: {evaluation.lower_bound:.4g}). Radii are L2, {unit}."
    ]
    if test.feature_bound is not None:
        remarks.append(
            f"Up to the smooth head it is {bound_text(test.feature_bound)}. The radii rest on that "
            "and on the head's curvature."
        )
    name, smallest = min(evaluation.epsilons.items(), key=lambda item: item[1])
    if test.certified_accuracy(smallest) >= 0.001:
        return remarks
    found = (
        f"almost no test image is certified at {name}; the largest radius is {test.radii.max():.2g}"
    )
    if (test.feature_bound or test.lipschitz_bound) <= 2:
        return [*remarks, f"The bound is small, but so are the margins: {found}. Train for longer."]
    worst = max(test.layers, key=lambda row: row.bound)
    return [
        *remarks,
        f"This model has no useful bound: {found}. That does not show that it can be attacked. "
        f"Its layers' norms multiply, and the largest is {bound_text(worst.bound)}, in "
        f"{worst.name}. "
        "For certificates, train a lipconvnet in orthogonal or compact mode.",
    ]


def radius_remark(evaluation: Evaluation) -> str:
    """Say what the first radius is in grey levels, and of which image."""
    (name, epsilon), data = next(iter(evaluation.epsilons.items())), evaluation.data
    size, levels = "x".join(map(str, data.image_shape)), 255 * epsilon
    if data.are_signals:
        each = radius_text(epsilon / math.sqrt(math.prod(data.image_shape)), 2)
        return (
            f"A radius of {name} covers a change of {each} in all the {size} values at once, or "
            f"of {name} in a single one."
        )
    each = radius_text(levels / math.sqrt(math.prod(data.image_shape)), 2)
    remark = (
        f"A radius of {name} covers a change of {each} grey levels (of 255) in every pixel and "
        f"channel of the {size} image at once, or of {levels:.3g} in a single one."
    )
    if (original := data.original_size) in (None, data.image_shape[:2]):
        return remark
    assert original
    return f"{remark} That is the resized image, not the file of about {original[0]}x{original[1]}."


def confusions(evaluation: Evaluation) -> collections.Counter[tuple[int, int]]:
    """Count the test images by their (label, prediction)."""
    pairs = np.stack([evaluation.data.test.labels, evaluation.test.predictions], 1)
    return collections.Counter(map(tuple, pairs.tolist()))


def mistake_table(evaluation: Evaluation, most: int) -> Table:
    """The commonest mistakes on the test images."""
    names, found = evaluation.data.class_names, confusions(evaluation).most_common()
    rows = [[names[own], names[other], f"{n:,}"] for (own, other), n in found if own != other]
    return Table(["class", "taken for", f"{evaluation.data.noun}s"], rows[:most], 2)


def layer_table(evaluation: Evaluation) -> Table:
    """Each layer's bound and the running product."""
    rows = [
        [row.name, row.kind, bound_text(row.bound), bound_text(row.running_bound)]
        for row in evaluation.test.layers
    ]
    return Table(["layer", "kind", "bound", "running bound"], rows, text_columns=2)


def class_table(evaluation: Evaluation) -> Table:
    """The test figures of each class that has test images."""
    test, labels = evaluation.test, evaluation.data.test.labels
    counts = np.bincount(labels)
    hits = [test.predictions == labels, *(test.radii > e for e in evaluation.epsilons.values())]
    means = np.array([np.bincount(labels, values) for values in [*hits, test.radii]]) / np.maximum(
        counts, 1
    )
    names = evaluation.data.class_names
    rows = [
        [names[i], f"{counts[i]:,}", *map(percent, means[:-1, i]), f"{means[-1, i]:.3g}"]
        for i in np.flatnonzero(counts)
    ]
    certified = [f"certified {name}" for name in evaluation.epsilons]
    return Table(["class", f"{evaluation.data.noun}s", "clean", *certified, "mean radius"], rows)


def attack_table(result: Robustness, norm: str, kind: str) -> Table:
    """Certified (or claimed), attacked and clean accuracy at each radius."""
    rows = [
        [name, *map(percent, (result.certified.get(name), result.attacked[name], result.accuracy))]
        for name in result.epsilons
    ]
    return Table([f"{norm} radius", kind, "attacked", "clean"], rows)


def attack_remarks(result: Robustness, kind: str) -> list[str]:
    """Say what the audit found, and why nothing is certified if that is so."""
    if result.lipschitz_bound is None:
        return [f"Nothing is certified. {printable(str(result.refusal))}"]
    remarks = [f"Audit: {len(result.broken)} of {result.audited:,} {kind} radii were broken."]
    if not any(result.certified.values()):
        bound = bound_text(result.lipschitz_bound)
        remarks.append(
            f"This model has no useful bound at these radii: its Lipschitz bound is {bound}."
        )
    return remarks


def label(name: str) -> str:
    """Return the name of a setting as its option has it. Stored runs call the radius `offset`."""
    return "train_radius" if name == "offset" else name


def value_text(name: str, value: Any) -> str:
    """Format a hyperparameter's value as the command line takes it."""
    if value is None:
        return "-"
    if value == 0 and name in ("t", "rank_ratio"):
        return "auto" if name == "t" else "none"
    if name == "offset" and abs(value * 255 - round(value * 255)) < 1e-4:
        return f"{round(value * 255)}/255"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def train_command(options: dict[str, Any]) -> str:
    """Return the command that has these options of `train`."""

    def word(name: str, value: Any) -> str:
        if isinstance(value, list | tuple):
            return ("x" if name == "image_size" else ",").join(word(name, v) for v in value)
        exact = name == "train_radius" and value == round(value * 255) / 255
        return "auto" if value is None else f"{round(value * 255)}/255" if exact else str(value)

    words = ["keras-lipconv", "train"]
    for name, value in options.items():
        words += [f"--{name.replace('_', '-')}", *([] if value is True else [word(name, value)])]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def trial_line(result: "TrialResult") -> str:
    """Say how a trial ended, and what it had drawn."""
    values = " ".join(f"{label(k)}={value_text(k, value)}" for k, value in result.values.items())
    clean, certified = map(percent, (result.accuracy, result.certified_accuracy))
    outcome = (
        f"failed. {result.failure}" if result.failure else f"{clean} clean, {certified} certified"
    )
    return f"trial {result.trial_id}: {outcome}  ({values})"


def hyperparameter_names(results: Sequence["TrialResult"]) -> list[str]:
    """Return the names of what was searched."""
    return list(dict.fromkeys(name for result in results for name in result.values))


def leaderboard_table(results: Sequence["TrialResult"]) -> Table:
    """A search's trials, with their validation figures."""
    names = hyperparameter_names(results)
    by_epochs = any(result.epochs for result in results)
    costs = ["weights", "ms"] * any(result.weights for result in results)
    rows = []
    for r in results:
        figures = ["failed", "-"] if r.failure else map(percent, (r.accuracy, r.certified_accuracy))
        cost = [f"{r.weights:,}", f"{r.latency:.2f}"] if r.weights else ["-"] * len(costs)
        values = [value_text(name, r.values.get(name)) for name in names]
        rows.append([r.trial_id, *figures, *cost, *[str(r.epochs)] * by_epochs, *values])
    short = [label(name).replace("_stage_", "").replace("_layer_", "") for name in names]
    return Table(["trial", "clean", "certified", *costs, *["epochs"] * by_epochs, *short], rows)
