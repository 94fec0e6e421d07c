"""The radii of `CurvedRadii` as a layer, for export."""

import math

import numpy as np
from keras import ops

from keras_lipconv.certification.curvature import CurvedRadii
from keras_lipconv.certification.radii import HAIR, AllowanceOps, Radii, RadiusLayer
from keras_lipconv.certification.rounding_sums import FLOAT32_UNIT, matrix_product, steps
from keras_lipconv.certification.softplus_head import HeadRounding, reach, steepness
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
        body = radii.body
        head = radii.head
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
