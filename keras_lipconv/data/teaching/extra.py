"""The unlabelled samples of a run: stored on disk, with no test sample among them."""

import dataclasses
import hashlib

import numpy as np

from keras_lipconv.data import alike
from keras_lipconv.data.alike import Samples as Samples
from keras_lipconv.data.dataset import ImageData, Split
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples import identity
from keras_lipconv.data.teaching.lookalikes import Lookalikes

_WHAT = "`unlabeled`"
_NO_LABEL = -1


@dataclasses.dataclass(frozen=True, eq=False)
class Extra:
    """Unlabelled samples to train on.

    Attributes:
        split: The samples, in an order that their content decides. Each has the label -1.
        held_out: How many were left out because they match a test or validation sample.
        labelled: How many were left out because they are among the training samples.
        notes: What the user should know about how they were read.
    """

    split: Split
    held_out: int = 0
    labelled: int = 0
    notes: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        """A hash of the samples."""
        return hashlib.sha256(self.split.keys.astype("<i8").tobytes()).hexdigest()[:16]


def read(source: Samples, data: ImageData, reading: Reading, show_progress: bool = False) -> Extra:
    """Read samples in the shape and the units of `data`, less those that `data` hold already."""
    store, notes = alike.stored(source, _WHAT, data, reading, show_progress)
    keys = identity.of_store(store)
    everything = Split(store, np.arange(store.count), np.full(store.count, _NO_LABEL), keys)
    is_held_out = np.zeros(store.count, bool)
    is_labelled = np.zeros(store.count, bool)
    if not reading.keep_copies:
        is_held_out = Lookalikes(data).among(everything)
        is_labelled = np.isin(keys, data.train.keys) & ~is_held_out
    kept = np.flatnonzero(~is_held_out & ~is_labelled)
    if not len(kept):
        raise ValueError(
            f"Every {data.noun} of {_WHAT} is among the labelled data: {is_held_out.sum():,} in "
            f"the test or validation split, and {is_labelled.sum():,} in the training split."
        )
    # A data set that shuffles must give the same run each time.
    kept = kept[np.argsort(keys[kept], kind="stable")]
    return Extra(everything.subset(kept), int(is_held_out.sum()), int(is_labelled.sum()), notes)
