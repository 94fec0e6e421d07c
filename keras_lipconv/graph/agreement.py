"""The check that a copy of a model computes what the model does, from weights of its own."""

from collections.abc import Iterable, Mapping

import keras
import ml_dtypes
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.graph import refusals
from keras_lipconv.ops.tensors import constant_like, dtype_of, to_float64
from keras_lipconv.utils.aliases import Config, Nested, Tensor
from keras_lipconv.utils.errors import refuse

# One array for each input of a model.
Batch = list[np.ndarray]

SAMPLES = 8
TOLERANCE = 1e-4
# What a size that the model leaves open is filled in with.
_SIDE = 32


def made_up_samples(tensor: Tensor, count: int = 3, seed: int = 0) -> np.ndarray:
    """Return inputs for a symbolic tensor: pixels, of which some lie outside [0, 1] if floats."""
    shape = (count, *(size or _SIDE for size in tensor.shape[1:]))
    if tensor.dtype == "string":
        return np.full(shape, "a")
    values = np.random.default_rng(seed).random(shape)
    if "float" in tensor.dtype:
        values[1::2] = 4 * values[1::2] - 2
    elif "int" in tensor.dtype:
        values *= min(np.iinfo(tensor.dtype).max, 255)
    return values.astype(tensor.dtype)


