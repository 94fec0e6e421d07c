"""Matching a teacher to the data, and the plan of a run that has one."""

import dataclasses

import keras
import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import keras_lipconv as klc
from keras_lipconv.data.teaching.extra import Extra
from keras_lipconv.models.backbones import repository
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.plan import Plan
from keras_lipconv.training.teaching import exam, keras_models, soft_targets, teachers
from keras_lipconv.training.teaching.base import Ready
from keras_lipconv.training.teaching.course import Course
from keras_lipconv.training.teaching.learners import Learning
from keras_lipconv.training.teaching.options import TeacherOptions

NAMES = tuple("abcdefghij")


@pytest.fixture(scope="module")
def data():
    return klc.data.load("digits", validation=0.1)


@pytest.fixture(scope="module")
def fitted(data):
    x, y = data.train.arrays()
    return LogisticRegression(max_iter=30, tol=0.01).fit(x.reshape(len(x), -1), y)


@pytest.fixture(scope="module")
def logits(fitted):
    return lambda x: fitted.decision_function(x.reshape(len(x), -1))


def answers(teacher, data):
    """Return the exam's result, and the matched teacher's classes for the test images."""
    result = exam.sit(teacher, data)
    return result, result.matching.logits(teacher, data.test.arrays()[0]).argmax(1)


def expected(logits, data):
    return logits(data.test.arrays()[0]).argmax(1)


def test_logits_and_probabilities_give_the_same_labels_and_true_scores(data, logits):
    x, y = data.validation.arrays()
    found = []
    for answer in (logits, lambda x: special.softmax(logits(x), axis=1)):
        result = exam.sit(Ready(answer), data)
        found.append(result.matching.logits(Ready(answer), x))
        score = {"accuracy": np.mean(logits(x).argmax(1) == y), "count": len(y)}
        assert result.scores["validation"] == score
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_timid_teacher_is_sharpened_and_a_sure_one_is_left(data, logits):
    timid = Ready(lambda x: logits(x) / 100)
    matched = exam.sit(timid, data).matching.logits(timid, data.train.arrays()[0])
    assert special.softmax(matched, axis=1).max(1).mean() == pytest.approx(0.9, abs=0.02)
    assert exam.sit(Ready(lambda x: 9 * logits(x)), data).matching.sharpening == 1


def test_classes_are_matched_by_name_among_more(data, logits):
    def answer(x):
        return np.hstack([np.full((len(x), 1), 99.0), logits(x)[:, ::-1]])

    teacher = Ready(answer, ["other", *(name.upper() for name in reversed(NAMES))])
    _, classes = answers(teacher, dataclasses.replace(data, class_names=NAMES))
    np.testing.assert_array_equal(classes, expected(logits, data))


@pytest.mark.parametrize("order", [np.roll(np.arange(10), 3), [1, 0, *range(2, 10)]])
def test_another_order_without_names_is_found_from_the_labels(data, logits, order):
    result, classes = answers(Ready(lambda x: logits(x)[:, order]), data)
    np.testing.assert_array_equal(classes, expected(logits, data))
    assert "another order" in result.notes[0]


@pytest.mark.parametrize("squash", [lambda z: z, special.expit], ids=["logit", "probability"])
def test_one_output_serves_for_two_classes(squash):
    x = np.linspace(-3, 3, 40)[:, None] * [1, 1]
    data = klc.data.load((x, x[:, 0] > 0), dims=0)
    teacher = Ready(lambda x: squash(9 * x[:, 0]))
    matched = exam.sit(teacher, data).matching.logits(teacher, np.array([[0.1, 0]]))
    np.testing.assert_allclose(matched, [[-0.9, 0]], atol=1e-6)


def test_guessing_is_refused_whatever_the_seed_or_the_balance(data):
    few = dataclasses.replace(data, splits={"train": data.train.sample(40)})
    passed = 0
    for seed in range(100):
        random = np.random.default_rng(seed)
        try:
            exam.sit(Ready(lambda x, random=random: random.normal(size=(len(x), 10))), few)
        except ValueError as error:
            assert "no better than chance" in str(error)
        else:
            passed += 1
    assert passed <= 3
    lopsided = klc.data.load((np.arange(200.0)[:, None], np.arange(200) < 10), dims=0)
    with pytest.raises(ValueError, match="no better than chance"):
        exam.sit(Ready(lambda x: np.tile([1.0, 0.0], (len(x), 1))), lopsided)


@pytest.mark.parametrize(
    ("teacher", "cause"),
    [
        (Ready(lambda x: np.ones((len(x), 7))), "10 classes and the teacher has 7"),
        (Ready(lambda x: np.ones((len(x), 10)), [*NAMES[:9], "z"]), "lacks the class 'j'"),
        (Ready(lambda x: np.full((len(x), 10), np.nan)), "NaN"),
        (Ready(lambda x: np.ones((1, 10))), r"shape \(1, 10\) for 128 samples"),
        (Ready(lambda x: {"logits": x}), "Received: a dict"),
    ],
    ids=["count", "name", "nan", "rows", "dict"],
)
def test_what_cannot_be_matched_is_refused_with_the_cause(data, teacher, cause):
    with pytest.raises(ValueError, match=cause):
        exam.sit(teacher, dataclasses.replace(data, class_names=NAMES))


