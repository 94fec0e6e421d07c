"""Rules for pooling layers, and for the ops that reduce along axes."""

import abc
import math

import numpy as np

from keras_lipconv import layers as own
from keras_lipconv.certification.local.operators import Operator, Windows
from keras_lipconv.certification.local.operators.windows import axis_table, inside
from keras_lipconv.certification.local.steps import Step, lengths
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import NEEDS_SIZE, Role, Rule
from keras_lipconv.certification.rules.broadcasting import root_of_count
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.declared import DeclaredRule
from keras_lipconv.certification.rules.lookup import covers, covers_ops, in_all_ranks
from keras_lipconv.certification.rules.moving import MovingRule
from keras_lipconv.certification.rules.resizing import axis_matrices, norm_by_axes
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.ops.padding import same_padding


def _window_cost(rule: Rule, site: Site) -> Cost:
    """For a sum over each window. A layer without a `pool_size` may sum the whole image."""
    window = getattr(rule.layer, "pool_size", None) or rule.spatial_sizes()
    return costs.roundings(site, math.prod(window) + 2)


def _sliding_windows(rule: Rule) -> Windows:
    """For Keras's poolings with a `pool_size`."""
    layer = rule.layer
    axes = zip(rule.spatial_sizes(), layer.pool_size, layer.strides, strict=True)
    tables = [axis_table(size, window, stride, layer.padding) for size, window, stride in axes]
    return Windows.of_images(tables, rule.shape, rule.channel_axis())


def _whole_images(rule: Rule) -> Windows:
    axes = [axis for axis in range(1, len(rule.shape)) if axis != rule.channel_axis()]
    return Windows.along(axes, rule.shape)


def _along_axes(rule: Rule) -> Windows:
    """For an op with an `axis`."""
    return Windows.along(np.ravel(rule.layer.options["axis"]).tolist(), rule.shape)


def _blocks(rule: Rule) -> Windows:
    """For this library's poolings, which pad the far sides."""
    if rule.layer.pool_size is None:
        return _whole_images(rule)
    tables = []
    for size, window in zip(rule.spatial_sizes(), rule.layer.pool_size, strict=True):
        places = np.arange(0, size, window)[:, None] + np.arange(window)
        tables.append(inside(places, size))
    return Windows.of_images(tables, rule.shape, rule.channel_axis())


def _adaptive_windows(rule: Rule, matrices: list[np.ndarray]) -> Windows:
    """Return the windows that the layer's `axis_matrices` show."""
    tables = []
    for matrix in matrices:
        is_held = matrix.T != 0
        held_first = np.argsort(~is_held, axis=1, kind="stable")[:, : is_held.sum(1).max()]
        tables.append(np.where(np.take_along_axis(is_held, held_first, 1), held_first, -1))
    return Windows.of_images(tables, rule.shape, rule.channel_axis())


class _PickingRule(MovingRule):
    """The largest or the smallest value of each window."""

    def operator(self) -> None:
        return None

    @abc.abstractmethod
    def windows(self) -> Windows:
        """Return each output's window. One that is too short repeats a value of its own."""

    def local_steps(self) -> list[Step]:
        return lengths.extremes(self.windows(), is_maximum=True)


@covers(*in_all_ranks("GlobalMaxPooling{}D"))
class GlobalMaxRule(_PickingRule):
    """One value from each of several groups that do not overlap."""

    def windows(self) -> Windows:
        return _whole_images(self)


@covers_ops("max", "min")
class ExtremeOpRule(GlobalMaxRule):
    """The groups lie along any axes."""

    def windows(self) -> Windows:
        return _along_axes(self)

    def local_steps(self) -> list[Step]:
        return lengths.extremes(self.windows(), is_maximum=self.layer.function == "max")


@covers(*in_all_ranks("MaxPooling{}D"))
class MaxPoolingRule(_PickingRule):
    """One value from each window, so a value can be copied once for each window that holds it."""

    def bound(self) -> float:
        axes = zip(self.layer.pool_size, self.layer.strides, strict=True)
        return root_of_count(math.prod(math.ceil(window / stride) for window, stride in axes))

    def windows(self) -> Windows:
        return _sliding_windows(self).filled()


@covers(*in_all_ranks("AdaptiveMaxPooling{}D"))
class AdaptiveMaxPoolingRule(_PickingRule):
    """Max pooling whose windows are read off the layer."""

    def bound(self) -> float:
        # A row's sum counts the windows that one position is in.
        windows = [matrix.sum(1).max() for matrix in axis_matrices(self)]
        return math.sqrt(math.prod(windows)) * SLACK

    def windows(self) -> Windows:
        return _adaptive_windows(self, axis_matrices(self)).filled()


