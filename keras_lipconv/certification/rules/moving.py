"""Rules for layers and ops that only move, drop or copy values, and so round nothing."""

import functools
import math

import numpy as np
from keras import layers, ops

from keras_lipconv import layers as own
from keras_lipconv.certification.linear import Linear
from keras_lipconv.certification.local.operators import Gather, Identity, Operator
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import NEEDS_SIZE, Role, Rule
from keras_lipconv.certification.rules.broadcasting import smallest_batch
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.declared import DeclaredRule
from keras_lipconv.certification.rules.lookup import covers, covers_ops, in_all_ranks
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.utils.aliases import Shape

# How a `TracedOp` stores the slice `:`.
_WHOLE_AXIS = [None, None, None]


@covers(*in_all_ranks("ZeroPadding{}D"))
@covers_ops("flip", "roll", "space_to_depth", "depth_to_space")
class MovingRule(Rule):
    """Each output is an input or a constant, and no input is used twice."""

    @property
    def role(self) -> Role:
        return Role.KEEPS_LOGITS

    def bound(self) -> float:
        return 1.0

    def operator(self) -> Operator | None:
        return Gather.of(self.layer.call, self.input_shape)

    def rounding(self, site: Site) -> Cost:
        return costs.EXACT


@covers(
    layers.Identity,
    layers.ActivityRegularization,
    layers.AlphaDropout,
    layers.Dropout,
    layers.GaussianDropout,
    layers.GaussianNoise,
    *in_all_ranks("SpatialDropout{}D"),
    own.DataInfo,
)
class IdentityRule(MovingRule):
    """A layer that does nothing at inference."""

    @property
    def role(self) -> Role:
        # Of several tensors, an output need not be the first input.
        if len(self.shapes) > 1:
            return Role.KEEPS_LOGITS
        return Role.UNCHANGED

    def linear(self) -> Linear | None:
        if len(self.shapes) > 1:
            return None
        return Linear(np.ones(()))

    def operator(self) -> Operator:
        return Identity()


@covers(layers.Reshape)
@covers_ops("squeeze", "expand_dims")
class ReshapeRule(MovingRule):
    """The same values in the same order."""

    role = Role.RESHAPES

    def operator(self) -> Operator:
        return Identity()


@covers(layers.Flatten)
class FlattenRule(MovingRule):
    """A reshape, which first moves any leading channels to the end."""

    @property
    def role(self) -> Role:
        if self.layer.data_format == "channels_first" and len(self.shape) > 2:
            return Role.REARRANGES
        return Role.RESHAPES

    def operator(self) -> Operator | None:
        if self.role is Role.RESHAPES:
            return Identity()
        return super().operator()


@covers(layers.Permute)
@covers_ops("transpose", "swapaxes", "moveaxis")
class PermuteRule(MovingRule):
    """The same values with their axes in another order."""

    role = Role.REARRANGES


@covers(own.SpaceToDepth, own.SpaceToDepth1D, own.SpaceToDepth3D)
@covers(own.DepthToSpace, own.DepthToSpace1D, own.DepthToSpace3D)
class BlocksRule(DeclaredRule):
    """Blocks of pixels as channels, or the reverse."""

    role = Role.KEEPS_LOGITS

    def operator(self) -> Operator:
        return Gather.of(self.layer.call, self.input_shape)


@covers(layers.RepeatVector)
class RepeatVectorRule(MovingRule):
    """`n` copies of each value."""

    def bound(self) -> float:
        return math.sqrt(self.layer.n) * SLACK


@covers(layers.UpSampling1D, layers.UpSampling3D)
class NearestUpSamplingRule(MovingRule):
    """A block of copies of each value."""

    def bound(self) -> float:
        return math.sqrt(np.prod(self.layer.size)) * SLACK


@covers(*in_all_ranks("Cropping{}D"))
class CropRule(MovingRule):
    """Some of the values. Knowing which keeps parts that do not overlap from adding up."""

    def copy_counts(self) -> np.ndarray | None:
        return _count_copies(self, self.shape)


@covers_ops("get_item")
class SliceOpRule(MovingRule):
    """A slice, which is counted as a crop is."""

    def copy_counts(self) -> np.ndarray | None:
        if self._leaves_open_axes_whole():  # The counts are then alike along those axes.
            return _count_copies(self, smallest_batch(self.shape))
        return _count_copies(self, self.shape)

    def _leaves_open_axes_whole(self) -> bool:
        key = self.layer.options["key"]
        if not all(isinstance(entry, list) for entry in key):
            return False
        pairs = zip(key, self.shape, strict=False)
        return all(entry == _WHOLE_AXIS for entry, size in pairs if size is None)


@covers_ops("take", "tile", "repeat", "pad")
class CopyingOpRule(MovingRule):
    """An op that may use a value several times."""

    @property
    def _pads_with_a_constant(self) -> bool:
        return self.layer.options.get("mode") == "constant"

    @functools.cached_property
    def _counts(self) -> np.ndarray | None:
        if self._pads_with_a_constant:
            return None
        return _count_copies(self, self.shape)

    def bound(self) -> float:
        if self._pads_with_a_constant:
            return 1.0
        if self._counts is None:
            raise self.refusal(NEEDS_SIZE)
        return math.sqrt(self._counts.max(initial=0))

    def copy_counts(self) -> np.ndarray | None:
        return self._counts


def _count_copies(rule: Rule, shape: Shape) -> np.ndarray | None:
    """Run the layer on the numbers of the places, to see how often it picks each."""
    sample = shape[1:]
    if None in sample:
        return None
    size = math.prod(sample)
    places = ops.convert_to_tensor(np.arange(size, dtype="int32").reshape(1, *sample))
    picked = ops.convert_to_numpy(rule.layer.call(places))
    return np.bincount(picked.ravel(), minlength=size).reshape(sample)
