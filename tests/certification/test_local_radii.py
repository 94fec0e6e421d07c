"""Local radii of whole models, against exhaustive searches, an exact solver and attacks."""

import functools
import itertools

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import optimize

import keras_lipconv as klc
from keras_lipconv import layers as own
from keras_lipconv.certification import Certifier
from keras_lipconv.certification.local import bound, passes, proof
from keras_lipconv.certification.local.passes import Free
from keras_lipconv.certification.local.program import INPUT
from keras_lipconv.certification.local.steps.base import Bend
from tests.certification.test_rounding import steered_model
from tests.oracles import array, model_of, needs_float64, normal
from tests.random_graphs import checks, local
from tests.random_graphs.models import Case
from tests.sampling import exhaustive

pytestmark = pytest.mark.filterwarnings("ignore")
BOX = (-1.0, 1.0)


def in_a_row(*parts):
    return lambda x: functools.reduce(lambda y, part: part(y), parts, x)


def branches(x):
    shared = layers.Dense(4, "relu")
    y = layers.Dense(4)(x)
    first, second = ops.split(layers.Add()([y, shared(shared(y)), y]), 2, -1)
    joined = layers.Concatenate()([ops.abs(first), layers.Maximum()([first, second]), x])
    return layers.Dense(3)(joined)


def pools(x):
    y = layers.Reshape((4, 2))(layers.Dense(8)(x))
    y = own.L2NormPooling1D(2)(layers.MaxPooling1D(2, 1, "same")(y))
    return layers.Dense(3)(layers.Flatten()(y))


def dense(*widths, activation="relu"):
    return [layers.Dense(width, activation) for width in widths]


NETWORKS = {
    "relu": lambda: in_a_row(*dense(6, 5), layers.Dense(3, "softmax")),
    "folds": lambda: in_a_row(
        *(layers.Dense(6), own.MaxMin(), own.Householder(), layers.Dense(6), own.GroupSort(3)),
        *(own.PairNorm(2), layers.Dense(3)),
    ),
    "smooth": lambda: in_a_row(layers.Dense(5, "gelu"), layers.Dense(4, "tanh"), layers.Dense(3)),
    "head": lambda: in_a_row(
        *(layers.Dense(4), own.MaxMin(), layers.Dense(6, "softplus"), layers.Dense(3)),
        layers.Rescaling([2.0, -0.5, 1.0], 0.25),
    ),
    "head of one logit": lambda: in_a_row(
        layers.Dense(4, "elu"), layers.Dense(5, "softplus"), layers.Dense(1, "sigmoid")
    ),
    "labels": lambda: in_a_row(layers.Dense(5, "hard_tanh"), layers.Dense(3, "sigmoid")),
    "linear runs": lambda: in_a_row(
        *(layers.Dense(5), layers.BatchNormalization(), layers.Dense(4), layers.ReLU(2.0, 0.2)),
        *(layers.Dense(4), layers.Dense(1)),
    ),
    "opaque": lambda: in_a_row(*dense(4), layers.Dense(4, "softmax"), *dense(4), layers.Dense(3)),
    "branches": lambda: branches,
    "pools": lambda: pools,
}
OPTIONS = {
    "head of one logit": {"threshold": 0.7},
    "labels": {"task": "multilabel", "threshold": 0.4},
    "linear runs": {"threshold": -0.25},
}


def samples(size, count=12):
    """Return points within `BOX`: its centre, where units may be at their kinks, and on its rim."""
    x = np.clip(0.7 * normal(count, size, seed=5), *BOX)
    x[0] = 0
    return x


