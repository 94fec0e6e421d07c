"""`train` and `tune` with a teacher, unlabelled samples, soft labels and weights."""

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import keras_lipconv as klc
from keras_lipconv.training import fit
from keras_lipconv.training.run_folder import RunFolder
from tests import commands

pytestmark = pytest.mark.usefixtures("blank_plots")
SMALL = {"width": 16, "variant": "baseline", "recipe": "certified", "verbose": False}


class Stopped(Exception):
    pass


class Teacher:
    """Knows the digits, remembers what it is shown, and stops after `most` samples."""

    def __init__(self, x, y, most=np.inf):
        self._model = LogisticRegression(tol=0.01).fit(x.reshape(len(x), -1) / 255, y)
        self._most = most
        self.shown = []

    def __call__(self, batch):
        if len(self.shown) + len(batch) > self._most:
            raise Stopped
        self.shown += [sample.tobytes() for sample in batch]
        return self._model.predict_proba(batch.reshape(len(batch), -1))


def few_labels(digits):
    """Return one labelled image of each class, and a test set."""
    x, y = digits
    first = np.concatenate([np.flatnonzero(y[:300] == label)[:1] for label in range(10)])
    return (x[first], y[first]), (x[300:], y[300:])


def test_a_run_learns_from_its_teacher_and_resumes_without_it(digits, tmp_path, monkeypatch):
    x, y = digits

    def train(teacher, out):
        options = {"epochs": 12, "batch_size": 16, "teacher_views": 4, "augment": "none", **SMALL}
        data = few_labels(digits)
        return klc.train("mlp-3", data, teacher=teacher, unlabeled=x, out=out, **options)

    teacher = Teacher(x[:300], y[:300])
    run = train(teacher, None)
    assert run.metrics["test"]["accuracy"] > 0.75
    assert not {(image / np.float32(255)).tobytes() for image in x[300:]} & set(teacher.shown)
    assert run.model.evaluate(x[300:, ..., None] / 255, y[300:], verbose=0)[1] == pytest.approx(
        run.metrics["test"]["accuracy"]
    )

    with pytest.raises(Stopped):
        train(Teacher(x[:300], y[:300], most=700), tmp_path)
    save = RunFolder.save_checkpoint

    def save_and_stop(*args):
        save(*args)
        raise Stopped

    second = Teacher(x[:300], y[:300])
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save_checkpoint", save_and_stop)
        with pytest.raises(Stopped):
            train(second, tmp_path)
    assert len(second.shown) == 2 * 300  # The other two views were stored.
    with pytest.raises(ValueError, match="different `teacher`"):
        train(lambda batch: batch, tmp_path)
    resumed = train(Teacher(x[:300], y[:300], most=0), tmp_path)
    for ours, theirs in zip(resumed.model.get_weights(), run.model.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)

    record = commands.read(tmp_path / "metrics.json")["teacher"]
    assert (record["labelled"], record["model_labelled"], record["left_out"]) == (10, 290, 100)
    for text in (str(resumed), (tmp_path / "report.html").read_text()):
        assert f"the function Teacher, right on {record['accuracy']:.1%} of 10 training" in text
        assert "290 model-labelled images" in text
    assert len(klc.data.load_for_model((x, y), resumed.model).test) == 100


def test_a_catalogue_teacher_is_trained_on_the_training_split_alone(digits, monkeypatch):
    plans = []

    def stop(model, plan, *_):
        plans.append(plan)
        raise Stopped

    monkeypatch.setattr(fit, "fit", stop)
    data = klc.data.load(digits, validation=0.2)
    unlabelled = np.random.default_rng(0).random((5, 8, 8))
    with pytest.raises(Stopped):
        klc.train("mlp-3", data, teacher="mlp-4", unlabeled=unlabelled, teacher_epochs=7, **SMALL)
    (plan,) = plans
    assert (plan.model_name, plan.epochs, plan.course) == ("mlp-4", 7, None)
    assert plan.data.splits == {"train": data.train}


def blobs(count, seed):
    y = np.arange(count) % 2
    return np.random.default_rng(seed).normal(size=(count, 3)) + 3 * y[:, None], y


def linear(outputs=2, loss=None, activation=None):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(outputs, activation)])
    if loss:
        model.compile(keras.optimizers.Adam(0.1), loss)
    return model


def test_weighted_soft_labels_are_learnt_as_their_weighted_mean():
    x = np.random.default_rng(0).normal(size=(200, 3)) / 100
    soft = np.tile([[0.9, 0.1], [0.3, 0.7]], (100, 1))
    weights = np.tile([1.0, 3.0], 100)
    model = linear(2, "categorical_crossentropy", "softmax")
    data = ((x, soft, weights), blobs(10, 1))
    run = klc.train(model, data, epochs=40, batch_size=200, dims=0, verbose=False)
    np.testing.assert_allclose(np.mean(run.model(x), axis=0), [0.45, 0.55], atol=0.02)


