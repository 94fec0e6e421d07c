"""Each step of a local bound against a brute-force minimum, and each curve against Keras."""

import math

import keras
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from keras import ops

from keras_lipconv.certification.local import passes
from keras_lipconv.certification.local.operators import Gather, Matrix
from keras_lipconv.certification.local.steps import Floor, smooth
from keras_lipconv.certification.local.steps.lengths import Lengths, Sort
from keras_lipconv.certification.local.steps.opaque import Opaque
from keras_lipconv.certification.local.steps.piecewise import Piecewise, clamp
from keras_lipconv.certification.local.steps.smooth import CURVES, Smooth
from keras_lipconv.certification.local.steps.straight import Affine, Join, Move, Run, Sum
from keras_lipconv.certification.rules.activations import LEAST_SLOPES, SLOPES
from keras_lipconv.layers import LogCompression
from tests.oracles import array

few = settings(max_examples=12, phases=[Phase.generate])
seeds = st.integers(0, 2**31)
ROWS = 8
# Zeros, knots and ties come up often.
VALUES = (0.0, 0.0, 0.5, -0.5, 1.0, 1.0, -1.0, 3.0, -3.0, 6.0, 1e-9, -40.0)
SIZES = (1e-4, 0.1, 0.3, 1.0, 1.0, 3.0, 10.0, 1e4)


def values(random, size):
    usual = 2 * random.normal(size=(ROWS, size))
    return np.where(random.random((ROWS, size)) < 0.5, random.choice(VALUES, (ROWS, size)), usual)


def sizes(random, size=1):
    return random.choice(SIZES, (ROWS, size)) * random.uniform(0.5, 2, (ROWS, size))


def curvatures(random, size=1):
    return sizes(random, size) * (random.random((ROWS, size)) < 0.7)


def height(floor, changes):
    """The floor at changes of shape (rows, tries, values)."""
    return np.sum(changes * (floor.slope[:, None] - floor.curvature[:, None] * changes / 2), -1)


def least_gap(function, x, floor, carried, random):
    """Search the least of the output's floor less the input's. Also return its rounding."""
    clean = function(x)[:, None]
    best = np.zeros((ROWS, 1, x.shape[1]))
    lengths = np.geomspace(1e-6, 1e6, 1200)[:, None]
    for _ in range(8):
        directions = random.normal(size=(ROWS, len(lengths), x.shape[1]))
        directions *= random.random(directions.shape) < 0.8
        changes = np.concatenate([best, best + lengths * directions], 1)
        moved = function(x[:, None] + changes) - clean
        gaps = height(floor, moved) - height(carried, changes)
        span = np.abs(changes).sum(-1) + np.abs(x).sum(1, keepdims=True) + 1
        slopes = np.abs(np.c_[floor.slope, carried.slope]).sum(1, keepdims=True)
        errors = 1e-13 * span * (slopes + carried.curvature * span)
        at = np.arange(ROWS), np.argmin(gaps + errors, 1)
        best = changes[at][:, None]
        lengths = np.geomspace(1e-6, 1e6, 400)[:, None]
    return gaps[at], errors[at]


def carried_back(step, function, size, seed):
    """Return a step's offset, the least gap that a search finds, and that search's rounding."""
    random = np.random.default_rng(seed)
    x = values(random, size)
    y = step([x])
    np.testing.assert_allclose(y, function(x), atol=1e-12)
    floor = Floor(values(random, y.shape[1]) * sizes(random), curvatures(random))
    floors, offset, _ = step.carry([x], floor, sizes(random))
    return offset[:, 0], *least_gap(function, x, floor, floors[0], random)


def length(x, lift=0.0):
    return np.sqrt(np.sum(x * x, -1, keepdims=True) + lift)


def kept_and_length(x, lift):
    return np.concatenate([x[..., :1], length(x[..., 1:], lift)], -1)


def prelu(x):
    return np.where(x > 0, x, x * [-2.0, 0.3])


