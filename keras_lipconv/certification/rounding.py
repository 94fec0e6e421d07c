"""The allowance for floating-point rounding in a model's outputs.

Each layer's own error grows with the norm of its input, and the layers after it stretch that error
by their bounds. A tensor's norm is at most its norm at a fixed input c plus its gain times
|x - c|, so the allowance is linear in that distance. Rows that a model first scales are measured
after that step, or the largest column would be charged at the narrowest one's gain.
"""

import contextlib
import math

import keras
import numpy as np
from keras import ops

from keras_lipconv import graph
from keras_lipconv.certification.node import Node, combine
from keras_lipconv.certification.rounding_sums import FLOAT32_UNIT
from keras_lipconv.certification.rules.base import unit_of
from keras_lipconv.certification.rules.costs import Cost
from keras_lipconv.certification.walk import Walk
from keras_lipconv.graph.copying import Copy
from keras_lipconv.graph.cpu_pass import CpuPass
from keras_lipconv.graph.kinds import KEPT_WHOLE
from keras_lipconv.ops.autodiff.gradients import sample_norms
from keras_lipconv.ops.tensors import dtype_of, to_float64
from keras_lipconv.utils.aliases import Config, Nested, Tensor
from keras_lipconv.utils.errors import refuse

# Constant inputs, of which each sample takes the nearest: zero, and grey in either pixel range.
_CENTERS = (0.0, 0.5, 127.5)
# Covers values that are flushed to zero, and squares that are.
_UNDERFLOW = 1e-18


