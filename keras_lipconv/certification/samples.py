"""Users' arrays and data sets, as checked NumPy batches."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_lipconv.graph.inference import has_graph
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

Batch = tuple[np.ndarray, np.ndarray | None]


def sample_shape_of(model: keras.Model) -> Shape | None:
    """Return the shape of one sample, with `None` for each size, or for all, that is left open."""
    if has_graph(model):
        return tuple(model.inputs[0].shape[1:])
    first = (model.get_build_config() or {}).get("input_shape")
    return (None,) * (len(first) - 1) if first and not keras.tree.is_nested(first[0]) else None


def batches(x: Any, y: Any, sample_shape: Shape | None, batch_size: int) -> Iterator[Batch]:
    """Yield (inputs, labels) batches, holding one at a time.

    `x` is an array, or a `tf.data.Dataset`, `PyDataset` or iterator of inputs or of
    (inputs, labels), batched or not.
    """
    arguments.integer("batch_size", batch_size)
    is_array = hasattr(x, "shape") or isinstance(x, list | tuple)
    if y is not None and not is_array:
        raise ValueError("`y` must be left out when `x` is a data set, which holds the labels.")
    count, rank = 0, -1 if sample_shape is None else len(sample_shape)
    for inputs, labels in [(x, y)] if is_array else _elements(x, rank, batch_size):
        inputs = inputs if hasattr(inputs, "shape") else np.asarray(inputs)
        if sample_shape is not None:
            _check_shape(tuple(inputs.shape), sample_shape)
        labels = None if labels is None else _to_numpy(labels)
        if labels is not None and labels.shape[:1] != inputs.shape[:1]:
            raise ValueError(
                f"There must be one label per sample. Received: x of shape {tuple(inputs.shape)} "
                f"and y of shape {labels.shape}"
            )
        for start in range(0, inputs.shape[0], batch_size):
            batch = _to_numpy(inputs[start : start + batch_size])
            if batch.dtype.kind in "OSU":
                raise ValueError(f"`x` must hold numbers. Received: dtype={batch.dtype}")
            finite = np.isfinite(batch).reshape(len(batch), -1).all(1)
            if not finite.all():
                raise ValueError(
                    f"Sample {count + finite.argmin()} of `x` holds NaN or infinite values."
                )
            count += len(batch)
            yield batch, None if labels is None else labels[start : start + batch_size]
    if not count:
        raise ValueError("`x` holds no samples.")


def class_indices(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return integer or one-hot labels, in which -1 may stand for 0, as checked class indices."""
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"Labels must be integers or one-hot rows. Received: dtype={labels.dtype}")
    if (classes == 2 or labels.shape[1:] == (classes,)) and np.isin(labels, (-1, 1)).all():
        labels = (labels > 0).astype("int64")
    if labels.shape[1:] == (classes,):
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise ValueError("Each row of one-hot labels must hold one 1, and else 0.")
        return labels.argmax(1)
    if labels.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"Labels must have shape (samples,) or, one-hot, (samples, {classes}). "
            f"Received: y of shape {labels.shape}"
        )
    labels = labels.reshape(-1)
    wrong = ~np.isin(labels, np.arange(classes))
    if wrong.any():
        raise ValueError(
            f"Labels must be integers from 0 to {classes - 1}, the model's classes. "
            f"Received: label {labels[wrong][0]}"
        )
    return labels.astype("int64")


def _to_numpy(value: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else np.asarray(value)


def _check_shape(shape: Shape, sample_shape: Shape) -> None:
    fits = len(shape) == len(sample_shape) + 1 and all(
        size in (None, given) for size, given in zip(sample_shape, shape[1:], strict=True)
    )
    if not fits:
        raise ValueError(
            f"`x` must have the model's input shape {(None, *sample_shape)}. "
            f"Received: shape {shape}"
        )


def _elements(source: Any, rank: int, batch_size: int) -> Iterator[tuple[Any, Any]]:
    if hasattr(source, "element_spec"):
        shape = keras.tree.flatten(source.element_spec)[0].shape
        if shape.rank == rank and shape.is_fully_defined():
            source = source.batch(batch_size)
        source = source.as_numpy_iterator()
    elif hasattr(source, "batches"):  # A split from `keras_lipconv.data`.
        source = source.batches(batch_size)
    elif isinstance(source, keras.utils.PyDataset):
        source = map(source.__getitem__, range(len(source)))
    for element in source:
        parts: Any = element if isinstance(element, tuple | list) else [element]
        inputs, labels = parts[0], parts[1] if len(parts) > 1 else None
        if not hasattr(inputs, "shape"):
            raise ValueError(
                "A data set must yield (x, y) pairs of arrays, or x alone (for TFDS, pass "
                f"`as_supervised=True`). Received: a {type(inputs).__name__}"
            )
        if len(inputs.shape) == rank:
            inputs, labels = inputs[None], None if labels is None else _to_numpy(labels)[None]
        yield inputs, labels
