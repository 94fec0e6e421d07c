"""The one rule for splits: no test sample is trained on, and none that was trained on is a test."""

import dataclasses

import numpy as np

from keras_lipconv.data.dataset import UNSPLIT, ImageData, Split
from keras_lipconv.data.rows import preparing
from keras_lipconv.data.samples import identity
from keras_lipconv.data.samples.history import History
from keras_lipconv.layers import DataInfo

TEST_FRACTION = 0.2
_NEW_TEST = "Give the data a test split of samples that are new to it."


def for_training(data: ImageData, info: DataInfo | None = None, seed: int = 0) -> ImageData:
    """Return data split for training. `info` is that of the model to start from."""
    _require_same_rate(data, info)
    return preparing.for_training(_split_for_training(data, info, seed), info)


def for_evaluation(data: ImageData, info: DataInfo | None) -> ImageData:
    """Return data whose test split, if there is one, holds nothing that the model trained on."""
    _require_same_rate(data, info)
    return preparing.for_evaluation(_split_for_evaluation(data, info), info)


def _split_for_training(data: ImageData, info: DataInfo | None, seed: int) -> ImageData:
    history = history_of(info, data)
    data = dataclasses.replace(_with_named_splits(data), _history=history)
    if history.has_clue_in(data.splits.get("test", data.train).keys):
        raise ValueError(
            f"The model was trained on some of these {data.noun}s, and does not record which. "
            + _NEW_TEST
        )
    if "test" not in data.splits:
        if _repeats_one_sample_a_class(data.train):
            return _without_test(data)
        data = _with_own_test(data, history, seed)
    if history.holds(data.test.keys, "train").all():
        raise ValueError(f"The model was trained on every test {data.noun}. {_NEW_TEST}")
    return _without_trained_tests(_without_copies(data), history)


def _split_for_evaluation(data: ImageData, info: DataInfo | None) -> ImageData:
    history = history_of(info, data)
    name, whole = next(iter(data.splits.items()))
    if len(data.splits) == 1 and name in ("train", UNSPLIT):
        if history.has_clue_in(whole.keys):
            return _as_no_test(data, name, whole)
        if history.holds(whole.keys, "train", "validation", "test").any():
            return _as_recorded(data, whole, history)
        if name == UNSPLIT:
            return dataclasses.replace(data, splits={"test": whole})
    data = _with_named_splits(data)
    if "test" not in data.splits:
        data = _with_own_test(data, history, seed=0)
    if history.has_clue_in(data.test.keys) or history.holds(data.test.keys, "train").all():
        return _as_no_test(data, UNSPLIT, data.test)
    return _without_trained_tests(data, history)


def as_drawn(data: ImageData, seed: int = 0) -> ImageData:
    """Return the splits of runs that record none: drawn by position, with any copies left in."""
    data = dataclasses.replace(_with_named_splits(data), _is_drawn=True, _as_drawn=None)
    if "test" in data.splits:
        return data
    return _with_own_test(data, History(), seed)


def history_of(info: DataInfo | None, data: ImageData) -> History:
    """Return what a model has seen. If it records no samples, these may be its very data."""
    if info is None:
        return History()
    splits = {name: identity.from_text(text) for name, text in (info.samples or {}).items()}
    history = History(splits, np.array([int(key, 16) for key in info.seen], "int64"))
    if splits or info.fingerprint != data.fingerprint or data._as_drawn is None:
        return history
    drawn = history.extended(data._as_drawn().keys)
    # A clue that is left over shows that its run drew with another seed.
    is_other = any(drawn.has_clue_in(keys) for keys in data.keys.values())
    return history if is_other else drawn


def _require_same_rate(data: ImageData, info: DataInfo | None) -> None:
    """Sounds that are loaded already may have the model's length by chance."""
    if info and info.sample_rate and data.sample_rate not in (None, info.sample_rate):
        raise ValueError(
            f"The sounds are loaded at {data.sample_rate:,} Hz, and the model hears "
            f"{info.sample_rate:,} Hz. Pass their source."
        )


