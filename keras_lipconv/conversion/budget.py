"""A rank for each convolution, from a budget of weights or of multiplications."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_lipconv.conversion.sites import Sites
from keras_lipconv.layers.convolutional.base_factored import BaseFactoredConv
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor

# What converting a layer at all is taken to lose, on the scale of `_worths`.
_CONVERTING = 0.35


def _places(layer: Any, tensor: Tensor) -> float:
    """Return the pixels of a sample, or NaN where the size is open."""
    first = getattr(layer, "data_format", None) == "channels_first"
    return math.prod(n or math.nan for n in (tensor.shape[2:] if first else tensor.shape[1:-1]))


def factored_cost(layer: Any, sites: Sites, inputs: int, outputs: int) -> float:
    """Return the multiplications, for each unit of rank, of applying a layer's taps as factors."""
    rows = (
        inputs * _places(layer, x) + outputs * _places(layer, y) for x, y in sites.calls[id(layer)]
    )
    return math.prod(layer.kernel_size) * sum(rows)


def multiplications(layer: Any, sites: Sites) -> float:
    """Return a convolution's or a dense layer's multiplications per sample, and 0 for any other."""
    if isinstance(layer, BaseFactoredConv) and layer.is_factored:
        return layer.factors.shape[-1] * factored_cost(layer, sites, *layer.widths)
    if not hasattr(layer, "kernel_size") and not hasattr(layer, "units"):
        return 0
    names = ("kernel", "depthwise_kernel", "pointwise_kernel")
    size = sum(math.prod(getattr(layer, name).shape) for name in names if hasattr(layer, name))
    side = 0 if "Transpose" in type(layer).__name__ else 1
    return size * sum(_places(layer, call[side]) for call in sites.calls[id(layer)])


def limit_of(name: str, budget: float, total: float) -> float:
    """Return a budget as a count. One below 1 is a share of the total."""
    limit = budget * total if arguments.number(name, budget, positive=True) <= 1 else budget
    if limit >= total:
        raise arguments.invalid(name, f"less than the {total:,.0f} that the model has", budget)
    return limit


def _worths(taps: np.ndarray) -> np.ndarray:
    """Return the log of the share of a kernel that each rank holds, and last 0 for leaving it.

    Logs add up along the model, and keep the budget from emptying any one layer.
    """
    energies = np.linalg.svd(taps, compute_uv=False).reshape(-1, min(taps.shape[-2:])) ** 2
    held = np.cumsum(energies.sum(0)) + 1e-300
    return np.append(np.log(held / held[-1]) - _CONVERTING, 0)


def choose_ranks(
    name: str,
    kernels: Sequence[np.ndarray],
    costs: Sequence[tuple[float, float]],
    total: float,
    limit: float,
) -> list[int | None]:
    """Return each kernel's rank, or `None` to leave it, so that the total falls to `limit`.

    `costs` holds, for each, what it costs now and what it will for each unit of rank.
    """
    worths = list(map(_worths, kernels))
    options = [
        np.append(each * np.arange(1, len(w)), now)
        for w, (now, each) in zip(worths, costs, strict=True)
    ]
    fixed = total - sum(now for now, _ in costs)
    if (least := fixed + sum(cost.min() for cost in options)) > limit:
        raise ValueError(
            f"`{name}` asks for {limit:,.0f}, but at rank 1 the model still has {least:,.0f}: "
            f"{fixed:,.0f} are not in the kernels to convert."
        )

    def at(price: float) -> list[int]:
        return [int(np.argmax(w - price * cost)) for w, cost in zip(worths, options, strict=True)]

    def spare(picks: list[int]) -> float:
        return limit - fixed - sum(cost[pick] for cost, pick in zip(options, picks, strict=True))

    # The lowest price on cost at which the layers' own best choices fit.
    low, high = 1e-20, 1e3
    for _ in range(60):
        price = math.sqrt(low * high)
        low, high = (low, price) if spare(at(price)) >= 0 else (price, high)
    picks = at(high)
    while True:  # Converting is a leap, so that price can leave much unspent.
        left = spare(picks)
        steps = [
            ((worth[new] - worth[old]) / max(cost[new] - cost[old], 1), index, new)
            for index, (worth, cost, old) in enumerate(zip(worths, options, picks, strict=True))
            for new in {old + 1, len(cost) - 1}
            if old < new < len(cost) and cost[new] - cost[old] <= left
        ]
        if not steps:
            return [p + 1 if p + 1 < len(w) else None for p, w in zip(picks, worths, strict=True)]
        _, index, picks[index] = max(steps)