class Allowance:
    """The most by which rounding moves the output of a model with one input, in the L2 norm.

    Attributes:
        weights: A w of at most 1 in size: one number, or one per value of a sample.
        centers: The points c, likewise.
        constants: For each c, the a of a + slope * |w x - c|.
        slope: How fast the allowance grows.
    """

    def __init__(self, walk: Walk, worst_case: bool = False, after_scaling: bool = True):
        self._walk = walk
        self._worst_case = worst_case
        (source,) = walk.model.inputs
        self.weights = np.ones(())
        self.centers = np.array(_CENTERS).astype(source.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            total = self._total(source, after_scaling)
        total = np.nan_to_num(total, nan=np.inf, posinf=np.inf)
        self.constants = total[:-1]
        self.slope = float(total[-1])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the allowance at each sample."""
        flat = x.reshape(len(x), -1).astype("float64")
        if self.weights.ndim:
            distances = np.linalg.norm(self.weights * flat - self.centers, axis=1)[None]
        else:
            squares = np.einsum("ij,ij->i", flat, flat)
            sums = flat.sum(1)
            centers = self.centers.astype("float64")[:, None]
            sizes = squares + centers**2 * flat.shape[1]
            # The extra part of `sizes` outweighs the cancellation for a sample close to a centre.
            distances = np.sqrt(sizes * (1 + 1e-9) - 2 * centers * sums)
        with np.errstate(invalid="ignore"):
            return np.fmin.reduce(self.constants[:, None] + self.slope * distances, initial=np.inf)

    def _total(self, source: Tensor, after_scaling: bool) -> np.ndarray:
        scaling = scaling_of_rows(self._walk)
        if after_scaling and scaling:
            return self._scaled(*scaling)
        return self._propagate(source)

    def _scaled(self, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Return the allowance in terms of z = scale * x + offset, which the first layer gives."""
        top = np.abs(scale).max()
        self.weights = scale / top
        self.centers = -offset[None] / top
        (z,) = self._walk.calls[0].outputs
        rest = self._walk.part(keras.Model(z, self._walk.model.outputs[0]))
        slope, constant = output_error(rest, self._worst_case)
        # A few roundings of |scale * x| + |offset|, which is at most |z| + 2 |offset|.
        unit = 16 * FLOAT32_UNIT
        gain = rest.bound + slope
        fixed = 2 * unit * np.linalg.norm(offset) + _UNDERFLOW * (1 + top) * math.sqrt(len(scale))
        return np.array([constant + gain * fixed, top * (slope + gain * unit)])

    def _propagate(self, source: Tensor) -> np.ndarray:
        """Return the allowance as one number per centre, then the slope, like all arrays here."""
        walk = self._walk
        batch = self.centers.reshape(-1, *[1] * (len(source.shape) - 1))
        batch = np.broadcast_to(batch, (len(batch), *source.shape[1:]))
        values = all_values(walk.model, batch.copy())

        def norm(x: Tensor) -> np.ndarray:
            return np.r_[sample_norms(to_float64(values[id(x)])).ravel(), walk.gains([x])]

        # The user's x may itself have to be rounded to the input's dtype.
        errors = {id(source): unit_of(source.dtype) * norm(source)}
        added = [errors[id(source)]]
        own: dict[Node, np.ndarray] = {}
        for step in walk.steps:
            node = step.node
            # A norm at c was itself computed with an error.
            incoming = np.sum([norm(x) + 2 * errors[id(x)] for x in node.call.inputs], 0)
            slope, constant = own_cost(node, values, self._worst_case)
            own[node] = slope * incoming + np.r_[[constant] * len(self.centers), 0.0]
            in_run = sum(gain * own[earlier] for earlier, gain in step.absorbed)
            added.append(own[node] + in_run)
            carried = np.array([errors[id(x)] for x in step.sources]).T
            error = added[-1] + [combine(step.bound, column) for column in carried]
            errors.update(dict.fromkeys(map(id, node.call.outputs), error))
        (output,) = walk.model.outputs
        # Going backwards is tighter where branches carry separate parts of one tensor.
        reach = walk.sensitivities([output])
        sites = [[source], *(call.outputs for call in walk.calls)]
        backwards = np.zeros_like(added[0])
        for site, error in zip(sites, added, strict=True):
            backwards += error * sum(reach.get(id(x), 0.0) for x in site)
        return np.fmin(errors[id(output)], backwards)

    def check(self, x: np.ndarray, outputs: np.ndarray) -> None:
        """Raise if `outputs`, computed at `x`, are further from a float64 pass than is allowed."""
        if keras.backend.backend() != "tensorflow":  # Keras has float64 nowhere else.
            return
        import tensorflow as tf

        model = self._walk.model
        widen = Copy("float64")

        def apply(call: graph.Call, args: tuple[Nested, ...], kwargs: Config) -> Nested:
            # A user's code may hold float32 of its own, and 3-D pooling has no other kernel.
            if not any(type(layer) in KEPT_WHOLE for layer in graph.all_layers(call.operation)):
                with contextlib.suppress(tf.errors.OpError):
                    return widen(call.operation)(*args, **kwargs)
            return call.operation(*args, **kwargs)

        wide = x
        if x.dtype.kind == "f":
            wide = x.astype("float64")
        wide_tensor = ops.convert_to_tensor(wide, wide.dtype.name)
        exact = to_float64(graph.Graph.of(model).run([wide_tensor], apply))
        errors = sample_norms(outputs - exact).ravel()
        excess = np.max(errors / self(x))
        if excess > 1:
            raise refuse(
                model,
                f"against a float64 pass, it errs by {excess:.3g} times the allowance for "
                "rounding. Its sums may not be computed as plain float32 sums on this device.",
            )


def all_values(model: keras.Model, batch: np.ndarray) -> dict[int, Tensor]:
    """Run a model of one input, and return the value of each of its tensors, by its id."""
    return CpuPass(model).values(batch)


def own_cost(node: Node, values: dict[int, Tensor], worst_case: bool) -> Cost:
    """Return what a node's own rounding adds, by the sum of its inputs' norms.

    `values` are from `all_values`, and show the dtypes that the layer really has.
    """
    call = node.call
    size = sum(math.prod(values[id(x)].shape[1:]) for x in call.outputs)
    dtype = dtype_of(values[id(call.outputs[0])])
    largest = float(np.max(node.bound))
    slope, constant = node.rounding(size, dtype, worst_case)
    if dtype == "float32" and any(dtype_of(values[id(x)]) == "float64" for x in call.inputs):
        slope += FLOAT32_UNIT * largest
    constant += _UNDERFLOW * (1 + largest) * math.sqrt(size + math.prod(node.rule.shape[1:]))
    return Cost(slope, constant)


def scaling_of_rows(walk: Walk) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the scale and the offset of each column, if a model of rows starts with them."""
    (source,) = walk.model.inputs
    first, *later = walk.nodes
    z = first.call.outputs[0]
    affine = first.rule.affine()
    if affine is None or not first.rule.prepares_columns or not later:
        return None
    if len(source.shape) != 2 or source.shape != z.shape:
        return None
    if source.dtype != "float32" or z.dtype != "float32":
        return None
    for node in later:
        if any(x is source for x in node.call.inputs):
            return None
    if not affine.scale.any():
        return None
    row = (1, source.shape[1])
    return np.broadcast_to(affine.scale, row)[0], np.broadcast_to(affine.offset, row)[0]


def output_error(walk: Walk, worst_case: bool = False) -> Cost:
    """Return the L2 error that is allowed in the model's output, by the norm of its input."""
    allowance = Allowance(walk, worst_case, after_scaling=False)
    return Cost(allowance.slope, float(allowance.constants[0]))
