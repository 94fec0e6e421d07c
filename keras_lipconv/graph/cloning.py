"""A copy of a model that can be trained on its own."""

from collections.abc import Callable, Collection
from typing import Any

import keras

from keras_lipconv import graph


def clone(
    model: keras.Model,
    chosen: Collection[int] = (),
    replace: Callable[[Any, Any], Any] | None = None,
) -> tuple[keras.Model, list[tuple[Any, Any]]]:
    """Return an uncompiled copy with the same weights, and the (old, new) layers that it replaced.

    Each layer whose id is in `chosen` becomes `replace(layer, activation)`, with new weights.
    """
    copies: list[tuple[Any, Any]] = []

    def activation_of(layer: Any) -> Any:
        """A function is passed on, as it may have no config. A layer with weights is copied."""
        if not getattr(layer.activation, "weights", None):
            return layer.activation
        twin = copy(layer.activation)
        twin.build_from_config(layer.activation.get_build_config())
        return twin

    def copy(layer: Any) -> Any:
        if replace and id(layer) in chosen:
            twin = replace(layer, activation_of(layer))
        elif not getattr(layer, "weights", None):  # Bare ops come here too.
            return layer
        else:
            config = layer.get_config()
            if "activation" in config and graph.is_stock(type(layer)):
                config["activation"] = activation_of(layer)
            twin = type(layer).from_config(config)
        copies.append((layer, twin))
        return twin

    cloned = keras.models.clone_model(model, clone_function=copy, recursive=True)
    for old, new in copies:
        if id(old) not in chosen:
            new.set_weights(old.get_weights())
            if hasattr(new, "finalize_state"):  # `Normalization` applies copies of its weights.
                new.finalize_state()
    return cloned, [(old, new) for old, new in copies if id(old) in chosen]
