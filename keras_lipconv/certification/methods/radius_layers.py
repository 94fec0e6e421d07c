"""The radii of the global method as layers, for export."""

import math

import keras
import numpy as np
from keras import ops

from keras_lipconv.certification.methods import lipschitz
from keras_lipconv.certification.methods.curvature import Curvature
from keras_lipconv.certification.methods.global_method import GlobalMethod
from keras_lipconv.certification.methods.softplus_head import HeadRounding, reach, steepness
from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.certification.rounding import Allowance
from keras_lipconv.certification.rounding_sums import FLOAT32_UNIT, matrix_product, steps
from keras_lipconv.ops.tensors import mix_channels
from keras_lipconv.utils.aliases import Shape, Tensor

# The exported graph holds a table with a number for each pair of classes.
MAX_EXPORTED_CLASSES = 5000
# Covers the layer's own float32 steps, and what two runtimes' logits usually differ by.
HAIR = 2.0**-16


def radius_output(method: GlobalMethod) -> Tensor:
    """Return the symbolic radii, beside the logits of `method.logits.model`."""
    model = method.logits.model
    tensors = [model.inputs[0], model.outputs[0]]
    curvature = method.curvature
    # The layer's float32 gates are covered by the allowance of a float32 head alone.
    if curvature is not None and curvature.features.dtype == "float32":
        return CurvedRadiusLayer(method, curvature)([*tensors, curvature.features])
    return RadiusLayer(method)(tensors)


class AllowanceOps:
    """Computes `factor` times an `Allowance` from float32 tensors, and errs upward."""

    def __init__(self, allowance: Allowance, factor: float, size: int):
        # The distance to a centre is itself a long float32 sum.
        scale = factor * (1 + 2.0**-7 + FLOAT32_UNIT * steps(size + 4))
        self._slope = min(scale * allowance.slope, 1e30)
        self._constants = np.minimum(scale * allowance.constants, 1e30).tolist()
        self._centers = [np.asarray(center, "float32") for center in allowance.centers]
        self._weights = allowance.weights.astype("float32")

    def __call__(self, x: Tensor) -> Tensor:
        x = ops.reshape(x, (-1, math.prod(x.shape[1:])))
        if self._weights.ndim:
            x = x * self._weights
        errors = [
            constant + self._slope * ops.sqrt(ops.sum((x - center) * (x - center), 1))
            for center, constant in zip(self._centers, self._constants, strict=True)
        ]
        return ops.min(ops.stack(errors, 1), 1)


class RadiusLayer(keras.layers.Layer):
    """Computes from [inputs, logits] the radii of `lipschitz.radii`, less a hair for float32."""

    def __init__(self, method: GlobalMethod, name: str = "radius"):
        super().__init__(name=name, dtype="float32")
        answer = method.answer
        self._by_label = answer.threshold is not None
        self._tie = answer.tie * (1 + HAIR)
        rows = 1 if self._by_label else answer.classes
        if rows > MAX_EXPORTED_CLASSES:
            raise ValueError(
                f"An exported radius takes at most {MAX_EXPORTED_CLASSES:,} classes. "
                f"Received: {answer.classes:,}"
            )
        with np.errstate(divide="ignore"):
            inverse = (1 - HAIR) / lipschitz.rates(method.logits, answer, np.arange(rows))
        self._inverse = np.minimum(inverse, 1e30).astype("float32")
        size = math.prod(method.logits.model.inputs[0].shape[1:])
        self._error = AllowanceOps(method.logits.allowance, 2 * math.sqrt(2), size)

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, logits = (ops.cast(tensor, "float32") for tensor in inputs[:2])
        error = self._error(x) + self._slack(logits)
        if self._by_label:
            radii = ops.min(self._of_labels(logits, error), 1)
        else:
            # Keras's argmax has ops that ONNX and LiteRT lack. A tie marks several classes.
            margins = ops.max(logits, 1, keepdims=True) - logits
            own = ops.cast(margins <= 0, "float32")
            each = (margins - error[:, None]) * ops.matmul(own, self._inverse)
            radii = ops.min(ops.where(margins <= 0, 1e30, each), 1)
            radii = ops.where(ops.sum(own, 1) > 1, ops.zeros_like(radii), radii)
        return ops.where(radii > 0, radii, ops.zeros_like(radii))

    def _of_labels(self, logits: Tensor, error: Tensor) -> Tensor:
        return (ops.abs(logits) - error[:, None]) * self._inverse

    def _slack(self, logits: Tensor) -> Tensor:
        return HAIR * ops.max(ops.abs(logits), 1) + self._tie

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return tuple(input_shape[0][:1])


