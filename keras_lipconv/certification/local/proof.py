"""The one trusted evaluation of a local bound: in float64, and less all that rounding can do."""

import math
from typing import NamedTuple

import numpy as np

from keras_lipconv.certification.local import passes
from keras_lipconv.certification.local.passes import Free, Room, Trace
from keras_lipconv.certification.local.program import INPUT, Layer, Program
from keras_lipconv.certification.local.steps.base import Bend, Floor, Rows, length
from keras_lipconv.certification.local.tops import Goals, Top
from keras_lipconv.certification.node import Node
from keras_lipconv.ops.norms import SLACK

# Far above the relative error of a long float64 sum, and of a few steps on one value.
_SUM_UNIT = SLACK - 1
_VALUE_UNIT = 1e-13
# The share of a margin that rounding may take, where it would otherwise take most of the radius.
_LOST_SHARE = 0.01


def proved_radii(
    program: Program, top: Top, inputs: Rows, goals: Goals, free: Free, room: Room | None
) -> np.ndarray:
    """Return a true radius for each margin, whatever the free values are. At worst it is 0."""
    shifts = {slot: shift.astype("float64") for slot, shift in free.shifts.items()}
    scalars = {slot: scalar.astype("float64") for slot, scalar in free.scalars.items()}
    with np.errstate(all="ignore"):
        points = passes.forward(program.links, inputs, shifts)
        start = top.floor(points[program.output], goals)
        trace = passes.backward(
            program, points, start, shifts, lambda link, _: scalars[link.target]
        )
        samples = passes.forward(program.links, inputs, {})

        def less_rounding(most: Rows) -> tuple[Rows, Rows]:
            """Return radii of at most this, and what rounding can take off within it."""
            around = _Around(program, samples, points, most)
            loss = around.model_rounding(trace) + around.own_rounding(trace, shifts)
            loss += top.rounding(samples[program.output], around.reach(program.output), goals)
            radii = passes.radius(trace.level - loss, trace.floor, scalars[INPUT], room)
            radii = np.minimum(radii, most) / SLACK
            return np.where(np.isfinite(trace.level - loss) & np.isfinite(radii), radii, 0.0), loss

        exact = passes.radius(trace.level, trace.floor, scalars[INPUT], room)
        radii, loss = less_rounding(exact)
        # Rounding grows with the radius, so it can take all of a vast one and little of a part.
        is_cut = radii < exact / 2
        if is_cut.any():
            shorter, _ = less_rounding(exact * np.minimum(_LOST_SHARE * trace.level / loss, 1))
            radii = np.where(is_cut, np.maximum(radii, shorter), radii)
    are_positive = np.hstack([scalar > 0 for scalar in scalars.values()]).all(1, keepdims=True)
    return np.where(are_positive, radii, 0.0)[:, 0]


class _Sizes(NamedTuple):
    """Of one slot: the norm of its value at the sample, and the distance to its shifted point."""

    norm: Rows
    shifted: Rows


class _Around:
    """Bounds on the values that the model computes within a radius of each sample.

    Args:
        program: The model.
        samples: By slot, the value at the sample itself.
        points: The same with the shifts.
        radius: A column.
    """

    def __init__(
        self, program: Program, samples: dict[int, Rows], points: dict[int, Rows], radius: Rows
    ):
        self._program = program
        self._points = points
        self._radius = radius
        self._samples = samples
        self._sizes = {
            slot: _Sizes(length(value), length(points[slot] - value))
            for slot, value in self._samples.items()
        }
        # By slot, what rounding adds in its own layer, and in all up to it.
        self._added: dict[int, Rows] = {}
        self._errors = {INPUT: np.zeros_like(radius)}
        self._own: dict[Node, Rows] = {}
        layers = {layer.target: layer for layer in program.layers}
        for step, sources, target in program.links:
            self._errors[target] = step.error([self._errors[slot] for slot in sources])
            if target in layers:
                self._add(layers[target])

    def _distance(self, slot: int) -> Rows:
        """Bound how far a computed value is from that at the sample."""
        return self._program.gains[slot] * self._radius + self._errors[slot]

    def reach(self, slot: int) -> Rows:
        """Bound how far it is from the shifted point, and how far either is from the sample's."""
        return self._distance(slot) + self._sizes[slot].shifted

    def _norm(self, slot: int) -> Rows:
        """Bound the norm of all three."""
        return self._sizes[slot].norm + self.reach(slot)

    def _add(self, layer: Layer) -> None:
        node = layer.reached.node
        slots = self._program.slots(node.call.inputs)
        incoming = np.sum([self._norm(slot) for slot in slots], axis=0)
        affine = node.rule.affine()
        if affine is not None and not layer.is_opaque and np.max(node.bound) > 0:
            # It errs value by value, so a large column is not charged a narrow one's factor.
            size = self._samples[layer.target].shape[1]
            offset = math.sqrt(np.mean(affine.offset_size**2) * size)
            outgoing = self._sizes[layer.target].norm + offset + layer.cost.constant
            incoming = np.minimum(incoming, outgoing / np.max(node.bound) + self.reach(slots[0]))
        self._own[node] = layer.cost.slope * incoming + layer.cost.constant
        added = self._own[node]
        for earlier, gain in layer.reached.absorbed:
            added = added + gain * self._own[earlier]
        self._added[layer.target] = added
        self._errors[layer.target] = self._errors[layer.target] + added

    def model_rounding(self, trace: Trace) -> Rows:
        """Bound how far the layers' rounding lowers the margin: each error times a slope."""
        loss = np.zeros_like(self._radius)
        for slot, added in self._added.items():
            if slot in trace.floors:
                floor = trace.floors[slot]
                at_sample, _ = floor.without(self._points[slot] - self._samples[slot])
                loss += added * _steepest(at_sample, self._distance(slot))
        return loss

    def own_rounding(self, trace: Trace, shifts: dict[int, Rows]) -> Rows:
        """Bound the float64 error of the two passes, by the sizes of all that they handle."""
        norms = {slot: self._norm(slot) for slot in self._samples}
        scales = {INPUT: norms[INPUT]}
        loss = np.zeros_like(self._radius)
        for step, sources, target in self._program.needed:
            incoming = np.sum([norms[slot] for slot in sources], axis=0)
            scales[target] = step.magnitude * incoming + norms[target]
            carried = trace.carried[target]
            loss += _SUM_UNIT * np.abs(carried.offset)
            if isinstance(step, Bend):
                loss += _VALUE_UNIT * carried.floors[0].curvature * incoming * incoming
        for slot, scale in scales.items():
            shift = length(shifts[slot]) if slot in shifts else 0.0
            slope = _steepest(trace.floors[slot], self.reach(slot) + shift)
            loss += _SUM_UNIT * slope * (scale + shift)
        return loss


def _steepest(floor: Floor, distance: Rows) -> Rows:
    """Bound the length of a floor's gradient within a distance."""
    return length(floor.slope) + floor.even().curvature * distance
