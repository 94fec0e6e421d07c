"""The ranks that `convert_to_psd` gives under a budget, from the kernels alone."""

import math

import keras
import numpy as np

from keras_lipconv.conversion import budget, choosing, counting
from keras_lipconv.conversion.sites import Sites
from keras_lipconv.utils.aliases import Config

# What converting a layer at all is taken to lose, on the scale of the losses in `_menu`.
_CONVERTING = 0.35


def within_weights(most: float, total: int, chosen: list[keras.Layer]) -> dict[int, Config]:
    """Return the options of each layer that `max_weights` converts, by the layer's id."""
    menus = {}
    for layer in chosen:
        weights = math.prod(layer.kernel.shape)
        menus[id(layer)] = _menu(layer, weights, weights / min(choosing.widths(layer)))
    ranks = _ranks("max_weights", most, total, menus)
    return {key: {"rank": rank, "compute": "auto"} for key, rank in ranks.items()}


def within_multiplications(
    most: float, total: float, chosen: list[keras.Layer], sites: Sites
) -> dict[int, Config]:
    """Return the options of each layer that `max_multiplications` converts, by the layer's id."""
    if math.isnan(total):
        raise ValueError(
            "The model's input size is open, so `max_multiplications` needs samples `x`."
        )
    menus = {}
    for layer in chosen:
        if layer.groups == 1:  # Only factors save multiplications, and groups have none.
            per_rank = counting.per_rank(layer, sites, *choosing.widths(layer))
            menus[id(layer)] = _menu(layer, counting.of_layer(layer, sites), per_rank)
    ranks = _ranks("max_multiplications", most, total, menus)
    return {key: {"rank": rank, "compute": "factored"} for key, rank in ranks.items()}


def _menu(layer: keras.Layer, size_now: float, size_per_rank: float) -> budget.Menu:
    """Return the choice that the layer stays, and then rank 1, rank 2 and so on.

    A rank loses the log of the share of the kernel that it holds. Logs add up along the model, and
    keep the budget from emptying any one layer.
    """
    singular_values = np.linalg.svd(choosing.taps_of(layer), compute_uv=False)
    energies = np.sum(singular_values**2, axis=(0, 1))
    held = np.cumsum(energies) + 1e-300
    sizes = np.append(size_now, size_per_rank * np.arange(1, len(held) + 1))
    losses = np.append(0, _CONVERTING - np.log(held / held[-1]))
    return budget.Menu(sizes, losses, costs=sizes)


def _ranks(name: str, most: float, total: float, menus: dict[int, budget.Menu]) -> dict[int, int]:
    """Return ranks, by the layers' ids, with which the model's total falls to the budget."""
    limit = budget.limit_of(name, most, total)
    fixed = total - sum(menu.sizes[0] for menu in menus.values())
    least = fixed + sum(menu.sizes.min() for menu in menus.values())
    if least > limit:
        raise ValueError(
            f"`{name}` asks for {limit:,.0f}, but at rank 1 the model still has {least:,.0f}: "
            f"{fixed:,.0f} are not in the kernels to convert."
        )
    ranks = budget.share_out(list(menus.values()), limit - fixed)
    return {key: rank for key, rank in zip(menus, ranks, strict=True) if rank}
