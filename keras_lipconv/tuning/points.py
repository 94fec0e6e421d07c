"""The points of a search space, with its conditions kept."""

import itertools
import random
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

import keras_tuner
from keras_tuner.engine.hyperparameters import HyperParameter

from keras_lipconv.utils.aliases import Config

if TYPE_CHECKING:
    from keras_lipconv.tuning.budget import Budget

# The value of each active hyperparameter, by name.
Point: TypeAlias = Config
_DRAWS = 200


def grid(
    space: list[HyperParameter], budget: "Budget | None" = None, chosen: Point | None = None
) -> Iterator[Point]:
    """Yield every point within the budget, the last hyperparameter changing fastest."""
    chosen = chosen or {}
    if budget and not budget.allows(chosen):
        return
    if not space:
        yield chosen
    elif not _is_active(space[0], chosen):
        yield from grid(space[1:], budget, chosen)
    else:
        for value in space[0].values:
            yield from grid(space[1:], budget, {**chosen, space[0].name: value})


def untried(
    oracle: keras_tuner.Oracle, near: Point | None = None, budget: "Budget | None" = None
) -> Point | None:
    """Return a point that no trial has had: `near` or one like it, or else a random one."""
    space = oracle.hyperparameters.space
    tried = [active(space, trial.hyperparameters.values) for trial in oracle.trials.values()]
    dice = random.Random(f"{oracle.seed} {len(tried)}")
    for step in range(_DRAWS):  # Ever more of the values are drawn anew.
        point = _redrawn(space, near or {}, dice, share=step / _DRAWS)
        if budget:
            point = active(space, _within(budget, point, dice))
        if point not in tried:
            return point
    for point in itertools.islice(grid(space, budget), len(tried) + 1):  # What chance has missed.
        if point not in tried:
            return point
    return None


def _within(budget: "Budget", wanted: Point, dice: random.Random) -> Point:
    """Give the smallest model, in a random order, each of the wanted values that still fits."""
    point = budget.smallest
    for name in dice.sample(list(wanted), len(wanted)):
        larger = point | {name: wanted[name]}
        if budget.allows(larger):
            point = larger
    return point


def active(space: list[HyperParameter], values: Point) -> Point:
    """Return those of a trial's values whose conditions hold."""
    point: Point = {}
    for hp in space:
        if _is_active(hp, point):
            point[hp.name] = values.get(hp.name, hp.default)
    return point


def _redrawn(space: list[HyperParameter], start: Point, dice: random.Random, share: float) -> Point:
    """Return the active values of `start`, with about this share of them drawn anew."""
    point: Point = {}
    for hp in space:
        if not _is_active(hp, point):
            continue
        if hp.name not in start or dice.random() < share:
            point[hp.name] = hp.random_sample(dice.randrange(2**31))
        else:
            point[hp.name] = start[hp.name]
    return point


def _is_active(hp: HyperParameter, chosen: Point) -> bool:
    return all(condition.is_active(chosen) for condition in hp.conditions)
