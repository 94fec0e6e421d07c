"""What must hold for the local radii of a random case, whatever the free values are."""

import contextlib
from typing import NamedTuple
from unittest import mock

import numpy as np

import keras_lipconv as klc
from keras_lipconv.certification import NoBoundError
from keras_lipconv.certification.local import bound, proof
from keras_lipconv.certification.local.passes import Free
from tests.random_graphs import checks
from tests.random_graphs.layers import Dice
from tests.random_graphs.models import random_case

HOSTILE = (0.0, -1.0, -1e-3, np.nan, np.inf, -np.inf, 1e30, -1e30, 1e-30, 1e300, 1e-300, 1e8, 1e-8)
# An attack that leaves a radius whole is lengthened by these factors, to see how near it came.
STRETCHES = (1.01, 1.1, 2.0)


class Attacked(NamedTuple):
    """For each positive radius: its gain on the global one, and the stretch that broke it."""

    gains: np.ndarray
    stretches: np.ndarray


def shaken(free, size, random):
    """Return free values that are off by about this share, with noise where there was none."""

    def moved(shift):
        noise = random.normal(size=(2, *shift.shape))
        return shift * (1 + size * noise[0]) + size * size * noise[1]

    shifts = {slot: moved(shift) for slot, shift in free.shifts.items()}
    scalars = {
        slot: scalar * np.exp(3 * size * random.normal(size=scalar.shape))
        for slot, scalar in free.scalars.items()
    }
    return Free(shifts, scalars)


def spoilt(free, random):
    """Return free values of which some rows are hostile, or multiplied by something hostile."""
    share = random.choice([0.1, 0.3, 1.0])

    def rows(values):
        hostile = random.choice(HOSTILE, (len(values), 1))
        if random.random() < 0.5:
            hostile = hostile * values
        return np.where(random.random((len(values), 1)) < share, hostile, values)

    shifts, scalars = free
    with np.errstate(all="ignore"):
        if random.random() < 0.5:
            shifts = {slot: rows(shift) for slot, shift in shifts.items()}
        if shifts is free.shifts or random.random() < 0.5:
            scalars = {slot: rows(scalar) for slot, scalar in scalars.items()}
    return Free(shifts, scalars)


@contextlib.contextmanager
def any_free_values(seed, tries=6):
    """Make each local radius the largest that searched, random or hostile free values prove."""
    random = np.random.default_rng(seed)

    def largest(program, top, inputs, goals, free, room):
        choices = [free, shaken(free, 0.03, random), shaken(free, 1.0, random)]
        choices += [spoilt(free, random) for _ in range(tries)]
        radii = np.array(
            [proof.proved_radii(program, top, inputs, goals, each, room) for each in choices]
        )
        checks.require((np.isfinite(radii) & (radii >= 0)).all(), "no radius", radii)
        return radii.max(0)

    with mock.patch.object(bound, "proved_radii", largest):
        yield


def _attack(case, model, x, radii, box, steps=8):
    """Return points just inside each radius and within the box, as near another class as found."""
    shape = (-1, *[1] * (x.ndim - 1))
    radii = np.minimum(radii, 1e3).reshape(shape) * (1 - 1e-4)

    def unit(rows):
        return rows / np.maximum(checks.norms(rows), 1e-300).reshape(shape)

    best = point = x
    outputs = clean = checks.outputs_of(model, x)
    highest = np.full(len(x), -np.inf)
    for number in range(steps):
        directions = checks.towards_a_rival(case, clean, outputs)
        step = np.nan_to_num(checks.pulled_back(model, point, directions))
        change = np.clip(point + 2 * 0.7**number * radii * unit(step), *box) - x
        point = np.clip(x + radii * unit(change), *box).astype(x.dtype)
        outputs = checks.outputs_of(model, point)
        leads = np.sum(checks.towards_a_rival(case, clean, outputs) * outputs, 1)
        best = np.where((leads > highest).reshape(shape), point, best)
        highest = np.fmax(highest, leads)
    return best


def check(seed):
    """Raise `Fault` if a local radius of this case is false, or is below the global one.

    Returns `Attacked`, or `None` for a model that has no global radius either.
    """
    case = random_case(seed)
    if not np.isfinite(checks.outputs_of(case.model, case.x)).all():
        raise checks.Overflows
    x = checks.near_a_boundary(case)
    has_box = Dice([seed, 2]).chance(0.3)
    box = (x.min(0), x.max(0)) if has_box else (-np.inf, np.inf)
    try:
        with any_free_values(seed):
            local = checks.certify(case, x, method="local", box=box if has_box else None)
    except NoBoundError:
        with contextlib.suppress(NoBoundError):
            checks.certify(case, x)
            raise checks.Fault("refused: only by the local method") from None
        return None
    radii = local.radii
    checks.require((radii >= local.global_radii).all(), "below the global radius", radii)

    frozen = klc.to_inference_model(case.model, x.shape[1:])
    attacked = _attack(case, frozen, x, radii, box) if x.dtype.kind == "f" else x
    for points in (x, attacked):
        checks.require_whole(case, frozen, x, local, points, checks.outputs_of(case.exact, points))

    stretches = np.full(len(x), np.inf)
    for stretch in reversed(STRETCHES):
        further = np.clip(x + stretch * (attacked - x), *box).astype(x.dtype)
        classes = checks.classes_of(case, checks.outputs_of(frozen, further))
        stretches[(classes >= 0) & (classes != local.predictions)] = stretch
    counts = (radii > 0) & np.isfinite(radii)
    with np.errstate(divide="ignore"):
        return Attacked(radii[counts] / local.global_radii[counts], stretches[counts])
