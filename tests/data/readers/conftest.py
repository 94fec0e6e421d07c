import pytest

from keras_lipconv.data import load
from tests.pets import CLEAN, TRAIN, images


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The pets in split folders and class folders, which every other layout must equal."""
    return load(images(tmp_path_factory.mktemp("clean"), CLEAN))


@pytest.fixture(scope="session")
def clean_training(tmp_path_factory):
    """The same without the test images."""
    return load(images(tmp_path_factory.mktemp("clean"), CLEAN, TRAIN))
