"""Refusing early what cannot fit. The kernel would kill it, or HDF5 crash, without a word."""

import contextlib
import errno
import math
import shutil
from pathlib import Path

import keras
import psutil

from keras_lipconv.ops.devices import gpu_count
from keras_lipconv.utils import files


def require_memory(model: keras.Model, batch_size: int) -> None:
    """Raise if a training step on the CPU surely needs more memory than there is."""
    if gpu_count():
        return
    # Each such output is kept for the gradient, and so is its activation.
    needed = 2 * batch_size * _trained_output_bytes(model)
    limit = _memory()
    if needed > limit:
        raise MemoryError(
            f"A training step needs over {needed / 1e9:.3g} GB, and there are {limit / 1e9:.3g}. "
            "Lower `batch_size`, `width` or `image_size`."
        )


def _trained_output_bytes(model: keras.Model) -> int:
    """Return the size, for one sample, of the outputs of all layers that are trained."""
    total = 0
    for layer in model.layers:
        if not layer.trainable_weights or isinstance(layer, keras.Model):
            continue
        for tensor in keras.tree.flatten(layer.output):
            values = math.prod(size or 1 for size in tensor.shape[1:])
            bytes_each = 2 if tensor.dtype in ("float16", "bfloat16") else 4
            total += values * bytes_each
    return total


def require_disk(model: keras.Model, folder: Path) -> None:
    """Raise unless a checkpoint, with an optimiser's two moments, fits in this folder."""
    if shutil.disk_usage(folder).free < 12 * model.count_params() + 2**20:
        raise files.cannot_write(folder, OSError(errno.ENOSPC, ""))


def _memory() -> int:
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    with contextlib.suppress(OSError, ValueError):  # A container's.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)