def network(name, size, seed=0):
    """Return a model with random weights, whose last bias puts a boundary among the samples."""
    inputs = keras.Input((size,))
    model = keras.Model(inputs, NETWORKS[name]()(inputs))
    for number, weight in enumerate(model.weights):
        values = normal(*weight.shape, seed=100 * seed + number)
        if "bias" in weight.name:
            values[::2] = 0
        weight.assign(0.5 + np.abs(values) if "variance" in weight.name else values)
    last = [layer for layer in model.layers if isinstance(layer, layers.Dense)][-1]
    features = array(keras.Model(inputs, last.input)(samples(size)))
    last.bias.assign(-np.median(features @ array(last.kernel), 0))
    return model


def answers(model, x, threshold=None, task=None):
    outputs = array(model(x.astype(model.inputs[0].dtype)))
    return outputs.argmax(1)[:, None] if threshold is None else outputs > threshold


def directions(size):
    """Return unit vectors that cover the circle or the sphere evenly."""
    if size == 2:
        angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
        return np.c_[np.cos(angles), np.sin(angles)]
    heights = np.linspace(-1, 1, 1000)
    angles = np.arange(1000) * np.pi * (3 - np.sqrt(5))
    return np.c_[np.sqrt(1 - heights**2)[:, None] * np.c_[np.cos(angles), np.sin(angles)], heights]


def nearest_changes(answers_of, x, radii, box=None):
    """Return the distance to the nearest other answer on shells of up to 4 times each radius."""
    shares = np.r_[np.linspace(0.1, 0.9, 9), 0.97, 0.9999, 1.02, 1.1, 1.25, 1.5, 2, 4]
    shells = (shares[:, None, None] * directions(x.shape[1])).reshape(-1, x.shape[1])
    points = x[:, None] + np.minimum(radii, 100)[:, None, None] * shells
    points = np.clip(points, *(box or (-np.inf, np.inf))).astype(x.dtype)
    found = answers_of(points.reshape(-1, x.shape[1])).reshape(*points.shape[:2], -1)
    differs = (found != answers_of(x)[:, None]).any(-1)
    distances = np.linalg.norm(points.astype("float64") - x[:, None], axis=-1)
    return np.where(differs, distances, np.inf).min(1)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("size", "seed"), [(2, 0), exhaustive(3, 1), exhaustive(2, 2)])
def test_no_other_answer_lies_within_a_radius(name, size, seed):
    model = network(name, size, seed)
    options = OPTIONS.get(name, {})
    x = samples(size)
    for box in (None, BOX):
        with local.any_free_values(seed, tries=3):
            certificate = klc.certify(model, x, method="local", box=box, **options)
        radii = certificate.radii
        nearest = nearest_changes(functools.partial(answers, model, **options), x, radii, box)
        assert (radii <= nearest).all()
        assert (radii >= certificate.global_radii).all()
        assert (radii > 1.05 * certificate.global_radii).any()
        assert name == "opaque" or (nearest <= 2 * radii).any()


def test_three_inputs_that_are_given_apart_share_one_radius():
    first, second = keras.Input((1,)), keras.Input((2,))
    hidden = layers.Add()([layers.Dense(6)(first), layers.Dense(6, "relu")(second)])
    model = keras.Model([first, second], layers.Dense(3)(own.MaxMin()(hidden)))
    x = samples(3)
    for box in (None, BOX):
        certificate = klc.certify(model, [x[:, :1], x[:, 1:]], method="local", box=box)
        nearest = nearest_changes(
            lambda x: array(model([x[:, :1], x[:, 1:]])).argmax(1)[:, None],
            *(x, certificate.radii, box),
        )
        assert (certificate.radii <= nearest).all()
        assert (nearest <= 2 * certificate.radii).any()