def require_agreement(
    source: keras.Model, copy: keras.Model, x: Nested = None, dtypes: Iterable[str] = ()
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
    outputs = _run_apart_from(source, copy, batch)
    if [output.shape for output in outputs] != [output.shape for output in expected]:
        raise refuse(source, "its inference model has outputs of another shape.")
    coarsest = _coarsest_float(source, dtypes)
    for index, (output, truth) in enumerate(zip(outputs, expected, strict=True)):
        finite = np.isfinite(truth).all(1)  # Overflow and NaN weights get errors of their own.
        if not finite.any():
            continue
        errors = _peaks(output - truth)[finite]
        if np.isnan(errors).any():
            raise refuse(source, "it reads a weight from outside its layer, so it has no snapshot.")
        peaks = _peaks(truth)[finite]
        allowed = TOLERANCE * np.maximum(peaks, np.median(peaks))
        if (errors <= allowed).all():
            continue
        allowed += 8 * _rounding_effects(copy, batch, coarsest)[index][finite]
        if not (errors <= allowed).all():
            raise refuse(
                source,
                f"its inference model's outputs are off by {errors.max():.3g}. It may be random, "
                "depend on the batch, lose too much in 16 bits, or do more than its layers' `call` "
                "methods say.",
            )


def require_any_key_order(source: keras.Model, inputs: Nested) -> None:
    """Refuse a subclassed model that goes by the order of a dict, which each backend sets anew."""
    if graph.is_graph(source) or not isinstance(inputs, Mapping) or len(inputs) < 2:
        return
    batch, expected = run_source(source, inputs, None)
    if batch is None:
        return
    arranged = tree.pack_sequence_as(inputs, batch)
    try:
        outputs = _predicted(source, dict(reversed(arranged.items())))
    except Exception as error:  # It ran in the other order.
        raise refuse(source, f"{refusals.USES_DICT_ORDER}.") from error
    for output, truth in zip(outputs, expected, strict=True):
        allowed = TOLERANCE * _peaks(truth)
        if output.shape != truth.shape or (_peaks(output - truth) > allowed).any():
            raise refuse(source, f"{refusals.USES_DICT_ORDER}.")


def run_source(
    source: keras.Model, inputs: Nested, x: Nested
) -> tuple[Batch | None, list[np.ndarray]]:
    """Return the first batch for these symbolic inputs that `source` accepts, and its outputs."""
    candidates = _candidates(source, tree.flatten(inputs), x)
    for candidate in candidates:
        batch = _at_declared_size(source, candidate)
        try:
            return batch, _predicted(source, tree.pack_sequence_as(inputs, batch))
        except Exception:  # An index out of range, say, or an image that is too small.
            if x is not None and candidate is candidates[-1]:
                raise
    return None, []


def _candidates(source: keras.Model, inputs: list[Tensor], x: Nested) -> list[Batch]:
    """Return the batches to try, the most telling first."""
    # Each input has values of its own, or a swap of two would go unseen.
    made_up = [made_up_samples(tensor, seed=index) for index, tensor in enumerate(inputs)]
    made_up = [_with_padding(source, samples) for samples in made_up]
    if x is None:
        return [made_up, [np.zeros_like(array) for array in made_up]]
    parts = [x] if len(inputs) == 1 and not isinstance(x, Mapping) else tree.flatten(x)
    given = [ops.convert_to_numpy(part[:SAMPLES]) for part in parts]
    real = [array.astype(like.dtype) for array, like in zip(given, made_up, strict=True)]
    candidates = []
    if not graph.is_graph(source) and any(array.dtype.kind in "iu" for array in given):
        candidates.append(given)  # Nothing casts these for a subclassed model.
    pairs = list(zip(real, made_up, strict=True))
    if all(first.shape[1:] == second.shape[1:] for first, second in pairs):
        candidates.append([np.concatenate(pair) for pair in pairs])
    return [*candidates, real]


def _with_padding(source: keras.Model, samples: np.ndarray) -> np.ndarray:
    """Let the last sample end in steps that the model masks, if it masks any."""
    if samples.ndim < 2 or samples.dtype.kind == "U":
        return samples
    half = (samples.shape[1] + 1) // 2
    for layer in graph.all_layers(source):
        if isinstance(layer, keras.layers.Masking):
            samples[-1, half:] = layer.mask_value
        elif getattr(layer, "mask_zero", False):
            samples[-1, half:] = 0
    return samples


def _at_declared_size(source: keras.Model, batch: Batch) -> Batch:
    size = source.inputs[0].shape[0] if graph.has_graph(source) else None
    if size is None:
        return batch
    return [np.resize(array, (size, *array.shape[1:])) for array in batch]


def _predicted(source: keras.Model, x: Nested) -> list[np.ndarray]:
    """Call the model as `predict` does, and leave its variables as they are."""
    with keras.StatelessScope():
        if refusals.takes_training(source):
            return _rows(source(x, training=False))
        return _rows(source(x))


def _run_apart_from(source: keras.Model, copy: keras.Model, batch: Batch) -> list[np.ndarray]:
    """Return the copy's outputs: NaN if it reads a weight of `source`, as through a closure."""
    floats = [weight for weight in source.weights if "float" in weight.dtype]
    poisoned = [(weight, np.full(weight.shape, np.nan, weight.dtype)) for weight in floats]
    with keras.StatelessScope(poisoned):
        return _rows(copy(tree.pack_sequence_as(copy.input, batch), training=False))


def _rows(outputs: Nested) -> list[np.ndarray]:
    """Return each numeric output as a float64 matrix, with a row for each sample."""
    rows = []
    for output in tree.flatten(outputs):
        if dtype_of(output) != "string":
            array = np.atleast_1d(to_float64(output))
            rows.append(array.reshape(len(array), -1))
    return rows


def _peaks(rows: np.ndarray) -> np.ndarray:
    return np.abs(rows).max(1, initial=0)


def _coarsest_float(source: keras.Model, dtypes: Iterable[str]) -> str:
    used = {"float32", *dtypes}
    used.update(layer.compute_dtype for layer in graph.all_layers(source))
    # A cast to fewer than 16 bits is copied as it is, so it explains no difference.
    floats = [dtype for dtype in used if "float" in dtype and not refusals.is_too_coarse(dtype)]
    return min(floats, key=lambda dtype: ml_dtypes.finfo(dtype).nmant)


def _rounding_effects(model: keras.Model, batch: Batch, dtype: str) -> list[np.ndarray]:
    """Return, for each output, how far each sample moves if every tensor is rounded to `dtype`."""
    info = ml_dtypes.finfo(dtype)
    random = np.random.default_rng(0)
    # The baseline is a run of the same kind, since the disturbing drops any Keras mask.
    plain = _disturbed_run(model, batch, 0.0, 0.0, np.random.default_rng(0))
    effects = [np.zeros(len(rows)) for rows in plain]
    for _ in range(4):
        noisy = _disturbed_run(model, batch, float(info.eps), float(info.tiny), random)
        for effect, before, after in zip(effects, plain, noisy, strict=True):
            np.maximum(effect, _peaks(after - before), out=effect)
    return effects


def _disturbed_run(
    model: keras.Model, batch: Batch, unit: float, tiny: float, random: np.random.Generator
) -> list[np.ndarray]:
    """Return the outputs with noise of `unit * (abs(x) + tiny)` on every tensor x."""

    def disturbed(x: Tensor) -> Tensor:
        if "float" not in dtype_of(x) or refusals.is_too_coarse(dtype_of(x)):
            return x
        # The second draw is shared, as the rounding of one weight moves many values alike.
        noise = unit * (random.normal(size=tuple(x.shape)) + random.normal())
        return x + x * constant_like(noise, x) + constant_like(noise * tiny, x)

    def apply(call: graph.Call, args: graph.Arguments, kwargs: Config) -> Nested:
        return tree.map_structure(disturbed, call.operation(*args, **kwargs))

    pairs = zip(batch, model.inputs, strict=True)
    inputs = [disturbed(ops.convert_to_tensor(array, tensor.dtype)) for array, tensor in pairs]
    return _rows(graph.Graph.of(model).run(inputs, apply))
