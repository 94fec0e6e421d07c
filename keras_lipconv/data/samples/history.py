"""What a model has been trained, validated and tested on."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from keras_lipconv.data.samples import identity

_NO_KEYS = np.zeros(0, "int64")


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """The keys of a model's samples, over all the runs that made it.

    Attributes:
        splits: The keys in each split. None is in two.
        clues: Keys of a few more training samples, from a run that did not record the rest.
    """

    splits: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    clues: np.ndarray = dataclasses.field(default_factory=_NO_KEYS.copy)

    def holds(self, keys: np.ndarray, *splits: str) -> np.ndarray:
        """Return whether each key is in one of these splits."""
        known = [self.splits.get(split, _NO_KEYS) for split in splits]
        return np.isin(keys, np.concatenate(known))

    def has_clue_in(self, keys: np.ndarray) -> bool:
        """Whether an unknown number of these samples were trained on."""
        return bool(np.isin(keys, self.clues).any())

    def extended(self, splits: Mapping[str, np.ndarray]) -> "History":
        """Add a run. A sample that was once trained on stays a training sample."""
        joined = {}
        taken = _NO_KEYS
        for name in ("train", "validation", "test"):
            keys = np.union1d(self.splits.get(name, _NO_KEYS), splits.get(name, _NO_KEYS))
            joined[name] = np.setdiff1d(keys, taken)
            taken = np.union1d(taken, keys)
        return History(joined, np.setdiff1d(self.clues, joined["train"]))

    def as_samples(self) -> dict[str, str]:
        """Return `splits` as `DataInfo.samples`."""
        return {name: identity.as_text(keys) for name, keys in self.splits.items()}

    def as_seen(self) -> list[str]:
        """Return `clues` as `DataInfo.seen`."""
        return [f"{key:012x}" for key in self.clues.tolist()]
