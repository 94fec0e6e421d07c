"""The 1,797 handwritten 8x8 digits that ship inside scikit-learn."""

from keras_lipconv.data.arrays import labels, pixel_arrays
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source, StoredPart

_WHITE = 16


def matches(request: Request) -> bool:
    """Whether the data are called `digits`."""
    return request.name == "digits"


def read(request: Request) -> Source:
    """Return all the digits as a training split."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    store = pixel_arrays.stored([bunch.images], "digits", _WHITE)
    train = StoredPart(labels.as_names(bunch.target, "digits"), store)
    return Source({"train": train}, can_flip=False)
