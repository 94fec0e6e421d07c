"""The rule that a certificate is about the answer of the user's own `model.predict`.

Freezing reads a model's graph and its layers' `call` methods. Whatever makes `predict` do something
else is refused here, by name.
"""

import functools
import inspect
from collections.abc import Collection

import keras

from keras_lipconv import graph
from keras_lipconv.graph import kinds
from keras_lipconv.utils.aliases import Nested
from keras_lipconv.utils.errors import refuse

# What `model.predict` runs on its way to the model's `call`, on any backend.
_PREDICTING = (
    "predict",
    "predict_on_batch",
    "predict_step",
    "make_predict_function",
    "stateless_call",
)

DRAWS = "it draws random numbers"
CHANGES_STATE = "it draws random numbers or changes a variable as it runs"
VARIES = "it does something else each time that it is called"
USES_BATCH_SIZE = (
    "it branches on the batch size or computes with it, so its answers depend on the batch"
)
MAKES_MASK = "it makes a mask, which jumps with the input"
GETS_MASK = "it may be given a mask"
ROUNDS = "it computes with integers, which round or wrap. Put `Rescaling` or a cast before it"
USES_DICT_ORDER = "its outputs depend on the order of the keys in its input. Look each up by name"


class UntraceableError(Exception):
    """Code cannot become a graph of layers with rules. The message says why.

    Such code has no bound, but a copy of its whole layer still computes what it does.
    """


def require_plain_prediction(model: keras.Model) -> None:
    """Refuse a model whose `predict` does more than call it."""
    for method in _PREDICTING:
        if _overrides(model, method):
            raise refuse(
                model,
                f"it overrides `{method}`, which tracing cannot see into. Move that code into "
                "`call`, or into a layer.",
            )
    require_plain_call(model, model.name)


def require_plain_call(layer: keras.Layer, name: str) -> None:
    """Refuse a layer that runs other code than the `call` of its class."""
    if _overrides(layer, "__call__"):
        reason = "it overrides `__call__`, which tracing cannot see into. Move that into `call`."
        raise refuse(layer, reason, name)
    replaced = _replaced_methods(layer)
    if replaced:
        reason = f"its method `{replaced[0]}` is replaced on the instance. Write a subclass."
        raise refuse(layer, reason, name)
    if is_too_coarse(layer.compute_dtype):
        raise refuse(layer, f"it computes in {layer.compute_dtype}, which rounds.", name)


def hides_code(layer: keras.Layer) -> bool:
    """Whether a layer or a model has one of the methods that are refused above."""
    overrides = any(_overrides(layer, method) for method in (*_PREDICTING, "__call__"))
    return overrides or bool(_replaced_methods(layer))


def _overrides(layer: keras.Layer, method: str) -> bool:
    if method in vars(layer):
        return True
    for owner in type(layer).__mro__:
        if method in vars(owner):
            return not (graph.is_stock(owner) or kinds.is_own(owner))
    return False


def _replaced_methods(layer: keras.Layer) -> list[str]:
    """Return the methods that attributes hide, among those that may take part in a call."""
    names = ["call"]
    if kinds.known_name(layer):  # Its rule is about all the methods of its class.
        names = [name for name in vars(layer) if name not in _attributes_of_any_layer()]
    return [
        name
        for name in names
        if name in vars(layer) and inspect.isfunction(getattr(type(layer), name, None))
    ]


@functools.cache
def _attributes_of_any_layer() -> frozenset[str]:
    """Keras itself wraps some methods of each instance, such as `build`."""
    return frozenset(vars(keras.Layer(name="blank", dtype="float32")))


def training_default(layer: keras.Layer) -> object:
    """Return the default of the argument `training` of the layer's `call`, or `None`."""
    parameter = inspect.signature(layer.call).parameters.get("training")
    return None if parameter is None else parameter.default


def takes_training(layer: keras.Layer) -> bool:
    """Whether `call` has the argument `training`. Only then does `predict` pass it as false."""
    return "training" in inspect.signature(layer.call).parameters


def require_inference_mode(layer: keras.Layer, name: str, training: object, off: bool) -> None:
    """Refuse a layer that `predict` runs in training mode.

    Args:
        layer: The layer.
        name: Its name in the model.
        training: The argument that it is called with, or `None`.
        off: Whether a layer around it has `training=False`, which Keras passes down.
    """
    if type(layer) in (keras.layers.Resizing, keras.layers.CenterCrop):
        return  # Their default is to train, which changes nothing.
    trains_by_default = training_default(layer) is True
    if training and not (trains_by_default and _predict_overrides_training()):
        reason = "it is called with training=True, so it has no fixed form. Leave that out."
        raise refuse(layer, reason, name)
    if trains_by_default and training is not False and not off:
        raise refuse(
            layer,
            "its default is training=True, and `predict` leaves it so. Give the model's `call` "
            "the argument `training=False`.",
            name,
        )


@functools.cache
def _predict_overrides_training() -> bool:
    """Whether a `training=True` in a graph has no effect on `predict`.

    Keras 3.13 writes it into the graph for every layer whose default it is.
    """
    seen = []

    class Probe(keras.Layer):
        def call(self, inputs: Nested, training: bool = True) -> Nested:
            seen.append(training)
            return inputs + 0

    inputs = keras.Input((1,), name="probe_input")
    model = keras.Model(inputs, Probe()(inputs, training=True), name="probe_model")
    model(keras.ops.zeros((1, 1)), training=False)
    return seen[-1] is False


def is_too_coarse(dtype: str) -> bool:
    """Whether this is a float of under 16 bits, which no inference model can stand for."""
    return "float" in dtype and dtype not in ("float16", "bfloat16", "float32", "float64")


def policy_dtypes(model: keras.Layer) -> set[str]:
    """Return the floats that the model may cast to: wide ones, and those of its dtype policies.

    The inference model of a model of mixed precision is its form in float32.
    """
    dtypes = {"float32", "float64"}
    dtypes.update(layer.compute_dtype for layer in graph.all_layers(model))
    if graph.is_graph(model):
        dtypes.update(tensor.dtype for tensor in getattr(model, "inputs", None) or [])
    return {dtype for dtype in dtypes if not is_too_coarse(dtype)}


def require_no_rounding(before: Collection[str], after: str, allowed: Collection[str]) -> None:
    """Raise `UntraceableError` for a step from the dtypes `before` to a coarser float."""
    if "float" in after and after not in before and after not in allowed:
        raise UntraceableError(f"it casts to {after}, which rounds")


def require_float_arithmetic(layer: keras.Layer, inputs: Nested) -> None:
    """Raise `UntraceableError` if Keras casts the layer's inputs from floats to integers."""
    gets_floats = any("float" in tensor.dtype for tensor in graph.symbolic_in(inputs))
    if gets_floats and "float" not in layer.compute_dtype:
        raise UntraceableError(f"its dtype is {layer.compute_dtype}, which rounds")


def makes_mask(layer: keras.Layer, inputs: Nested) -> bool:
    """Whether this layer, or one in it, may start a Keras mask."""
    for part in graph.all_layers(layer):
        if isinstance(part, keras.layers.Masking) or getattr(part, "mask_zero", False):
            return True
    if not kinds.holds_users_code(layer):
        return False
    try:
        masks = layer.compute_mask(inputs, None)
    except Exception:  # It is the user's code, and it looks at the inputs.
        return True
    return any(mask is not None for mask in keras.tree.flatten(masks))
