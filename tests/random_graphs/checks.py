"""What must hold for a random case. The oracle is always the user's own model."""

import contextlib
import warnings

import keras
import ml_dtypes
import numpy as np
from keras import ops

import keras_lipconv as klc
from keras_lipconv.certification import NoBoundError
from tests.oracles import array, gradient
from tests.random_graphs.layers import Dice
from tests.random_graphs.models import random_case

# An explicit Jacobian comes from float32 arithmetic, and an exact bound may sit just under it.
ROUNDING = 1 + 1e-5


class Fault(AssertionError):
    """The product is wrong about a case. The message starts with the kind of fault."""


class Overflows(Exception):
    """The model that was drawn gives infinite outputs or slopes, so there is no oracle."""


def require(condition, kind, detail=""):
    if not condition:
        raise Fault(f"{kind}: {detail}")


def outputs_of(model, x):
    return array(model(x, training=False)).reshape(len(x), -1)


def norms(x):
    return np.linalg.norm(x.reshape(len(x), -1).astype("float64"), axis=1)


def classes_of(case, outputs):
    """The predictions, and -1 where probabilities are too close to tell."""
    if outputs.shape[1] == 1:
        outputs = np.c_[np.full(len(outputs), case.threshold), outputs]
    second, first = np.sort(outputs, 1)[:, -2:].T
    return np.where(case.squashed & (first - second < 1e-6), -1, outputs.argmax(1))


def pulled_back(model, x, directions):
    def along(x):
        y = ops.reshape(model(x, training=False), directions.shape)
        return ops.sum(y * ops.convert_to_tensor(directions, y.dtype))

    return gradient(along, x)


def _steepest(case):
    """The norm of the Jacobian at one sample; for integers, the steepest step of 1."""
    x, size = case.x[:1], outputs_of(case.exact, case.x).shape[1]
    if x.size > 1000:  # Its long sums are exact, so that the Jacobian is as good as any other.
        x = np.random.default_rng(0).integers(2, size=x.shape).astype(x.dtype)
    if x.dtype.kind == "f":
        return np.linalg.norm(
            pulled_back(case.exact, np.repeat(x, size, 0), np.eye(size)).reshape(size, -1), 2
        )
    steps = np.eye(x.size + 1, x.size, dtype=x.dtype).reshape(-1, *x.shape[1:])
    outputs = outputs_of(case.exact, x ^ steps)
    return norms(outputs - outputs[-1]).max() - 1e-5 * np.linalg.norm(outputs[-1])


def near_a_boundary(case):
    """Close pairs of points with different predictions, between which only rounding decides."""
    classes = classes_of(case, outputs_of(case.exact, case.x))
    ends, found = case.x[[0, np.argmax(classes != classes[0])]], []
    for _ in range(7 if len(set(classes)) > 1 else 0):
        line = np.linspace(*ends.astype("float64"), len(case.x)).astype(case.x.dtype)
        sides = classes_of(case, outputs_of(case.exact, line))
        crossing = max(np.argmax(sides != sides[0]), 1)
        found.append(ends := line[crossing - 1 : crossing + 1])
    return np.concatenate([*found[:1:-2], *found[-2:-1], case.x])[: len(case.x)]


def towards_a_rival(case, clean, outputs):
    """The change of `outputs` that most quickly ends the prediction of `clean`."""
    if clean.shape[1] == 1:
        return np.sign(case.threshold - clean)
    one_hot = np.eye(clean.shape[1])
    own = one_hot[clean.argmax(1)]
    return one_hot[np.where(own, -np.inf, outputs).argmax(1)] - own


def _attacked(case, x, radii):
    """Yield `x`, then points just inside each radius, with the outputs of the user's model."""
    shape = (-1, *[1] * (x.ndim - 1))
    radii, point = np.minimum(radii, 1e3).reshape(shape) * (1 - 1e-4), x
    outputs = clean = outputs_of(case.exact, x)
    yield x, clean
    for _ in range(3 if x.dtype.kind == "f" else 0):
        directions = towards_a_rival(case, clean, outputs)
        step = np.nan_to_num(pulled_back(case.exact, point, directions))
        change = point - x + 2 * radii * step / np.maximum(norms(step), 1e-300).reshape(shape)
        change *= radii / np.maximum(norms(change), 1e-300).reshape(shape)
        point = (x + change).astype(x.dtype)
        outputs = outputs_of(case.exact, point)
        yield point, outputs


def certify(case, x, **options):
    try:
        return klc.certify(case.model, x, **options)
    except ValueError as error:
        if "Pass `threshold`" not in str(error):
            raise
        return klc.certify(case.model, x, threshold=case.threshold, **options)


def require_whole(case, frozen, x, certificate, batch, users):
    """No point of `batch`, with the outputs `users`, may break the radius of any sample."""
    distances = np.array([norms(batch - sample.astype("float64")) for sample in x])
    for outputs in (users, outputs_of(frozen, batch)):
        classes = classes_of(case, outputs)
        flipped = (classes >= 0) & (classes != certificate.predictions[:, None])
        broken = flipped & (distances < certificate.radii[:, None])
        require(not broken.any(), "broken radius", certificate.radii[broken.any(1)])


