"""A fixed copy of a model, with every computed kernel computed once."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.graph import has_graph as has_graph
from keras_lipconv.graph.agreement import require_agreement, run_source
from keras_lipconv.graph.freezing import Freezer
from keras_lipconv.graph.freezing import is_own as is_own
from keras_lipconv.graph.inputs import in_order, new_inputs, shapes_of
from keras_lipconv.ops.devices import float32_policy, full_precision
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shapes


def to_inference_model(
    model: keras.Model, input_shape: Shapes | None = None, *, x: Any = None
) -> keras.Model:
    """Return a model with the same outputs that holds no orthogonalisation.

    The result is a flat Functional model and a snapshot: it shares no layer or variable with
    `model`. It computes in float32 (float64 where `model` does), also when `model` uses mixed
    precision. Subclassed models, your own layers and `Lambda` are traced into their ops; one that
    cannot be is copied whole.

    Args:
        model: Any built Keras model.
        input_shape: Shape of one sample, to fill in sizes that the model leaves open. For several
            inputs, a list or dict of shapes, arranged as the inputs are. For a subclassed model
            it defaults to that of `x`, or else of the model's first call.
        x: Real samples. The result is checked against `model` on the first 8, and on made-up ones.

    Raises:
        NoBoundError: The model has no fixed form, or the result does not agree with it.

    Example:
        >>> from keras_lipconv.layers import OrthogonalDense
        >>> model = keras.Sequential([keras.Input((8,)), OrthogonalDense(2)])
        >>> type(to_inference_model(model).layers[-1]).__name__
        'Dense'
    """
    return freeze(model, input_shape, x)


def freeze(
    model: keras.Model, input_shape: Shapes | None = None, x: Any = None, *, strict: bool = False
) -> keras.Model:
    """Do what `to_inference_model` does. If `strict`, refuse code that cannot be traced."""
    if input_shape is None and not has_graph(model):
        input_shape = shapes_of(x)
    with float32_policy():
        structure = new_inputs(model, input_shape)
    inputs = tree.flatten(structure)
    if x is not None and len(inputs) > 1 and has_graph(model):
        x = in_order(model, x, "x")
    freezer = Freezer(inputs, strict)
    with full_precision():
        if not all(layer.built for layer in graph.all_layers(model)):
            run_source(model, structure, None)  # Only a real call builds some layers.
        with float32_policy():
            if has_graph(model):
                outputs = freezer.run(graph.Graph.of(model), inputs)
            else:
                outputs = freezer.apply(model.name, model, (structure,), {})
            outputs = tree.map_structure(lambda y: _apart_from(inputs, y), outputs)
            frozen = keras.Model(structure, outputs, name=model.name)
        require_agreement(model, frozen, x, freezer.dtypes)
    return frozen


def _apart_from(inputs: list[Any], output: Any) -> Any:
    """Keras 3.13 makes no model whose output is its very input."""
    is_input = any(output is x for x in inputs)
    return keras.layers.Identity(dtype="float32")(output) if is_input else output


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
