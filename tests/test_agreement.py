"""Every way to ask for a class and a radius agrees with the user's own `model.predict`."""

import random

import keras
import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from tests import oracles
from tests.sampling import exhaustive

SIZE, COUNT = 4, 12
# The last layer's units and activation, the arguments that say how to read it, and the user's rule.
HEADS = {
    "logits": (3, None, {}, lambda y: y.argmax(1)),
    "softmax": (3, "softmax", {}, lambda y: y.argmax(1)),
    "one logit": (1, None, {"threshold": 0.25}, lambda y: y[:, 0] > 0.25),
    "sigmoid": (1, "sigmoid", {}, lambda y: y[:, 0] > 0.5),
    "tanh": (1, "tanh", {"threshold": -0.2}, lambda y: y[:, 0] > -0.2),
    "largest sigmoid": (3, "sigmoid", {"task": "classification"}, lambda y: y.argmax(1)),
    "multilabel": (3, "sigmoid", {"task": "multilabel", "threshold": 0.4}, lambda y: y > 0.4),
}
BODY = {
    "relu": lambda: layers.Dense(SIZE, "relu"),
    "softplus": lambda: layers.Dense(SIZE, "softplus"),
    "orthogonal": lambda: klc.OrthogonalDense(SIZE, t=4),
    "max_min": klc.MaxMin,
    "rescaling": lambda: layers.Rescaling(1 / 255, 0.1),
    "batch_normalization": layers.BatchNormalization,
}


def exported(model, x, options, path):
    onnxruntime = pytest.importorskip("onnxruntime")
    klc.export_model(model, path, radius=True, overwrite=True, **options)
    session = onnxruntime.InferenceSession(path)
    (name,) = {output.name for output in session.get_outputs()} - {"radius", "label_radii"}
    alone = session.run(["radius"], {"x": x[:1]})[0]
    return *session.run([name, "radius"], {"x": x}), alone


@pytest.mark.optimized
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("seed", [0, exhaustive(1), exhaustive(2)])
def test_all_answers_are_the_models_own_whatever_the_batch(head, seed, tmp_path):
    units, activation, options, answer_of = HEADS[head]
    body = random.Random(f"{head} {seed}").sample(list(BODY), 3)
    keras.utils.set_random_seed(seed)
    hidden = [BODY[name]() for name in body]
    model = keras.Sequential(
        [keras.Input((SIZE,), name="x"), *hidden, layers.Dense(units, activation)]
    )
    # Samples in [0, 1], raw counts, and ones that saturate a sigmoid, all in one batch.
    scales = np.resize([1, 255, 3], (COUNT, 1))
    x = (np.random.default_rng(seed).random((COUNT, SIZE)) * scales).astype("float32")
    seen = answer_of(model.predict(x, verbose=0)).astype("int64")

    certifier = klc.certification.Certifier(model, **options)
    certificate = certifier(x)
    radii = certificate.radii
    np.testing.assert_array_equal(certificate.predictions, seen)
    for other in (
        certifier(x, batch_size=5),
        klc.predict(model, x, **options),
        klc.predict(model, x[::3], **options),
    ):
        rows = slice(None, None, COUNT // len(other.radii))
        np.testing.assert_array_equal(other.predictions, seen[rows])
        np.testing.assert_allclose(other.radii, radii[rows], rtol=1e-4, atol=1e-4)

    directions = oracles.normal(50, COUNT, SIZE, seed=seed)
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    moved = x + 0.999 * np.minimum(radii, 1e3)[:, None] * directions
    after = answer_of(model.predict(moved.reshape(-1, SIZE), batch_size=1000, verbose=0))
    assert (after.reshape(50, *seen.shape) == seen).all()

    wrong = seen.copy()
    wrong[1:] = (seen[1:] + 1) % (3 if seen.ndim == 1 and units == 3 else 2)
    bound = klc.lipschitz_bound(model)
    metrics = [klc.metrics.CertifiedAccuracy(0.0, bound, **options)]
    metrics.append(klc.metrics.MeanRadius(bound, **options))
    model.compile(loss=lambda _, y: keras.ops.mean(y), metrics=metrics, jit_compile=False)
    _, accuracy, radius = model.evaluate(x, wrong, batch_size=4, verbose=0)
    assert accuracy == pytest.approx((radii[0] > 0) / COUNT)
    assert radius * COUNT == pytest.approx(radii[0], rel=1e-4)

    if oracles.BACKEND == "tensorflow":
        path = tmp_path / "model.onnx"
        outputs, file_radii, alone = exported(model, x, options, path)
        decided = radii > 0
        np.testing.assert_array_equal(answer_of(outputs)[decided], seen[decided])
        assert (file_radii <= radii).all()
        np.testing.assert_allclose(file_radii, radii, rtol=0.05, atol=0.01)
        np.testing.assert_allclose(alone, file_radii[:1], rtol=1e-4, atol=1e-6)
