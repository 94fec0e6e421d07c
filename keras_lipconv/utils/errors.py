"""The error for a model that cannot be vouched for, and errors for a lack of memory."""

import keras

_MEMORY_ERRORS = ("MemoryError", "ResourceExhaustedError", "OutOfMemoryError")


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


def refuse(layer: keras.Operation, reason: str, name: str | None = None) -> NoBoundError:
    """Return the error that names a layer and says why it has no bound."""
    return NoBoundError(
        f"No Lipschitz bound for {name or layer.name!r} ({type(layer).__name__}): {reason}"
    )


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error is that of Python or of a backend for a lack of memory."""
    if type(error).__name__ == "JaxRuntimeError":
        return getattr(error, "error_code_string", None) == "RESOURCE_EXHAUSTED"
    return any(kind.__name__ in _MEMORY_ERRORS for kind in type(error).__mro__)
