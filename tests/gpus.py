"""Stand-in GPUs in TensorFlow's list of devices. All computing still happens on the CPU."""

import functools

import tensorflow as tf
from tensorflow.python.eager import context

CONFIG = (
    "list_physical_devices",
    "get_visible_devices",
    "set_visible_devices",
    "get_logical_device_configuration",
    "set_logical_device_configuration",
)


class Host:
    """A second context of TensorFlow's, never started, whose own checks judge each setting."""

    def __init__(self, monkeypatch, gpus, capability=(9, 0)):
        self.gpus = [
            tf.config.PhysicalDevice(f"/physical_device:GPU:{place}", "GPU")
            for place in range(gpus)
        ]
        self._context = other = context.Context()
        other._physical_devices = [*tf.config.list_physical_devices("CPU"), *self.gpus]
        other._pluggable_devices = []
        other._visible_device_list = list(other._physical_devices)
        other._memory_growth_map = dict.fromkeys(self.gpus)
        for name in CONFIG:
            monkeypatch.setattr(tf.config, name, getattr(other, name))
        for name in ("get_memory_growth", "set_memory_growth"):
            monkeypatch.setattr(tf.config.experimental, name, getattr(other, name))
        details = functools.partial(dict, compute_capability=capability)
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details())
        for name in ("TF_FORCE_GPU_ALLOW_GROWTH", "CUDA_VISIBLE_DEVICES", "TF_CONFIG"):
            monkeypatch.delenv(name, raising=False)

    def start(self):
        """Lock the settings, as the first variable of a model does."""
        self._context._context_handle = object()

    def options(self):
        """Return what TensorFlow would start its GPUs with."""
        return self._context._compute_gpu_options()
