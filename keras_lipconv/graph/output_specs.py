"""The outputs' shapes of the layers that a traced `call` uses, worked out once for all its traces.

Keras finds them by running each layer on the backend, which takes most of a trace's time.
"""

import contextlib

import keras
from keras import tree

from keras_lipconv import graph
from keras_lipconv.graph import patches
from keras_lipconv.utils.aliases import Nested, Tensor


class OutputSpecs:
    """Each layer's symbolic outputs, by its arguments apart from their batch size.

    A layer whose shapes depend on that size in another way is refused in its own trace.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[keras.Layer, str], Nested] = {}

    def reused_at(self, batch: int | None) -> contextlib.AbstractContextManager[None]:
        """Return a context in which layers that are called on this batch size use them."""
        compute = keras.Layer.compute_output_spec

        def resized(tensor: Tensor) -> Tensor:
            return keras.KerasTensor((batch, *tensor.shape[1:]), tensor.dtype)

        def output_spec(layer: keras.Layer, *args: Nested, **kwargs: Nested) -> Nested:
            leaves = tree.flatten((args, kwargs))
            if not all(_is_batch(leaf, batch) or isinstance(leaf, bool | None) for leaf in leaves):
                return compute(layer, *args, **kwargs)
            key = (layer, str((graph.paths((args, kwargs)), list(map(_described, leaves)))))
            if key in self._known:
                return tree.map_structure(resized, self._known[key])
            outputs = compute(layer, *args, **kwargs)
            if all(_is_batch(output, batch) for output in tree.flatten(outputs)):
                self._known[key] = outputs
            return outputs

        return patches.patched(keras.Layer, "compute_output_spec", output_spec)


def _is_batch(leaf: object, batch: int | None) -> bool:
    return isinstance(leaf, keras.KerasTensor) and leaf.shape[:1] == (batch,)


def _described(leaf: object) -> object:
    if isinstance(leaf, keras.KerasTensor):
        return leaf.shape[1:], leaf.dtype
    return leaf
