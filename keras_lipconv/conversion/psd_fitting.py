"""Setting the weights of the layers that `convert_to_psd` has made."""

from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv.conversion.choosing import taps_of
from keras_lipconv.conversion.forms import PSD
from keras_lipconv.conversion.linear import Linear
from keras_lipconv.conversion.regression import Problem, Rows
from keras_lipconv.conversion.sites import Sites
from keras_lipconv.conversion.sweep import Sweep
from keras_lipconv.graph.cloning import Replacement
from keras_lipconv.ops.psd.fitting import nearest_factors

_STEPS = 150


def start_nearest(old: keras.Layer, new: keras.Layer) -> None:
    """Give each tap the factors that come nearest to the old one."""
    factors = nearest_factors(taps_of(old), new.factors.shape[-1])
    new.factors.assign(factors.reshape(new.factors.shape))


def fit_outputs(
    replaced: Sequence[Replacement], sites: Sites, samples: Sequence[np.ndarray]
) -> dict[int, float]:
    """Fit each new layer, and return its relative error on held-out samples by the old one's id."""
    twins = {id(old): new for old, new in replaced}
    errors = {}
    sweep = Sweep(sites, samples, twins)
    for call in sweep.calls:
        key = id(call.operation)
        if key in twins:
            errors[key] = _fit(Linear(call.operation), twins[key], *sweep.rows(call))
            sweep.advance(call, [twins[key]])
        else:
            sweep.advance(call)
    return errors


def _fit(old: Linear, new: keras.Layer, seen: Rows, unseen: Rows) -> float:
    """Each group keeps the nearest kernel if that does better on the unseen rows."""
    form = PSD(old)
    factors = []
    biases = []
    error = 0.0
    for group, kernel in enumerate(np.split(old.kernel(), old.groups, -1)):
        rows = _of_group(seen, old, group), _of_group(unseen, old, group)
        problem = Problem(kernel, *rows, use_bias=new.use_bias)
        (nearest,) = form.starts(problem, [new.factors.shape[-1]])
        fitted = form.improved(problem, nearest, _STEPS)
        best = min(nearest, fitted, key=lambda each: problem.error(form.kernel(each)))
        factors.append(best[0])
        biases.append(problem.bias(form.kernel(best)))
        error += problem.error(form.kernel(best))
    new.factors.assign(np.stack(factors, 1).reshape(new.factors.shape))
    if new.use_bias:
        new.bias.assign(np.concatenate(biases))
    energy = np.sum(np.square(unseen.outputs), dtype="float64") / len(unseen.outputs)
    return float(np.sqrt(error / (energy or 1.0)))


def _of_group(rows: Rows, linear: Linear, group: int) -> Rows:
    count = len(rows.patches)
    patches = rows.patches.reshape(count, -1, linear.groups, linear.inputs)[:, :, group]
    outputs = rows.outputs.reshape(count, linear.groups, linear.outputs)[:, group]
    return Rows(patches.reshape(count, -1), outputs)
