"""What the PSD, symmetric and low-rank layers share: a rank, a start, a penalty on the kernel."""

from collections.abc import Callable
from typing import Any

import keras

from keras_lipconv.initializers import CenteredFactors, OrthonormalFactors
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor


def check_rank(rank: int | None, rank_ratio: float | None) -> tuple[int | None, float | None]:
    """Validate the two ways to give a rank."""
    if rank is not None and rank_ratio is not None:
        raise ValueError(
            f"Give `rank` or `rank_ratio`, not both. Received: rank={rank}, rank_ratio={rank_ratio}"
        )
    if isinstance(rank, float):
        raise arguments.invalid("rank", "an integer (for a fraction, use `rank_ratio`)", rank)
    if rank_ratio is not None and arguments.number("rank_ratio", rank_ratio, positive=True) > 1:
        raise arguments.invalid("rank_ratio", "at most 1 (for a count, use `rank`)", rank_ratio)
    return arguments.optional_integer("rank", rank), None if rank_ratio is None else float(
        rank_ratio
    )


def resolve_rank(rank: int | None, rank_ratio: float | None, channels: int) -> int:
    """Return the rank for this many channels. A ratio is rounded, and gives at least 1."""
    if rank is not None and rank > channels:
        rule = f"from 1 to the {channels} channels (lower it, or use `rank_ratio`)"
        raise arguments.invalid("rank", rule, rank)
    return rank or max(round((rank_ratio or 1) * channels), 1)


def named_start(start: Any) -> Any:
    """Return the initializer that `"centered"` or `"paper"` stands for, and any other as it is."""
    named = {"centered": CenteredFactors, "centred": CenteredFactors, "paper": OrthonormalFactors}
    return named[start]() if isinstance(start, str) and start in named else start


class _OnKernel(keras.regularizers.Regularizer):
    def __init__(self, own: Any, on_kernel: Any, to_kernel: Callable[[Tensor], Tensor]):
        self._own, self._on_kernel, self._to_kernel = own, on_kernel, to_kernel

    def __call__(self, weight: Tensor) -> Tensor:
        penalty = self._on_kernel(self._to_kernel(keras.ops.convert_to_tensor(weight)))
        penalty = penalty if self._own is None else penalty + self._own(weight)
        return keras.ops.cast(penalty, keras.config.floatx())  # As the loss that it is added to.


def with_kernel_penalty(own: Any, on_kernel: Any, to_kernel: Callable[[Tensor], Tensor]) -> Any:
    """Return a weight's regularizer, plus the one on the kernel that is computed from it."""
    return own if on_kernel is None else _OnKernel(own, on_kernel, to_kernel)