class _AveragingRule(Rule):
    role = Role.KEEPS_LOGITS

    def rounding(self, site: Site) -> Cost:
        return _window_cost(self, site)


@covers(*in_all_ranks("AveragePooling{}D"))
class AveragePoolingRule(_AveragingRule):
    """The mean of each window, which is a mean along each axis in turn."""

    def bound(self) -> float:
        axes = zip(self.spatial_sizes(), self.layer.pool_size, self.layer.strides, strict=True)
        return math.prod(self._norm_along(*axis) for axis in axes) * SLACK

    def operator(self) -> Operator:
        return _sliding_windows(self).means()

    def _norm_along(self, size: int | None, window: int, stride: int) -> float:
        """Schur's test: rows sum to at most 1, so the root of the largest column sum bounds it."""
        overlap = math.ceil(window / stride)
        if self.layer.padding == "valid":
            return math.sqrt(overlap / window)
        if size is None:
            return math.sqrt(overlap)
        # At the border, Keras divides by the number of real pixels in the window.
        column_sums = np.zeros(size)
        for start in np.arange(0, size, stride) - same_padding(size, window, stride)[0]:
            covered = column_sums[max(start, 0) : start + window]
            covered += 1 / len(covered)
        return math.sqrt(column_sums.max())


@covers(*in_all_ranks("GlobalAveragePooling{}D"))
class GlobalAverageRule(_AveragingRule):
    """The mean of each channel. A size that is left open may be 1."""

    def bound(self) -> float:
        return SLACK / math.sqrt(math.prod(size or 1 for size in self.spatial_sizes()))

    def operator(self) -> Operator:
        return _whole_images(self).means()


@covers(*in_all_ranks("AdaptiveAveragePooling{}D"))
class AdaptiveAverageRule(_AveragingRule):
    """Average pooling whose windows are read off the layer."""

    def bound(self) -> float:
        return norm_by_axes(self)

    def operator(self) -> Operator:
        return _adaptive_windows(self, axis_matrices(self)).means()


@covers(own.L2NormPooling1D, own.L2NormPooling2D, own.L2NormPooling3D)
class L2NormPoolingRule(DeclaredRule):
    """The length of each window."""

    def windows(self) -> Windows:
        """Return each output's window, with zeros for padding."""
        return _blocks(self)

    def local_steps(self) -> list[Step]:
        return lengths.norms(self.windows())

    def rounding(self, site: Site) -> Cost:
        return _window_cost(self, site)


@covers(own.ScaledAveragePooling1D, own.ScaledAveragePooling2D, own.ScaledAveragePooling3D)
class ScaledAverageRule(DeclaredRule):
    """The sum of each window over the root of its size."""

    role = Role.KEEPS_LOGITS

    def operator(self) -> Operator:
        windows = _blocks(self)
        return windows.sums(1 / math.sqrt(windows.table.shape[1]))

    def rounding(self, site: Site) -> Cost:
        return _window_cost(self, site)


class _AlongAxesRule(Rule):
    """An op that takes all the values along some axes at once."""

    @property
    def count(self) -> int | None:
        """How many values that is, if known."""
        sizes = [self.shape[axis] for axis in np.ravel(self.layer.options["axis"])]
        if None in sizes:
            return None
        return math.prod(sizes)

    def root_of_known_count(self) -> float:
        if self.count is None:
            raise self.refusal(NEEDS_SIZE)
        return SLACK * math.sqrt(self.count)

    def rounding(self, site: Site) -> Cost:
        return costs.roundings(site, (self.count or 1) + 2)


@covers_ops("sum")
class SumAlongAxesRule(_AlongAxesRule):
    role = Role.KEEPS_LOGITS

    def bound(self) -> float:
        return self.root_of_known_count()

    def operator(self) -> Operator:
        return _along_axes(self).sums()


@covers_ops("mean")
class MeanOpRule(_AlongAxesRule):
    role = Role.KEEPS_LOGITS

    def bound(self) -> float:
        return SLACK / math.sqrt(self.count or 1)

    def operator(self) -> Operator:
        return _along_axes(self).means()


@covers_ops("norm")
class NormOpRule(_AlongAxesRule):
    def bound(self) -> float:
        return 1.0

    def windows(self) -> Windows:
        """Return the values whose length each output is."""
        return _along_axes(self)

    def local_steps(self) -> list[Step]:
        return lengths.norms(self.windows())


@covers_ops("logsumexp")
class LogSumExpOpRule(_AlongAxesRule):
    def bound(self) -> float:
        return 1.0

    def rounding(self, site: Site) -> Cost:
        return costs.softmax(site, self.count or 1)


@covers_ops("log_softmax")
class LogSoftmaxOpRule(LogSumExpOpRule):
    def bound(self) -> float:
        return self.root_of_known_count()
