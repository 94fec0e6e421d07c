"""What `certify` gives a method that refines, and what it makes of the result."""

import math

import keras
import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv.certification import Certifier
from keras_lipconv.certification.methods import METHODS
from keras_lipconv.certification.walk import Walk
from keras_lipconv.data.images import units
from keras_lipconv.utils import progress
from tests import stand_in
from tests.oracles import model_of

X = stand_in.rows_at([0.1, 0.2, 0.3])


@pytest.fixture
def calls(monkeypatch):
    return stand_in.doubling(monkeypatch)


@pytest.fixture(scope="module")
def identity():
    return model_of((2,), layers.Identity())


def test_only_right_samples_are_refined_and_the_model_is_walked_once(identity, calls, monkeypatch):
    walks = []
    walk = Walk.__init__
    monkeypatch.setattr(Walk, "__init__", lambda *args: walks.append(walk(*args)))
    plain = klc.certify(identity, X, [0, 1, 0])
    for_global = len(walks)

    found = klc.certify(identity, X, [0, 1, 0], method="local")

    assert len(walks) == 2 * for_global
    np.testing.assert_allclose(found.radii, [0.2, 0, 0.6], atol=1e-5)
    np.testing.assert_array_equal(found.global_radii, plain.radii)
    np.testing.assert_array_equal(found.unrefined().radii, plain.global_radii)
    assert (found.method, found.unrefined().method, plain.method) == ("local", "global", "global")
    (call,) = calls
    assert call.inputs.tolist() == X[[0, 2]].tolist() and np.isposinf(call.enough).all()


def test_work_ends_at_enough(identity, calls):
    certifier = Certifier(identity, method="local")
    found = certifier.up_to(np.array([-1, 0.25, 0.25]), X, batch_size=2)
    np.testing.assert_allclose(found.radii, [0.1, 0.4, 0.3], atol=1e-5)
    assert [call.enough.tolist() for call in calls] == [[0.25]]
    for count in (2, 4):
        with pytest.raises(ValueError, match="one for each sample"):
            certifier.up_to(np.ones(count), X)


def test_a_search_that_fails_leaves_the_global_radius(identity, calls, monkeypatch):
    monkeypatch.setattr(METHODS["local"], "refined", lambda *_: np.array([np.nan, 0, 0.5]))
    found = klc.certify(identity, X, method="local")
    np.testing.assert_allclose(found.radii, [0.1, 0.2, 0.5], atol=1e-5)


def test_an_answer_that_16_bits_alter_is_not_refined(calls, monkeypatch):
    monkeypatch.setattr(METHODS["local"], "refined", lambda _, x, *rest: np.full(len(x), 9.0))
    model = model_of((2,), layers.Rescaling(1.0, dtype="mixed_float16"))
    x = np.float32([[1, 1.0001], [0, 1]])  # The first is a tie in 16 bits.
    found = klc.certify(model, x, method="local")
    assert found.predictions.tolist() == [0, 1] and found.radii.tolist() == [0, 9]


def test_the_box_holds_the_limits_as_given_and_as_the_model_rounds_them(identity, calls):
    box = (-math.inf, np.array([0.7, 0.1]))  # In float32, 0.7 is less and 0.1 is more.
    found = klc.certify(identity, np.float32([[0.5, 0.1]]), method="local", box=box)
    assert calls[0].box.low.tolist() == [-math.inf] * 2
    assert calls[0].box.high.tolist() == [0.7, float(np.float32(0.1))]
    assert found.box is box and found.unrefined().box is None


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((0, 0.3), "Sample 2 is outside `box`"),
        ((1, 0), "low nowhere above high"),
        ((0, math.nan), "without NaN"),
        ((0, np.ones(3)), r"broadcast to one sample, of shape \(2,\)"),
        ((0, None), "each a number or an array"),
        (1, r"must be \(low, high\)"),
    ],
)
def test_a_bad_box_is_refused(identity, calls, box, message):
    with pytest.raises(ValueError, match=message):
        klc.certify(identity, X, method="local", box=box, batch_size=2)


def test_a_box_needs_the_local_method(identity):
    with pytest.raises(ValueError, match='`box` needs `method="local"`'):
        klc.certify(identity, X, box=(0, 1))


def test_several_inputs_take_one_pair_or_one_each(calls):
    first, second = keras.Input((1,), name="b"), keras.Input((2,), name="a")
    model = keras.Model([first, second], layers.Concatenate()([first, second]))
    x = [X[:, :1] + 1, X]
    for box in ((0, 2), [(1, 2), (0, [3, 4])], {"a": (0, [3, 4]), "b": (1, 2)}):
        klc.predict(model, x, method="local", box=box)
    limits = [np.stack(call.box).tolist() for call in calls]
    assert limits == [[[0, 0, 0], [2, 2, 2]], *[[[1, 0, 0], [2, 3, 4]]] * 2]
    for box in (([0, 0], [2, 2]), [(0, 2)], {"a": (0, 2)}):
        with pytest.raises(ValueError, match="such a tuple for each input"):
            klc.predict(model, x, method="local", box=box)


def test_a_kept_bound_brings_no_other_method_or_box(calls):
    model = model_of((2,), layers.Identity())
    options = [{}, {"method": "local", "box": (0, 1)}, {}, {"method": "local"}]
    radii = [klc.predict(model, X, **each).radii[0] for each in options]
    np.testing.assert_allclose(radii, [0.1, 0.2, 0.1, 0.2], atol=1e-5)
    assert [call.box is None for call in calls] == [False, True]


def test_both_radii_convert_to_files_and_a_narrow_box_does_not(identity, calls):
    stretches = [units.Stretch(2.0, 0.02, 8)] * 3
    wide = klc.certify(identity, X, method="local", box=(0, 1))
    found = units.in_source_units(wide, stretches)
    np.testing.assert_allclose(found.radii, [0.09, 0.19, 0.29], atol=1e-5)
    np.testing.assert_allclose(found.global_radii, [0.04, 0.09, 0.14], atol=1e-5)
    np.testing.assert_allclose(units.input_radii(found.radii, stretches), wide.radii)
    narrow = klc.certify(identity, X, method="local", box=(0, 0.9))
    with pytest.raises(ValueError, match="must include all of 0 to 1"):
        units.in_source_units(narrow, stretches)


def test_only_long_local_work_has_a_bar(identity, calls, monkeypatch, capsys):
    monkeypatch.setattr(progress, "is_watched", lambda: True)
    monkeypatch.setattr(progress, "LONG", 1e9)
    klc.certify(identity, X, method="local")
    monkeypatch.setattr(progress, "LONG", 0)
    klc.certify(identity, X)
    assert not capsys.readouterr().out
    klc.certify(identity, X, method="local")
    assert "Certifying   0% |" in capsys.readouterr().out
    klc.certify(identity, iter([X]), method="local")
    assert "Certifying 0 done" in capsys.readouterr().out
