"""A regression's certified intervals, as a second output of its export."""

import math

import keras
import numpy as np
from keras import ops

from keras_lipconv.certification.certificates.intervals import Spread
from keras_lipconv.certification.methods.radius_layers import HAIR, AllowanceOps
from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.export.radius import ExportedCertificate
from keras_lipconv.ops.devices import float32_policy, full_precision
from keras_lipconv.utils.aliases import Config, Shape, Tensor

_MEANING = (
    "No change of the input by up to epsilon in the L2 norm moves an output further than its "
    "half_width. For a radius k times as large, k times that holds, if k is at least 1."
)


class ExportedIntervals(ExportedCertificate):
    """The half widths of `certify_regression` at one radius, as a part of a graph."""

    names = ("half_width",)

    def __init__(self, frozen: keras.Model, epsilon: float):
        if len(frozen.inputs) > 1:
            raise ValueError(f"The model must have one input. Received: {frozen.input_shape}")
        self._epsilon = epsilon
        with full_precision():
            self._bounded = Outputs(frozen, worst_case=False)

    def model(self) -> keras.Model:
        frozen = self._bounded.model
        with float32_policy():
            half_widths = _HalfWidths(self._bounded, self._epsilon)(frozen.inputs[0])
            return keras.Model(frozen.input, [frozen.outputs[0], half_widths], name=frozen.name)

    def is_true(self, found: list[np.ndarray], batch: list[np.ndarray]) -> bool:
        (inputs,) = batch
        spread = Spread.of(self._bounded, inputs, self._bounded(inputs), self._epsilon)
        return bool((found[0] >= spread.half_widths.reshape(len(inputs), -1)).all())

    def metadata(self) -> Config:
        return {
            "lipschitz_bound": self._bounded.bound,
            "epsilon": self._epsilon,
            "certificate": _MEANING,
        }


class _HalfWidths(keras.layers.Layer):
    """Computes from the inputs a half width for each output, or one for a whole map."""

    def __init__(self, bounded: Outputs, epsilon: float):
        super().__init__(name="half_width", dtype="float32")
        self._moves = (Spread.slopes(bounded) * epsilon * (1 + HAIR)).astype("float32")
        size = math.prod(bounded.model.inputs[0].shape[1:])
        self._error = AllowanceOps(bounded.allowance, 2, size)

    def call(self, inputs: Tensor) -> Tensor:
        return self._error(ops.cast(inputs, "float32"))[:, None] + self._moves

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], len(self._moves))
