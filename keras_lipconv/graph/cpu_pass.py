"""An inference model run on the CPU, on a host whose GPU would run it.

A GPU's sums are not known to be plain float32. TensorFlow keeps the plan that it chose for a
convolution of some shape, even one in TF32 once that is turned off, and cuDNN may take an FFT.
"""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.graph import inference
from keras_lipconv.graph.copying import Copy
from keras_lipconv.ops import devices
from keras_lipconv.utils.aliases import Config, Nested, Tensor
from keras_lipconv.utils.errors import refuse


class CpuPass:
    """Runs a model of one input on the CPU. Beside a GPU, it runs a copy that it keeps there."""

    def __init__(self, model: keras.Model):
        self._model = model
        self._graph = graph.Graph.of(model)
        self._has_gpu = bool(devices.visible_gpus())
        self._copies: dict[int, Callable[..., Nested]] = {}
        if not self._has_gpu:
            return
        with devices.on_cpu():
            for call in self._graph.calls:
                if isinstance(call.operation, keras.Layer):
                    self._copies[id(call.operation)] = _copy_of(call.operation)

    def values(self, batch: np.ndarray) -> dict[int, Tensor]:
        """Return the value of each of the model's tensors, by its id."""
        (source,) = self._model.inputs

        def apply(call: graph.Call, args: graph.Arguments, kwargs: Config) -> Nested:
            outputs = self._apply(call, args, kwargs)
            values.update(zip(map(id, call.outputs), tree.flatten(outputs), strict=True))
            return outputs

        with devices.on_cpu():
            values = {id(source): ops.convert_to_tensor(batch, source.dtype)}
            self._require_cpu(self._graph.run([values[id(source)]], apply))
        return values

    def predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return what `inference.predictor` does, but on the CPU."""
        if not self._has_gpu:
            return inference.predictor(self._model)
        compiled = self._compiled()

        def forward(inputs: Tensor) -> Tensor:
            outputs = compiled(inputs)
            self._require_cpu(outputs)
            return outputs

        def predict(batch: np.ndarray) -> np.ndarray:
            with devices.on_cpu():
                return inference.finite_outputs(forward, batch, self._model.inputs[0].dtype)

        return predict

    def _compiled(self) -> Callable[[Tensor], Tensor]:
        def forward(inputs: Tensor) -> Tensor:
            with devices.on_cpu():  # A trace does not inherit its caller's device.
                return tree.flatten(self._graph.run([inputs], self._apply))[0]

        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            (source,) = self._model.inputs
            spec = tf.TensorSpec(source.shape, source.dtype)
            return tf.function(forward, autograph=False).get_concrete_function(spec)
        if keras.backend.backend() == "jax":
            import jax

            return jax.jit(forward)
        return forward

    def _apply(self, call: graph.Call, args: graph.Arguments, kwargs: Config) -> Nested:
        return self._copies.get(id(call.operation), call.operation)(*args, **kwargs)

    def _require_cpu(self, outputs: Nested) -> None:
        if self._has_gpu and not all(map(_is_on_cpu, tree.flatten(outputs))):
            raise refuse(self._model, "it does not run on the CPU, whose rounding is known.")


def _copy_of(layer: keras.Layer) -> Callable[..., Nested]:
    twin = Copy("float64" if layer.variable_dtype == "float64" else "float32")(layer)
    twin.set_weights(layer.get_weights())  # On JAX, a copy of a buffer may stay where that is.
    formats = [getattr(part, "data_format", None) for part in graph.all_layers(twin)]
    if keras.backend.backend() != "tensorflow" or "channels_first" not in formats:
        return twin
    import tensorflow as tf

    # A CPU has this layout under XLA alone, which Keras turns on only where it sees no GPU.
    return tf.function(twin, jit_compile=True, autograph=False)


def _is_on_cpu(tensor: Tensor) -> bool:
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return bool(tf.DeviceSpec.from_string(tensor.device).device_type == "CPU")
    if keras.backend.backend() == "jax":
        return bool(tensor.device.platform == "cpu")
    return bool(tensor.device.type == "cpu")
