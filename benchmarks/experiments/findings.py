"""Figures over seeds, and what they allow one to say."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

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


def verdict(high: Seeds, low: Seeds | float) -> str:
    """Judge the claim that `high` lies above `low`, which is runs or a fixed number.

    The means must differ by more than twice the root of the summed variances over seeds.
    """
    groups = [high, low] if np.ndim(low) else [high]
    if min(map(len, groups)) < MIN_SEEDS:
        return UNTOLD
    difference = np.mean(high) - np.mean(low)
    if abs(difference) <= 2 * math.sqrt(sum(np.var(group, ddof=1) for group in groups)):
        return UNTOLD
    return HOLDS if difference > 0 else FAILS


def above(statement: str, high: Seeds, low: Seeds | float) -> Claim:
    """Return the claim that `high` lies above `low`."""
    other = spread(low) if np.ndim(low) else f"{low:g}"
    return Claim(statement, f"{spread(high)} against {other}", verdict(high, low))


def below(statement: str, low: Seeds, high: Seeds) -> Claim:
    """Return the claim that `low` lies below `high`."""
    return Claim(statement, f"{spread(low)} against {spread(high)}", verdict(high, low))


def spread(values: Seeds, digits: int = 1) -> str:
    """Return the mean and, for several seeds, the standard deviation."""
    mean = f"{np.mean(values):.{digits}f}"
    return f"{mean} ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else mean


def standard_error(values: Seeds) -> str:
    """Return what follows a mean: its standard error, if there are several seeds."""
    return f" ± {np.std(values, ddof=1) / math.sqrt(len(values)):.1f}" if len(values) > 1 else ""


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
    return markdown(["claim", "ours", "verdict"], rows)
