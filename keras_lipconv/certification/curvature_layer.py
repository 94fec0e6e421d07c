"""The radii of `CurvedRadii` as a layer, for export."""

import math

import numpy as np
from keras import ops

from keras_lipconv.certification import head
from keras_lipconv.certification.curvature import CurvedRadii
from keras_lipconv.certification.radii import HAIR, AllowanceOps, Radii, RadiusLayer
from keras_lipconv.certification.rounding_rules import FLOAT32_UNIT, matrix_cost, steps
from keras_lipconv.ops.tensors import mix_channels
from keras_lipconv.utils.aliases import Tensor


def radius_output(radii: Radii) -> Tensor:
    """Return the symbolic radii, beside the logits of `radii.model`."""
    tensors = [radii.model.inputs[0], radii.model.outputs[0]]
    # The layer's float32 gates are covered by the allowance of a float32 head alone.
    if isinstance(radii, CurvedRadii) and radii.features.dtype == "float32":
        return CurvedRadiusLayer(radii)([*tensors, radii.features])
    return RadiusLayer(radii)(tensors)


class CurvedRadiusLayer(RadiusLayer):
    """Computes from [inputs, logits, features] the radii of `CurvedRadii.run`, or a little less."""

    def __init__(self, radii: CurvedRadii):
        super().__init__(radii)
        body, top, width = radii.body, radii.top, len(radii.kernel)
        size = math.prod(body.model.inputs[0].shape[1:])
        self._body_error = AllowanceOps(body.allowance, 2, size)
        self._head_error = AllowanceOps(top.allowance, 2 * math.sqrt(2), width)
        self._kernel, self._bias = radii.kernel.astype("float32"), radii.bias.astype("float32")
        self._vectors, self._norm = radii.vectors.astype("float32"), radii.norm
        self._bends = np.minimum(radii.bends, 1e30).astype("float32")
        # What float32 can take from a slope: in the gates, and in their product with the kernel.
        units = HAIR * radii.norm + FLOAT32_UNIT * matrix_cost(radii.kernel.T, radii.norm, False)[0]
        lengths = head.distances_from(radii.vectors, np.arange(radii.classes))
        self._fixed = (units * lengths + math.sqrt(2) * top.allowance.slope).astype("float32")
        self._shrink = (1 - HAIR) / (1 + FLOAT32_UNIT * steps(width + 4))
        self._per_input = min((1 - HAIR) / max(body.bound + body.allowance.slope, 1e-30), 1e30)

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, logits, z = (ops.cast(tensor, "float32") for tensor in inputs)
        if logits.shape[1] == 1:
            logits = ops.concatenate([ops.zeros_like(logits), logits], 1)
        margins = ops.max(logits, 1, keepdims=True) - logits
        own, error = ops.cast(margins <= 0, "float32"), self._head_error(z)[:, None]
        spare = ops.relu(margins - error - self._slack(logits)[:, None])
        gates = ops.sigmoid(ops.matmul(z, self._kernel) + self._bias)
        v = gates[:, None] * (ops.matmul(own, self._vectors)[:, None] - self._vectors)
        gradients = mix_channels(v, ops.convert_to_tensor(self._kernel.T))
        slopes = ops.sqrt(ops.sum(gradients * gradients, 2)) + ops.matmul(own, self._fixed)
        # An error in the gates' arguments moves a margin by at most half of `error`.
        slopes = slopes + self._norm / 8 * error + 1e-18
        root = ops.sqrt(slopes * slopes + 2 * ops.matmul(own, self._bends) * spare)
        reach = ops.min(ops.where(margins <= 0, 1e30, 2 * spare / (slopes + root)), 1)
        radii = (self._shrink * reach - self._body_error(x)) * self._per_input
        plain = super().call(inputs)
        return ops.where(ops.logical_and(radii > plain, ops.sum(own, 1) < 2), radii, plain)
