"""Sharing a budget among layers, so that it goes where it buys most."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from keras_lipconv.utils import arguments


@dataclasses.dataclass(frozen=True)
class Menu:
    """What can become of one layer.

    Attributes:
        sizes: Of each choice, in the budget's unit.
        losses: What each choice loses. They are taken to add up along the model.
        costs: What each loss is weighed against: the size, and perhaps more.
    """

    sizes: np.ndarray
    losses: np.ndarray
    costs: np.ndarray


def limit_of(name: str, budget: float, total: float) -> float:
    """Return a budget as a count. Up to 1, it is a share of `total`."""
    limit = arguments.number(name, budget, positive=True)
    if limit <= 1:
        limit *= total
    if limit >= total:
        raise arguments.invalid(name, f"less than the {total:,.0f} that the model has", budget)
    return limit


def share_out(menus: Sequence[Menu], allowed: float) -> list[int]:
    """Return a choice from each menu. Their smallest must fit in `allowed`."""
    picks = [int(np.argmin(menu.losses)) for menu in menus]
    while _size(menus, picks) > allowed:
        cuts = [_cheapest_cut(menu, pick) for menu, pick in zip(menus, picks, strict=True)]
        index = min(range(len(menus)), key=cuts.__getitem__)
        _, picks[index] = cuts[index]
    # The last cut may have been a leap, which leaves much unspent.
    while menus:
        spare = allowed - _size(menus, picks)
        gains = [_best_gain(menu, pick, spare) for menu, pick in zip(menus, picks, strict=True)]
        index = max(range(len(menus)), key=gains.__getitem__)
        gain, pick = gains[index]
        if gain <= 0:
            break
        picks[index] = pick
    return picks


def _size(menus: Sequence[Menu], picks: list[int]) -> float:
    return sum(menu.sizes[pick] for menu, pick in zip(menus, picks, strict=True))


def _rates(menu: Menu, pick: int) -> np.ndarray:
    """Return, for a change to each choice, the change in loss for each unit of cost it moves."""
    moved = (menu.costs - menu.costs[pick]) * np.sign(menu.sizes - menu.sizes[pick])
    return (menu.losses - menu.losses[pick]) / np.maximum(moved, 1e-9)


def _cheapest_cut(menu: Menu, pick: int) -> tuple[float, int]:
    rates = np.where(menu.sizes < menu.sizes[pick], _rates(menu, pick), np.inf)
    return rates.min(), int(rates.argmin())


def _best_gain(menu: Menu, pick: int, spare: float) -> tuple[float, int]:
    extra = menu.sizes - menu.sizes[pick]
    gains = np.where((extra > 0) & (extra <= spare), -_rates(menu, pick), 0.0)
    return gains.max(), int(gains.argmax())
