"""Rules for layers and ops that compute a * x + b, value by value."""

import abc
import functools
import math

import keras
import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.certification.linear import Affine, Linear
from keras_lipconv.certification.local.operators import Chain, Gather, Identity, Operator, Scale
from keras_lipconv.certification.rounding_sums import FUNCTION_UNITS, steps
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import Role, Rule
from keras_lipconv.certification.rules.broadcasting import copies, smallest_batch
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.declared import DeclaredRule
from keras_lipconv.certification.rules.lookup import covers, covers_ops
from keras_lipconv.ops.norms import ROUNDED
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Tensor


class ScalingRule(Rule):
    """All that follows from a and b, which a subclass reads from its layer."""

    role = Role.KEEPS_LOGITS

    @abc.abstractmethod
    def read(self) -> Affine:
        """Return a and b, shaped to broadcast against the input."""

    @functools.cached_property
    def _affine(self) -> Affine:
        return self.read()

    def affine(self) -> Affine:
        return self._affine

    def bound(self) -> float:
        scale = self._affine.scale
        offset = self._affine.offset
        if self._reaches_the_batch_axis(scale) or self._reaches_the_batch_axis(offset):
            raise self.refusal("its scale and offset must have no more axes than one sample.")
        if self._affine.is_computed:
            return self._largest_gain() * ROUNDED
        return self._largest_gain()

    def _largest_gain(self) -> float:
        scale = self._affine.scale
        # Broadcasting, as from one channel to three, copies a value, each with its own factor.
        sample = smallest_batch(self.shape)
        output = np.broadcast_shapes(sample, scale.shape, self._affine.offset.shape)
        copied = tuple(axis for axis, size in enumerate(sample) if size < output[axis])
        if copied:
            return math.sqrt(np.broadcast_to(scale**2, output).sum(copied).max())
        return np.abs(scale).max()

    def _reaches_the_batch_axis(self, constant: np.ndarray) -> bool:
        extra_axes = max(constant.ndim - (len(self.shape) - 1), 0)
        return constant.shape[:extra_axes] not in ((), (1,))

    def linear(self) -> Linear | None:
        scale = self._affine.scale
        if copies(self.shape, scale, self._affine.offset) != 1:
            return None
        missing_axes = len(self.shape) - scale.ndim
        axes = [missing_axes + axis for axis, size in enumerate(scale.shape) if size > 1]
        if len(axes) > 1:
            return None
        return Linear(scale.squeeze(), axis=max(axes, default=0))

    def operator(self) -> Operator:
        sample = smallest_batch(self.shape)
        output = np.broadcast_shapes(sample, self._affine.scale.shape, self._affine.offset.shape)
        scale = Scale(np.broadcast_to(self._affine.scale, output))
        if output == sample:
            return scale
        places = np.arange(math.prod(sample)).reshape(sample)
        return Chain(Gather(np.broadcast_to(places, output), places.size), scale)

    def rounding(self, site: Site) -> Cost:
        units = steps(FUNCTION_UNITS if self._affine.is_computed else 4)
        return Cost(units * site.bound, units * site.spread(self._affine.offset_size))


@covers(layers.Rescaling)
class RescalingRule(ScalingRule):
    prepares_columns = True

    def read(self) -> Affine:
        scale = self._as_applied(self.layer.scale)
        if scale.ndim and keras.config.image_data_format() == "channels_first":
            scale = scale.reshape(scale.shape + (1,) * (3 - scale.ndim))
        return Affine.of(scale, self._as_applied(self.layer.offset))

    def _as_applied(self, value: Tensor) -> np.ndarray:
        return to_float64(np.asarray(keras.ops.convert_to_numpy(value), self.layer.compute_dtype))


@covers(layers.Normalization)
class NormalizationRule(ScalingRule):
    prepares_columns = True

    def read(self) -> Affine:
        # It applies these two tensors, which can lag behind its weights.
        mean = to_float64(self.layer.mean)[0]
        variance = to_float64(self.layer.variance)[0]
        deviation = np.maximum(np.sqrt(variance), keras.config.epsilon())
        if self.layer.invert:
            return Affine.of(deviation, mean, is_computed=True)
        return Affine.of(1 / deviation, -mean / deviation, is_computed=True)


@covers(layers.BatchNormalization)
class BatchNormalizationRule(ScalingRule):
    role = Role.MAKES_LOGITS

    def read(self) -> Affine:
        layer = self.layer
        later_axes = len(self.shape) - 1 - layer.axis % len(self.shape)

        def along_channels(weight: keras.Variable) -> np.ndarray:
            return to_float64(weight).reshape(-1, *[1] * later_axes)

        scale = 1 / np.sqrt(along_channels(layer.moving_variance) + layer.epsilon)
        if layer.scale:
            scale = scale * along_channels(layer.gamma)
        mean = scale * along_channels(layer.moving_mean)
        beta = along_channels(layer.beta) if layer.center else np.zeros(())
        return Affine(scale, beta - mean, np.abs(mean) + np.abs(beta), is_computed=True)


@covers(own.BatchCentering)
class BatchCenteringRule(DeclaredRule):
    """x - mean + bias."""

    role = Role.KEEPS_LOGITS

    def linear(self) -> Linear:
        return Linear(np.ones(()))

    def operator(self) -> Operator:
        return Identity()

    def rounding(self, site: Site) -> Cost:
        added = site.spread(self.bias) + site.spread(self.layer.moving_mean)
        return Cost(steps(2), steps(3) * added)


@covers_ops("cast")
class CastOpRule(ScalingRule):
    role = Role.REARRANGES

    def read(self) -> Affine:
        return Affine.of(1.0, 0.0)


@covers_ops("negative")
class NegativeOpRule(ScalingRule):
    def read(self) -> Affine:
        return Affine.of(-1.0, 0.0)

    def rounding(self, site: Site) -> Cost:
        return costs.EXACT


@covers_ops("add", constant=True)
class AddConstantRule(ScalingRule):
    def read(self) -> Affine:
        return Affine.of(1.0, to_float64(self.layer.constant))


@covers_ops("subtract", constant=True)
class SubtractConstantRule(ScalingRule):
    def read(self) -> Affine:
        constant = to_float64(self.layer.constant)
        if self.layer.constant_first:
            return Affine.of(-1.0, constant)
        return Affine.of(1.0, -constant)


@covers_ops("multiply", constant=True)
class MultiplyByConstantRule(ScalingRule):
    def read(self) -> Affine:
        return Affine.of(to_float64(self.layer.constant), 0.0)


@covers_ops("divide", constant=True)
class DivideByConstantRule(ScalingRule):
    def read(self) -> Affine:
        if self.layer.constant_first:
            raise self.refusal("it divides by its input.")
        with np.errstate(divide="ignore"):
            return Affine.of(1 / to_float64(self.layer.constant), 0.0)
