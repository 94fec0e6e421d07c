import pytest

import keras_lipconv as klc


@pytest.fixture(scope="session")
def digits():
    """Some of the digits as bytes without a channel axis, as `keras.datasets` gives images."""
    x, y = klc.data.load("digits").train.sample(400).arrays()
    return (255 * x[..., 0]).round().astype("uint8"), y


@pytest.fixture(scope="session")
def trained(digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    return klc.train("widelipnet-3", digits, width=4, k=2, epochs=8, augment="none", out=out)
