"""A model's Lipschitz bound, as one number and layer by layer."""

import weakref

import keras

from keras_lipconv.certification.walk import LayerBound, Walk
from keras_lipconv.graph.inference import freeze
from keras_lipconv.utils.aliases import Shapes

__all__ = ["LayerBound", "MeasuredBound", "layer_bounds", "lipschitz_bound"]


class MeasuredBound(float):
    """A bound that knows its model, so that a metric can measure it again when weights change."""

    model: "weakref.ref[keras.Model]"
    input_shape: Shapes | None

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)


def lipschitz_bound(model: keras.Model, input_shape: Shapes | None = None) -> float:
    """Return an upper bound on the model's L2 Lipschitz constant, from its present weights.

    Args:
        model: Any built Keras model. Subclasses, your own layers and `Lambda` are traced.
        input_shape: Shape of one sample; for several inputs, a list or dict of shapes. Without
            it, the bound holds for every size that the model leaves open; for a subclassed model,
            it is for the shape of its first call.

    Raises:
        NoBoundError: A layer has no known bound. The message names it.

    Example:
        >>> from keras_lipconv.layers import OrthogonalDense
        >>> layers = [keras.Input((8,)), keras.layers.Rescaling(3.0), OrthogonalDense(2)]
        >>> round(lipschitz_bound(keras.Sequential(layers)), 4)
        3.0
    """
    bound = MeasuredBound(Walk(freeze(model, input_shape, strict=True)).bound)
    bound.model = weakref.ref(model)
    bound.input_shape = input_shape
    return bound


def layer_bounds(model: keras.Model, input_shape: Shapes | None = None) -> list[LayerBound]:
    """Return each layer's bound and the running product, to see which one spends the budget.

    Raises:
        NoBoundError: A layer or an op has no known bound. The message names it.

    Example:
        >>> layers = [keras.Input((8,)), keras.layers.Rescaling(3.0), keras.layers.Rescaling(2.0)]
        >>> [(row.bound, row.running_bound) for row in layer_bounds(keras.Sequential(layers))]
        [(3.0, 3.0), (2.0, 6.0)]
    """
    return Walk(freeze(model, input_shape, strict=True)).rows()
