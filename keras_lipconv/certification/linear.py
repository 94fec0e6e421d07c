"""Linear layers as operators, so that a run of them can be bounded as one."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_lipconv.ops.norms import spectral_norm

# A product of two matrices is worth forming if it is no larger than this, or than both together.
_SMALL_PRODUCT = 2**18


class Affine(NamedTuple):
    """scale * x + offset, value by value.

    Attributes:
        scale: Shaped to broadcast against x, like the next two.
        offset: What is added in all.
        offset_size: The sum of the sizes of the offset's terms, to which rounding is relative.
        is_computed: Whether the layer works the scale out, with a root and a division.
    """

    scale: np.ndarray
    offset: np.ndarray
    offset_size: np.ndarray
    is_computed: bool = False

    @classmethod
    def of(
        cls, scale: np.ndarray | float, offset: np.ndarray | float, is_computed: bool = False
    ) -> "Affine":
        """Return the map whose offset is a single term."""
        return cls(np.asarray(scale), np.asarray(offset), np.asarray(np.abs(offset)), is_computed)


@dataclasses.dataclass(frozen=True, eq=False)
class Linear:
    """A linear map of the channels, which lie along `axis`.

    Attributes:
        kernel: A number; one factor per channel; a matrix of shape (inputs, outputs); or taps or
            bands of such matrices, with inputs / groups rows.
        axis: Counted from the batch axis.
        groups: As in `Conv2D`.
        norm_of: For taps or bands, bounds the operator that applies any such kernel.
    """

    kernel: np.ndarray
    axis: int = 0
    groups: int = 1
    norm_of: Callable[[np.ndarray], float] = spectral_norm

    @property
    def is_number(self) -> bool:
        """Whether it multiplies all values alike."""
        return self.kernel.ndim == 0

    def norm(self) -> float:
        """Return an upper bound on the operator's norm."""
        if self.kernel.ndim < 2:
            return float(np.abs(self.kernel).max())
        return float(self.norm_of(self.kernel))

    def then(self, second: "Linear") -> "Linear | None":
        """Return this operator followed by `second`, if that is as cheap to bound as they are."""
        kernel = self._kernel_with(second)
        if kernel is None:
            return None
        # The one with more axes gives the geometry.
        if self.kernel.ndim >= second.kernel.ndim:
            return dataclasses.replace(self, kernel=kernel)
        return dataclasses.replace(second, kernel=kernel)

    def _kernel_with(self, second: "Linear") -> np.ndarray | None:
        before = self.kernel
        after = second.kernel
        if self.is_number or second.is_number:
            return before * after
        if self.axis != second.axis:
            return None
        if after.ndim == 1:
            return before * after
        if before.ndim == 1:
            by_group = before.reshape(second.groups, -1).T
            return after * np.repeat(by_group, after.shape[-1] // second.groups, 1)
        both_have_taps = before.ndim > 2 and after.ndim > 2
        if both_have_taps or self.groups > 1 or second.groups > 1:
            return None
        if before.shape[-2] * after.shape[-1] > max(before.size + after.size, _SMALL_PRODUCT):
            return None
        return before @ after
