"""A check on the values of a tensor that also works in a compiled step."""

import math

import keras
import numpy as np
from keras import ops

from keras_lipconv.utils.aliases import Tensor


def refuse_where(wrong: Tensor, values: Tensor, rule: str) -> Tensor:
    """Raise an error that states `rule` and shows one of the `values` that are `wrong`, if any is.

    Outside a compiled function it is a `ValueError`, and inside it is the backend's own error.
    TensorFlow's XLA drops every check, so the caller must still act on the result, which says
    whether any value is wrong.
    """
    failed = ops.any(wrong)
    example = ops.max(ops.where(wrong, ops.stop_gradient(values), -math.inf), initial=-math.inf)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if not tf.executing_eagerly():
            tf.debugging.Assert(~failed, [f"{rule} Received:", example])
            return failed
    if keras.backend.backend() == "jax":
        import jax

        if isinstance(failed, jax.core.Tracer):
            return _refuse_when_jax_runs(failed, example, rule)
    if failed:
        raise _error(rule, example)
    return failed


def _error(rule: str, example: Tensor) -> ValueError:
    return ValueError(f"{rule} Received: {float(example):g}")


def _refuse_when_jax_runs(failed: Tensor, example: Tensor, rule: str) -> Tensor:
    import jax

    def on_host(failed: np.ndarray, example: np.ndarray) -> np.ndarray:
        if failed:  # Under `vmap` both branches of a `cond` run.
            raise _error(rule, example)
        return failed

    def call_host() -> Tensor:
        result = jax.ShapeDtypeStruct((), bool)
        return jax.pure_callback(on_host, result, failed, example, vmap_method="sequential")

    # A step with good values never waits for the host.
    return jax.lax.cond(failed, call_host, lambda: failed)
