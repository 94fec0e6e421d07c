"""A user's model as plain values, by which a run knows it again in another process.

Two descriptions `agree` on the settings that both have. So a run still resumes once a layer, a loss
or an optimiser has gained a setting, or has moved to another module.
"""

import math

import keras

from keras_lipconv import graph
from keras_lipconv.graph.kinds import is_own
from keras_lipconv.layers import DataInfo
from keras_lipconv.utils.aliases import Config, Nested

# The keys of a run's settings that hold descriptions.
KEYS = ("architecture", "compiled")
# These differ from one process or release to the next, and change nothing that is computed.
_INCIDENTAL = ("name", "module", "registered_name", "shared_object_id", "built", "format")


def of_layers(model: keras.Model) -> list[Config]:
    """Describe each layer of a Sequential or Functional model, and of such models in it."""
    described = []
    for layer in model.layers:
        if isinstance(layer, keras.layers.InputLayer | DataInfo):
            continue
        if type(layer) is keras.Sequential or _is_plain_functional(layer):
            described += of_layers(layer)
        else:
            parts = [_of_layer(part) for part in graph.all_layers(layer)[1:]]
            described.append({**_of_layer(layer), "parts": parts})
    return described


def _is_plain_functional(layer: keras.Layer) -> bool:
    return graph.is_graph(layer) and graph.is_stock(type(layer))


def _of_layer(layer: keras.Layer) -> Config:
    kind = type(layer)
    described = {
        "class_name": kind.__name__,
        "trainable": layer.trainable,
        "shapes": [list(weight.shape) for weight in layer.weights],
    }
    if isinstance(layer, keras.Model):
        return described
    if graph.is_stock(kind) or is_own(kind):
        return {**described, "config": plain(keras.saving.serialize_keras_object(layer)["config"])}
    # A user's layer need have no working `get_config`.
    public = {name: value for name, value in vars(layer).items() if not name.startswith("_")}
    return {**described, "attributes": plain(public)}


def of_compiling(optimizer: keras.Optimizer, loss: Nested) -> Config:
    """Describe what a model was compiled with."""
    only_loss = keras.losses.get(keras.tree.flatten(loss)[0])
    return {
        "optimizer": plain(keras.saving.serialize_keras_object(optimizer)),
        "loss": plain(keras.saving.serialize_keras_object(only_loss)),
    }


def plain(value: Nested) -> Nested:
    """Return what JSON can hold of a config, and what stays the same in another process."""
    if isinstance(value, dict):
        if value.get("class_name") == "__lambda__":  # Its code holds a file name and line numbers.
            return "lambda"
        return {str(key): plain(item) for key, item in value.items() if _matters(str(key))}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", None)


def _matters(key: str) -> bool:
    # A run that resumes loads its weights, so it does not matter how they were drawn.
    return key not in _INCIDENTAL and not key.endswith("initializer")


def agree(first: Nested, second: Nested) -> bool:
    """Whether two descriptions are the same in all that both of them hold."""
    if isinstance(first, dict) and isinstance(second, dict):
        return all(agree(first[key], second[key]) for key in first.keys() & second.keys())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(agree, first, second))
    return bool(first == second)
