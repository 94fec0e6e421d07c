"""Each certificate against an attack of its own, and on a linear model against the true worst."""

import itertools

import keras
import numpy as np
import pytest
from keras import layers, ops
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import keras_lipconv as klc
from keras_lipconv import certification as cert
from tests import oracles
from tests.oracles import array, model_of, normal


def norms(x):
    return np.sqrt((x**2).sum(tuple(range(1, x.ndim)), keepdims=True))


def ascend(objective, x, epsilon, steps=25):
    """Yield the points of a projected gradient ascent."""
    slope = oracles.compiled(lambda _, point: oracles.gradients(objective, [point])[0])
    change = 1e-3 * epsilon * normal(*x.shape, seed=9) / x[0].size
    for step in range(steps):
        direction = array(slope(0, ops.convert_to_tensor(x + change, "float32")))
        change = change + epsilon * (1 - step / steps) * direction / (norms(direction) + 1e-30)
        change *= np.minimum(epsilon / norms(change), 1)
        yield (x + change).astype("float32")


def ious(predicted, true, classes):
    found = np.full((len(true), classes), np.nan)
    for image, index in np.ndindex(found.shape):
        ours, theirs = predicted[image] == index, true[image] == index
        if theirs.any():
            found[image, index] = (ours & theirs).sum() / (ours | theirs).sum()
    return np.nanmean(found, 0)


@pytest.mark.parametrize("kind", ["lipunet", "stock"])
def test_no_attack_turns_more_pixels_than_certified(kind):
    keras.utils.set_random_seed(0)
    model = klc.models.LipUNet(1, width=4, input_shape=(None, None, 3), classes=3)
    if kind == "stock":
        model = model_of((7, 6, 3), layers.Conv2D(3, 3, padding="same"))
    x, epsilon = normal(4, 7, 6, 3), 0.4
    clean = array(model(x)).argmax(-1)
    true = np.where(normal(4, 7, 6, seed=1) > 1.3, (clean + 1) % 3, clean)
    found = cert.certify_segmentation(model, x, true, epsilon)
    assert found.accuracy == (clean == true).mean() > found.certified_accuracy > 0.3
    np.testing.assert_allclose(found.iou, ious(clean, true, 3))
    frozen, most = klc.to_inference_model(model, (7, 6, 3)), 0
    hot = np.eye(3, dtype="float32")[true]

    def turned(point):
        logits = frozen(point)
        margins = ops.sum(logits * hot, -1) - ops.max(logits - 1e3 * hot, -1)
        return ops.sum(ops.sigmoid(-20 * margins - 1))

    for point in ascend(turned, x, epsilon):
        predicted = array(frozen(point)).argmax(-1)
        flips = (predicted != true) & (clean == true)
        assert (flips.sum((1, 2)) <= found.flips).all() and not flips[found.radii > epsilon].any()
        assert (ious(predicted, true, 3) >= found.certified_iou).all()
        most = max(most, flips.sum())
    assert most > 0.25 * found.flips.sum()


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_on_an_isometry_the_segmentation_certificate_is_the_true_worst(classes):
    x, count = normal(1, 2, 3, classes, seed=classes), max(classes, 2)
    logits = x.reshape(6, -1) if classes > 1 else np.c_[-x.ravel(), x.ravel()] / 2**0.5
    true = logits.argmax(1)
    true[0] = (true[0] + 1) % count
    model = model_of(x.shape[1:], layers.Rescaling(3.0))
    found = cert.certify_segmentation(model, x, true.reshape(1, 2, 3), 1.0)
    costs = (logits.max(1)[:, None] - logits) ** 2 / 2  # A lower bound past the runner-up.
    within = [p for p in itertools.product(range(count), repeat=6) if costs[range(6), p].sum() <= 1]
    assert found.certified_accuracy == min((true == p).mean() for p in within) < found.accuracy
    worst = np.min([ious(np.array([p]), true[None], count) for p in within], 0)
    np.testing.assert_allclose(found.certified_iou, worst)
    nearest = np.sqrt(np.sort(costs, 1)[:, 1])
    np.testing.assert_allclose(found.radii.ravel(), np.r_[0, nearest[1:]], atol=1e-4)


