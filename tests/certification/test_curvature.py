"""The radii of a softplus head, against plain NumPy, explicit Hessians and attacks."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import keras_lipconv as klc
from keras_lipconv.certification import head
from keras_lipconv.certification.methods import GlobalMethod, curvature, lipschitz, softplus_head
from keras_lipconv.certification.methods.radius_layers import radius_output
from tests import oracles
from tests.oracles import array, normal

Dense = keras.layers.Dense


def stock(classes=4, seed=0, gain=0.5, apart=False, last=None, features=2):
    """Return a model of two stock layers after a scaling, and their weights in float64."""
    hidden = [Dense(12), keras.layers.Activation("softplus")] if apart else [Dense(12, "softplus")]
    start = [keras.Input((features,)), keras.layers.Rescaling(gain)]
    model = keras.Sequential([*start, *hidden, Dense(classes, last)])
    shapes = [weight.shape for weight in model.weights]
    model.set_weights([normal(*shape, seed=4 * seed + i) for i, shape in enumerate(shapes)])
    return model, [weight.astype("float64") for weight in model.get_weights()]


def logits_of(weights, z):
    logits = np.logaddexp(z @ weights[0] + weights[1], 0) @ weights[2] + weights[3]
    return logits if logits.shape[-1] > 1 else np.concatenate([0 * logits, logits], -1)


def by_a_loop(weights, z):
    first, bias, second, _ = weights
    second = second if second.shape[1] > 1 else np.hstack([0 * second, second])
    logits, found = logits_of(weights, z), []
    for rival in set(range(len(logits))) - {logits.argmax()}:
        c, margin = second[:, logits.argmax()] - second[:, rival], logits.max() - logits[rival]
        gradient = first @ (expit(z @ first + bias) * c)
        bend = np.linalg.norm(first * np.sqrt(np.maximum(-c, 0)), 2) ** 2 / 4
        # The margin is at least margin + g.d - d'Hd / 2. Try many multipliers for |d|^2 / 2.
        along = np.maximum(-c, 0) @ (gradient @ first) ** 2 / 4
        excess = np.geomspace(1e-6, 1e6, 20_000)
        multiplier = bend + excess
        squares = (2 * margin - (gradient @ gradient + along / excess) / multiplier) / multiplier
        smooth = np.sqrt(squares.max())
        found.append((smooth, margin / np.linalg.norm(first, 2) / np.linalg.norm(c)))
    return np.min(found, 0).max()


@pytest.mark.parametrize(
    "options", [{}, {"classes": 1}, {"classes": 30}, {"apart": True}, {"last": "softmax"}], ids=str
)
def test_radii_are_those_of_a_numpy_loop_less_a_little_rounding(options):
    (model, weights), x = stock(**options, features=6), normal(40, 6)
    certificate = klc.certify(model, x)
    expected = np.array([by_a_loop(weights, 0.5 * row.astype("float64")) for row in x]) / 0.5
    assert (certificate.radii < expected).all()
    np.testing.assert_allclose(certificate.radii, expected, rtol=1e-3, atol=2e-3)
    assert certificate.feature_bound == pytest.approx(0.5, rel=1e-5)


@settings(max_examples=6)
@given(seed=st.integers(0, 999), classes=st.sampled_from([1, 2, 5]), pairs=st.booleans())
def test_no_point_of_a_fine_polar_grid_within_a_radius_has_another_class(seed, classes, pairs):
    (model, weights), x = stock(classes, seed), 3 * normal(30, 2, seed=seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(softplus_head, "_PAIRS_BUDGET", np.inf if pairs else 0)
        certificate = klc.certify(model, x)
    disc = np.outer(np.linspace(0, 1, 12), np.exp(1j * np.linspace(0, 2 * np.pi, 360))).ravel()
    points = x[:, None] + certificate.radii[:, None, None] * np.stack([disc.real, disc.imag], 1)
    assert (logits_of(weights, 0.5 * points).argmax(-1) == certificate.predictions[:, None]).all()


@pytest.mark.parametrize("budget", [np.inf, 0])
def test_the_bends_cover_explicit_hessians(budget, monkeypatch):
    monkeypatch.setattr(softplus_head, "_PAIRS_BUDGET", budget)
    model, (first, bias, second, _) = stock(features=5)
    bends = GlobalMethod(
        head.read(model, klc.to_inference_model(model)), False
    ).curvature.head.bends
    gates = expit(normal(200, 5) @ first + bias)
    falls = (gates * (1 - gates))[:, None, None] * (second.T[None] - second.T[:, None])
    worst = np.linalg.eigvalsh(np.einsum("ih,nyjh,kh->nyjik", first, falls, first))[..., -1].max(0)
    assert (worst <= bends).all() and (worst / (bends + 1e-9)).max() > 0.4


@given(seed=st.integers(0, 999), spare=st.sampled_from([1e-3, 1.0, 100.0]))
def test_a_quadratic_keeps_its_sign_within_the_reach(seed, spare):
    factor, gradient = array(normal(2, 2, seed=seed)), array(normal(2, seed=seed + 1))
    hessian = factor @ factor.T
    terms = (np.float64(spare), np.linalg.norm(gradient), np.linalg.norm(hessian, 2))
    distance = softplus_head.reach(*terms, gradient @ hessian @ gradient, 0.1, np)
    angles = np.linspace(0, 2 * np.pi, 3600)
    moves = distance * np.stack([np.cos(angles), np.sin(angles)], 1)
    falls = moves @ gradient + np.sum(moves @ hessian * moves, 1) / 2
    assert falls.max() + 0.1 * distance <= spare * (1 + 1e-9)
    plain = softplus_head.plain_reach(*terms, np)
    assert distance >= 0.999 * plain * spare / (spare + 0.1 * plain)


def test_a_radius_reaches_the_boundary_where_the_bend_is_at_its_worst():
    # The logit 0.72 - softplus(x) bends by nearly 1/4 all the way from 0 to where it is 0.
    model = keras.Sequential([keras.Input((1,)), Dense(1, "softplus"), Dense(1)])
    model.set_weights([np.ones((1, 1)), np.zeros(1), -np.ones((1, 1)), np.array([0.72])])
    boundary, (radius,) = np.log(np.expm1(0.72)), klc.certify(model, np.zeros((1, 1))).radii
    assert 0.998 * boundary < radius < boundary


@pytest.mark.parametrize(
    "head",
    [
        lambda: [Dense(8, "relu"), Dense(3)],
        lambda: [Dense(8, "softplus"), keras.layers.Activation("softplus"), Dense(3)],
        lambda: [Dense(8, "softplus"), Dense(3, "softplus")],
        lambda: [Dense(8), Dense(3, "softplus"), keras.layers.Rescaling(2.0)],
        lambda: [Dense(8, "softplus"), keras.layers.Rescaling(9.0), Dense(3)],
    ],
)
def test_other_heads_get_no_curvature_radius(head):
    model = keras.Sequential([keras.Input((4,)), *head()])
    assert klc.certify(model, normal(2, 4)).feature_bound is None


def test_a_head_past_the_limit_gets_the_lipschitz_radius(monkeypatch):
    (model, _), x = stock(features=6), normal(20, 6)
    curved = klc.certify(model, x).radii
    monkeypatch.setattr(curvature, "_CLASSES_BUDGET", 0)
    plain = klc.certify(model, x)
    assert plain.feature_bound is None and (plain.radii <= curved + 1e-6).all()
    assert curved.mean() > 1.3 * plain.radii.mean()


def test_a_constant_head_is_certified_everywhere_and_a_tie_nowhere():
    model, weights = stock(2)
    for last_bias, low, high in (([1.0, 0.0], 1e3, np.inf), ([0.0, 0.0], 0, 0)):
        model.set_weights([*weights[:2], 0 * weights[2], np.array(last_bias)])
        assert low <= klc.certify(model, normal(1, 2)).radii[0] <= high


def test_training_logits_rank_alike_and_estimate_the_radii():
    model = keras.Sequential([keras.Input((20,)), klc.layers.SmoothHead(4, 16)])
    x = normal(50, 20)
    scaled, certificate = np.sort(array(model(x, training=True)), 1), klc.certify(model, x)
    assert (array(model(x, training=True)).argmax(1) == certificate.predictions).all()
    estimate = (scaled[:, -1] - scaled[:, -2]) / np.sqrt(2)
    np.testing.assert_allclose(estimate, certificate.radii, rtol=0.2, atol=2e-3)


@oracles.tensorflow_only
@pytest.mark.slow
@pytest.mark.parametrize(("name", "classes"), [("saved", 1), ("a.onnx", 4), ("a.tflite", 4)])
@pytest.mark.sampled(1, cover=[])
def test_an_export_has_nearly_the_same_radii_even_far_out(name, classes, tmp_path, monkeypatch):
    from keras_lipconv.export import formats

    model, _ = stock(classes, features=6, last="softmax" if classes > 1 else None)
    x = normal(8, 6) * np.float32([[1]] * 6 + [[100], [1000]])
    found, run = [], formats.write_and_run
    monkeypatch.setattr(formats, "write_and_run", lambda *a: found.extend(run(*a)) or found)
    klc.export_model(model, tmp_path / name, radius=True, x=x)
    radii = klc.certify(model, x).radii
    assert (found[1][:8] <= radii).all()
    np.testing.assert_allclose(found[1][:6], radii[:6], rtol=5e-3, atol=1e-3)


@oracles.needs_float64
def test_a_float64_head_exports_only_its_lipschitz_radius():
    keras.config.set_dtype_policy("float64")
    (model, _), x = stock(features=6), normal(20, 6).astype("float64")
    radii = GlobalMethod(head.read(model, klc.to_inference_model(model)), False)
    exported = array(keras.Model(radii.logits.model.inputs[0], radius_output(radii))(x))
    plain = lipschitz.radii(radii.logits, radii.answer, x, radii.logits(x)).radii
    assert exported.min() > 0 and (exported <= plain).all() and (plain < radii(x).radii).any()


L = keras.layers
HARMLESS = {
    "nothing": lambda y: L.Rescaling(1.0)(y),
    "temperature": lambda y: L.Softmax()(y / 7),
    "scale and shift": lambda y: L.Rescaling(0.25, 1.0)(y),
    "reshapes": lambda y: L.Flatten()(L.Rescaling(3.0)(L.Reshape((2, 2))(y))),
    "percentages": lambda y: L.Rescaling(100.0)(L.Softmax()(y)),
}


@pytest.mark.parametrize("step", HARMLESS)
def test_a_step_that_changes_no_class_costs_no_radius(step):
    (model, _), x = stock(features=6), normal(20, 6)
    longer = keras.Model(model.inputs[0], HARMLESS[step](model.outputs[0]))
    certificate = klc.certify(longer, x)
    assert certificate.feature_bound is not None
    np.testing.assert_allclose(certificate.radii, klc.certify(model, x).radii, 1e-5, atol=5e-5)


@pytest.mark.parametrize("classes", [1, 4])
def test_a_step_that_changes_classes_is_part_of_the_head(classes):
    (model, weights), x = stock(classes, features=6), normal(20, 6)
    scale, shift = np.float32([-2, 0.5, 1, 3][:classes]), np.float32([1, -1, 0, 2][:classes])
    longer = keras.Model(model.inputs[0], keras.ops.subtract(shift, model.outputs[0] * scale))
    certificate = klc.certify(longer, x)
    assert not len(klc.attacks.audit(longer, x, certificate.radii, restarts=1).broken)
    model.set_weights([*weights[:2], -weights[2] * scale, shift - weights[3] * scale])
    np.testing.assert_allclose(certificate.radii, klc.certify(model, x).radii, 1e-4, atol=1e-4)


def test_a_shift_that_rounds_the_margins_away_leaves_no_radius():
    (model, _), x = stock(features=6), normal(20, 6)
    longer = keras.Model(model.inputs[0], L.Rescaling(1.0, 1e9)(model.outputs[0]))
    assert (np.ptp(array(longer(x)), axis=1) == 0).all()
    assert not klc.certify(longer, x).radii.any()