def _with_named_splits(data: ImageData) -> ImageData:
    splits = {"train" if name == UNSPLIT else name: split for name, split in data.splits.items()}
    if "test" not in splits and "validation" in splits:
        splits["test"] = splits.pop("validation")
        note = "There is no labelled test split, so the validation split serves as one."
        data = data.with_note(note)
    return dataclasses.replace(data, splits=splits)


def _repeats_one_sample_a_class(split: Split) -> bool:
    """Whether each class has several samples, and all of them are copies of one."""
    classes, counts = np.unique(split.labels, return_counts=True)
    different = np.unique(np.stack([split.labels, split.keys], 1), axis=0)
    return len(different) == len(classes) and counts.min() > 1


def _without_test(data: ImageData) -> ImageData:
    """Any test sample would be a copy of a training sample, so there are no test figures."""
    note = (
        f"All {data.noun}s of a class are equal, so none can be held out, and there is no test "
        "split. If they are different cases that happen to be equal, give `keep_copies=True`."
    )
    if note in data.notes:
        return data
    return data.with_note(note)


def _with_own_test(data: ImageData, history: History, seed: int) -> ImageData:
    whole = data.train
    if data._is_drawn:
        train, test = whole.hold_out(TEST_FRACTION, seed)
        return dataclasses.replace(data, splits={"train": train, "test": test})
    places = whole.places(f"test {seed}")
    used = history.holds(whole.keys, "train", "validation")
    if used.all():
        raise ValueError(f"The model was trained on all of these {data.noun}s. {_NEW_TEST}")
    if used.any():  # These are the model's earlier data, perhaps with more.
        places[history.holds(whole.keys, "test")] -= 1
        places[used] += 1
    train, test = whole.hold_out_below(places, TEST_FRACTION)
    return dataclasses.replace(data, splits={"train": train, "test": test})


def _without_copies(data: ImageData) -> ImageData:
    """Leave out of training what is also in a validation or test split."""
    held = [keys for name, keys in data.keys.items() if name != "train"]
    copies = np.isin(data.train.keys, np.concatenate(held))
    if not copies.any():
        return data
    train = data.train.subset(~copies)
    advice = "If they are other samples that happen to be equal, `keep_copies=True` keeps them."
    lost = np.setdiff1d(data.train.labels, train.labels)
    if len(lost):
        raise ValueError(
            f"Every training {data.noun} of the class {data.class_names[lost[0]]!r} is also a "
            f"test or validation {data.noun}. {advice}"
        )
    note = (
        f"Left out {copies.sum():,} training {data.noun}(s) with a copy in the test or validation "
        f"split, such as {data.train.name(int(copies.argmax()))}. {advice}"
    )
    return dataclasses.replace(data.with_note(note), splits={**data.splits, "train": train})


def _without_trained_tests(data: ImageData, history: History) -> ImageData:
    trained = history.holds(data.test.keys, "train")
    if not trained.any():
        return data
    note = f"Left out {trained.sum():,} test {data.noun}(s) that the model was trained on."
    splits = {**data.splits, "test": data.test.subset(~trained)}
    return dataclasses.replace(data.with_note(note), splits=splits)


def _as_recorded(data: ImageData, whole: Split, history: History) -> ImageData:
    """Give each sample the split that it had for the model. New samples are test samples."""
    members = {name: history.holds(whole.keys, name) for name in ("train", "validation")}
    members["test"] = ~history.holds(whole.keys, "train", "validation")
    splits = {name: whole.subset(chosen) for name, chosen in members.items() if chosen.any()}
    if "test" not in splits:
        data = data.with_note(f"The model's run used all these {data.noun}s, so none is a test.")
    return dataclasses.replace(data, splits=splits)


def _as_no_test(data: ImageData, name: str, split: Split) -> ImageData:
    note = f"The model was trained on some or all of these {data.noun}s, so they are no test set."
    return dataclasses.replace(data.with_note(note), splits={name: split})
