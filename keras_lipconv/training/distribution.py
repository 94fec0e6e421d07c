"""The one place that decides a run's device, strategy, XLA and precision."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import keras
import threadpoolctl

from keras_lipconv.ops import devices
from keras_lipconv.ops.devices import cores, gpu_count
from keras_lipconv.ops.onednn import require_bfloat16
from keras_lipconv.utils import arguments

if TYPE_CHECKING:
    import tensorflow as tf

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
# The compute capability of the first NVIDIA GPUs with bfloat16.
_AMPERE = (8, 0)


@dataclasses.dataclass(frozen=True)
class Runtime:
    """Where a run computes.

    Attributes:
        strategy: A `tf.distribute` strategy, or `None` for one device.
        workers: The number of processes that train together.
        is_chief: Whether this process writes the results.
        asks_for_xla: Whether to compile the training step, or `None` for what suits the device.
    """

    strategy: "tf.distribute.Strategy | None" = None
    workers: int = 1
    is_chief: bool = True
    asks_for_xla: bool | None = None

    @property
    def xla(self) -> bool | str:
        """`jit_compile` for `compile`. With `"auto"`, Keras compiles a model that allows it."""
        if self.asks_for_xla is not None:
            return self.asks_for_xla
        # Keras alone would compile on a CPU beside an unused GPU, which is several times slower.
        if _on_tensorflow() and (self.strategy or not gpu_count()):
            return False
        return "auto"

    @property
    def replicas(self) -> int:
        """The number of devices, over all workers, among which a batch is shared."""
        if self.strategy is None:
            return 1
        return int(self.strategy.num_replicas_in_sync)

    def check_precision(self, precision: str) -> None:
        """Object to a dtype policy that these devices do badly."""
        if precision != "mixed_bfloat16":
            return
        require_bfloat16()
        if gpu_count() and _oldest_gpu() < _AMPERE:
            warnings.warn(
                "This GPU has no bfloat16 of its own, which came with the A100 and RTX 30. "
                'Train with `mixed_precision="float16"`.',
                stacklevel=1,
            )

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which to create the model."""
        if self.strategy is None:
            return contextlib.nullcontext()
        return self.strategy.scope()

    def require_same(self, what: str, value: int) -> None:
        """Raise on every worker unless all of them hold this value."""
        if self.strategy is None or self.workers == 1:
            return
        import tensorflow as tf

        local = self.strategy.run(lambda: tf.constant([value], "int64"))
        values = self.strategy.gather(local, axis=0).numpy().tolist()
        if len(set(values)) > 1:
            raise ValueError(f"The workers do not agree on {what}.")


ONE_DEVICE = Runtime()


def on_its_device(job: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keep the whole of a call with `device="cpu"` on the CPU, and leave later calls the GPU."""

    @functools.wraps(job)
    def placed(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if kwargs.get("device") != "cpu":
            return job(*args, **kwargs)
        _prepare_process()
        if _on_tensorflow() and _is_cluster(kwargs.get("strategy", "auto")):
            _hide_gpus()  # That strategy takes every GPU that it sees.
        with devices.on_cpu():
            return job(*args, **kwargs)

    return placed


def keep_process_to_cpu() -> None:
    """Hide the GPUs for good, before the backend has started. It then never opens one."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    if keras.backend.backend() == "jax":
        import jax

        jax.config.update("jax_platforms", "cpu")  # It may take CUDA without a GPU for an error.


def start_runtime(device: str = "auto", strategy: str = "auto", xla: bool | None = None) -> Runtime:
    """Set up the devices, as far as the user has not. It is best called before anything computes.

    Args:
        device: `"auto"` uses a GPU if there is one, and `"gpu"` insists. For `"cpu"` the caller is
            `on_its_device`, or has called `keep_process_to_cpu`.
        strategy: `"auto"` is `"multi_worker"` if `TF_CONFIG` is set, `"mirrored"` with several
            GPUs, and else `"none"`.
        xla: Whether to compile the training step. `None` means yes on one GPU, and always on JAX.

    Example:
        >>> start_runtime(strategy="none").workers
        1
    """
    arguments.choice("device", device, ("auto", "cpu", "gpu"))
    arguments.choice("strategy", strategy, ("auto", "none", "mirrored", "multi_worker"))
    _prepare_process()
    if device == "gpu" and not gpu_count():
        raise ValueError(
            f"--device gpu was asked for, but {keras.backend.backend()} sees no GPU. Check "
            f'`nvidia-smi`, and pip install "{devices.cuda_package()}".'
        )
    if strategy == "auto":
        strategy = _usual_strategy()
    if strategy == "none":
        return Runtime(asks_for_xla=xla)
    return _distributed(strategy, xla)


def _on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def _prepare_process() -> None:
    """Make the settings that a backend reads only once, as it starts."""
    if keras.backend.backend() == "jax" and "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not importlib.util.find_spec("tensorflow"):
        return
    _keep_to_quota()
    if _on_tensorflow():
        _grow_memory()
    else:
        _hide_gpus()  # TensorFlow then only reads data.


def _grow_memory() -> None:
    import tensorflow as tf

    if devices.is_memory_chosen():
        return
    with contextlib.suppress(RuntimeError):  # It has started. `devices.describe` says so.
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)