def test_a_model_gets_its_own_size_channels_and_range(data, fitted, logits):
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.AveragePooling2D(4),
            keras.layers.Flatten(),
            keras.layers.Dense(10, "softmax"),
        ]
    )
    model.set_weights([np.repeat(fitted.coef_.T, 3, axis=0) / 3 / 255, fitted.intercept_])
    result, classes = answers(keras_models.ready(model, data), data)
    assert result.matching.white == 255
    assert np.mean(classes == expected(logits, data)) > 0.9  # Resizing blurs a little.


def test_a_model_of_rows_gets_its_columns_by_name(data):
    rows = klc.data.load((np.arange(60.0).reshape(20, 3), np.arange(20) % 2), dims=0)
    rows = dataclasses.replace(rows, columns=("a", "b", "c"))
    info = klc.layers.DataInfo(["0", "1"], columns=["c", "a"])
    model = keras.Sequential([keras.Input((2,)), info])
    answer = keras_models.ready(model, rows).answer(np.array([[1.0, 2, 3]], "float32"))
    np.testing.assert_array_equal(answer, [[3, 1]])
    with pytest.raises(ValueError, match="needs the column 'c'"):
        keras_models.ready(model, dataclasses.replace(rows, columns=("a", "b", "d")))
    with pytest.raises(ValueError, match=r"takes samples of shape \(2,\)"):
        keras_models.ready(model, data)


def test_a_teacher_that_knows_the_test_samples_is_refused(data, logits):
    teacher = Ready(logits, trained_on=data.test.keys[:7])
    with pytest.raises(ValueError, match="trained on 7 of the test images"):
        exam.sit(teacher, data)


def course(answer, unlabelled=None, **options):
    return Course(teachers.Function(answer), unlabelled, TeacherOptions(**options))


@pytest.mark.parametrize(
    ("each", "options", "views"),
    [
        (1e-6, {}, 20),
        (0.01, {}, 8),
        (0.04, {}, 1),
        (0.04, {"teacher_views": 3}, 3),
    ],
)
def test_a_slow_teacher_labels_fewer_views(
    data, logits, monkeypatch, tmp_path, each, options, views
):
    sit = exam.sit
    monkeypatch.setattr(exam, "sit", lambda *args: dataclasses.replace(sit(*args), seconds=each))
    config = TrainConfig("mlp-3", epochs=20, augment="none")
    plan = Plan.of(config, data, course=course(logits, **options)).with_labels(tmp_path)
    assert plan.taught.lessons.logits.shape == (views, 1295, 10)


@pytest.mark.parametrize(("count", "epochs"), [(2_000, 39), (20_000, 10), (200_000, 3)])
def test_an_epoch_covers_the_unlabelled_samples_and_many_need_fewer(data, logits, count, epochs):
    many = Extra(data.train.subset(np.arange(count) % 1000))
    plan = Plan.of(TrainConfig("lipconvnet-5"), data, course=course(logits, many))
    assert plan.steps_per_epoch == -(-(count + 1295) // 128)
    assert plan.epochs == epochs


def test_soft_targets_ask_for_a_margin_in_step_with_their_sureness():
    loss = soft_targets.for_rows(klc.losses.OffsetCrossEntropy(offset=0.5, temperature=0.25))
    margins = np.linspace(-1, 2, 301, dtype="float32")
    logits = keras.ops.convert_to_tensor(np.stack([margins, 0 * margins], 1))
    for p in (0.5, 0.7, 0.95):
        targets = keras.ops.convert_to_tensor(np.tile(np.float32([p, 1 - p]), (301, 1)))
        best = margins[keras.ops.convert_to_numpy(loss.call(targets, logits)).argmin()]
        assert best == pytest.approx(0.5 * (2 * p - 1) + 0.25 * special.logit(p), abs=0.011)


def test_the_default_teacher_suits_the_data_and_what_is_installed(data, monkeypatch):
    monkeypatch.setattr(repository, "is_installed", lambda: True)
    signals = klc.data.load((np.random.default_rng(0).random((10, 16)), np.arange(10) % 2), dims=1)
    assert "resnet18" in teachers.default_for(data, Learning(None, 0)).name
    assert "ordinary network" in teachers.default_for(signals, Learning(None, 0)).name
    monkeypatch.setattr(repository, "is_installed", lambda: False)
    assert "ordinary network" in teachers.default_for(data, Learning(None, 0)).name


@pytest.mark.parametrize("asked", [{"teacher": "mlp-3"}, {"unlabeled": np.zeros((4, 8, 8, 1))}])
def test_a_teacher_that_is_trained_first_follows_the_choice_of_xla(asked, monkeypatch):
    def stop(model, *args):
        raise InterruptedError(model.jit_compile)

    monkeypatch.setattr("keras_lipconv.training.fit.fit", stop)
    monkeypatch.setattr(repository, "is_installed", lambda: False)
    with pytest.raises(InterruptedError, match="True"):
        klc.train("lipmlp", "digits", xla=True, verbose=False, **asked)
