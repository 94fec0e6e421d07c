"""Users' arrays and data sets, as checked NumPy batches."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import tree

from keras_lipconv.graph import joining
from keras_lipconv.graph.inference import freeze, has_graph
from keras_lipconv.graph.inputs import shapes_of
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

# An array, a dict or list of arrays, or a data set. Those of the backends share no type.
Samples: TypeAlias = Any
Labels: TypeAlias = Any


class Batch(NamedTuple):
    """Some samples, with an array for each of the model's inputs."""

    arrays: list[np.ndarray]
    labels: np.ndarray | None

    @property
    def inputs(self) -> np.ndarray:
        """The arrays as one, for the model of `joining.joined`."""
        return joining.join(self.arrays)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The shape of one sample of each input."""
        return tuple(array.shape[1:] for array in self.arrays)


@dataclasses.dataclass(frozen=True)
class Signature:
    """The inputs that a model takes.

    Attributes:
        shapes: Of one sample of each, with `None` for each size, or for all, that is left open.
        structure: The dict or list that holds them, or `None` for one plain input.
        names: The names by which Keras also takes them from a dict.
    """

    shapes: tuple[Shape | None, ...]
    structure: Samples = None
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: keras.Model, x: Samples = None) -> "Signature":
        """Return a model's signature. That of a subclass comes from its first call, or from `x`."""
        if has_graph(model):
            shapes = tuple(tuple(tensor.shape[1:]) for tensor in model.inputs)
            names = tuple(tensor.name for tensor in model.inputs)
            declared = getattr(model, "input", None)
            is_plain = len(shapes) == 1 and not isinstance(declared, dict)
            return cls(shapes, None if is_plain else declared, names)
        first_call = (model.get_build_config() or {}).get("input_shape")
        if first_call:
            ranks = tree.map_shape_structure(len, first_call)
        elif _holds_arrays(x):
            ranks = tree.map_structure(np.ndim, x)
        else:
            return cls((None,))
        shapes = tuple((None,) * (rank - 1) for rank in tree.flatten(ranks))
        return cls(shapes, ranks if tree.is_nested(ranks) else None)

    def pack(self, arrays: Sequence[np.ndarray]) -> Samples:
        """Return one array for each input in the structure that the model takes."""
        if self.structure is None:
            return arrays[0]
        return tree.pack_sequence_as(self.structure, list(arrays))

    def freeze(
        self, model: keras.Model, arrays: Sequence[np.ndarray], *, strict: bool = True
    ) -> keras.Model:
        """Return the inference model for samples like these, on which it is also checked."""
        x = self.pack(arrays)
        return freeze(model, shapes_of(x), x, strict=strict)

    def unpack(self, x: Samples) -> list[Samples]:
        """Return the user's value for each input, in the model's order."""
        if not isinstance(x, Mapping) and len(self.shapes) == 1:
            is_wrapped = self.structure is not None and _holds_arrays(x) and len(x) == 1
            return [x[0] if is_wrapped else x]
        if isinstance(x, Mapping) and not isinstance(self.structure, dict):
            if not self.names or not all(name in x for name in self.names):
                raise self._mismatch(x)
            return [x[name] for name in self.names]
        return self._leaves(self.structure, x)

    def batches(self, x: Samples, y: Labels, batch_size: int) -> Iterator[Batch]:
        """Yield batches, holding one at a time.

        `x` holds arrays, or is a `tf.data.Dataset`, `PyDataset` or iterator of inputs or of
        (inputs, labels), batched or not.
        """
        arguments.integer("batch_size", batch_size)
        if hasattr(x, "shape") or isinstance(x, list | tuple | Mapping):
            chunks = iter([(self.unpack(x), y)])
        elif y is None:
            chunks = self._elements(x, batch_size)
        else:
            raise ValueError("`y` must be left out when `x` is a data set, which holds the labels.")
        count = 0
        for parts, labels in chunks:
            for batch in self._cut(parts, labels, batch_size):
                for array in batch.arrays:
                    _check_values(array, count)
                count += len(batch.arrays[0])
                yield batch
        if not count:
            raise ValueError("`x` holds no samples.")

    def _cut(self, parts: list[Samples], y: Labels, batch_size: int) -> Iterator[Batch]:
        parts = [part if hasattr(part, "shape") else np.asarray(part) for part in parts]
        for part, shape in zip(parts, self.shapes, strict=True):
            _check_shape(tuple(part.shape), shape)
        counts = [part.shape[0] for part in parts]
        if len(set(counts)) > 1:
            raise ValueError(f"Each input must have the same number of samples. Received: {counts}")
        labels = None if y is None else _to_numpy(y)
        if labels is not None and labels.shape[:1] != (counts[0],):
            raise ValueError(
                "There must be one label per sample. Received: x of shape "
                f"{tuple(parts[0].shape)} and y of shape {labels.shape}"
            )
        for start in range(0, counts[0], batch_size):
            rows = slice(start, start + batch_size)
            arrays = [_to_numpy(part[rows]) for part in parts]
            yield Batch(arrays, None if labels is None else labels[rows])

    def _elements(self, source: Samples, batch_size: int) -> Iterator[tuple[list[Samples], Labels]]:
        rank = -1 if self.shapes[0] is None else len(self.shapes[0])
        for element in _iterate(source, rank, batch_size):
            inputs, labels = _inputs_and_labels(element)
            is_named = isinstance(inputs, Mapping) and set(self.names or [""]) <= set(inputs)
            if self.structure is None and not hasattr(inputs, "shape") and not is_named:
                raise ValueError(
                    "A data set must yield (x, y) pairs of arrays, or x alone (for TFDS, pass "
                    f"`as_supervised=True`). Received: a {type(inputs).__name__}"
                )
            parts = self.unpack(inputs)
            if np.ndim(parts[0]) == rank:  # One sample, and not a batch.
                parts = [_to_numpy(part)[None] for part in parts]
                labels = None if labels is None else _to_numpy(labels)[None]
            yield parts, labels

    def _leaves(self, structure: Samples, x: Samples) -> list[Samples]:
        if not tree.is_nested(structure):
            return [x]
        if isinstance(structure, dict):
            fits = isinstance(x, Mapping) and all(key in x for key in structure)
        else:
            fits = isinstance(x, list | tuple) and len(x) == len(structure)
        if not fits:
            raise self._mismatch(x)
        keys = dict.fromkeys(path[0] for path, _ in tree.flatten_with_path(structure))
        return [leaf for key in keys for leaf in self._leaves(structure[key], x[key])]

    def _mismatch(self, x: Samples) -> ValueError:
        if isinstance(self.structure, dict):
            wanted = f"a dict with the keys {sorted(self.structure)}"
        elif self.structure is None:
            wanted = "one array"
        else:
            wanted = f"a list of {len(self.structure)} arrays"
        received = f"a {type(x).__name__}"
        if isinstance(x, Mapping):
            received += f" with the keys {sorted(x)}"
        elif isinstance(x, list | tuple):
            received += f" of {len(x)}"
        return ValueError(f"`x` must be {wanted}, as the model takes. Received: {received}")


