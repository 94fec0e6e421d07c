"""The inference model and the bound of models that take a list or a dict."""

import math

import keras
import numpy as np
import pytest
from keras import ops, tree

import keras_lipconv as klc
from tests.oracles import array, normal


def summed(long, short):
    """Its Jacobian is one row: a 1 for each value of `long`, and a 2 for each of `short`."""
    return ops.sum(long, 1, keepdims=True) + 2 * ops.sum(short, 1, keepdims=True)


class Subclassed(keras.Model):
    def call(self, inputs):
        if isinstance(inputs, dict):
            return summed(inputs["z"], inputs["a"])
        return summed(*inputs)


def functional(arrange):
    long = keras.Input((None,), name="z")
    short = keras.Input((None,), name="a")
    return keras.Model(arrange(long, short), summed(long, short))


def as_list(long, short):
    return [long, short]


def as_tuple(long, short):
    return long, short


def as_dict(long, short):
    return {"z": long, "a": short}


@pytest.mark.parametrize("arrange", [as_list, as_tuple, as_dict])
@pytest.mark.parametrize("subclassed", [False, True])
def test_one_shape_for_each_input(arrange, subclassed):
    model = Subclassed() if subclassed else functional(arrange)
    x = arrange(normal(4, 8), normal(4, 2))
    shapes = arrange((8,), (2,))
    assert klc.lipschitz_bound(model, shapes) == pytest.approx(math.sqrt(8 + 4 * 2), rel=1e-5)
    frozen = klc.to_inference_model(model, shapes, x=x)
    assert tree.map_structure(lambda tensor: tensor.shape[1:], frozen.input) == shapes
    np.testing.assert_allclose(array(frozen(x)), array(model(x)), atol=1e-5)


@pytest.mark.parametrize("arrange", [as_list, as_dict])
def test_a_subclass_has_the_shapes_of_its_first_call_or_of_x(arrange):
    model = Subclassed()
    model(arrange(normal(4, 8), normal(4, 2)))
    assert klc.lipschitz_bound(model) == pytest.approx(math.sqrt(8 + 4 * 2), rel=1e-5)
    frozen = klc.to_inference_model(model, x=arrange(normal(4, 12), normal(4, 3)))
    assert klc.lipschitz_bound(frozen) == pytest.approx(math.sqrt(12 + 4 * 3), rel=1e-5)


def test_a_list_of_inputs_is_also_found_by_name():
    x = as_dict(normal(4, 8), normal(4, 2))
    frozen = klc.to_inference_model(functional(as_list), as_dict((8,), (2,)), x=x)
    assert frozen.input_shape == [(None, 8), (None, 2)]


@pytest.mark.parametrize(
    ("arrange", "shapes", "message"),
    [
        (as_list, [(8,)], "2 inputs"),
        (as_list, {"z": (8,), "b": (2,)}, "'z', 'a'"),
        (as_dict, {"z": (8,)}, "'z', 'a'"),
        (as_dict, [(8,), (2,)], "arranged as"),
    ],
)
def test_shapes_that_do_not_match_the_inputs(arrange, shapes, message):
    with pytest.raises(ValueError, match=f"input_shape.*{message}"):
        klc.lipschitz_bound(functional(arrange), shapes)
