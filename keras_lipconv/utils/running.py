"""What Keras is running. It shows a callback no data, and a metric no model, so ask the stack."""

import traceback
from typing import NamedTuple

import keras

from keras_lipconv.utils.aliases import Tensor


class Evaluation(NamedTuple):
    """The data arguments of a call of `evaluate`."""

    x: Tensor
    y: Tensor
    steps: int | None
    sample_weight: Tensor
    batch_size: int | None


def evaluation_of(model: keras.Model) -> Evaluation:
    """Return the arguments of the call of `model.evaluate` that this code runs in."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "evaluate" and frame.f_locals.get("self") is model:
            return Evaluation._make(map(frame.f_locals.get, Evaluation._fields))
    return Evaluation(None, None, None, None, None)


def is_inside_a_model() -> bool:
    """Whether this code was called by a model's method, such as `fit` or `test_step`."""
    for frame, _ in traceback.walk_stack(None):
        if isinstance(frame.f_locals.get("self"), keras.Model):
            return True
    return False


def is_traced(tensor: Tensor) -> bool:
    """Whether a tensor stands for the values of later runs, as in a compiled function."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return bool(tf.is_symbolic_tensor(tensor))
    if keras.backend.backend() == "jax":
        import jax

        return isinstance(tensor, jax.core.Tracer)
    return False