def _hide_gpus() -> None:
    import tensorflow as tf

    with contextlib.suppress(RuntimeError):  # It has started, as the user chose.
        tf.config.set_visible_devices([], "GPU")


def _oldest_gpu() -> tuple[int, ...]:
    """Return the lowest compute capability. A GPU that is not NVIDIA's counts as a recent one."""
    found = [_AMPERE]
    if _on_tensorflow():
        import tensorflow as tf

        for gpu in tf.config.get_visible_devices("GPU"):
            details = tf.config.experimental.get_device_details(gpu)
            found.append(details.get("compute_capability", _AMPERE))
    elif keras.backend.backend() == "jax":
        import jax

        for gpu in jax.local_devices():
            major = str(getattr(gpu, "compute_capability", "")).partition(".")[0]
            if major.isdigit():
                found.append((int(major), 0))
    return min(found)


def _is_cluster(strategy: object) -> bool:
    is_set = bool(os.environ.get("TF_CONFIG"))
    return strategy == "multi_worker" or (strategy == "auto" and is_set)


def _usual_strategy() -> str:
    if _is_cluster("auto"):
        return "multi_worker"
    if _on_tensorflow() and gpu_count() > 1:
        return "mirrored"
    return "none"


def _distributed(strategy: str, xla: bool | None) -> Runtime:
    if not _on_tensorflow():
        raise ValueError(f"The {strategy} strategy needs the TensorFlow backend.")
    if xla:
        raise ValueError(
            "XLA cannot compile a step that spans devices. Drop --xla, or pass --strategy none."
        )
    import tensorflow as tf

    if strategy == "mirrored":
        among = tf.config.list_logical_devices("GPU" if gpu_count() else "CPU")
        return Runtime(tf.distribute.MirroredStrategy(among))
    workers, is_chief = _cluster()
    return Runtime(tf.distribute.MultiWorkerMirroredStrategy(), workers, is_chief)


def _keep_to_quota() -> None:
    """TensorFlow and BLAS start a thread for each of the host's cores, whatever a container has."""
    import tensorflow as tf

    if cores() >= (os.cpu_count() or 1):
        return
    if "OMP_NUM_THREADS" not in os.environ:
        threadpoolctl.threadpool_limits(cores())
    chosen = tf.config.threading.get_intra_op_parallelism_threads()
    if not chosen and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with contextlib.suppress(RuntimeError):  # A program may have computed already.
            tf.config.threading.set_intra_op_parallelism_threads(cores())


def _cluster() -> tuple[int, bool]:
    """Return the number of workers in `TF_CONFIG`, and whether this process is the first."""
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster = config["cluster"]
        role = config["task"]["type"]
        index = config["task"]["index"]
        if index not in range(len(cluster[role])):
            raise IndexError(index)
        first_role = "chief" if "chief" in cluster else "worker"
        workers = len(cluster.get("chief", [])) + len(cluster.get("worker", []))
        return workers, role == first_role and index == 0
    except (LookupError, TypeError, ValueError):
        raise ValueError(
            'TF_CONFIG must be JSON like {"cluster": {"worker": ["host1:2222", "host2:2222"]}, '
            '"task": {"type": "worker", "index": 0}}.'
        ) from None
