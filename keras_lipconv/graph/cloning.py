"""A copy of a model that can be trained on its own."""

from collections.abc import Callable, Collection

import keras

from keras_lipconv import graph
from keras_lipconv.utils.aliases import Tensor

# A function or a layer.
Activation = Callable[[Tensor], Tensor]
# An old layer, and the new one in its place.
Replacement = tuple[keras.Layer, keras.Layer]


def clone(
    model: keras.Model,
    chosen: Collection[int] = (),
    replace: Callable[[keras.Layer, Activation], keras.Layer] | None = None,
) -> tuple[keras.Model, list[Replacement]]:
    """Return an uncompiled copy with the same weights, and the (old, new) layers that it replaced.

    Each layer whose id is in `chosen` becomes `replace(layer, activation)`, with new weights.
    """
    copies: list[Replacement] = []

    def activation_of(layer: keras.Layer) -> Activation:
        """A function is passed on, as it may have no config. A layer with weights is copied."""
        if not getattr(layer.activation, "weights", None):
            return layer.activation
        twin = copy(layer.activation)
        twin.build_from_config(layer.activation.get_build_config())
        return twin

    def copy(layer: keras.Operation) -> keras.Operation:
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
    replaced = []
    for old, new in copies:
        if id(old) in chosen:
            replaced.append((old, new))
            continue
        new.set_weights(old.get_weights())
        if hasattr(new, "finalize_state"):  # `Normalization` applies copies of its weights.
            new.finalize_state()
    return cloned, replaced