@pytest.mark.parametrize("name", ["folds", "head", "branches", "pools", "linear runs", "opaque"])
def test_a_margin_is_above_its_floor_everywhere_for_any_free_values(name, monkeypatch):
    calls = []
    monkeypatch.setattr(
        bound, "proved_radii", lambda *given: calls.append(given) or proof.proved_radii(*given)
    )
    model = network(name, 2)
    options = OPTIONS.get(name, {})
    klc.certify(model, samples(2), method="local", **options)
    program, top, x, goals, free, _ = calls[0]
    changes = (np.geomspace(1e-3, 30, 40)[:, None, None] * directions(2)[::6]).reshape(-1, 2)
    logits = array(model((x[:, None] + changes).reshape(-1, 2))) - options.get("threshold", 0)
    margins = np.einsum("rpc,rc->rp", logits.reshape(len(x), len(changes), -1), goals.weights)
    random = np.random.default_rng(0)
    for size in (0.0, 0.03, 0.3, 1.0):
        shifts, scalars = local.shaken(free, size, random)
        points = passes.forward(program.links, x, shifts)
        start = top.floor(points[program.output], goals)
        trace = passes.backward(
            program, points, start, shifts, lambda link, _, scalars=scalars: scalars[link.target]
        )
        slope, curvature = trace.floor
        floors = trace.level + slope @ changes.T - curvature * np.sum(changes**2, 1) / 2
        assert (floors <= margins + 1e-4 * (1 + np.abs(margins))).all()


def exact_distance(weights, x):
    """The distance to another class, from a least-distance problem for each pattern of ReLUs."""
    *hidden, (last, last_bias) = zip(weights[::2], weights[1::2], strict=True)
    clean = functools.reduce(lambda y, each: np.maximum(y @ each[0] + each[1], 0), hidden, x)
    predicted = np.argmax(clean @ last + last_bias)
    least = np.inf
    for pattern in itertools.product(
        *(itertools.product((0, 1), repeat=len(b)) for _, b in hidden)
    ):
        # Each column is an affine function of the change, with its constant last.
        values = np.r_[np.eye(len(x)), x[None]]
        limits = []
        for (kernel, bias), is_on in zip(hidden, np.array(pattern), strict=True):
            values = values @ kernel + np.outer(np.eye(len(values))[-1], bias)
            limits.append(values * (2 * is_on - 1))
            values = values * is_on
        logits = values @ last + np.outer(np.eye(len(values))[-1], last_bias)
        for rival in set(range(last.shape[1])) - {predicted}:
            lead = logits[:, [rival]] - logits[:, [predicted]]
            least = min(least, least_length(np.hstack([*limits, lead])))
    return least


def least_length(limits):
    """The least |d| with [d, 1] @ limits >= 0, by Lawson and Hanson's reduction to NNLS."""
    matrix = np.r_[limits[:-1], -limits[-1:]]
    target = np.eye(len(matrix))[-1]
    residual = matrix @ optimize.nnls(matrix, target)[0] - target
    if np.linalg.norm(residual) < 1e-7:
        return np.inf
    return np.linalg.norm(residual[:-1] / residual[-1])


@pytest.mark.parametrize("widths", [(7,), (4, 4)])
@pytest.mark.parametrize("seed", [0, *map(exhaustive, range(1, 8))])
def test_a_relu_network_has_radii_below_and_near_the_exact_ones(widths, seed):
    model = model_of((6,), *dense(*widths), layers.Dense(3))
    weights = [normal(*w.shape, seed=10 * seed + i) for i, w in enumerate(model.weights)]
    model.set_weights(weights)
    x = normal(8, 6, seed=seed)
    exact = np.array([exact_distance(list(map(array, weights)), array(sample)) for sample in x])
    with local.any_free_values(seed):
        radii = klc.certify(model, x, method="local").radii
    assert (radii <= exact).all()
    assert (radii > 0.5 * exact).any()


