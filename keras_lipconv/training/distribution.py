"""Devices, and training on several of them with TensorFlow's strategies."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
from typing import TYPE_CHECKING

import keras
import threadpoolctl

from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.ops.devices import cores, gpu_count
from keras_lipconv.utils import arguments

if TYPE_CHECKING:
    import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Runtime:
    """Where a run computes.

    Attributes:
        strategy: A `tf.distribute` strategy, or `None` for one device.
        workers: The number of processes that train together.
        is_chief: Whether this process writes the results.
        xla: `jit_compile` for `compile`.
    """

    strategy: "tf.distribute.Strategy | None" = None
    workers: int = 1
    is_chief: bool = True
    xla: bool | str = "auto"

    @property
    def replicas(self) -> int:
        """The number of devices, over all workers, among which a batch is shared."""
        if self.strategy is None:
            return 1
        return int(self.strategy.num_replicas_in_sync)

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


def start_runtime(device: str = "auto", strategy: str = "auto", xla: bool | None = None) -> Runtime:
    """Set up the devices. Call it before anything computes.

    Args:
        device: `"auto"` uses a GPU if there is one, `"gpu"` insists, `"cpu"` hides them.
        strategy: `"auto"` is `"multi_worker"` if `TF_CONFIG` is set, `"mirrored"` with several
            GPUs, and else `"none"`.
        xla: Whether to compile the training step. `None` leaves it to Keras: yes on a GPU.

    Example:
        >>> start_runtime(strategy="none").workers
        1
    """
    arguments.choice("device", device, ("auto", "cpu", "gpu"))
    arguments.choice("strategy", strategy, ("auto", "none", "mirrored", "multi_worker"))
    if importlib.util.find_spec("tensorflow"):
        _set_up_gpus(device)
        _keep_to_quota()
    if device == "gpu" and not gpu_count():
        raise ValueError(
            f"--device gpu was asked for, but {keras.backend.backend()} sees no GPU. Check "
            "`nvidia-smi`, and install the [gpu] extra for TensorFlow's CUDA libraries."
        )
    if strategy == "auto":
        strategy = _usual_strategy()
    if strategy == "none":
        return Runtime(xla="auto" if xla is None else xla)
    return _distributed(strategy, xla)


def _on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def _set_up_gpus(device: str) -> None:
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    # Under another backend, TensorFlow only reads TFDS sets.
    if gpus and (device == "cpu" or not _on_tensorflow()):
        tf.config.set_visible_devices([], "GPU")
    with contextlib.suppress(RuntimeError):  # A program may have used the GPU already.
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)


def _usual_strategy() -> str:
    if os.environ.get("TF_CONFIG"):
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
        return Runtime(tf.distribute.MirroredStrategy(), xla=False)
    workers, is_chief = _cluster()
    return Runtime(tf.distribute.MultiWorkerMirroredStrategy(), workers, is_chief, xla=False)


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


def fit_across_workers(
    model: keras.Model,
    runtime: Runtime,
    batches: TrainingBatches,
    epochs: range,
    callbacks: keras.callbacks.CallbackList,
) -> None:
    """Do what `fit` does, which fails under `MultiWorkerMirroredStrategy` in Keras 3.

    Every worker draws the same global batches and trains on its share of each.
    """
    import tensorflow as tf

    strategy = runtime.strategy
    assert strategy, "Several workers have a strategy."

    def own_share(context: tf.distribute.InputContext) -> tf.data.Dataset:
        local = strategy.num_replicas_in_sync // context.num_input_pipelines
        first = context.input_pipeline_id * local
        return batches.dataset(epochs, range(first, first + local), strategy.num_replicas_in_sync)

    step = tf.function(functools.partial(strategy.run, model.train_step), autograph=False)
    iterator = iter(strategy.distribute_datasets_from_function(own_share))
    callbacks.on_train_begin()
    for epoch in epochs:
        model.reset_metrics()
        callbacks.on_epoch_begin(epoch)
        for _ in range(batches.steps):
            step(args=(next(iterator),))
        logs = {name: float(value) for name, value in model.get_metrics_result().items()}
        callbacks.on_epoch_end(epoch, logs)
    callbacks.on_train_end()
