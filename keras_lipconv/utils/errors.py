"""The error for a model that cannot be vouched for."""

from typing import Any


class NoBoundError(ValueError):
    """The model holds something for which no Lipschitz bound is known.

    Example:
        >>> import keras
        >>> from keras_lipconv import lipschitz_bound
        >>> square = keras.layers.Lambda(lambda x: x * x, name="f")
        >>> try:
        ...     lipschitz_bound(keras.Sequential([keras.Input((2,)), square]))
        ... except NoBoundError as error:
        ...     print(str(error).partition(":")[0])
        No Lipschitz bound for 'f' (Lambda)
    """


def refuse(layer: Any, reason: str, name: str | None = None) -> NoBoundError:
    """Return the error that names a layer and says why it has no bound."""
    return NoBoundError(
        f"No Lipschitz bound for {name or layer.name!r} ({type(layer).__name__}): {reason}"
    )