def test_a_linear_model_has_the_exact_distance_with_and_without_a_box():
    model = model_of((5,), layers.Dense(6), layers.Rescaling(-2.0, 0.5), layers.Dense(2))
    x = samples(5)
    outputs = array(model(np.r_[np.eye(6, 5), x].astype("float32"))) @ [1, -1]
    gradient = outputs[:5] - outputs[5]
    margins = outputs[6:]
    expected = np.abs(margins) / np.linalg.norm(gradient)
    np.testing.assert_allclose(klc.certify(model, x, method="local").radii, expected, atol=1e-4)

    walls = np.r_[np.eye(5), -np.eye(5)].T
    expected = [
        least_length(np.c_[np.r_[walls, [1 + sample @ walls]], -np.sign(m) * np.r_[gradient, m]])
        for sample, m in zip(x, margins, strict=True)
    ]
    radii = klc.certify(model, x, method="local", box=BOX).radii
    assert (radii <= expected).all() and (radii > 0.98 * np.array(expected)).all()


@pytest.mark.parametrize(
    ("function", "distance"),
    [
        (lambda x: ops.abs(x[:, :1] + 2 * x[:, :1]), 1 / 3),
        (lambda x: ops.norm(ops.concatenate([x, 2 * x], 1), axis=1), 5**-0.5),
        (lambda x: ops.norm(ops.concatenate([x[:, 1:], x[:, :1], x[:, :1]], 1), axis=1), 2**-0.5),
    ],
)
def test_branches_that_move_together_add_up_and_no_more(function, distance):
    x = keras.Input((2,))
    model = keras.Model(x, function(x))
    (radius,) = klc.certify(model, np.zeros((1, 2)), method="local", threshold=1.0).radii
    assert 0.99 * distance < radius <= distance


def test_a_head_that_bends_as_much_as_it_can_has_the_exact_distance():
    model = model_of((1,), layers.Dense(2, "softplus"), layers.Dense(1))
    bias = np.full(1, 2 * np.log(2 * np.cosh(0.15)))
    model.set_weights([np.array([[1, -1]]), np.zeros(2), -np.ones((2, 1)), bias])
    (radius,) = klc.certify(model, np.zeros((1, 1)), method="local").radii
    assert 0.297 < radius <= 0.3


def test_a_radius_ends_where_a_rounded_sigmoid_crosses_its_threshold():
    model = model_of((1,), layers.Activation("sigmoid"))
    line = np.linspace(11, 12, 10001, dtype="float32")
    is_on = answers(model, line[:, None], 0.99999)[:, 0]
    x = np.float32([[11], [12]])
    radii = klc.certify(model, x, method="local", threshold=0.99999).radii
    assert 0.3 < radii[0] <= line[is_on].min() - 11 and 0.3 < radii[1] <= 12 - line[~is_on].max()


def test_a_radius_does_not_depend_on_the_batch():
    certifier = Certifier(network("folds", 3), method="local")
    x = samples(3, 4)
    alone = certifier(x, batch_size=1).radii
    np.testing.assert_allclose(certifier(x[::-1]).radii[::-1], alone, rtol=0.02)


@pytest.mark.parametrize("box", [None, BOX])
def test_a_search_that_gives_nan_keeps_the_global_radius(box, monkeypatch):
    def with_nan(program, top, inputs, goals, free, room):
        lost = keras.tree.map_structure(lambda values: np.nan * values, free)
        return proof.proved_radii(program, top, inputs, goals, lost, room)

    monkeypatch.setattr(bound, "proved_radii", with_nan)
    model, x = network("relu", 2), samples(2)
    radii = klc.certify(model, x, method="local", box=box).radii
    np.testing.assert_array_equal(radii, klc.certify(model, x).radii)
    assert radii.any()


@pytest.mark.parametrize("value", [0.0, -1e-3, -1.0, np.nan])
def test_a_free_value_that_is_not_positive_proves_nothing(value, monkeypatch):
    def each_spoilt(program, top, inputs, goals, free, room):
        slots = [link.target for link in program.needed if isinstance(link.step, Bend)]
        for slot in (INPUT, *slots):
            scalars = {**free.scalars, slot: np.full((len(inputs), 1), value)}
            spoilt = Free(free.shifts, scalars)
            assert not proof.proved_radii(program, top, inputs, goals, spoilt, room).any()
        return proof.proved_radii(program, top, inputs, goals, free, room)

    monkeypatch.setattr(bound, "proved_radii", each_spoilt)
    certificate = klc.certify(network("relu", 2), samples(2, 3), method="local", box=BOX)
    assert (certificate.radii > certificate.global_radii).any()


