"""The points of a search space, with its conditions kept."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

Point = dict[str, Any]
_DRAWS = 200


def grid(space: list[Any], chosen: Point | None = None) -> Iterator[Point]:
    """Yield every point, the last hyperparameter changing fastest."""
    chosen = chosen or {}
    if not space:
        yield chosen
    elif not _is_active(space[0], chosen):
        yield from grid(space[1:], chosen)
    else:
        for value in space[0].values:
            yield from grid(space[1:], {**chosen, space[0].name: value})


def untried(oracle: Any, near: Point | None = None) -> Point | None:
    """Return a point that no trial has had: `near` or one like it, or else a random one."""
    space = oracle.hyperparameters.space
    tried = [_moved(space, trial.hyperparameters.values) for trial in oracle.trials.values()]
    dice = random.Random(f"{oracle.seed} {len(tried)}")
    # Ever more of the values are drawn anew. The grid finds what chance has missed.
    draws = (_moved(space, near or {}, dice, step / _DRAWS) for step in range(_DRAWS))
    rest = itertools.islice(grid(space), len(tried) + 1)
    return next((point for point in itertools.chain(draws, rest) if point not in tried), None)


def _moved(space: list[Any], start: Point, dice: Any = None, share: float = 0.0) -> Point:
    """Return the active values of `start`, with about this share of them drawn anew."""
    point: Point = {}
    for hp in space:
        if _is_active(hp, point):
            redraw = dice and (hp.name not in start or dice.random() < share)
            point[hp.name] = (
                hp.random_sample(dice.randrange(2**31))
                if redraw
                else start.get(hp.name, hp.default)
            )
    return point


def _is_active(hp: Any, chosen: Point) -> bool:
    return all(condition.is_active(chosen) for condition in hp.conditions)