# Their offset is the least gap itself.
EXACT = {
    "relu": (clamp(0.0, math.inf), lambda x: np.maximum(x, 0), 1),
    "leaky": (clamp(0.0, math.inf, 0.2), lambda x: np.maximum(x, 0.2 * x), 1),
    "steep": (clamp(0.0, 1.0, 2.5), lambda x: np.where(x < 0, 2.5 * x, np.minimum(x, 1)), 1),
    "clip": (clamp(0.5, 3.0), lambda x: np.clip(x, 0.5, 3), 1),
    "minimum": (clamp(-math.inf, -1.0), lambda x: np.minimum(x, -1), 1),
    "flat": (clamp(1.0, 1.0), np.ones_like, 1),
    "shrink": (Piecewise([-0.5, 0.5], [1.0, 0.0, 1.0]), lambda x: x - np.clip(x, -0.5, 0.5), 1),
    "gentle": (Piecewise([-3.0, 3.0], [0, 1 / 6, 0], 0.5), lambda x: np.clip(x / 6 + 0.5, 0, 1), 1),
    "abs": (Lengths(1), np.abs, 1),
    "pair": (Lengths(2), length, 2),
    "sorted pair": (Sort(2), np.sort, 2),
}
TRUE = {
    "prelu": (Piecewise([0.0], [np.array([-2.0, 0.3]), 1.0]), prelu, 2),
    "kept and lifted": (Lengths(2, 1, 1, 0.25), lambda x: kept_and_length(x, 0.25), 3),
    "two groups": (Lengths(2, 2), lambda x: np.hypot(x[..., :2], x[..., 2:]), 4),
    "sorted four": (Sort(4), np.sort, 4),
    "opaque": (Opaque(lambda x: 3 * x[:, ::-1], 3.0), lambda x: 3 * x[..., ::-1], 2),
    "gentle opaque": (Opaque(lambda x: np.abs(x) / 4, 0.25), lambda x: np.abs(x) / 4, 1),
}


@pytest.mark.parametrize("name", EXACT)
@few
@given(seed=seeds)
def test_an_exact_offset_is_the_least_gap(name, seed):
    offset, least, error = carried_back(*EXACT[name], seed)
    assert (offset <= least + error).all()
    # The search does not reach changes beyond 1e6, nor follow every narrow valley.
    assert np.mean(np.isclose(offset, least, rtol=0.02, atol=1e-6)) >= 0.5


@pytest.mark.parametrize("name", TRUE)
@few
@given(seed=seeds)
def test_an_offset_is_below_the_least_gap(name, seed):
    offset, least, error = carried_back(*TRUE[name], seed)
    assert (offset <= least + error).all()


@few
@given(seed=seeds)
def test_straight_pieces_give_a_true_offset_for_any_slope(seed):
    random = np.random.default_rng(seed)
    step, function, _ = EXACT["steep"]
    x = values(random, 1)
    floor = Floor(values(random, 1), curvatures(random))
    added = sizes(random)
    chosen = Floor(values(random, 1), floor.curvature * 2.5**2 + added)
    least, error = least_gap(function, x, floor, chosen, random)
    assert (step.offset(x, floor, added, chosen.slope)[:, 0] <= least + error).all()


@pytest.mark.parametrize("members", [1, 2])
def test_a_length_whose_square_underflows_gets_no_slope_that_is_too_steep(members):
    x = np.geomspace(1e-165, 1e-150, 500)[:, None] * np.ones(members)
    ones = np.ones((len(x), 1))
    (floor,), _, _ = Lengths(members).carry([x], Floor(ones, 0 * ones), ones)
    assert length(floor.slope).max() <= 1 + 1e-12


def elu(alpha):
    return Smooth(smooth.elu(alpha), min(alpha, 0), max(alpha, 1)), lambda x: ops.elu(x, alpha)


