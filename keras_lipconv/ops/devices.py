"""What the active backend computes on."""

import contextlib
import contextvars
import os
import shutil
from collections.abc import Iterator

import joblib
import keras

ALL_MEMORY = (
    "TensorFlow started earlier and holds all GPU memory. To leave some for other processes, "
    "start Python with TF_FORCE_GPU_ALLOW_GROWTH=true"
)
_KEEPS_TO_CPU = contextvars.ContextVar("keeps_to_cpu", default=False)


def visible_gpus() -> list[int]:
    """Return the GPUs that the backend may use, by their places in `CUDA_VISIBLE_DEVICES`."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        return [int(gpu.name.rpartition(":")[2]) for gpu in tf.config.get_visible_devices("GPU")]
    if backend == "jax":
        import jax

        return [each.local_hardware_id for each in jax.local_devices() if each.platform == "gpu"]
    if backend == "torch":
        import torch

        return list(range(torch.cuda.device_count()))
    return []


def gpu_count() -> int:
    """Return the number of GPUs that compute here, which inside `on_cpu` is 0."""
    if _KEEPS_TO_CPU.get():
        return 0
    return len(visible_gpus())


def is_tensorflow_cpu() -> bool:
    """Whether TensorFlow's CPU kernels compute here."""
    return keras.backend.backend() == "tensorflow" and not gpu_count()


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Compute on the CPU and in the ways that suit it. Unlike hiding the GPUs, it can be undone."""
    if not visible_gpus():
        yield
        return
    token = _KEEPS_TO_CPU.set(True)
    try:
        with keras.device("cpu:0"):
            yield
    finally:
        _KEEPS_TO_CPU.reset(token)


def is_gpu_failure(error: BaseException) -> bool:
    """Whether an error is a GPU's internal one, as when CUDA's own libraries find no memory."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        is_internal = isinstance(error, tf.errors.InternalError)
    else:
        is_internal = getattr(error, "error_code_string", None) == "INTERNAL"
    return is_internal and gpu_count() > 0


def holds_all_memory() -> bool:
    """Whether TensorFlow took the whole of a GPU's memory, though nobody asked it to."""
    if keras.backend.backend() != "tensorflow" or not gpu_count():
        return False
    return not is_memory_chosen()


def is_memory_chosen() -> bool:
    """Whether TensorFlow has been told how to take a GPU's memory: by a limit, or by growth."""
    import tensorflow as tf

    if "TF_FORCE_GPU_ALLOW_GROWTH" in os.environ:
        return True
    for gpu in tf.config.get_visible_devices("GPU"):
        has_limit = bool(tf.config.get_logical_device_configuration(gpu))
        if has_limit or tf.config.experimental.get_memory_growth(gpu) is not None:
            return True
    return False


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
        text = f"{_counted(gpus, 'GPU')}, with {backend}"
        if holds_all_memory():
            text += f". {ALL_MEMORY}"
        return text
    text = f"the CPU ({_counted(cores(), 'core')}), with {backend}"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("-1", "")
    if is_hidden or visible_gpus() or not shutil.which("nvidia-smi"):
        return text
    text += f'. To use the NVIDIA GPU, pip install "{cuda_package()}"'
    if os.name == "nt":
        text += " under WSL2"
    return text


def cuda_package() -> str:
    """Return what to install for the active backend to use an NVIDIA GPU."""
    if keras.backend.backend() == "jax":
        return "jax[cuda12]"
    return "tensorflow[and-cuda]"


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
