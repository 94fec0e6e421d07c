import math
import pickle

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import callbacks, losses, metrics
from tests.oracles import array, model_of, normal, tensorflow_only

LOGITS = normal(16, 4)
LABELS = np.r_[LOGITS[:12].argmax(1), LOGITS[12:].argmin(1)]
MARGINS = np.array(
    [row[y] - np.delete(row, y).max() for row, y in zip(LOGITS, LABELS, strict=True)]
)
any_labels = pytest.mark.parametrize("y", [LABELS, LABELS[:, None], np.eye(4)[LABELS]])


@any_labels
def test_metrics(y):
    radii = np.maximum(MARGINS, 0) / (math.sqrt(2) * 2)
    assert float(metrics.MeanRadius(2.0)(y, LOGITS)) == pytest.approx(radii.mean(), rel=1e-5)
    assert float(metrics.CertifiedAccuracy(0.2, 2.0)(y, LOGITS)) == np.mean(radii > 0.2)


def test_one_logit_has_radius_f_over_l():
    radius = metrics.MeanRadius(2.0)(np.array([0, 1, 1]), np.array([[-3.0], [1.0], [-1.0]]))
    assert float(radius) == pytest.approx((1.5 + 0.5 + 0) / 3)


def test_void_pixels_and_weights():
    logits, masks = (
        np.array([[[2.0], [-1.0], [9.0]], [[4.0], [4.0], [4.0]]]),
        [[1, 1, 255], [1] * 3],
    )
    metric = metrics.MeanRadius(1.0, ignore_class=255)
    assert float(metric(np.array(masks), logits, np.array([3.0, 1.0]))) == pytest.approx(18 / 9)


def test_metrics_assume_no_bound():
    assert math.isnan(metrics.CertifiedAccuracy()(LABELS, LOGITS))


def test_callbacks_use_the_bound_of_the_trained_weights():
    model = model_of((4,), keras.layers.Dense(4))
    tracked = [metrics.MeanRadius(name="radius")]
    model.compile(keras.optimizers.Adam(0.3), losses.OffsetCrossEntropy(), metrics=tracked)
    hooks = [callbacks.TrackBound(tracked), callbacks.Certify(LOGITS, LABELS, epsilon=0.1)]
    data = (LOGITS, LABELS)
    history = model.fit(*data, validation_data=data, epochs=3, callbacks=hooks, verbose=0).history
    bound = np.linalg.norm(array(model.layers[0].kernel), 2)
    assert history["lipschitz_bound"][-1] == pytest.approx(bound)
    expected = klc.certify(model, *data).radii.mean()
    assert history["val_radius"][-1] == pytest.approx(expected, rel=1e-5)
    assert history["val_certified_accuracy"][-1] == klc.certify(model, *data).certified_accuracy(
        0.1
    )
    assert math.isnan(model.evaluate(*data, verbose=0)[1])  # No stale bound is left behind.


@pytest.mark.parametrize("logits", [LOGITS[:, :1], LOGITS[:, :2]])
@pytest.mark.parametrize(
    "score",
    [
        lambda y, logits: metrics.MeanRadius(1.0)(y, logits),
        lambda y, x: klc.certify(model_of(x.shape[1:], keras.layers.Identity()), x, y).radii.mean(),
    ],
)
def test_labels_of_minus_one_and_one(logits, score):
    y = LABELS % 2
    expected = float(score(y, logits))
    assert expected > 0
    assert float(score(2 * y - 1, logits)) == float(score(2 * np.eye(2)[y] - 1, logits)) == expected


def averaging_model(metric):
    model = model_of((4,), keras.layers.Dense(4))
    optimizer = keras.optimizers.Adam(0.3, use_ema=True, ema_momentum=0.9)
    model.compile(optimizer, losses.OffsetCrossEntropy(), metrics=[metric])
    return model


@pytest.mark.parametrize("on_epoch", [False, True])
@pytest.mark.parametrize("place", [0, 2, None])
@pytest.mark.sampled(2, cover=[])
def test_callbacks_log_the_averaged_weights_in_any_order(place, on_epoch):
    data, metric = (LOGITS, LABELS), metrics.MeanRadius(name="radius")
    options = {"batch_size": 4, "shuffle": False, "validation_data": data, "verbose": 0}
    hooks = [callbacks.TrackBound([metric]), callbacks.Certify(*data)]
    if place is not None:
        hooks.insert(place, keras.callbacks.SwapEMAWeights(on_epoch))
    model = averaging_model(metric)
    start = model.get_weights()
    history = model.fit(*data, epochs=2, callbacks=hooks, **options).history
    for epochs in (1, 2):  # What `fit` gives, undisturbed, after that many epochs.
        plain = averaging_model(metrics.MeanRadius())
        plain.set_weights(start)
        plain.fit(*data, epochs=epochs, **options)
        certificate = klc.certify(plain, *data)
        logged = {name: values[epochs - 1] for name, values in history.items()}
        assert logged["lipschitz_bound"] == pytest.approx(certificate.lipschitz_bound, rel=1e-4)
        assert logged["val_mean_radius"] == pytest.approx(certificate.radii.mean(), rel=1e-4)
        if place is not None:
            assert logged["val_radius"] == pytest.approx(certificate.radii.mean(), rel=1e-4)


