"""The model to export: frozen for one size, with inputs that bear the names that the user knows."""

import re

import keras
import numpy as np
from keras import tree

from keras_lipconv import graph
from keras_lipconv.certification.samples import Samples, Signature
from keras_lipconv.graph import joining
from keras_lipconv.graph.agreement import SAMPLES
from keras_lipconv.graph.inference import freeze
from keras_lipconv.graph.inputs import shapes_of
from keras_lipconv.graph.merging import merge_mixes
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.utils.aliases import Config, Shapes, Tensor


def of_one_size(
    model: keras.Model, input_shape: Shapes | None, x: Samples, strict: bool
) -> tuple[keras.Model, list[np.ndarray]]:
    """Return the inference model of one size, and the user's first samples of each input."""
    real = []
    if x is not None:
        signature = Signature.of(model, x)
        real = next(signature.batches(x, None, SAMPLES)).arrays
        x = signature.pack(real)
        input_shape = input_shape or shapes_of(x)
    frozen = merge_mixes(freeze(model, input_shape, x, strict=strict))
    if len(frozen.outputs) != 1:
        raise ValueError(f"Export takes a model with one output. Received: {frozen.output_shape}")
    for tensor in frozen.inputs:
        if None in tensor.shape[1:]:
            raise ValueError(
                f"An export is made and checked for one size, but the model's input has the shape "
                f"{tensor.shape[1:]}. Pass `input_shape`, or --image-size."
            )
    return frozen, real


def with_named_inputs(frozen: keras.Model, inner: keras.Model) -> keras.Model:
    """Return `inner`, which may be joined, on inputs that bear the names that the user knows."""
    if isinstance(frozen.input, keras.KerasTensor):
        return inner
    inputs = []
    for place, tensor in tree.flatten_with_path(frozen.input):
        is_keyed = isinstance(place[0], str)
        name = "_".join(map(str, place)) if is_keyed else tensor.name
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        inputs.append(keras.Input(tensor.shape[1:], dtype=tensor.dtype, name=name))
    taken = {tensor.name for tensor in inputs}
    for layer in inner.layers:
        if layer.name in taken and not isinstance(layer, keras.layers.InputLayer):
            layer.name += "_layer"
    with float32_policy():
        sources = inputs if inner is frozen else [joining.join_symbolic(inputs)]
        outputs = graph.Graph.of(inner).run(sources, _apply)
        return keras.Model(tree.pack_sequence_as(frozen.input, inputs), outputs, name=frozen.name)


def _apply(call: graph.Call, args: tuple[Tensor, ...], kwargs: Config) -> Tensor:
    return call.operation(*args, **kwargs)
