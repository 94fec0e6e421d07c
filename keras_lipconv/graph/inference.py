"""A fixed copy of a model, with every computed kernel computed once."""

import functools
from collections.abc import Callable

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.graph import agreement, refusals
from keras_lipconv.graph import has_graph as has_graph
from keras_lipconv.graph.freezing import Freezer
from keras_lipconv.graph.inputs import in_order, new_inputs, shapes_of
from keras_lipconv.graph.merging import merge_mixes
from keras_lipconv.ops.devices import float32_policy, full_precision
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Nested, Shapes, Tensor


def to_inference_model(
    model: keras.Model, input_shape: Shapes | None = None, *, x: Nested = None
) -> keras.Model:
    """Return a model with the same outputs that holds no orthogonalisation.

    The result is a flat Functional model and a snapshot: it shares no layer or variable with
    `model`. It computes in float32 (float64 where `model` does), also when `model` uses mixed
    precision. Subclassed models, your own layers and `Lambda` are traced into their ops; one that
    cannot be is copied whole. Shift layers with nothing between them share a mix.

    Args:
        model: Any built Keras model.
        input_shape: Shape of one sample, to fill in sizes that the model leaves open. For several
            inputs, a list or dict of shapes, arranged as the inputs are. For a subclassed model
            it defaults to that of `x`, or else of the model's first call.
        x: Real samples. The result is checked against `model` on the first 8, and on made-up ones.

    Raises:
        NoBoundError: The model has no fixed form, it overrides `__call__` or a method of
            `predict`, or the result does not agree with it.

    Example:
        >>> from keras_lipconv.layers import OrthogonalDense
        >>> model = keras.Sequential([keras.Input((8,)), OrthogonalDense(2)])
        >>> type(to_inference_model(model).layers[-1]).__name__
        'Dense'
    """
    return merge_mixes(freeze(model, input_shape, x))


def freeze(
    model: keras.Model, input_shape: Shapes | None = None, x: Nested = None, *, strict: bool = False
) -> keras.Model:
    """Do what `to_inference_model` does, but merge no mixes, so that it rounds as `model` does.

    If `strict`, refuse code that cannot be traced.
    """
    is_graph = has_graph(model)
    refusals.require_plain_prediction(model)
    if input_shape is None and not is_graph:
        input_shape = shapes_of(x)
    with float32_policy():
        structure = new_inputs(model, input_shape)
    inputs = tree.flatten(structure)
    if x is not None and is_graph and len(inputs) > 1:
        x = in_order(model, x, "x")
    with full_precision():
        if not all(layer.built for layer in graph.all_layers(model)):
            agreement.run_source(model, structure, None)  # Only a real call builds some layers.
        freezer = Freezer(model, inputs, strict)
        with float32_policy():
            if has_graph(model):  # A Sequential model may have got one from that call.
                outputs = freezer.run(graph.Graph.of(model), inputs)
            else:
                outputs = freezer.apply(model.name, model, (structure,), {})
            outputs = tree.map_structure(lambda output: _apart_from(inputs, output), outputs)
            frozen = keras.Model(structure, outputs, name=model.name)
        if strict:
            agreement.require_any_key_order(model, structure)
        agreement.require_agreement(model, frozen, x, freezer.dtypes)
    return frozen


def _apart_from(inputs: list[Tensor], output: Tensor) -> Tensor:
    """Keras 3.13 makes no model whose output is its very input."""
    if any(output is tensor for tensor in inputs):
        return keras.layers.Identity(dtype="float32")(output)
    return output


def predictor(model: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """Return a compiled function from a batch to the model's outputs, in float64."""
    forward = model.predict_on_batch
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # Traced here, since TensorFlow warns of retracing when many models predict in a row.
        spec = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype)
        function = tf.function(lambda x: model(x, training=False), autograph=False)
        forward = function.get_concrete_function(spec)

    return functools.partial(finite_outputs, forward, dtype=model.inputs[0].dtype)


def finite_outputs(
    forward: Callable[[Tensor], Tensor], batch: np.ndarray, dtype: str
) -> np.ndarray:
    """Return a forward pass's outputs in float64, or raise if they are no numbers."""
    with full_precision():
        outputs = to_float64(forward(ops.convert_to_tensor(batch, dtype)))
    if not np.isfinite(outputs).all():
        raise ValueError(
            "The model's outputs are NaN or infinite: its weights are, or it overflows."
        )
    return outputs