def sigmoid_model():
    return model_of((1,), keras.layers.Dense(1, "sigmoid", kernel_initializer="ones"))


def evaluated(model, metric, x, y, **options):
    model.compile(loss=losses.OffsetCrossEntropy(), metrics=[metric])
    return model.evaluate(np.array(x, "float32"), np.array(y), verbose=0, **options)[1]


@pytest.mark.parametrize(("label", "expected"), [(1, 0.0), (0, 1.0)])
def test_a_probability_is_read_as_certify_reads_it(label, expected):
    model, x, y = sigmoid_model(), np.array([[-0.5], [-1.0]]), np.full(2, label)
    metric = metrics.CertifiedAccuracy(0.1, klc.lipschitz_bound(model))
    assert float(metric(y, model(x))) == expected
    metric.reset_state()
    assert evaluated(model, metric, x, y) == expected


def test_the_metrics_take_a_threshold():
    metric = metrics.MeanRadius(threshold=1 / (1 + math.exp(-2)))
    radius = evaluated(sigmoid_model(), metric, [[1.5]], [0], callbacks=[callbacks.TrackBound()])
    assert radius == pytest.approx(0.5, abs=1e-4)
    assert metrics.MeanRadius.from_config(metric.get_config()).threshold == metric.threshold


def test_an_output_that_may_be_no_logit_needs_a_threshold():
    model = model_of((4,), keras.layers.Dense(1, "relu", name="it"))
    with pytest.raises(ValueError, match=r"comes from 'it'.*Pass `threshold`"):
        evaluated(model, metrics.MeanRadius(), LOGITS, LABELS % 2, callbacks=callbacks.TrackBound())


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize("measured", [False, True])
def test_no_figure_comes_from_a_bound_that_the_weights_have_outgrown(measured, eagerly):
    model = model_of((1,), keras.layers.Dense(2))
    model.set_weights([np.array([[0.01, -0.01]]), np.zeros(2)])
    x, y = np.array([[1.0], [-1.0]], "float32"), np.array([0, 1])
    bound = klc.lipschitz_bound(model)
    tracked = [metrics.CertifiedAccuracy(5.0, bound if measured else float(bound), name="at_5")]
    tracked.append(metrics.MeanRadius(bound if measured else float(bound), name="radius"))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.5), loss, metrics=tracked, run_eagerly=eagerly)
    history = model.fit(x, y, epochs=3, validation_data=(x, y), verbose=0).history
    assert np.isnan([history["at_5"], history["radius"]]).all()
    if measured:
        assert history["val_at_5"] == [0, 0, 0]
        assert history["val_radius"] == pytest.approx([1, 1, 1], abs=1e-4)
        by_hand = metrics.MeanRadius(bound)(y, model(x))
        assert float(by_hand) == pytest.approx(1, abs=1e-4)
    else:
        assert np.isnan([history["val_at_5"], history["val_radius"]]).all()
    assert np.isnan(model.test_on_batch(x, y)[1:]).all()