def test_masks_in_any_form_and_a_final_softmax_give_one_certificate(tmp_path):
    x, true = normal(3, 4, 5, 2), (normal(3, 4, 5, seed=1) > -0.5).astype(int)
    plain, soft = model_of((4, 5, 2), layers.Identity()), model_of((4, 5, 2), layers.Softmax())
    first = cert.certify_segmentation(plain, x, true, 0.5)
    for masks in (true[..., None], np.eye(2)[true], 2 * true - 1, true > 0):
        found = cert.certify_segmentation(soft, x, masks, 0.5, batch_size=2)
        assert found.certified_accuracy == first.certified_accuracy
    some = cert.certify_segmentation(plain, x, np.where(true, 1, 255), 0.5, ignore_class=255)
    assert some.accuracy == x.argmax(-1)[true == 1].mean() and np.isnan(some.iou[0])
    first.plot(x, tmp_path / "radii.png")
    assert Image.open(tmp_path / "radii.png").width > 500
    with pytest.raises(ValueError, match=r"shape \(4, 5\)"):
        cert.certify_segmentation(plain, x, true[:, 1:], 0.5)
    with pytest.raises(ValueError, match="call `certify`"):
        cert.certify_segmentation(model_of((2,), layers.Identity()), np.eye(2), [0, 1], 0.5)


def blobs(count):
    labels = np.random.default_rng(1).integers(0, 4, count)
    return (normal(count, 4) + 2 * np.eye(4)[labels]).astype("float32"), labels


@pytest.mark.slow
def test_sets_keep_their_coverage_under_pgd_over_twenty_splits():
    keras.utils.set_random_seed(0)
    (x, y), epsilon = blobs(1300), 0.3
    model = klc.models.LipMLP(1, width=8, input_shape=(4,), classes=4)
    model.compile(keras.optimizers.Adam(0.03), klc.losses.TemperatureCrossEntropy())
    model.fit(x[1000:], y[1000:], epochs=5, verbose=0)
    x, y, frozen = x[:1000], y[:1000], klc.to_inference_model(model)
    aims = (0.25 - np.eye(4, dtype="float32"))[y]
    *_, attacked = ascend(lambda point: ops.sum(frozen(point) * aims), x, epsilon)
    rates = []
    for seed in range(20):
        held, new = np.random.default_rng(seed).permutation(1000).reshape(2, -1)
        both = [cert.calibrate(frozen, x[held], y[held], epsilon=e) for e in (epsilon, 0)]
        rates.append([sets.predict(attacked[new])[range(500), y[new]].mean() for sets in both])
    (robust, usual), error = np.mean(rates, 0), np.std(rates, 0, ddof=1)[0] / 20**0.5
    assert robust >= 0.9 - 2 * error and usual < 0.87


@pytest.mark.parametrize("outputs", [1, 4])
def test_on_a_linear_model_the_worst_attack_leaves_just_the_clean_coverage(outputs):
    (x, y), model = blobs(200), model_of((4,), layers.Dense(outputs))
    y, kernel = y % max(outputs, 2), array(model.weights[0])
    vectors = (kernel - kernel.mean(1, keepdims=True) if outputs > 1 else kernel * [-1, 1]).T[y]
    worst = x - 0.5 * vectors / norms(vectors)
    sets = cert.calibrate(model, x[:99], y[:99], 0.8, epsilon=0.5)
    scores = (x * vectors).sum(1)
    assert sets.cutoff == pytest.approx(np.sort(scores[:99])[19], abs=1e-4)
    covered = sets.predict(worst)[range(200), y]
    assert covered[:99].sum() == 80 and (covered == (scores >= sets.cutoff)).all()
    with pytest.raises(ValueError, match="at least 999 samples"):
        cert.calibrate(model, x, y, 0.999, epsilon=0.5)