def test_a_search_on_rows_labels_once_with_a_default_teacher(tmp_path, monkeypatch):
    def build(hp):
        hp.Choice("unused", [1, 2, 3])
        return linear(2, keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def tune(trials):
        options = {"epochs": 4, "batch_size": 16, "dims": 0, "verbose": False, "out": tmp_path}
        return klc.tune(build, blobs(300, 0), unlabeled=blobs(200, 1)[0], trials=trials, **options)

    assert tune(1).metrics["test"]["accuracy"] > 0.8
    monkeypatch.setattr("sklearn.ensemble.ExtraTreesClassifier", None)
    run = tune(2)
    assert len(run.trials) == 2
    assert "extra trees" in run.metrics["teacher"]["name"]
    assert "200 model-labelled rows" in (tmp_path / "report.html").read_text()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("outputs", "activation", "options"),
    [
        (1, None, {}),
        (1, "sigmoid", {"loss": "cross_entropy"}),
        (2, "softmax", {"loss": "cross_entropy"}),
        (2, "softmax", {}),
        (2, None, {"loss": "hkr"}),
        (2, None, {"loss": "epsilon_margin"}),
    ],
)
def test_every_loss_and_ending_learns_from_a_teacher(outputs, activation, options):
    options = {"epochs": 10, "batch_size": 16, "learning_rate": 0.2, "dims": 0, **options}
    run = klc.train(
        linear(outputs, activation=activation),
        (blobs(10, 0), blobs(100, 1)),
        teacher=lambda x: x.sum(1) - 4.5,
        unlabeled=blobs(200, 2)[0],
        verbose=False,
        **options,
    )
    assert run.metrics["test"]["accuracy"] > 0.85


@pytest.mark.exhaustive
def test_signals_get_an_ordinary_network_as_their_teacher():
    def waves(count, seed):
        y = np.arange(count) % 2
        phases = np.random.default_rng(seed).uniform(0, 6, (count, 1))
        return np.sin(np.arange(32) * (0.3 + y[:, None]) + phases), y

    data = (waves(20, 0), waves(40, 1))
    options = {"epochs": 8, "batch_size": 16, "teacher_epochs": 40, "width": 4, "verbose": False}
    run = klc.train(None, data, unlabeled=waves(200, 2)[0], **options)
    assert "ordinary network" in run.teacher["name"]
    assert run.metrics["test"]["accuracy"] > 0.9


@pytest.mark.exhaustive
def test_workers_share_a_stored_teachers_labels_and_the_winner_is_retrained(trained, tmp_path):
    np.save(tmp_path / "more.npy", np.random.default_rng(0).random((50, 8, 8)))
    teacher = trained.folder / "model.keras"
    words = ["tune", "--model", "mlp-3", "--width", "4", "--epochs", "2", "--method", "global"]
    words += ["--teacher", teacher, "--unlabeled", tmp_path / "more.npy", "--teacher-share", "1"]
    words += ["--trials", "2", "--workers", "1", "--retrain", "1", "--out", tmp_path / "search"]
    with commands.started(*words) as process:
        out, _ = commands.finished(process)
    assert f"--teacher {teacher}" in out
    assert "--teacher-share 1" in out
    record = commands.read(tmp_path / "search/retrained/metrics.json")["teacher"]
    assert (record["labelled"], record["model_labelled"]) == (1438, 50)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"teacher": "resnut"}, "`teacher` must be a .keras file, pretrained, or one of"),
        ({"teacher": "missing.keras"}, "no model file missing.keras"),
        ({"teacher": 3}, "Received: a int"),
        ({"unlabeled": "missing"}, "no file or folder missing"),
        ({"teacher_share": 0.5}, "left out without `teacher` or `unlabeled`"),
        ({"teacher": np.sum, "teacher_share": 2}, "from 0 to 1"),
        ({"teacher": np.sum, "teacher_epochs": 2}, "`teacher_epochs` must be left out"),
    ],
)
def test_a_mistake_shows_before_the_data_are_read(options, cause):
    with pytest.raises(ValueError, match=cause):
        klc.train("mlp-3", "no such data", **options)


def test_a_bad_teacher_stops_the_run_and_leaves_its_folder_free(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "fit", None)
    with pytest.raises(ValueError, match="no better than chance"):
        klc.train("mlp-3", digits, teacher=lambda x: np.ones((len(x), 10)), out=tmp_path, **SMALL)
    assert not RunFolder(tmp_path).is_begun()


def test_a_teacher_in_the_runs_own_folder_is_not_overwritten(tmp_path):
    linear().save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="would be lost"):
        klc.train(None, "digits", teacher=tmp_path / "model.keras", out=tmp_path, overwrite=True)


def test_an_unlabelled_folder_among_the_classes_is_refused(digits, tmp_path):
    for number, image in enumerate(digits[0][:30]):
        folder = tmp_path / ("a", "b", "more")[number % 3]
        folder.mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    with pytest.raises(ValueError, match="read as the class 'more'"):
        klc.train("mlp-3", tmp_path, unlabeled=tmp_path / "more", **SMALL)