def test_the_bound_of_a_subclass_is_for_the_shape_of_the_data():
    class Summed(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = keras.layers.Dense(2, kernel_initializer="identity")

        def call(self, x):
            return self.head(keras.ops.sum(x, 1))

    model, x = Summed(), np.tile([1.0, 0.0], (2, 64, 1))
    model(np.zeros((1, 4, 2), "float32"))
    expected = pytest.approx(64 / math.sqrt(2 * 64), rel=1e-4)
    hooks = [callbacks.TrackBound()]
    assert evaluated(model, metrics.MeanRadius(), x, [0, 0], callbacks=hooks) == expected
    assert evaluated(model, metrics.MeanRadius(klc.lipschitz_bound(model)), x, [0, 0]) == expected
    with pytest.raises(ValueError, match="depends on the shape"):
        model.evaluate(((x, np.zeros(2)) for _ in range(2)), verbose=0)


def smooth_model():
    model = model_of((4,), keras.layers.Dense(12, "softplus"), keras.layers.Dense(4))
    model.set_weights([normal(*weight.shape, seed=i) for i, weight in enumerate(model.weights)])
    return model


class Halves(keras.utils.PyDataset):
    def __init__(self, *arrays):
        super().__init__()
        self.arrays = arrays

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return tuple(part[8 * index : 8 * index + 8] for part in self.arrays)


@pytest.mark.parametrize("steps", [None, 1])
@pytest.mark.parametrize("form", ["arrays", "PyDataset", "tf.data"])
@pytest.mark.sampled(3)
def test_an_evaluation_reports_the_radii_of_certify(form, steps):
    model, x, weights = smooth_model(), LOGITS, np.arange(16, dtype="float32")
    y = array(model(x)).argmax(1)
    y[::4] = (y[::4] + 1) % 4
    radii = klc.certify(model, x, y).radii
    assert radii.mean() > 1.5 * float(metrics.MeanRadius(klc.lipschitz_bound(model))(y, model(x)))
    y[1] = 255
    data = {"x": x, "y": y, "sample_weight": weights, "batch_size": 8}
    if form == "PyDataset":
        data = {"x": Halves(x, y, weights)}
    elif form == "tf.data":
        tf = pytest.importorskip("tensorflow")
        data = {"x": tf.data.Dataset.from_tensor_slices((x, y, weights)).batch(8)}
    epsilon = float(np.quantile(radii, 0.6, method="midpoint")) * 0.999
    model.compile(
        loss=losses.OffsetCrossEntropy(ignore_class=255),
        metrics=[metrics.CertifiedAccuracy(epsilon, ignore_class=255)],
        weighted_metrics=[metrics.MeanRadius(ignore_class=255)],
    )
    _, accuracy, radius = model.evaluate(
        **data, steps=steps, callbacks=[callbacks.TrackBound()], verbose=0
    )
    counted = np.delete(np.arange(8 if steps else 16), 1)
    assert accuracy == pytest.approx(np.mean(radii[counted] > epsilon))
    assert radius == pytest.approx(np.average(radii[counted], weights=weights[counted]), rel=1e-5)
    assert np.isnan(model.test_on_batch(x, y)[1:]).all()


def test_named_inputs_and_a_missing_last_axis_are_read_as_keras_reads_them():
    inputs = {"b": keras.Input((1,), name="b"), "a": keras.Input((3,), name="a")}
    model = keras.Model(inputs, smooth_model()(keras.layers.Concatenate()([*inputs.values()])))
    x = {"b": LOGITS[:, :1], "a": LOGITS[:, 1:]}
    y = array(model(x)).argmax(1)
    model.compile(loss=losses.OffsetCrossEntropy(), metrics=[metrics.MeanRadius()])
    flat = {**x, "b": LOGITS[:, 0]}
    _, radius = model.evaluate(flat, y, callbacks=[callbacks.TrackBound()], verbose=0)
    assert radius == pytest.approx(klc.certify(model, x, y).radii.mean(), rel=1e-5)


@pytest.mark.parametrize("cause", ["a generator", "its own metrics"])
def test_where_the_data_are_out_of_sight_the_outputs_give_the_radii(cause):
    class Halving(keras.Sequential):
        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            return super().compute_metrics(x, y, y_pred / 2, sample_weight)

    model = smooth_model()
    y = array(model(LOGITS)).argmax(1)
    expected = float(metrics.MeanRadius(klc.lipschitz_bound(model))(y, model(LOGITS)))
    data = {"x": ((LOGITS, y) for _ in range(2)), "steps": 2}
    if cause == "its own metrics":
        model = Halving([keras.Input((4,)), *model.layers])
        data = {"x": LOGITS, "y": y}
        expected /= 2
    model.compile(loss=losses.OffsetCrossEntropy(), metrics=[metrics.MeanRadius()])
    _, radius = model.evaluate(**data, callbacks=[callbacks.TrackBound()], verbose=0)
    assert radius == pytest.approx(expected, rel=1e-5)


def test_a_model_with_a_measured_metric_saves_and_its_bound_does_not(tmp_path):
    model = model_of((4,), keras.layers.Dense(4))
    bound = klc.lipschitz_bound(model)
    assert evaluated(model, metrics.MeanRadius(bound), LOGITS, LABELS) >= 0
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert math.isnan(loaded.evaluate(LOGITS, LABELS, verbose=0)[1])
    assert type(pickle.loads(pickle.dumps(bound))) is float


@tensorflow_only
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.slow
@pytest.mark.sampled(1, cover=[])
def test_callbacks_and_metrics_work_in_a_plain_search(shared, tmp_path):
    import keras_tuner
    import tensorflow as tf

    given = [metrics.MeanRadius(name="radius")]

    def build(hp):
        model = model_of((4,), keras.layers.Dense(4))
        optimizer = keras.optimizers.Adam(hp.Choice("rate", [0.1, 0.3]))
        own = given if shared else [metrics.MeanRadius(name="radius")]
        model.compile(optimizer, losses.OffsetCrossEntropy(), metrics=own)
        return model

    objective = keras_tuner.Objective("val_radius", "max")
    tuner = keras_tuner.GridSearch(build, objective, directory=tmp_path)
    data = tf.data.Dataset.from_tensor_slices((LOGITS, LABELS)).batch(4)
    hooks = [callbacks.TrackBound(given if shared else None), callbacks.Certify(data)]
    tuner.search(data, validation_data=data, callbacks=hooks, verbose=0)
    (best, _), (model,) = tuner.oracle.get_best_trials(2), tuner.get_best_models()
    assert best.score == pytest.approx(klc.certify(model, LOGITS, LABELS).radii.mean(), rel=1e-5)
    assert best.metrics.get_last_value("val_mean_radius") == pytest.approx(best.score, rel=1e-5)