SMOOTH = {
    **{
        name: (Smooth(curve, LEAST_SLOPES[name], SLOPES[name]), getattr(keras.activations, name))
        for name, curve in CURVES.items()
    },
    **{f"elu {alpha}": elu(alpha) for alpha in (-1.5, 0.0, 0.4, 3.0)},
    "celu 0.3": (Smooth(smooth.celu(0.3), 0, 1), lambda x: ops.celu(x, 0.3)),
    "squareplus 0.1": (Smooth(smooth.squareplus(0.1), 0, 1), lambda x: ops.squareplus(x, 0.1)),
    "tanh gelu": (
        Smooth(smooth.TANH_GELU, LEAST_SLOPES["gelu"], SLOPES["gelu"]),
        lambda x: ops.gelu(x, approximate=True),
    ),
    "log": (Smooth(smooth.log_compression(0.3), 0, 1), lambda x: LogCompression(0.3)(x)),
    "sin": (Smooth(smooth.SINE, -1, 1), ops.sin),
    "cos": (Smooth(smooth.COSINE, -1, 1), ops.cos),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_curve_has_the_values_slopes_and_bends_of_its_function(name):
    step, function = SMOOTH[name]
    curve = step._curve
    spacing = 2.0**-10
    x = np.arange(-30, 30, spacing)
    y = curve.value(x)
    np.testing.assert_allclose(y, array(function(x.astype("float32"))), rtol=2e-6, atol=4e-6)

    chords = np.diff(y) / spacing
    np.testing.assert_allclose(curve.slope(x[1:] - spacing / 2), chords, atol=2e-6)
    assert step._least - 1e-9 <= chords.min() and chords.max() <= step._most + 1e-9
    # At a kink, the slope must be that on one side.
    sides = np.abs(curve.slope(x[1:-1]) - [chords[:-1], chords[1:]])
    assert sides.min(0).max() < 4 * spacing

    bends = np.diff(chords) / spacing
    for stated, found in ((curve.down, -bends.min()), (curve.up, bends.max())):
        assert found <= stated + 1e-7
        assert found > 100 if math.isinf(stated) else stated <= 1.02 * found + 1e-3


@pytest.mark.parametrize("name", SMOOTH)
@settings(few, max_examples=4)
@given(seed=seeds)
def test_a_curve_has_an_offset_below_the_least_gap(name, seed):
    step, _ = SMOOTH[name]
    offset, least, error = carried_back(step, step.value, 1, seed)
    assert (offset <= least + error).all()


KERNEL = np.random.default_rng(0).normal(size=(3, 4))
NORM = np.linalg.norm(KERNEL, 2)
DENSE = Affine(Matrix(KERNEL), NORM, np.arange(4.0))
BACK = Affine(Matrix(KERNEL.T), NORM)
STRAIGHT = {
    "affine": (DENSE, [3]),
    "run": (Run([DENSE, BACK], NORM**2), [3]),
    "copies": (Move(Gather(np.array([2, 0, 2, -1, 2]), 4), np.eye(5)[3]), [4]),
    "even copies": (Move(Gather(np.array([1, 0, 0, 1]), 2)), [2]),
    "copies of runs": (Move(Gather(np.array([1, 1, 0]), 3, width=2)), [6]),
    "join": (Join(), [1, 3, 2]),
    "sum": (Sum([1.0, -0.5, 2.0], [(None, 2, 3), (None, 2, 1), (None, 3)]), [6, 2, 3]),
}


@pytest.mark.parametrize("name", STRAIGHT)
@few
@given(seed=seeds, each=st.booleans())
def test_a_straight_step_gives_the_slope_and_enough_curvature(name, seed, each):
    step, widths = STRAIGHT[name]
    random = np.random.default_rng(seed)
    units = np.split(np.eye(sum(widths) + 1, sum(widths)), np.cumsum(widths)[:-1], 1)
    responses = step(units)
    matrix = responses[:-1] - responses[-1]
    size = matrix.shape[1]
    bends = curvatures(random, size if each and step.takes_each_curvature else 1)
    floor = Floor(values(random, size), bends)
    inputs = [values(random, width) for width in widths]
    floors, offset, _ = step.carry(inputs, floor, sizes(random, len(widths)))

    assert offset == 0
    slopes = np.hstack([each.slope for each in floors])
    np.testing.assert_allclose(slopes, floor.slope @ matrix.T, atol=1e-10)
    given_back = np.hstack([np.broadcast_to(f.curvature, f.slope.shape) for f in floors])
    for asked, got in zip(bends, given_back, strict=True):
        spare = np.linalg.eigvalsh(np.diag(got) - (matrix * asked) @ matrix.T)
        assert abs(spare[0]) <= 1e-8 * got.max() or (name == "sum" and spare[0] > 0)
    assert np.linalg.norm(matrix, 2) <= step.bound
    errors = sizes(random, len(widths))
    parts = np.split(matrix, np.cumsum(widths)[:-1])
    stretched = np.vstack([error * part for error, part in zip(errors[0], parts, strict=True)])
    assert np.linalg.norm(stretched, 2) <= step.error(np.split(errors, len(widths), 1))[0, 0]


@few
@given(seed=seeds, width=st.sampled_from([1, 3]))
def test_a_floor_is_the_same_function_about_another_point_and_no_higher_when_even(seed, width):
    random = np.random.default_rng(seed)
    floor = Floor(values(random, 3), curvatures(random, width))
    shift = values(random, 3)
    changes = random.normal(size=(ROWS, 20, 3))
    moved, constant = floor.without(shift)
    expected = height(floor, changes - shift[:, None])
    np.testing.assert_allclose(height(moved, changes) + constant, expected, atol=1e-7)
    assert (height(floor.even(), changes) <= height(floor, changes)).all()


@few
@given(seed=seeds, has_box=st.booleans())
def test_a_floor_stays_positive_within_its_radius(seed, has_box):
    random = np.random.default_rng(seed)
    floor = Floor(values(random, 2), curvatures(random) + 1e-9)
    level = np.abs(values(random, 1)) + 0.1
    room = passes.Room(-np.abs(values(random, 2)), np.abs(values(random, 2))) if has_box else None
    radius = passes.radius(level, floor, sizes(random), room)
    angles = np.linspace(0, 2 * np.pi, 4000)
    changes = radius[..., None] * np.c_[np.cos(angles), np.sin(angles)]
    if has_box:
        changes = np.clip(changes, room.down[:, None], room.up[:, None])
    least = (level + height(floor, changes)).min(1) / level[:, 0]
    assert (least > -1e-9).all()
    assert has_box or (least < 1e-5).all()
