"""A method is one class and one entry."""

import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from tests.oracles import model_of


def test_an_unknown_method_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="`method` must be one of 'global'"):
        klc.certify(model_of((2,), layers.Identity()), np.eye(2), method="exact")
