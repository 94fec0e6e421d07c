"""A rank for each convolution, from a budget of weights or of multiplications."""

import dataclasses
import math

import keras
import numpy as np

from keras_lipconv.conversion import choosing
from keras_lipconv.conversion.refitting import taps_of
from keras_lipconv.conversion.sites import Sites
from keras_lipconv.layers.convolutional.base_factored import BaseFactoredConv
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

# What converting a layer at all is taken to lose, on the scale of `_Choices.worths`.
_CONVERTING = 0.35
_KERNELS = ("kernel", "depthwise_kernel", "pointwise_kernel")


def model_multiplications(model: keras.Model, sites: Sites) -> float:
    """Return those of a sample in convolutions and dense layers, or NaN where its size is open."""
    return sum(_multiplications(layer, sites) for layer in choosing.leaves(model))


def _multiplications(layer: keras.Layer, sites: Sites) -> float:
    if isinstance(layer, BaseFactoredConv) and layer.is_factored:
        return layer.factors.shape[-1] * _cost_per_rank(layer, sites, *layer.widths)
    if not hasattr(layer, "kernel_size") and not hasattr(layer, "units"):
        return 0
    kernels = [getattr(layer, name) for name in _KERNELS if hasattr(layer, name)]
    weights = sum(math.prod(kernel.shape) for kernel in kernels)
    calls = sites.calls[id(layer)]
    if "Transpose" in type(layer).__name__:
        return weights * sum(_pixels(layer, before) for before, _ in calls)
    return weights * sum(_pixels(layer, after) for _, after in calls)


def _cost_per_rank(layer: keras.Layer, sites: Sites, inputs: int, outputs: int) -> float:
    """Return the multiplications, for each unit of rank, of applying a layer's taps as factors."""
    rows = 0.0
    for before, after in sites.calls[id(layer)]:
        rows += inputs * _pixels(layer, before) + outputs * _pixels(layer, after)
    return math.prod(layer.kernel_size) * rows


def _pixels(layer: keras.Layer, tensor: Tensor) -> float:
    """Return the pixels of a sample, or NaN where the size is open."""
    if getattr(layer, "data_format", None) == "channels_first":
        sizes = tensor.shape[2:]
    else:
        sizes = tensor.shape[1:-1]
    return math.prod(size or math.nan for size in sizes)


@dataclasses.dataclass(frozen=True)
class _Choices:
    """What can become of one layer: rank 1, rank 2 and so on, and last that it stays as it is.

    Attributes:
        layer: The convolution.
        costs: Of each choice, in the budget's unit.
        worths: The log of the share of the kernel that each choice holds. Logs add up along the
            model, and keep the budget from emptying any one layer.
    """

    layer: keras.Layer
    costs: np.ndarray
    worths: np.ndarray

    @classmethod
    def of(cls, layer: keras.Layer, cost_now: float, cost_per_rank: float) -> "_Choices":
        singular_values = np.linalg.svd(taps_of(layer), compute_uv=False)
        energies = np.sum(singular_values**2, axis=(0, 1))
        held = np.cumsum(energies) + 1e-300
        costs = cost_per_rank * np.arange(1, len(held) + 1)
        worths = np.log(held / held[-1]) - _CONVERTING
        return cls(layer, np.append(costs, cost_now), np.append(worths, 0))

    @property
    def stay(self) -> int:
        """The index of the choice that leaves the layer as it is."""
        return len(self.costs) - 1


def within_weights(budget: float, total: int, chosen: list[keras.Layer]) -> dict[int, Config]:
    """Return the options of each layer that `max_weights` converts, by the layer's id."""
    choices = []
    for layer in chosen:
        weights = math.prod(layer.kernel.shape)
        choices.append(_Choices.of(layer, weights, weights / min(choosing.widths(layer))))
    ranks = _ranks("max_weights", budget, total, choices)
    return {key: {"rank": rank, "compute": "auto"} for key, rank in ranks.items()}


def within_multiplications(
    budget: float, total: float, chosen: list[keras.Layer], sites: Sites
) -> dict[int, Config]:
    """Return the options of each layer that `max_multiplications` converts, by the layer's id."""
    if math.isnan(total):
        raise ValueError(
            "The model's input size is open, so `max_multiplications` needs samples `x`."
        )
    choices = []
    for layer in chosen:
        if layer.groups == 1:  # Only factors save multiplications, and groups have none.
            cost_per_rank = _cost_per_rank(layer, sites, *choosing.widths(layer))
            choices.append(_Choices.of(layer, _multiplications(layer, sites), cost_per_rank))
    ranks = _ranks("max_multiplications", budget, total, choices)
    return {key: {"rank": rank, "compute": "factored"} for key, rank in ranks.items()}


def _ranks(name: str, budget: float, total: float, choices: list[_Choices]) -> dict[int, int]:
    """Return ranks, by the layers' ids, with which the model's total falls to the budget."""
    limit = budget
    if arguments.number(name, budget, positive=True) <= 1:
        limit = budget * total
    if limit >= total:
        raise arguments.invalid(name, f"less than the {total:,.0f} that the model has", budget)
    fixed = total - sum(each.costs[each.stay] for each in choices)
    least = fixed + sum(each.costs.min() for each in choices)
    if least > limit:
        raise ValueError(
            f"`{name}` asks for {limit:,.0f}, but at rank 1 the model still has {least:,.0f}: "
            f"{fixed:,.0f} are not in the kernels to convert."
        )
    picks = _picks_at_lowest_price(choices, limit - fixed)
    _spend_the_rest(choices, picks, limit - fixed)
    pairs = zip(choices, picks, strict=True)
    return {id(each.layer): pick + 1 for each, pick in pairs if pick != each.stay}


def _cost(choices: list[_Choices], picks: list[int]) -> float:
    return sum(each.costs[pick] for each, pick in zip(choices, picks, strict=True))


def _picks_at_lowest_price(choices: list[_Choices], allowed: float) -> list[int]:
    """Return each layer's own best choice, at the lowest price on cost at which they all fit."""

    def picks_at(price: float) -> list[int]:
        return [int(np.argmax(each.worths - price * each.costs)) for each in choices]

    low = 1e-20
    high = 1e3
    for _ in range(60):
        price = math.sqrt(low * high)
        if _cost(choices, picks_at(price)) <= allowed:
            high = price
        else:
            low = price
    return picks_at(high)


def _spend_the_rest(choices: list[_Choices], picks: list[int], allowed: float) -> None:
    """Raise picks one at a time. Converting is a leap, so a price can leave much unspent."""
    while True:
        spare = allowed - _cost(choices, picks)
        steps = []
        for index, (each, old) in enumerate(zip(choices, picks, strict=True)):
            if old == each.stay:
                continue
            for new in (old + 1, each.stay):
                cost = each.costs[new] - each.costs[old]
                gain = each.worths[new] - each.worths[old]
                if cost <= spare:
                    steps.append((gain / max(cost, 1), index, new))
        if not steps:
            return
        _, index, new = max(steps)
        picks[index] = new
