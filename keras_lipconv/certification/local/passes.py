"""The pass that carries a margin's floor back to the input, and the radius that follows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_lipconv.certification.local.program import INPUT, Link, Program
from keras_lipconv.certification.local.steps.base import Carried, Floor, Rows, dot, length


class Free(NamedTuple):
    """All that a bound may choose, by slot. Any choice gives a true bound.

    Attributes:
        shifts: Added to a slot's value, for the point about which its change is measured.
        scalars: The free values of the step that fills a slot. They must be positive.
    """

    shifts: dict[int, Rows]
    scalars: dict[int, Rows]


class Room(NamedTuple):
    """How far each value of a sample can fall, as a number of at most 0, and rise."""

    down: Rows
    up: Rows


class Trace(NamedTuple):
    """What a backward pass finds. For every change d of the input, margin >= level + floor(d).

    Attributes:
        level: A column.
        floor: Of the change from the sample itself.
        floors: By slot, the floor of the change from its shifted point.
        carried: By slot, what its step gave.
        shares: By slot, its curvature over the sum of what its readers asked for.
    """

    level: Rows
    floor: Floor
    floors: dict[int, Floor]
    carried: dict[int, Carried]
    shares: dict[int, Rows]


def forward(links: Sequence[Link], inputs: Rows, shifts: dict[int, Rows]) -> dict[int, Rows]:
    """Return the value of each slot, with these shifts added on the way."""
    values = {INPUT: inputs + shifts[INPUT] if INPUT in shifts else inputs}
    for step, sources, target in links:
        values[target] = step([values[slot] for slot in sources])
        if target in shifts:
            values[target] = values[target] + shifts[target]
    return values


def backward(
    program: Program,
    values: dict[int, Rows],
    start: tuple[Rows, Floor],
    shifts: dict[int, Rows],
    scalars_of: Callable[[Link, Floor], Rows],
) -> Trace:
    """Carry a margin and its floor from the program's output back to its input."""
    level, last = start
    asked = {program.output: [last]}
    floors = {}
    carried = {}
    shares = {}

    def arrive(slot: int, is_even: bool) -> tuple[Floor, Rows | float]:
        floors[slot], shares[slot] = _merged(asked.pop(slot), is_even)
        if slot in shifts:
            return floors[slot].without(shifts[slot])
        return floors[slot], 0.0

    for link in reversed(program.needed):
        floor, constant = arrive(link.target, is_even=not link.step.takes_each_curvature)
        inputs = [values[slot] for slot in link.sources]
        carried[link.target] = link.step.carry(inputs, floor, scalars_of(link, floor))
        level = level + constant + carried[link.target].offset
        for slot, each in zip(link.sources, carried[link.target].floors, strict=True):
            asked.setdefault(slot, []).append(each)
    floor, constant = arrive(INPUT, is_even=True)
    return Trace(level + constant, floor, floors, carried, shares)


def _merged(floors: Sequence[Floor], is_even: bool) -> tuple[Floor, Rows]:
    """Add the floors of a slot's readers. Also return the slot's entry of `Trace.shares`."""
    first, *others = floors
    # This much curvature outweighs any slope or curvature that was lost to underflow.
    least = np.sqrt(np.finfo(first.slope.dtype).tiny)
    slope = first.slope
    curvature = first.curvature + least
    for other in others:
        slope = slope + other.slope
        curvature = curvature + other.curvature
    floor = Floor(slope, curvature)
    apart = sum(each.even().curvature for each in floors) + least
    share = floor.even().curvature / apart
    return floor.even() if is_even else floor, share


def worst_change(floor: Floor, multiplier: Rows, room: Room | None) -> Rows:
    """Return the d within the room that has the least `slope . d + multiplier |d|^2 / 2`."""
    change = floor.slope / -multiplier
    if room is None:
        return change
    return np.clip(change, room.down, room.up)


def radius(level: Rows, floor: Floor, multiplier: Rows, room: Room | None) -> Rows:
    """Return a length below which `level + floor(d)` is positive, for any d within the room."""
    slope = length(floor.slope)
    spare = np.maximum(level, 0)
    anywhere = 2 * spare / (slope + np.sqrt(slope * slope + 2 * floor.curvature * spare))
    if room is None:
        return anywhere
    change = worst_change(floor, multiplier, room)
    left = level + dot(floor.slope, change) + multiplier * dot(change, change) / 2
    return np.fmax(anywhere, np.sqrt(2 * np.maximum(left, 0) / (floor.curvature + multiplier)))