def _check_radii(case, frozen):
    x = near_a_boundary(case)
    certificate = certify(case, x)
    for batch, users in _attacked(case, x, certificate.radii):
        require_whole(case, frozen, x, certificate, batch, users)
    return int(np.sum(certificate.radii > 0))


def _check_snapshot(case, frozen):
    before, expected = outputs_of(frozen, case.x), outputs_of(case.exact, case.x)
    error = np.abs(before - expected).max()
    require(error <= 1e-4 * max(np.abs(expected).max(), 1), "changed function", error)
    for weight in case.model.weights:
        weight.assign(2 * array(weight) + 1)
    require(np.array_equal(outputs_of(frozen, case.x), before), "shared weights")


def _check_training(case, dice):
    """The callbacks log the figures of the averaged weights, which `fit` leaves in the model."""
    model, y = case.model, outputs_of(case.exact, case.x).argmax(1)
    metric = klc.metrics.MeanRadius(name="radius")
    optimizer = keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.8)
    model.compile(optimizer, klc.losses.OffsetCrossEntropy(), metrics=[metric], jit_compile=False)
    hooks = [klc.callbacks.TrackBound([metric]), klc.callbacks.Certify(case.x, y)]
    hooks.insert(dice.up_to(3) - 1, keras.callbacks.SwapEMAWeights(dice.chance(0.3)))
    options = {"validation_data": (case.x, y), "callbacks": hooks, "verbose": 0}
    logs = model.fit(case.x, y, batch_size=2, **options).history
    final = klc.certify(model, case.x, y).radii.mean()
    for kind, logged in (
        ("stale metric", logs["val_radius"]),
        ("stale callback", logs["val_mean_radius"]),
    ):
        require(np.isclose(logged[0], final, rtol=1e-3, atol=1e-6), kind, (logged[0], final))


def _check_misuse(case):
    """Labels in place of radii, and pixels up to 255 for a model that records its data."""
    try:
        klc.attacks.audit(case.model, case.x, np.arange(len(case.x)) % 2, steps=1, restarts=1)
        refused = False
    except ValueError as error:
        refused = "labels" in str(error)
    pixels = keras.Input(case.x.shape[1:], name="pixels")
    model = keras.Model(pixels, klc.layers.DataInfo("ab")(case.model(pixels)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        klc.certify(model, np.full_like(case.x, 255))
    warned = any("[0, 1]" in str(warning.message) for warning in caught)
    kinds = [kind for kind, ok in (("labels as radii", refused), ("wrong range", warned)) if not ok]
    require(not kinds, " and ".join(kinds))


def _lost_in_16_bits(case):
    """Whether the user's model is far from its own float32 form, as after a long 16-bit sum."""
    if case.model is case.exact:
        return False
    eps = float(ml_dtypes.finfo(case.policy.removeprefix("mixed_")).eps)
    unit = np.random.default_rng(0).random(case.x.shape)
    x = np.r_[case.x, unit, 4 * unit - 2 * (case.x.dtype.kind == "f")].astype(case.x.dtype)
    narrow, exact = outputs_of(case.model, x), outputs_of(case.exact, x)
    return (np.abs(narrow - exact).max(1) > 16 * eps * np.abs(exact).max(1)).any()


def check(seed):
    """Raise `Fault` if the product is wrong about this case. A crash is passed on as it is.

    Returns the steepest slope over the bound and the number of radii attacked, or `None` for a
    model that is rightly refused.
    """
    case = random_case(seed)
    steepest = _steepest(case)
    if not (np.isfinite(outputs_of(case.model, case.x)).all() and np.isfinite(steepest)):
        raise Overflows
    shape, dice = case.x.shape[1:], Dice([seed, 1])
    try:
        bound = klc.lipschitz_bound(case.model, shape)
        require(steepest <= bound * ROUNDING, "false bound", f"{bound} for a slope of {steepest}")
        frozen = klc.to_inference_model(case.model, shape)
        attacked = _check_radii(case, frozen)
    except NoBoundError as error:
        differs = "off by" in str(error) and _lost_in_16_bits(case)
        require(case.may_refuse or differs, "refused", error)
        with contextlib.suppress(NoBoundError):
            _check_snapshot(case, klc.to_inference_model(case.model, shape))
        return None
    plain = case.policy == "float32" and case.x.dtype.kind == "f" and not case.squashed
    if plain and dice.chance(0.1) and outputs_of(frozen, case.x).shape[1] > 1:
        if dice.chance(0.5) and case.model.trainable_weights:
            _check_training(case, dice)
            frozen = klc.to_inference_model(case.model, shape)
        else:
            _check_misuse(case)
    _check_snapshot(case, frozen)
    return (steepest / bound if bound else 0.0), attacked
