"""The step for a smooth function of each value, and the functions that it knows."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, ndtr

from keras_lipconv.certification.local.steps.base import Bend, Floor, Rows, Worst, dot

_Function: TypeAlias = Callable[[np.ndarray], np.ndarray]


class Curve(NamedTuple):
    """A function of one number.

    Attributes:
        value: The function.
        slope: Its derivative. At a kink, that on either side.
        down: The most that its slope falls per unit, rounded up. It is infinite for a kink.
        up: The most that its slope rises.
    """

    value: _Function
    slope: _Function
    down: float
    up: float


class Smooth(Bend):
    """A curve whose slopes lie between `least` and `most`.

    It leaves its tangent by no more than a parabola allows, nor than those slopes do.
    """

    def __init__(self, curve: Curve, least: float, most: float):
        self._curve = curve
        self._least = least
        self._most = most
        self.bound = max(abs(least), abs(most))

    def value(self, x: Rows) -> Rows:
        return self._curve.value(x)

    def _limits(self, slopes: Rows, floor: Floor) -> tuple[Rows, Rows]:
        """Return the square of how far each slope can change, and 1 over the harmful bend."""
        change = np.maximum(self._most - slopes, slopes - self._least)
        # Where the curve never bends one way, any small bend is a true bound.
        bends = np.maximum([self._curve.up, self._curve.down], 1e-20).astype(slopes.dtype)
        return change * change, np.where(floor.slope > 0, 1 / bends[1], 1 / bends[0])

    def back(self, x: Rows, floor: Floor, added: Rows) -> tuple[Rows, Rows, Worst]:
        slopes = self._curve.slope(x)
        squares, stiffness = self._limits(slopes, floor)
        reach = np.abs(floor.slope) / added
        excess = np.maximum(reach - stiffness, 0)
        offset = -dot(squares * excess, np.abs(floor.slope)) / 2
        squares *= excess > 0
        moved = -np.sign(floor.slope) * squares * (reach + excess) / 2
        return floor.slope * slopes, offset, Worst(dot(squares * reach, reach), moved)

    def shift(self, x: Rows, floor: Floor, added: Rows) -> Rows:
        squares, stiffness = self._limits(self._curve.slope(x), floor)
        size = np.abs(floor.slope)
        past_the_bend = (size - added * stiffness / 2) / (floor.curvature + added / squares)
        at_the_bend = (size - added * stiffness) / floor.curvature
        return -np.sign(floor.slope) * np.fmax(np.fmin(past_the_bend, at_the_bend), 0)


def softplus(x: np.ndarray) -> np.ndarray:
    """Return log(1 + exp(x)), without overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def elu(alpha: float, scale: float = 1.0) -> Curve:
    """Return `scale` times ELU, which has a kink at 0 unless `alpha` is 1."""

    def value(x: np.ndarray) -> np.ndarray:
        return scale * (np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0)))

    def slope(x: np.ndarray) -> np.ndarray:
        return scale * np.where(x > 0, 1, alpha * np.exp(np.minimum(x, 0)))

    down = math.inf if alpha > 1 else scale * max(-alpha, 0)
    up = math.inf if alpha < 1 else scale * alpha
    return Curve(value, slope, down, up)


def celu(alpha: float) -> Curve:
    """Return ELU, stretched along both axes by a positive `alpha`."""
    plain = elu(1.0)
    return Curve(
        lambda x: alpha * plain.value(x / alpha), lambda x: plain.slope(x / alpha), 0.0, 1 / alpha
    )


def squareplus(b: float) -> Curve:
    """Return (x + sqrt(x^2 + b)) / 2, for a positive b."""
    return Curve(
        lambda x: (x + np.sqrt(x * x + b)) / 2,
        lambda x: (1 + x / np.sqrt(x * x + b)) / 2,
        down=0.0,
        up=0.5 / math.sqrt(b),
    )


def log_compression(knee: float) -> Curve:
    """Return sign(x) * knee * log(1 + |x| / knee), for a positive `knee`."""
    return Curve(
        lambda x: np.sign(x) * knee * np.log1p(np.abs(x) / knee),
        lambda x: knee / (knee + np.abs(x)),
        down=1 / knee,
        up=1 / knee,
    )


def _gelu_slope(x: np.ndarray) -> np.ndarray:
    return ndtr(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _tanh_gelu_gate(x: np.ndarray) -> np.ndarray:
    return expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def _tanh_gelu_slope(x: np.ndarray) -> np.ndarray:
    gate = _tanh_gelu_gate(x)
    inner = math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * x * x)
    return gate + gate * (1 - gate) * x * inner


def _silu_slope(x: np.ndarray) -> np.ndarray:
    return expit(x) * (1 + x * expit(-x))


def _mish_slope(x: np.ndarray) -> np.ndarray:
    gate = np.tanh(softplus(x))
    return gate + x * (1 - gate * gate) * expit(x)


def _hard_silu_slope(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0)


def _sparse_plus(x: np.ndarray) -> np.ndarray:
    return np.where(x >= 1, x, np.square(np.clip(x + 1, 0, 2)) / 4)


# By the name in `keras.activations`.
CURVES = {
    "celu": elu(1.0),
    "elu": elu(1.0),
    "gelu": Curve(lambda x: x * ndtr(x), _gelu_slope, 0.109, 0.798),
    "hard_silu": Curve(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), _hard_silu_slope, math.inf, 0.334),
    "log_sigmoid": Curve(lambda x: -softplus(-x), lambda x: expit(-x), 0.25, 0.0),
    "mish": Curve(lambda x: x * np.tanh(softplus(x)), _mish_slope, 0.06, 0.645),
    "selu": elu(1.6732632423543772, 1.0507009873554805),
    "sigmoid": Curve(expit, lambda x: expit(x) * expit(-x), 0.0963, 0.0963),
    "silu": Curve(lambda x: x * expit(x), _silu_slope, 0.037, 0.5),
    "softplus": Curve(softplus, expit, 0.0, 0.25),
    "softsign": Curve(lambda x: x / (1 + np.abs(x)), lambda x: (1 + np.abs(x)) ** -2, 2.0, 2.0),
    "sparse_plus": Curve(_sparse_plus, lambda x: np.clip(x + 1, 0, 2) / 2, 0.0, 0.5),
    "squareplus": squareplus(4.0),
    "tanh": Curve(np.tanh, lambda x: 1 - np.tanh(x) ** 2, 0.77, 0.77),
    "tanh_shrink": Curve(lambda x: x - np.tanh(x), lambda x: np.tanh(x) ** 2, 0.77, 0.77),
}
TANH_GELU = Curve(lambda x: x * _tanh_gelu_gate(x), _tanh_gelu_slope, 0.11, 0.798)
SINE = Curve(np.sin, np.cos, 1.0, 1.0)
COSINE = Curve(np.cos, lambda x: -np.sin(x), 1.0, 1.0)