def test_dead_units_and_tied_classes():
    model = model_of((2,), layers.Dense(2, "relu"), layers.Dense(3))
    model.set_weights([np.eye(2), np.zeros(2), np.array([[0, 1, 0], [0, 0, 0]]), np.zeros(3)])
    x = np.float32([[-3, -3], [0, 0], [2, 0]])
    radii = klc.certify(model, x, method="local").radii
    assert not radii[:2].any() and 1.99 < radii[2] <= 2

    model.layers[-1].bias.assign([1, 0, 0])  # The gradient is zero, and the boundary is at 1.
    radii = klc.certify(model, x[:2], method="local").radii
    assert (radii <= [4, 1]).all() and (radii > [3, 0.98]).all()  # The global ones are 1.


def test_rounding_leaves_a_part_of_a_radius_that_has_no_end():
    model = model_of((2,), layers.Dense(2, "relu"), layers.Dense(1))
    model.set_weights([np.eye(2), np.zeros(2), np.ones((2, 1)), np.full(1, 0.25)])
    assert np.median(klc.certify(model, samples(2), method="local").radii) > 100


@pytest.mark.parametrize("ending", ["linear", "relu", "run", "opaque", "head"])
def test_a_radius_allows_for_roundings_that_agree(ending):
    last = layers.Dense(2, use_bias=False)
    between = {
        "linear": [layers.Reshape((8, 1)), layers.Flatten()],
        "relu": [layers.ReLU()],
        "run": [layers.Rescaling(3.0)],
        "opaque": [layers.Softmax()],
        "head": [layers.Activation("softplus")],
    }
    model, x = steered_model("dense", *between[ending], last)
    last.set_weights([np.eye(8, 2)])
    # In exact arithmetic, these are 6e-5 from the boundary. A sum in sequence errs by twice that.
    x[:, 0] = [1 + 6e-5, 1 - 6e-5]
    assert not klc.certify(model, x, method="local").radii.any()


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=needs_float64)])
def test_a_radius_allows_for_a_large_value_that_is_added_and_taken_off(dtype):
    large = 2.0 ** (np.finfo(dtype).nmant - 3)  # Beside it, values are rounded to eighths.
    keras.config.set_dtype_policy(dtype)
    model = model_of(
        (2,), layers.Rescaling(1.0, large), layers.ReLU(), layers.Rescaling(1.0, -large)
    )
    x = np.array([[0.3, 0.0], [1.0, 0.05], [0.05, 2.0], [0.0, 0.2]], dtype)
    with local.any_free_values(0):
        radii = klc.certify(model, x, method="local").radii
    exact = np.abs(x @ [1, -1]) / np.sqrt(2)
    nearest = nearest_changes(functools.partial(answers, model), x, exact)
    assert (nearest < 0.98 * exact).any() and (radii <= nearest).all()


@pytest.mark.parametrize("seed", [0, *map(exhaustive, range(1, 41))])
def test_local_radii_are_true_of_a_random_model(seed):
    keras.utils.set_random_seed(seed)
    local.check(seed)


def test_the_check_of_random_models_notices_a_radius_that_is_too_large(monkeypatch):
    radius = passes.radius
    monkeypatch.setattr(passes, "radius", lambda *given: 1.3 * radius(*given))
    model = network("relu", 2)
    case = Case(model, model, samples(2), squashed=True)
    monkeypatch.setattr(local, "random_case", lambda seed: case)
    with pytest.raises(checks.Fault, match="broken radius"):
        local.check(0)
