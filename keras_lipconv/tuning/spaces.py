"""Helpers that put k, t and rank into your own `build(hp)`."""

import numbers
from collections.abc import Sequence
from typing import TypeVar

import keras_tuner

from keras_lipconv.layers.structure import check_rank
from keras_lipconv.models.options import K_VALUES, RANK_RATIOS, T_VALUES
from keras_lipconv.ops.orthogonal.newton import check_steps
from keras_lipconv.utils import arguments

Value = TypeVar("Value")


def choose(hp: keras_tuner.HyperParameters, name: str, values: Sequence[Value]) -> Value:
    """Choose among `values`, the first being the default. One value alone is not searched."""
    if not values or len(set(values)) < len(values):
        raise arguments.invalid(name, "a list of one or more distinct values", values)
    if len(values) == 1:
        return values[0]
    # KerasTuner stores one type per choice and has no `None`, so 0 stands for it.
    kind = _common_type(values)
    stored = [kind(value or 0) for value in values]
    chosen = hp.Choice(name, stored)
    if not chosen and None in values:
        chosen = None
    return chosen


def _common_type(values: Sequence[object]) -> type:
    if any(isinstance(value, str) for value in values):
        return str
    if all(value is None or isinstance(value, numbers.Integral) for value in values):
        return int
    return float


def choose_k(
    hp: keras_tuner.HyperParameters, name: str = "k", values: Sequence[int] = K_VALUES
) -> int:
    """Choose the `k` of a `COCKConv2D`. Calls with the same name share their value.

    Returns:
        The value of this trial.

    Raises:
        ValueError: One of `values` is no positive integer.

    Example:
        >>> choose_k(keras_tuner.HyperParameters(), "k_stem", values=(5, 9))
        5
    """
    return int(choose(hp, name, [arguments.integer("k", value) for value in values]))


def choose_t(
    hp: keras_tuner.HyperParameters, name: str = "t", values: Sequence[int | None] = T_VALUES
) -> int | None:
    """Choose the Newton steps. `None`, enough to converge, shows as 0 in KerasTuner's results.

    Returns:
        The value of this trial.

    Raises:
        ValueError: One of `values` is out of range.

    Example:
        >>> choose_t(keras_tuner.HyperParameters(), values=(None, 4)) is None
        True
    """
    return choose(hp, name, [check_steps(value) for value in values])


def choose_rank_ratio(
    hp: keras_tuner.HyperParameters,
    name: str = "rank_ratio",
    values: Sequence[float | None] = RANK_RATIOS,
) -> float | None:
    """Choose the `rank_ratio` of a PSD layer.

    Returns:
        The value of this trial.

    Raises:
        ValueError: One of `values` is out of range.

    Example:
        >>> choose_rank_ratio(keras_tuner.HyperParameters(), values=(0.5, 0.25))
        0.5
    """
    return choose(hp, name, [check_rank(None, value)[1] for value in values])
