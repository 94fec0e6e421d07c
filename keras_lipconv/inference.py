"""A fixed copy of a model, with every computed kernel computed once."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import arguments, graph
from keras_lipconv.aliases import Shape, Tensor
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.ops.tensors import to_float64

# Identities under `predict`, but random under a plain call, so the copy leaves them out.
_AUGMENTATIONS = tuple(
    getattr(keras.layers, f"Random{name}")
    for name in ("Brightness", "Contrast", "Flip", "Rotation", "Translation", "Zoom")
)


def to_inference_model(model: keras.Model, input_shape: Shape | None = None) -> keras.Model:
    """Return a model with the same outputs that holds no orthogonalisation.

    The result is a flat Functional model and a snapshot: training `model` further does not
    change it. It computes in float32 (float64 where `model` does), also when `model` uses mixed
    precision. Layers that neither Keras nor this library defines are shared, not copied.

    Args:
        model: A built Sequential or Functional model.
        input_shape: Shape of one sample, to fill in sizes that the model leaves open.

    Example:
        >>> from keras_lipconv.layers import OrthogonalDense
        >>> model = keras.Sequential([keras.Input((8,)), OrthogonalDense(2)])
        >>> type(to_inference_model(model).layers[-1]).__name__
        'Dense'
    """
    graph.require_graph(model)
    inputs = [_new_input(tensor, input_shape) for tensor in model.inputs]
    copier = _Copier({tensor.name for tensor in inputs})
    with full_precision():
        outputs = graph.replay(model, inputs, copier.apply)
    single = len(inputs) == 1 and not isinstance(getattr(model, "input", None), dict)
    structure = inputs[0] if single else tree.pack_sequence_as(model.input, inputs)
    return keras.Model(structure, outputs, name=model.name)


def predictor(model: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """Return a compiled function from a batch to the model's outputs, in float64."""
    forward = model.predict_on_batch
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # Traced here, since TensorFlow warns of retracing when many models predict in a row.
        spec = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype)
        forward = tf.function(
            lambda x: model(x, training=False), autograph=False
        ).get_concrete_function(spec)

    def predict(batch: np.ndarray) -> np.ndarray:
        with full_precision():
            outputs = to_float64(forward(ops.convert_to_tensor(batch, model.inputs[0].dtype)))
        if not np.isfinite(outputs).all():
            raise ValueError(
                "The model's outputs are NaN or infinite: its weights are, or it overflows."
            )
        return outputs

    return predict


def is_own(layer_class: type) -> bool:
    """Whether this library defines the class. A user's subclass may compute anything."""
    return layer_class.__module__.startswith("keras_lipconv.layers.")


def _new_input(tensor: Tensor, shape: Shape | None) -> Tensor:
    declared = tuple(tensor.shape[1:])
    if shape is not None:
        fits = len(shape) == len(declared) and all(
            size in (None, given) for size, given in zip(declared, shape, strict=True)
        )
        if not fits:
            raise arguments.invalid("input_shape", f"the model's {declared}", tuple(shape))
    dtype = "float32" if tensor.dtype in ("float16", "bfloat16") else tensor.dtype
    return keras.Input(declared if shape is None else tuple(shape), dtype=dtype, name=tensor.name)


class _Copier:
    """Applies each call's fixed twin, making it the first time it is needed."""

    def __init__(self, taken: set[str]):
        self._taken = taken
        self._twins: dict[tuple[int, str], list[Any]] = {}

    def apply(self, name: str, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not _can_copy(layer):
            return layer(*args, **kwargs)
        if type(layer) in _AUGMENTATIONS and len(args) == 1 and not kwargs.get("training"):
            return args[0]
        shapes = tree.map_structure(lambda leaf: str(getattr(leaf, "shape", "")), args)
        key = (id(layer), str(shapes))
        if key not in self._twins:
            self._twins[key] = self._make(name, layer, args)
        for twin, weights in self._twins[key]:
            outputs = twin(*args, **kwargs)
            # A layer used as the activation adds its own weights at the end, and is shared.
            for variable, value in zip(twin.weights, weights, strict=False):
                # A copy, since JAX frees the buffers that a compiled step is given.
                variable.assign(ops.copy(ops.cast(value, variable.dtype)))
            args = (outputs,)
        return outputs

    def _make(self, name: str, layer: Any, args: tuple[Any, ...]) -> list[Any]:
        while name in self._taken:
            name += "_again"
        self._taken.add(name)
        dtype = "float64" if layer.variable_dtype == "float64" else "float32"
        options = {"name": name, "dtype": dtype, "trainable": False}
        if is_own(type(layer)) and hasattr(layer, "freeze"):
            return layer.freeze(tuple(args[0].shape), **options)
        return [_copy(layer, options)]


def _can_copy(layer: Any) -> bool:
    if not isinstance(layer, keras.Layer) or isinstance(layer, keras.Model | keras.layers.Lambda):
        return False
    known = graph.is_stock(type(layer)) or is_own(type(layer))
    return known and layer.quantization_mode is None


def _copy(layer: Any, options: dict[str, Any]) -> tuple[Any, list[Tensor]]:
    config = {**layer.get_config(), **options}
    # These act on training alone, and a user's own would not load from a config.
    for key in config:
        if key.endswith(("_regularizer", "_constraint")):
            config[key] = None
        elif key.endswith("_initializer"):
            config[key] = "zeros"
    if "activation" in config:
        config["activation"] = layer.activation
    if type(layer) is keras.layers.Normalization:
        # It applies these two tensors, which can lag behind its weights.
        kept = [
            layer.mean.shape[axis] for axis in sorted(a % len(layer.mean.shape) for a in layer.axis)
        ]
        for key in ("mean", "variance"):
            config[key] = ops.convert_to_numpy(getattr(layer, key)).reshape(kept).tolist()
        return type(layer).from_config(config), []
    return type(layer).from_config(config), list(layer.weights)
