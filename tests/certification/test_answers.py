"""A certificate is about the answer that the user reads off `model.predict`."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from tests.oracles import array, model_of, normal


def sigmoids():
    return model_of((2,), layers.Dense(2, "sigmoid", kernel_initializer="identity"))


def test_a_multilabel_radius_is_that_of_the_nearest_label():
    certificate = klc.certify(sigmoids(), [[3.0, 0.1], [-0.5, 2.0]], task="multilabel")
    assert certificate.predictions.tolist() == [[1, 1], [0, 1]]
    assert certificate.runners_up.tolist() == [1, 0]
    assert certificate.radii == pytest.approx([0.1, 0.5], abs=1e-4)
    assert (certificate.radii < [0.1, 0.5]).all()


def test_the_labels_or_the_loss_tell_that_a_model_is_multilabel():
    model, x = sigmoids(), np.array([[3.0, 0.1], [3.0, 0.1]])
    certificate = klc.certify(model, x, np.array([[1, 1], [1, 0]]))
    assert certificate.radii == pytest.approx([0.1, 0], abs=1e-4) and certificate.accuracy == 0.5
    model.compile(loss="binary_crossentropy")
    assert klc.certify(model, x).radii == pytest.approx([0.1, 0.1], abs=1e-4)


@pytest.mark.parametrize("call", [klc.certify, klc.attacks.audit])
def test_several_sigmoids_with_no_hint_ask_for_the_task(call):
    with pytest.raises(ValueError, match='task="multilabel"'):
        call(sigmoids(), np.array([[3.0, 0.1]]))


def test_outputs_that_tie_once_rounded_have_no_radius():
    model, x = sigmoids(), np.array([[20.0, 30.0]], "float32")
    certificate = klc.certify(model, x, task="classification")
    assert certificate.predictions == model.predict(x, verbose=0).argmax(1) == 0
    assert certificate.radii == 0


@pytest.mark.parametrize(("units", "squash"), [(2, "softmax"), (1, "sigmoid")])
def test_a_lead_that_the_squash_rounds_away_has_no_radius(units, squash):
    model = model_of((units,), layers.Activation(squash))
    x = np.array([[0, 1e-9][-units:]], "float32")
    outputs = model.predict(x, verbose=0)
    assert (outputs == 0.5).all()
    certificate = klc.certify(model, x)
    assert certificate.predictions == 0 and certificate.radii == 0


def test_a_multilabel_radius_is_tight_under_attack():
    model, x = model_of((5,), layers.Dense(3, "sigmoid")), normal(20, 5)
    radii = klc.certify(model, x, task="multilabel").radii
    assert not len(klc.attacks.audit(model, x, task="multilabel").broken)
    assert len(klc.attacks.audit(model, x, 1.05 * radii, task="multilabel").broken) == 20


class TwoInputs(keras.Model):
    def __init__(self, head, keys):
        super().__init__()
        self.head, self.keys = head, keys

    def call(self, inputs):
        first, second = (inputs[key] for key in self.keys)
        return self.head(keras.ops.concatenate([first, keras.ops.reshape(second, (-1, 4))], 1))


def two_inputs(form):
    """Return a linear model of two inputs, its kernel, and samples as it takes them."""
    head, keys = layers.Dense(2, use_bias=False), ("z", "a") if "dict" in form else (0, 1)
    arrays = [normal(6, 3), normal(6, 2, 2, seed=1)]
    x = dict(zip(keys, arrays, strict=True)) if "dict" in form else arrays
    if "subclass" in form:
        model = TwoInputs(head, keys)
        model(x)
    else:
        first, second = keras.Input((3,), name="z"), keras.Input((2, 2), name="a")
        outputs = head(layers.Concatenate()([first, layers.Flatten()(second)]))
        inputs = {"z": first, "a": second} if form == "dict" else [first, second]
        model = keras.Model(inputs, outputs)
    return model, array(head.kernel), x, np.c_[arrays[0], arrays[1].reshape(6, 4)]


FORMS = ["list", "dict", "list given as a dict", "subclass", "subclass of a dict"]


@pytest.mark.parametrize("form", FORMS)
def test_several_inputs_have_one_radius(form):
    model, kernel, x, flat = two_inputs(form)
    normal_vector = kernel[:, 0] - kernel[:, 1]
    distances = np.abs(flat @ normal_vector) / np.linalg.norm(normal_vector)
    certificate = klc.certify(model, x, batch_size=4)
    assert (certificate.predictions == model.predict(x, verbose=0).argmax(1)).all()
    assert (certificate.radii <= distances).all() and certificate.input_size == 7
    np.testing.assert_allclose(certificate.radii, distances, atol=1e-4)


@pytest.mark.parametrize("form", ["list", "dict"])
def test_attacks_move_several_inputs_together(form):
    model, _, x, _ = two_inputs(form)
    certificate = klc.certify(model, x)
    found = klc.attacks.pgd_l2(model, x, None, 1.05 * certificate.radii, clip=None, restarts=1)
    assert (model.predict(found, verbose=0).argmax(1) != certificate.predictions).all()
    assert not len(klc.attacks.audit(model, x, restarts=1).broken)


def test_inputs_that_do_not_fit_are_named():
    model, _, x, _ = two_inputs("dict")
    with pytest.raises(ValueError, match=r"a dict with the keys \['a', 'z'\]"):
        klc.certify(model, x["a"])
    with pytest.raises(ValueError, match="same number of samples"):
        klc.certify(model, {"a": x["a"], "z": x["z"][:2]})


@pytest.mark.parametrize("one_hot", [False, True])
def test_an_ignored_class_is_left_out_of_masks_in_either_form(one_hot):
    model = model_of((1, 4, 2), layers.Identity())
    x, masks = np.tile([1.0, 0.0], (1, 1, 4, 1)), np.array([[[0, 0, 0, 1]]])
    masks = np.eye(2)[masks] if one_hot else masks
    assert (
        klc.certification.certify_segmentation(model, x, masks, 0.1, ignore_class=0).accuracy == 0
    )