def sample_shape_of(model: keras.Model) -> Shape | None:
    """Return the shape of one sample of a model's first input, as in `Signature.shapes`."""
    return Signature.of(model).shapes[0]


def batches(
    x: Samples, y: Labels, sample_shape: Shape | None, batch_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield (inputs, labels) for a model of one input."""
    for batch in Signature((sample_shape,)).batches(x, y, batch_size):
        yield batch.inputs, batch.labels


def check_integers(arrays: Sequence[np.ndarray], model: keras.Model) -> None:
    """Refuse values that an input of integers would round or wrap."""
    for array, tensor in zip(arrays, model.inputs, strict=True):
        if "float" not in tensor.dtype and not np.array_equal(array.astype(tensor.dtype), array):
            raise ValueError(
                f"The model takes {tensor.dtype}, but `x` holds values that are not {tensor.dtype}."
            )


def _holds_arrays(x: Samples) -> bool:
    if isinstance(x, Mapping):
        return True
    return isinstance(x, list | tuple) and bool(x) and all(hasattr(part, "shape") for part in x)


def _to_numpy(value: Samples) -> np.ndarray:
    if keras.ops.is_tensor(value):
        return keras.ops.convert_to_numpy(value)
    return np.asarray(value)


def _check_shape(shape: Shape, sample_shape: Shape | None) -> None:
    if sample_shape is None:
        return
    fits = len(shape) == len(sample_shape) + 1 and all(
        size in (None, given) for size, given in zip(sample_shape, shape[1:], strict=True)
    )
    if not fits:
        raise ValueError(
            f"`x` must have the model's input shape {(None, *sample_shape)}. "
            f"Received: shape {shape}"
        )


def _check_values(array: np.ndarray, first_index: int) -> None:
    if array.dtype.kind in "OSU":
        raise ValueError(f"`x` must hold numbers. Received: dtype={array.dtype}")
    finite = np.isfinite(array).reshape(len(array), -1).all(1)
    if not finite.all():
        index = first_index + finite.argmin()
        raise ValueError(f"Sample {index} of `x` holds NaN or infinite values.")


def _iterate(source: Samples, rank: int, batch_size: int) -> Iterator[Samples]:
    if hasattr(source, "element_spec"):
        shapes = [spec.shape for spec in tree.flatten(source.element_spec)]
        if shapes[0].rank == rank and all(shape.is_fully_defined() for shape in shapes):
            source = source.batch(batch_size)
        return source.as_numpy_iterator()
    if hasattr(source, "batches"):  # A split from `keras_lipconv.data`.
        return source.batches(batch_size)
    if isinstance(source, keras.utils.PyDataset):
        return (source[index] for index in range(len(source)))
    return iter(source)


def _inputs_and_labels(element: Samples) -> tuple[Samples, Labels]:
    if not isinstance(element, tuple | list):
        return element, None
    if len(element) == 1:
        return element[0], None
    return element[0], element[1]