class LabelRadiiLayer(RadiusLayer):
    """Computes from [inputs, logits] a radius for each label of a multi-label model."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, logits = (ops.cast(tensor, "float32") for tensor in inputs)
        return ops.relu(self._of_labels(logits, self._error(x) + self._slack(logits)))

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return tuple(input_shape[1])


class PixelRadiiLayer(keras.layers.Layer):
    """Computes from [inputs, logits] each pixel's radius, less a hair for float32."""

    def __init__(self, logits: Outputs, tie: float):
        super().__init__(name="radius", dtype="float32")
        self._tie = tie * (1 + HAIR)
        self._per_input = min((1 - HAIR) / max(logits.bound + logits.allowance.slope, 1e-30), 1e30)
        size = math.prod(logits.model.inputs[0].shape[1:])
        self._error = AllowanceOps(logits.allowance, 2, size)

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, logits = (ops.cast(tensor, "float32") for tensor in inputs)
        slack = HAIR * ops.max(ops.abs(logits), -1) + self._tie
        if logits.shape[-1] == 1:
            distances = ops.abs(logits[..., 0]) - slack
        else:
            distances = (_leads(logits) - slack) / math.sqrt(2)
        error = ops.reshape(self._error(x), (-1, *[1] * (len(distances.shape) - 1)))
        return ops.relu(distances - error) * self._per_input

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return tuple(input_shape[1][:-1])


def _leads(logits: Tensor) -> Tensor:
    """Return by how much the largest logit is above the next, which is 0 in a tie."""
    margins = ops.max(logits, -1, keepdims=True) - logits
    leads = ops.min(ops.where(margins <= 0, 1e30, margins), -1)
    is_tied = ops.sum(ops.cast(margins <= 0, "float32"), -1) > 1
    return ops.where(is_tied, ops.zeros_like(leads), leads)


class CurvedRadiusLayer(RadiusLayer):
    """Computes from [inputs, logits, features] the radii of `GlobalMethod`, or a little less."""

    def __init__(self, method: GlobalMethod, curvature: Curvature):
        super().__init__(method)
        body = curvature.body
        head = curvature.head
        size = math.prod(body.model.inputs[0].shape[1:])
        self._body_error = AllowanceOps(body.allowance, 2, size)
        self._rounding = HeadRounding(head, FLOAT32_UNIT, False, "float32")
        self._kernel = head.kernel.astype("float32")
        self._bias = head.bias.astype("float32")
        self._vectors = head.vectors.astype("float32")
        self._gram = head.gram.astype("float32")
        self._bends = np.minimum(head.bends, 1e30).astype("float32")
        self._norm = head.norm * (1 + HAIR)
        # The Gram matrix is rounded and multiplied, and sums over the hidden units follow.
        product = matrix_product(head.gram, False, head.norm**2)
        units = product.units + steps(2 * len(head.gram) + 16) * head.norm**2
        self._gram_error = (head.gram_error + FLOAT32_UNIT * units) * (1 + 2.0**-7)
        self._per_input = min((1 - HAIR) / max(body.bound + body.allowance.slope, 1e-30), 1e30)

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, logits, z = (ops.cast(tensor, "float32") for tensor in inputs)
        if logits.shape[1] == 1:
            logits = ops.concatenate([ops.zeros_like(logits), logits], 1)
        margins = ops.max(logits, 1, keepdims=True) - logits
        own = ops.cast(margins <= 0, "float32")
        distances = self._reach(z, margins - self._slack(logits)[:, None], own)
        distance = ops.min(ops.where(margins <= 0, 1e30, distances), 1)
        radii = ((1 - HAIR) * distance - self._body_error(x)) * self._per_input
        plain = super().call(inputs)
        return ops.where(ops.logical_and(radii > plain, ops.sum(own, 1) < 2), radii, plain)

    def _reach(self, z: Tensor, margins: Tensor, own: Tensor) -> Tensor:
        """Return how far each z can move before each of its computed margins could be lost."""
        rounding = self._rounding
        arguments = ops.matmul(z, self._kernel) + self._bias
        differences = ops.matmul(own, self._vectors)[:, None] - self._vectors
        gated = ops.sigmoid(arguments)[:, None] * differences
        pulls = mix_channels(gated, ops.convert_to_tensor(self._gram))
        peaks = rounding.peaks(own, ops)
        slope, along = steepness(differences, gated, pulls, self._gram_error, peaks, ops)

        # How far `gated` can be from what exact gates give.
        blur = peaks * rounding.hidden_error(z, ops) / 4 + HAIR * rounding.lengths(own, ops)
        lengths = ops.sqrt(ops.sum(gated * gated, 2)) + blur
        drift = rounding.drift(z, arguments, ops.softplus(arguments), own, lengths, ops)
        # These margins are in float32, so the head's rounding counts at both ends.
        spare = ops.relu(margins - 2 * drift.fixed)
        bends = ops.matmul(own, self._bends)
        return reach(spare, slope, bends, along, drift.slope + self._norm * blur, ops)
