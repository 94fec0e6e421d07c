"""The limits that an input cannot leave, such as 0 and 1 for pixels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from keras_lipconv.certification.samples import Batch, Signature
from keras_lipconv.graph import joining
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

# The argument `box`: (low, high), or for several inputs a dict or list of such pairs.
Limits: TypeAlias = Sequence[ArrayLike] | Sequence["Limits"] | Mapping[str, "Limits"]


class Box(NamedTuple):
    """The least and the most of each value, in float64 and in the shape of one sample."""

    low: np.ndarray
    high: np.ndarray


def for_batch(limits: Limits, signature: Signature, batch: Batch, dtype: str) -> Box:
    """Return the user's limits for `batch.inputs`, which the model reads as `dtype`."""
    pairs = _pair_of_each_input(limits, signature)
    boxes = [_broadcast(pair, shape) for pair, shape in zip(pairs, batch.shapes, strict=True)]
    low = joining.join([box.low[None] for box in boxes])[0]
    high = joining.join([box.high[None] for box in boxes])[0]
    if "float" not in dtype:
        return Box(low, high)
    # A value at a limit is rounded as the limit is, which may take it outside.
    with np.errstate(over="ignore"):
        rounded_low = low.astype(dtype).astype("float64")
        rounded_high = high.astype(dtype).astype("float64")
    return Box(np.minimum(low, rounded_low), np.maximum(high, rounded_high))


def require_inside(box: Box, inputs: np.ndarray, first_index: int) -> None:
    """Refuse, by its index, the first sample that has a value outside the box."""
    is_outside = (inputs < box.low) | (inputs > box.high)
    if not is_outside.any():
        return
    place = tuple(np.argwhere(is_outside)[0])
    raise ValueError(
        f"Sample {first_index + place[0]} is outside `box`: it holds {inputs[place]:.9g} where the "
        f"limits are {box.low[place[1:]]:.6g} and {box.high[place[1:]]:.6g}."
    )


def two_numbers(limits: Limits, what: str) -> tuple[float, float]:
    """Return limits for `what`, whose values may reach the model in another order."""
    low, high = _checked(limits)
    if low.ndim or high.ndim:
        raise ValueError(
            f"For {what}, `box` must be two numbers. For a limit on each value, give the model's "
            "own input to `keras_lipconv.certify`."
        )
    return float(low), float(high)


def holds_all_pixels(limits: Limits) -> bool:
    """Whether every image in [0, 1] is within these limits of one input."""
    low, high = _checked(limits)
    return bool((low <= 0).all() and (high >= 1).all())


def _pair_of_each_input(limits: Limits, signature: Signature) -> list[Limits]:
    count = len(signature.shapes)
    if not isinstance(limits, Mapping) and (count == 1 or not _is_nested(limits)):
        return [limits] * count
    rule = "a tuple (low, high), or such a tuple for each input, in the structure of `x`"
    try:
        pairs = signature.unpack(limits)
    except ValueError:
        raise arguments.invalid("box", rule, limits) from None
    # For two inputs, ([a, b], [c, d]) could as well be their lows and then their highs.
    if not all(isinstance(pair, tuple) for pair in pairs):
        raise arguments.invalid("box", rule, limits)
    return pairs


def _is_nested(limits: Limits) -> bool:
    if not isinstance(limits, list | tuple):
        return False
    return any(isinstance(part, list | tuple | Mapping) for part in limits)


def _checked(pair: Limits) -> Box:
    rule = "(low, high), each a number or an array of numbers"
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise arguments.invalid("box", rule, pair)
    try:
        low = np.asarray(pair[0]).astype("float64", casting="same_kind")
        high = np.asarray(pair[1]).astype("float64", casting="same_kind")
        np.broadcast_shapes(low.shape, high.shape)
    except (TypeError, ValueError):
        raise arguments.invalid("box", f"{rule} that broadcast together", pair) from None
    if np.isnan(low).any() or np.isnan(high).any():
        raise arguments.invalid("box", "without NaN; -inf and inf stand for no limit", pair)
    if (low > high).any():
        raise arguments.invalid("box", "(low, high), with low nowhere above high", pair)
    return Box(low, high)


def _broadcast(pair: Limits, shape: Shape) -> Box:
    low, high = _checked(pair)
    try:
        return Box(np.broadcast_to(low, shape), np.broadcast_to(high, shape))
    except ValueError:
        raise ValueError(
            f"The limits of `box` must broadcast to one sample, of shape {shape}. "
            f"Received: shapes {low.shape} and {high.shape}"
        ) from None