def test_no_attack_leaves_an_interval():
    keras.utils.set_random_seed(0)
    model = klc.models.LipMLP(2, width=8, input_shape=(3,), classes=2, std=[0.5, 1, 2])
    x, y = normal(16, 3), normal(16, 2, seed=1)
    found, frozen = cert.certify_regression(model, x, y, epsilon=0.2), klc.to_inference_model(model)
    aims = [lambda p: ops.sum(frozen(p)[:, 0]), lambda p: ops.sum((frozen(p) - y) ** 2)]
    for point in itertools.chain(*(ascend(aim, x, 0.2) for aim in aims)):
        moved = array(frozen(point))
        assert (found.lower <= moved).all() and (moved <= found.upper).all()
        assert (norms(moved - found.outputs).ravel() <= found.reach).all()
        assert np.sqrt(np.mean((moved - y) ** 2)) <= found.certified_rmse
    assert np.sqrt(np.mean((moved - y) ** 2)) > found.rmse + 0.05


def test_on_a_linear_model_the_intervals_are_exact():
    model, x = model_of((5,), layers.Dense(4), layers.Dense(3)), normal(6, 5)
    matrix = oracles.explicit_matrix(model, (5,))
    found = cert.certify_regression(model, x, epsilon=0.5)
    half = 0.5 * np.linalg.norm(matrix, axis=0)
    np.testing.assert_allclose(
        [found.lower + half, found.upper - half], [x @ matrix] * 2, atol=1e-4
    )
    np.testing.assert_allclose(found.reach, 0.5 * np.linalg.norm(matrix, 2), 1e-3)
    with pytest.raises(ValueError, match="`y` must hold finite numbers"):
        cert.certify_regression(model, x, np.zeros(6), epsilon=0.5)


def test_a_critic_trained_on_the_gap_stays_below_the_exact_distance():
    keras.utils.set_random_seed(0)
    first, second = normal(40, 3), 2 * normal(40, 3, seed=1) + 1
    costs = cdist(first, second)
    exact = costs[linear_sum_assignment(costs)].mean()
    critic = klc.models.LipMLP(2, width=16, input_shape=(3,), std=0.1)
    critic.compile(keras.optimizers.Adam(0.03), klc.losses.KR())
    for _ in range(150):
        critic.train_on_batch(np.r_[first, second], np.repeat([1, -1], 40))
    assert 0.9 * exact < cert.wasserstein_lower_bound(critic, first, second) <= exact


def test_a_linear_critic_finds_a_shift_exactly():
    critic, x = model_of((3,), layers.Dense(1)), normal(9, 3)
    shift = 2 * array(critic.weights[0]).T / np.linalg.norm(array(critic.weights[0]))
    assert 1.999 < cert.wasserstein_lower_bound(critic, x, np.r_[x, x] + shift) <= 2


@pytest.mark.parametrize(
    "job",
    [
        lambda model, x: cert.certify_regression(model, x, epsilon=1),
        lambda model, x: cert.calibrate(model, x, np.zeros(9), epsilon=1),
        lambda model, x: cert.wasserstein_lower_bound(model, x, x),
    ],
)
def test_a_model_without_a_bound_is_refused(job):
    model = model_of((2,), layers.Activation("exponential"), layers.Dense(1))
    with pytest.raises(cert.NoBoundError):
        job(model, normal(9, 2))


@pytest.mark.parametrize("kind", ["rescaling", "normalization"])
def test_columns_of_unlike_units_keep_their_radii(kind):
    mean, std = np.array([4e3, 0.01, -50]), np.array([500, 1e-3, 0.01])
    first = layers.Normalization(mean=mean, variance=std**2)
    if kind == "rescaling":
        first = layers.Rescaling((1 / std).tolist(), (-mean / std).tolist())
    model, z = model_of((3,), first, layers.Dense(8, "relu"), layers.Dense(1)), normal(64, 3)
    x = mean + std * z.astype(float)
    inner, _, outer, _ = (array(weight).astype(float) for weight in model.trainable_weights)
    exact = np.maximum(z @ inner, 0) @ outer
    found = klc.certify(model, x)
    errors = np.abs(array(model(x.astype("float32"))) - exact)
    assert 0 < 2 * 2**0.5 * errors.max() <= found.rounding_allowance < 0.2
    assert (found.radii * found.lipschitz_bound > np.abs(exact[:, 0]) * 0.99 - 0.2).all()
    # With the wrong sign of the offset, the mirror image would get the small allowance.
    assert klc.certify(model, -x).rounding_allowance > 1.5 * found.rounding_allowance
