"""A model's results as tables and remarks, for the terminal and the HTML page."""

import collections
import dataclasses
import decimal
import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.robustness import Robustness
from keras_lipconv.utils.progress import printable


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells of text. The first `text_columns` columns are aligned left, the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def __str__(self) -> str:
        rows = [list(map(printable, row)) for row in [self.header, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(self._line(row, widths) for row in rows)

    def _line(self, row: list[str], widths: list[int]) -> str:
        cells = []
        for column, cell in enumerate(row):
            if column < self.text_columns:
                cells.append(cell.ljust(widths[column]))
            else:
                cells.append(cell.rjust(widths[column]))
        return "  ".join(cells).rstrip()


def percent(fraction: float | None) -> str:
    """Format a fraction."""
    if fraction is None:
        return "-"
    return f"{fraction:.1%}"


def bound_text(bound: float) -> str:
    """Format an upper bound, rounded up so that it stays one."""
    if not math.isfinite(bound):
        return "inf"
    digits = 8 if bound < 1.001 else 5  # Enough to tell an orthogonal layer's rounding from 1.
    rounded = decimal.Context(digits, decimal.ROUND_CEILING).create_decimal(bound)
    return f"{float(rounded):.{digits}g}"


def radius_text(radius: float, digits: int = 4) -> str:
    """Format a radius, rounded down so that it stays true."""
    rounded = decimal.Context(digits, decimal.ROUND_FLOOR).create_decimal(radius)
    return f"{float(rounded):.4g}"


def accuracy_table(evaluation: Evaluation) -> Table:
    """Clean and certified accuracy of each split, and the gap between training and test."""
    figures = {}
    rows = []
    for split, certificate in evaluation.certificates.items():
        certified = map(certificate.certified_accuracy, evaluation.epsilons.values())
        figures[split] = np.array([certificate.accuracy, *certified])
        count = len(evaluation.data.splits[split])
        rows.append([split, f"{count:,}", *map(percent, figures[split])])
    if "train" in figures and "test" in figures:
        gaps = [f"{100 * gap:+.1f} " for gap in figures["train"] - figures["test"]]
        rows.append(["gap", "", *gaps])
    return Table(["", *_figure_titles(evaluation)], rows)


def _figure_titles(evaluation: Evaluation) -> list[str]:
    certified = [f"certified {name}" for name in evaluation.epsilons]
    return [f"{evaluation.data.noun}s", "clean", *certified]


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
    if test.certified_accuracy(smallest) < 0.001:
        remarks.append(_why_nothing_is_certified(evaluation, name))
    return remarks


def _why_nothing_is_certified(evaluation: Evaluation, radius_name: str) -> str:
    test = evaluation.test
    largest = radius_text(float(test.radii.max()), 2)
    finding = (
        f"almost no {evaluation.data.noun} is certified at {radius_name}; "
        f"the largest radius is {largest}"
    )
    if (test.feature_bound or test.lipschitz_bound) <= 2:
        return f"The bound is small, but so are the margins: {finding}. Train for longer."
    worst = max(test.layers, key=lambda row: row.bound)
    return (
        f"This model has no useful bound: {finding}. That does not show that it can be attacked. "
        f"Its layers' norms multiply, and the largest is {bound_text(worst.bound)}, in "
        f"{worst.name}. For certificates, train a lipconvnet in orthogonal or compact mode."
    )


def radius_remark(evaluation: Evaluation) -> str:
    """Say what the first radius is in grey levels, and of which image."""
    data = evaluation.data
    name, epsilon = next(iter(evaluation.epsilons.items()))
    size = "x".join(map(str, data.image_shape))
    root = math.sqrt(math.prod(data.image_shape))
    if data.are_signals:
        return (
            f"A radius of {name} covers a change of {radius_text(epsilon / root, 2)} in all the "
            f"{size} values at once, or of {name} in a single one."
        )
    levels = 255 * epsilon * (1 + 1e-12)  # So that N/255 gives N, and not a hair less.
    remark = (
        f"A radius of {name} covers a change of {radius_text(levels / root, 2)} grey levels "
        f"(of 255) in every pixel and channel of the {size} image at once, or of "
        f"{radius_text(levels, 3)} in a single one."
    )
    if data.original_size and data.original_size != data.image_shape[:2]:
        height, width = data.original_size
        remark += f" The same L2 radius holds for the files, of about {height}x{width} pixels."
    return remark


def confusions(evaluation: Evaluation) -> collections.Counter[tuple[int, int]]:
    """Count the test images by their (label, prediction)."""
    pairs = np.stack([evaluation.data.test.labels, evaluation.test.predictions], 1)
    return collections.Counter(map(tuple, pairs.tolist()))


def mistake_table(evaluation: Evaluation, most: int) -> Table:
    """The commonest mistakes on the test images."""
    names = evaluation.data.class_names
    rows = [
        [names[label], names[prediction], f"{count:,}"]
        for (label, prediction), count in confusions(evaluation).most_common()
        if label != prediction
    ]
    return Table(["class", "taken for", f"{evaluation.data.noun}s"], rows[:most], text_columns=2)


def layer_table(evaluation: Evaluation) -> Table:
    """Each layer's bound and the running product."""
    rows = [
        [row.name, row.kind, bound_text(row.bound), bound_text(row.running_bound)]
        for row in evaluation.test.layers
    ]
    return Table(["layer", "kind", "bound", "running bound"], rows, text_columns=2)


def class_table(evaluation: Evaluation) -> Table:
    """The test figures of each class that has test images."""
    labels = evaluation.data.test.labels
    rows = []
    for label in np.unique(labels):
        radii = evaluation.test.radii[labels == label]
        accuracy = np.mean(evaluation.test.predictions[labels == label] == label)
        row = [evaluation.data.class_names[label], f"{len(radii):,}", percent(accuracy)]
        row += [percent(np.mean(radii > epsilon)) for epsilon in evaluation.epsilons.values()]
        rows.append([*row, f"{radii.mean():.3g}"])
    return Table(["class", *_figure_titles(evaluation), "mean radius"], rows)


def attack_table(result: Robustness, norm: str, kind: str) -> Table:
    """Certified (or claimed), attacked and clean accuracy at each radius."""
    rows = []
    for name in result.epsilons:
        figures = (result.certified.get(name), result.attacked[name], result.accuracy)
        rows.append([name, *map(percent, figures)])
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
