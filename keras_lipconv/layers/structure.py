"""What the PSD, symmetric and low-rank layers share: a rank, a start, a penalty on the kernel."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import keras

from keras_lipconv.initializers import CenteredFactors, OrthonormalFactors
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor

Penalty: TypeAlias = Callable[[Tensor], Tensor]
_Start = TypeVar("_Start")


def check_rank(rank: int | None, rank_ratio: float | None) -> tuple[int | None, float | None]:
    """Validate the two ways to give a rank."""
    if rank is not None and rank_ratio is not None:
        raise ValueError(
            f"Give `rank` or `rank_ratio`, not both. Received: rank={rank}, rank_ratio={rank_ratio}"
        )
    if isinstance(rank, float):
        raise arguments.invalid("rank", "an integer (for a fraction, use `rank_ratio`)", rank)
    if rank_ratio is None:
        return arguments.optional_integer("rank", rank), None
    if arguments.number("rank_ratio", rank_ratio, positive=True) > 1:
        raise arguments.invalid("rank_ratio", "at most 1 (for a count, use `rank`)", rank_ratio)
    return None, float(rank_ratio)


def resolve_rank(rank: int | None, rank_ratio: float | None, channels: int) -> int:
    """Return the rank for this many channels. A ratio is rounded, and gives at least 1."""
    if rank is not None and rank > channels:
        rule = f"from 1 to the {channels} channels (lower it, or use `rank_ratio`)"
        raise arguments.invalid("rank", rule, rank)
    if rank is not None:
        return rank
    if rank_ratio is None:
        return channels
    return max(round(rank_ratio * channels), 1)


def named_start(start: _Start) -> _Start | keras.Initializer:
    """Return the initializer that `"centered"` or `"paper"` stands for, and any other as it is."""
    if start in ("centered", "centred"):
        return CenteredFactors()
    if start == "paper":
        return OrthonormalFactors()
    return start


class _OnKernel(keras.regularizers.Regularizer):
    def __init__(
        self, own: Penalty | None, on_kernel: Penalty, to_kernel: Callable[[Tensor], Tensor]
    ):
        self._own = own
        self._on_kernel = on_kernel
        self._to_kernel = to_kernel

    def __call__(self, weight: Tensor) -> Tensor:
        kernel = self._to_kernel(keras.ops.convert_to_tensor(weight))
        penalty = self._on_kernel(kernel)
        if self._own is not None:
            penalty = penalty + self._own(weight)
        return keras.ops.cast(penalty, keras.config.floatx())  # As the loss that it is added to.


def with_kernel_penalty(
    own: Penalty | None, on_kernel: Penalty | None, to_kernel: Callable[[Tensor], Tensor]
) -> Penalty | None:
    """Return a weight's regularizer, plus the one on the kernel that is computed from it."""
    if on_kernel is None:
        return own
    return _OnKernel(own, on_kernel, to_kernel)
