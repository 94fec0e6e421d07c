"""The search for a bound's free values, in float32. Nothing here needs to be right to be safe.

The best free values describe an attack on a looser model, in which part of the change may be
noise. So the search goes as an attack does: forward with the shifts that the last floors ask for,
and back for new floors. Each scalar grows where its step spends more noise than reaches it.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from keras import tree

from keras_lipconv.certification.local import passes
from keras_lipconv.certification.local.passes import Free, Room, Trace
from keras_lipconv.certification.local.program import INPUT, Link, Program
from keras_lipconv.certification.local.steps.base import Bend, Floor, Rows, dot, length
from keras_lipconv.certification.local.tops import Goals, Top

_LEAST_ROUNDS = 8
_MOST_ROUNDS = 60
# A row is done once so many rounds together have gained less than this share.
_PATIENCE = 3
_LEAST_GAIN = 0.003
# A row that has no radius yet is given up after so many rounds.
_HOPELESS = 24
# The largest change of a scalar's logarithm in one round.
_LONGEST_STRIDE = 0.7
_SCALAR_LIMITS = (1e-24, 1e24)

_Nested = TypeVar("_Nested")


def rows_of(arrays: _Nested, rows: np.ndarray) -> _Nested:
    """Return these rows of each array in a nested structure."""
    return tree.map_structure(lambda array: array if array is None else array[rows], arrays)


class _Problem(NamedTuple):
    """What stays the same from round to round. `guess` is a radius to start from."""

    inputs: Rows
    goals: Goals
    room: Room | None
    guess: Rows


class _Pace(NamedTuple):
    """The last direction of some scalars, and the size of their next change."""

    direction: Rows
    stride: Rows


class _State(NamedTuple):
    """What one round hands to the next. `floors` are those of the slots that are shifted."""

    free: Free
    floors: dict[int, Floor]
    paces: dict[int, _Pace]


class Found(NamedTuple):
    """The best free values of each row, and whether its search ran to the end."""

    free: Free
    is_finished: np.ndarray


def search(
    program: Program, top: Top, inputs: Rows, goals: Goals, room: Room | None, enough: np.ndarray
) -> Found:
    """Look for the free values with the largest radii. A row stops once it is above `enough`."""
    with np.errstate(all="ignore"):
        inputs, goals, room = tree.map_structure(_in_float32, (inputs, goals, room))
        return _Search(program, top).run(inputs, goals, room, enough)


def _in_float32(array: np.ndarray | None) -> np.ndarray | None:
    return None if array is None else array.astype("float32")


class _Search:
    def __init__(self, program: Program, top: Top):
        self._program = program
        self._top = top

    def run(self, inputs: Rows, goals: Goals, room: Room | None, enough: np.ndarray) -> Found:
        problem, state, trace = self._first_round(inputs, goals, room)
        best = tree.map_structure(np.copy, state.free)
        records = np.zeros((_MOST_ROUNDS, len(inputs)), "float32")
        is_finished = np.ones(len(inputs), bool)
        active = np.arange(len(inputs))
        for number in range(_MOST_ROUNDS):
            if number:
                state, trace = self._next_round(problem, state, number)
                records[number] = records[number - 1]
            multiplier = state.free.scalars[INPUT]
            radii = passes.radius(trace.level, trace.floor, multiplier, problem.room)[:, 0]
            is_better = radii > records[number, active]
            records[number, active[is_better]] = radii[is_better]
            for kept, new in zip(tree.flatten(best), tree.flatten(state.free), strict=True):
                kept[active[is_better]] = new[is_better]

            reached = records[number, active]
            is_finished[active] = _has_stalled(records[: number + 1, active])
            goes_on = ~is_finished[active] & (reached <= enough[active])
            if not goes_on.any():
                break
            state = self._adapted(problem, state, trace, reached[:, None])
            if not goes_on.all():
                problem, state, active = rows_of((problem, state, active), goes_on)
        return Found(best, is_finished)

    def _first_round(
        self, inputs: Rows, goals: Goals, room: Room | None
    ) -> tuple[_Problem, _State, Trace]:
        """Expand about the sample itself, with scalars that suit its global radius."""
        program = self._program
        values = passes.forward(program.needed, inputs, {})
        start = self._top.floor(values[program.output], goals)
        guess = passes.radius(*start, start[0], None) / np.float32(program.gains[program.output])
        scalars = {}

        def first_scalars(link: Link, floor: Floor) -> Rows:
            reaches = [guess * np.float32(program.gains[slot]) for slot in link.sources]
            scalars[link.target] = _in_limits(link.step.start(floor, reaches))
            return scalars[link.target]

        trace = passes.backward(program, values, start, {}, first_scalars)
        scalars[INPUT] = _in_limits(length(trace.floor.slope) / guess)
        shifted = [link.target for link in program.needed if isinstance(link.step, Bend)]
        shifts = {slot: np.zeros_like(values[slot]) for slot in (INPUT, *shifted)}
        paces = {
            slot: _Pace(np.zeros_like(scalar), np.full_like(scalar, _LONGEST_STRIDE))
            for slot, scalar in scalars.items()
        }
        return _Problem(inputs, goals, room, guess), _State(Free(shifts, scalars), {}, paces), trace

    def _next_round(self, problem: _Problem, state: _State, number: int) -> tuple[_State, Trace]:
        """Move each shift part of the way to where the last floors want it, and carry back."""
        program = self._program
        scalars = state.free.scalars
        part = max(0.85 * 0.93**number, 0.3)
        shifts = {}

        def shifted(slot: int, value: Rows, wanted: Rows) -> Rows:
            shifts[slot] = (1 - part) * state.free.shifts[slot] + part * wanted
            return value + shifts[slot]

        floor = state.floors[INPUT]
        wanted = passes.worst_change(floor, floor.curvature + scalars[INPUT], problem.room)
        values = {INPUT: shifted(INPUT, problem.inputs, wanted)}
        for step, sources, target in program.needed:
            values[target] = step([values[slot] for slot in sources])
            if isinstance(step, Bend):
                wanted = step.shift(values[sources[0]], state.floors[target], scalars[target])
                values[target] = shifted(target, values[target], wanted)
        start = self._top.floor(values[program.output], problem.goals)
        trace = passes.backward(
            program, values, start, shifts, lambda link, _: scalars[link.target]
        )
        return state._replace(free=Free(shifts, scalars)), trace

    def _adapted(self, problem: _Problem, state: _State, trace: Trace, reached: Rows) -> _State:
        """Follow the noise from the input on, and change each scalar as its step advises."""
        shifts, scalars = state.free
        change = passes.worst_change(trace.floor, scalars[INPUT], problem.room)
        left = np.square(np.maximum(reached, problem.guess)) - dot(change, change)
        missed = change - shifts[INPUT]
        variances = {INPUT: left + dot(missed, missed)}
        directions = {INPUT: -left}
        for step, sources, target in self._program.needed:
            arriving = [variances[slot] * trace.shares[slot] for slot in sources]
            advice = step.advice(
                trace.carried[target], scalars[target], shifts.get(target), arriving
            )
            variances[target], directions[target] = advice

        paces = {slot: _paced(state.paces[slot], directions[slot]) for slot in scalars}
        changed = {
            slot: _in_limits(scalars[slot] * np.exp(direction * stride))
            for slot, (direction, stride) in paces.items()
        }
        return _State(Free(shifts, changed), {slot: trace.floors[slot] for slot in shifts}, paces)


def _paced(last: _Pace, direction: Rows) -> _Pace:
    """Lengthen the stride of a scalar that keeps its direction, and shorten it at a turn."""
    direction = np.sign(np.nan_to_num(direction))
    turn = direction * last.direction
    stride = np.where(turn < 0, 0.6 * last.stride, last.stride * (1 + 0.2 * turn))
    return _Pace(direction, np.minimum(stride, _LONGEST_STRIDE))


def _in_limits(scalars: Rows) -> Rows:
    return np.clip(np.nan_to_num(scalars), *_SCALAR_LIMITS)


def _has_stalled(records: np.ndarray) -> np.ndarray:
    """Say which rows gain no more, from their best radii after each round so far."""
    rounds = len(records)
    if rounds < _LEAST_ROUNDS or rounds == _MOST_ROUNDS:
        return np.full(records.shape[1], rounds == _MOST_ROUNDS)
    gains_little = records[-1] <= (1 + _LEAST_GAIN) * records[-1 - _PATIENCE]
    return gains_little & ((records[-1] > 0) | (rounds >= _HOPELESS))
