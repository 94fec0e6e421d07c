"""Figures over seeds, and what they allow one to say."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.harness import markdown

HOLDS, FAILS, UNTOLD = "holds", "does not hold", "cannot be told at this size"
MIN_SEEDS = 3
RADII = ["clean", "36/255", "72/255", "108/255"]

Seeds = Sequence[float]


@dataclasses.dataclass(frozen=True)
class Claim:
    """A statement, the figures that bear on it, and the verdict."""

    statement: str
    evidence: str
    verdict: str


def lead(high: Seeds, low: Seeds | float) -> tuple[float, float]:
    """Return by how much `high` leads on average, and half the width of that lead's 95% interval.

    `low` is a fixed number, or runs with the same seeds in the same order. Runs of one seed see the
    same batches, so the interval is Student's, of the differences within each seed.
    """
    differences = np.subtract(high, low)
    mean = float(differences.mean())
    if len(differences) < MIN_SEEDS:
        return mean, math.inf
    quantile = stats.t.ppf(0.975, len(differences) - 1)
    return mean, float(quantile * stats.sem(differences))


def verdict(high: Seeds, low: Seeds | float) -> str:
    """Judge the claim that `high` lies above `low`. It takes an interval that leaves out zero."""
    mean, half_width = lead(high, low)
    if abs(mean) <= half_width:
        return UNTOLD
    return HOLDS if mean > 0 else FAILS


def above(statement: str, high: Seeds, low: Seeds | float) -> Claim:
    """Return the claim that `high` lies above `low`."""
    return Claim(statement, _difference(high, low), verdict(high, low))


def below(statement: str, low: Seeds, high: Seeds) -> Claim:
    """Return the claim that `low` lies below `high`."""
    return Claim(statement, _difference(low, high), verdict(high, low))


def _difference(first: Seeds, second: Seeds | float) -> str:
    mean, half_width = lead(first, second)
    if math.isinf(half_width):
        return f"{mean:+.1f}"
    return f"{mean:+.1f} ({mean - half_width:+.1f} to {mean + half_width:+.1f})"


def spread(values: Seeds, digits: int = 1) -> str:
    """Return the mean and, for several seeds, the standard deviation."""
    mean = f"{np.mean(values):.{digits}f}"
    return f"{mean} ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else mean


def spreads(rows: Sequence[Seeds]) -> list[str]:
    """Return the spread of each column, given one row per seed."""
    return [spread(column) for column in zip(*rows, strict=True)]


def column(rows: Sequence[Any], *path: Any) -> list[Any]:
    """Return `row[path[0]][path[1]]...` for each seed's row."""
    for key in path:
        rows = [row[key] for row in rows]
    return list(rows)


def slashed(figures: Seeds | None) -> str:
    """Return published figures as one cell."""
    return " / ".join(f"{figure:.2f}" for figure in figures) if figures else "-"


def claims_table(claims: Sequence[Claim]) -> str:
    """Return a table of verdicts."""
    rows = [[claim.statement, claim.evidence, f"**{claim.verdict}**"] for claim in claims]
    return markdown(["claim", "difference (95% interval)", "verdict"], rows)
