"""The check that a copy of a model computes what the model does, from weights of its own."""

from collections.abc import Iterable, Iterator
from typing import Any

import keras
import ml_dtypes
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.ops.tensors import constant_like, dtype_of, to_float64
from keras_lipconv.utils.aliases import Tensor
from keras_lipconv.utils.errors import refuse

SAMPLES = 8
TOLERANCE = 1e-4
# What a size that the model leaves open is filled in with.
_SIDE = 32


def made_up_samples(tensor: Tensor, count: int = 3) -> np.ndarray:
    """Return inputs for a symbolic tensor: pixels, of which some lie outside [0, 1] if floats."""
    shape = (count, *(size or _SIDE for size in tensor.shape[1:]))
    values = np.random.default_rng(0).random(shape)
    if "float" in tensor.dtype:
        values[1::2] = 4 * values[1::2] - 2
    elif "int" in tensor.dtype:
        values *= min(np.iinfo(tensor.dtype).max, 255)
    return values.astype(tensor.dtype) if tensor.dtype != "string" else np.full(shape, "a")


def require_agreement(
    source: keras.Model, copy: keras.Model, x: Any = None, dtypes: Iterable[str] = ()
) -> None:
    """Raise unless `copy` gives the outputs of `source`, up to the rounding of the latter.

    Args:
        source: The user's model, which is left as it is.
        copy: A flat Functional model.
        x: Real samples. Made-up ones are added, or take their place, where `source` accepts them.
        dtypes: Those that `source` computes in, besides its layers' own.
    """
    batch, expected = run_source(source, copy.input, x)
    if batch is None:
        return
    # A copy that still reads one of the source's weights, as through a closure, gives NaN here.
    floats = [weight for weight in source.weights if "float" in weight.dtype]
    with keras.StatelessScope([(w, np.full(w.shape, np.nan, w.dtype)) for w in floats]):
        outputs = _rows(copy(tree.pack_sequence_as(copy.input, batch), training=False))
    if [output.shape for output in outputs] != [output.shape for output in expected]:
        raise refuse(source, "its inference model has outputs of another shape.")
    dtypes = {*dtypes, *(layer.compute_dtype for layer in graph.all_layers(source)), "float32"}
    coarsest = min((name for name in dtypes if "float" in name), key=_bits)
    for index, (output, truth) in enumerate(zip(outputs, expected, strict=True)):
        finite = np.isfinite(truth).all(1)  # Overflow and NaN weights get errors of their own.
        if not finite.any():
            continue
        errors, peaks = (np.abs(a[finite]).max(1, initial=0) for a in (output - truth, truth))
        allowed = TOLERANCE * np.maximum(peaks, np.median(peaks))
        if not (errors <= allowed).all():
            noisy = (_rows(run)[index] for run in _noisy_runs(copy, batch, coarsest))
            allowed += 8 * np.max([np.abs(run - output)[finite].max(1) for run in noisy], 0)
        if np.isnan(errors).any():
            raise refuse(source, "it reads a weight from outside its layer, so it has no snapshot.")
        if not (errors <= allowed).all():
            raise refuse(
                source,
                f"its inference model's outputs are off by {errors.max():.3g}. It may be random, "
                "depend on the batch, lose too much in 16 bits, or do more than its layers' `call` "
                "methods say.",
            )


def _bits(dtype: str) -> int:
    return ml_dtypes.finfo(dtype).nmant


def _rows(outputs: Any) -> list[np.ndarray]:
    arrays = (
        np.atleast_1d(to_float64(y)) for y in tree.flatten(outputs) if dtype_of(y) != "string"
    )
    return [array.reshape(len(array), -1) for array in arrays]


def run_source(source: keras.Model, inputs: Any, x: Any) -> tuple[Any, list[np.ndarray]]:
    """Return the first batch for these symbolic inputs that `source` accepts, and its outputs."""
    made_up = [made_up_samples(tensor) for tensor in tree.flatten(inputs)]
    batches = [made_up, [np.zeros_like(array) for array in made_up]]
    if x is not None:
        given = [x] if len(made_up) == 1 and not isinstance(x, dict) else tree.flatten(x)
        given = [ops.convert_to_numpy(array[:SAMPLES]) for array in given]
        real = [a.astype(b.dtype) for a, b in zip(given, made_up, strict=True)]
        batches = [real]
        if all(a.shape[1:] == b.shape[1:] for a, b in zip(real, made_up, strict=True)):
            batches.insert(0, [np.concatenate(pair) for pair in zip(real, made_up, strict=True)])
        if not graph.is_graph(source) and any(array.dtype.kind in "iu" for array in given):
            batches.insert(0, given)  # Nothing casts these for a subclassed model.
    declared = getattr(source, "inputs", None) if graph.is_graph(source) else None
    fixed = declared[0].shape[0] if declared else None
    for batch in batches:
        last = batch is batches[-1]
        batch = [np.resize(array, (fixed or len(array), *array.shape[1:])) for array in batch]
        try:
            with keras.StatelessScope():
                outputs = source(tree.pack_sequence_as(inputs, batch), training=False)
        except Exception:  # An index out of range, say, or an image that is too small.
            if last and x is not None:
                raise
        else:
            return batch, _rows(outputs)
    return None, []


def _noisy_runs(model: keras.Model, batch: list[np.ndarray], dtype: str) -> Iterator[Any]:
    """Yield outputs with every tensor disturbed as by rounding to `dtype`."""
    random, info = np.random.default_rng(0), ml_dtypes.finfo(dtype)

    def disturbed(x: Tensor) -> Tensor:
        if "float" not in dtype_of(x):
            return x
        # The second draw is shared, as the rounding of one weight moves many values alike.
        noise = float(info.eps) * (random.normal(size=tuple(x.shape)) + random.normal())
        return x + x * constant_like(noise, x) + constant_like(noise * float(info.tiny), x)

    def apply(call: graph.Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return tree.map_structure(disturbed, call.operation(*args, **kwargs))

    inputs = [ops.convert_to_tensor(a, x.dtype) for a, x in zip(batch, model.inputs, strict=True)]
    for _ in range(4):
        yield graph.Graph.of(model).run([disturbed(x) for x in inputs], apply)
