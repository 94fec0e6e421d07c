"""What the active backend computes on."""

import contextlib
import os
import shutil
from collections.abc import Iterator

import joblib
import keras


def gpu_count() -> int:
    """Return the number of GPUs that the active backend can use."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        return len(tf.config.get_visible_devices("GPU"))
    if backend == "jax":
        import jax

        return sum(device.platform == "gpu" for device in jax.local_devices())
    if backend == "torch":
        import torch

        return int(torch.cuda.device_count())
    return 0


@contextlib.contextmanager
def float32_policy() -> Iterator[None]:
    """Let new layers and models default to float32, whatever the global dtype policy is."""
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32, with which a GPU rounds the factors of a float32 product to 10 bits."""
    backend = keras.backend.backend()
    with contextlib.ExitStack() as stack:
        if backend == "tensorflow":
            import tensorflow as tf

            switch = tf.config.experimental.enable_tensor_float_32_execution
            stack.callback(switch, tf.config.experimental.tensor_float_32_execution_enabled())
            switch(False)
        elif backend == "jax":
            import jax

            stack.enter_context(jax.default_matmul_precision("highest"))
        elif backend == "torch":
            import torch

            for library in (torch.backends.cuda.matmul, torch.backends.cudnn):
                stack.callback(setattr, library, "allow_tf32", library.allow_tf32)
                library.allow_tf32 = False
        yield


def cores() -> int:
    """Return the number of CPU cores that this process may use, within any container's quota."""
    return int(joblib.cpu_count())


def describe() -> str:
    """Say what computes, and how to use a GPU that is there and idle."""
    backend = keras.backend.backend()
    gpus = gpu_count()
    if gpus:
        return f"{_counted(gpus, 'GPU')}, with {backend}"
    text = f"the CPU ({_counted(cores(), 'core')}), with {backend}"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("-1", "")
    if is_hidden or not shutil.which("nvidia-smi"):
        return text
    package = "jax[cuda12]" if backend == "jax" else "tensorflow[and-cuda]"
    text += f'. To use the NVIDIA GPU, pip install "{package}"'
    if os.name == "nt":
        text += " under WSL2"
    return text


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
