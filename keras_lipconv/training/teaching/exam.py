"""Trying a teacher on the labelled data: how to read its answers, and whether they are any good."""

import dataclasses
import math
import time
from collections.abc import Sequence

import numpy as np
from scipy import optimize, special, stats

from keras_lipconv.data import ImageData, Split
from keras_lipconv.training.teaching.base import Ready

_MOST_SAMPLES = 512
_MOST_BATCH = 128
_VALUES_IN_BATCH = 2**20
# A teacher that guesses passes at most about this often.
_LUCK = 0.01
# A timid teacher is made as sure as it is right, up to this.
_SURE = 0.9
# The logit of an impossible class, below that of the likeliest.
_LEAST_LOGIT = -30.0


@dataclasses.dataclass(frozen=True)
class Matching:
    """How a teacher's inputs and outputs relate to the data's.

    Attributes:
        white: The factor on its inputs.
        are_probabilities: Whether it returns those, and not logits.
        columns: Its output for each of the data's classes.
        sharpening: The factor on its logits.
    """

    white: float
    are_probabilities: bool
    columns: list[int]
    sharpening: float = 1.0

    def logits(self, teacher: Ready, samples: np.ndarray) -> np.ndarray:
        """Return the teacher's logits for the data's classes."""
        return self.read(_outputs(teacher, samples, self.white))

    def read(self, outputs: np.ndarray) -> np.ndarray:
        """Return outputs as logits for the data's classes, of which the largest is 0."""
        if outputs.shape[1] == 1:
            other = 1 - outputs if self.are_probabilities else np.zeros_like(outputs)
            outputs = np.hstack([other, outputs])
        logits = outputs[:, self.columns]
        if self.are_probabilities:
            logits = np.log(np.maximum(logits, math.exp(_LEAST_LOGIT)))
        logits = self.sharpening * (logits - logits.max(axis=1, keepdims=True))
        return np.maximum(logits, _LEAST_LOGIT)


@dataclasses.dataclass(frozen=True)
class Result:
    """What the exam found.

    Attributes:
        matching: How to ask the teacher.
        scores: By split, its `accuracy` and the `count` of samples that it was tried on.
        seconds: Its time for one sample.
        notes: What the user should know about how it was matched.
    """

    matching: Matching
    scores: dict[str, dict[str, float]]
    seconds: float
    notes: list[str]


def batch_size(data: ImageData) -> int:
    """Return how many samples a teacher gets at a time."""
    return min(max(_VALUES_IN_BATCH // math.prod(data.image_shape), 1), _MOST_BATCH)


def sit(teacher: Ready, data: ImageData) -> Result:
    """Match a teacher to the data, and score it. It never sees a test sample.

    Raises:
        ValueError: Its classes cannot be matched, it is no better than chance, or it was trained
            on test samples.
    """
    _refuse_a_leak(teacher, data)
    samples = data.train.sample(_MOST_SAMPLES)
    attempts = [_attempt(teacher, data, samples, white) for white in teacher.whites]
    best = max(attempts, key=lambda attempt: attempt.accuracy)
    if best.luck > _LUCK and best.accuracy < 1:
        raise ValueError(_no_better_than_chance(best, data))
    sharpening = _sharpening(best.logits, min(best.accuracy, _SURE))
    matching = dataclasses.replace(best.matching, sharpening=sharpening)

    scores = {"train": {"accuracy": best.accuracy, "count": len(samples)}}
    if data.validation:
        held_out = data.validation.sample(_MOST_SAMPLES)
        outputs, _ = _timed_outputs(teacher, held_out, matching.white, batch_size(data))
        accuracy = float(np.mean(matching.read(outputs).argmax(axis=1) == held_out.labels))
        scores["validation"] = {"accuracy": accuracy, "count": len(held_out)}
    return Result(matching, scores, best.seconds, _notes(best))


@dataclasses.dataclass(frozen=True)
class _Attempt:
    """A teacher's answers with one value for white."""

    matching: Matching
    logits: np.ndarray
    labels: np.ndarray
    seconds: float
    is_reordered: bool = False

    @property
    def are_right(self) -> np.ndarray:
        return np.asarray(self.logits.argmax(axis=1) == self.labels)

    @property
    def accuracy(self) -> float:
        return float(self.are_right.mean())

    @property
    def chance(self) -> float:
        """The accuracy of the same answers, given to the samples in a random order."""
        classes = self.logits.shape[1]
        answered = np.bincount(self.logits.argmax(axis=1), minlength=classes)
        labelled = np.bincount(self.labels, minlength=classes)
        return float(answered @ labelled) / len(self.labels) ** 2

    @property
    def luck(self) -> float:
        """The probability of doing so well by chance."""
        return float(stats.binom.sf(self.are_right.sum() - 1, len(self.labels), self.chance))


def _attempt(teacher: Ready, data: ImageData, samples: Split, white: float) -> _Attempt:
    outputs, seconds = _timed_outputs(teacher, samples, white, batch_size(data))
    columns = _columns(teacher.class_names, max(outputs.shape[1], 2), data.class_names)
    matching = Matching(white, _are_probabilities(outputs), columns)
    attempt = _Attempt(matching, matching.read(outputs), samples.labels, seconds)
    if teacher.class_names is not None and not _are_numbers(data.class_names):
        return attempt
    return _reordered(attempt)


def _reordered(attempt: _Attempt) -> _Attempt:
    """Return it with the order of classes that suits the labels, if that is beyond doubt."""
    classes = attempt.logits.shape[1]
    counts = np.zeros((classes, classes))
    np.add.at(counts, (attempt.labels, attempt.logits.argmax(axis=1)), 1)
    # The identity wins ties, as for classes that no sample has.
    _, order = optimize.linear_sum_assignment(counts + np.eye(classes) / 2, maximize=True)
    columns = [attempt.matching.columns[index] for index in order]
    matching = dataclasses.replace(attempt.matching, columns=columns)
    other = _Attempt(matching, attempt.logits[:, order], attempt.labels, attempt.seconds, True)

    gained = int(np.sum(other.are_right & ~attempt.are_right))
    lost = int(np.sum(attempt.are_right & ~other.are_right))
    is_better = stats.binom.sf(gained - 1, gained + lost, 0.5) < _LUCK / classes
    # The best of all orders is luckier than any one.
    is_good = other.luck <= math.exp(math.log(_LUCK) - math.lgamma(classes + 1))
    return other if is_better and is_good else attempt


def _timed_outputs(
    teacher: Ready, samples: Split, white: float, size: int
) -> tuple[np.ndarray, float]:
    """Return the outputs, and the seconds that a sample takes once the teacher is warm."""
    outputs = []
    seconds = []
    for batch, _ in samples.batches(min(size, math.ceil(len(samples) / 2))):
        start = time.perf_counter()
        outputs.append(_outputs(teacher, batch, white))
        seconds.append((time.perf_counter() - start) / len(batch))
    return np.concatenate(outputs), min(seconds)


def _outputs(teacher: Ready, samples: np.ndarray, white: float) -> np.ndarray:
    answers = teacher.answer(samples * np.float32(white))
    try:
        outputs = np.asarray(answers, "float64")
    except (TypeError, ValueError):
        outputs = None
    if outputs is None or outputs.ndim not in (1, 2) or len(outputs) != len(samples):
        received = f"a {type(answers).__name__}" if outputs is None else f"shape {outputs.shape}"
        raise ValueError(
            "The teacher must return a row of logits or probabilities for each sample. "
            f"Received: {received} for {len(samples)} samples"
        )
    if np.isnan(outputs).any() or np.isposinf(outputs).any():
        raise ValueError("The teacher's outputs are NaN or infinite.")
    # Minus infinity is the logarithm of a probability of 0.
    return np.nan_to_num(outputs, neginf=-1e30).reshape(len(samples), -1)


def _are_probabilities(outputs: np.ndarray) -> bool:
    are_in_range = outputs.min() >= 0 and outputs.max() <= 1 + 1e-6
    add_up = outputs.shape[1] == 1 or np.allclose(outputs.sum(axis=1), 1, atol=0.02)
    return bool(are_in_range and add_up)


def _columns(known: Sequence[str] | None, outputs: int, wanted: Sequence[str]) -> list[int]:
    """Return the teacher's output for each wanted class: by name, by number or by position."""
    if known is not None:
        places = {name.casefold(): index for index, name in enumerate(known)}
        places.update({name: index for index, name in enumerate(known)})
        missing = [name for name in wanted if name not in places and name.casefold() not in places]
        if not missing:
            return [places.get(name, places.get(name.casefold(), 0)) for name in wanted]
        if _are_numbers(known) == _are_numbers(wanted):
            raise ValueError(
                f"The teacher lacks the class {missing[0]!r}. Its classes are {_listed(known)}."
            )
    if outputs == len(wanted):
        return list(range(outputs))
    if _are_numbers(wanted) and max(map(int, wanted)) < outputs:
        return [int(name) for name in wanted]
    raise ValueError(
        f"The data have {len(wanted)} classes and the teacher has {outputs}, with no names to "
        "match them by. Give a function that returns a logit or a probability for each of "
        f"{_listed(wanted)}."
    )


def _are_numbers(names: Sequence[str]) -> bool:
    return all(map(str.isdecimal, names))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def _sharpening(logits: np.ndarray, wanted: float) -> float:
    """Return the least factor, from 1, that makes the top class this probable on average.

    A Lipschitz teacher has small logits, which would teach no margin.
    """

    def surplus(log_factor: float) -> float:
        probabilities = special.softmax(math.exp(log_factor) * logits, axis=1)
        return float(probabilities.max(axis=1).mean()) - wanted

    most = math.log(1e6)
    if surplus(0) >= 0 or surplus(most) <= 0:
        return 1.0
    return math.exp(optimize.brentq(surplus, 0, most))


def _no_better_than_chance(attempt: _Attempt, data: ImageData) -> str:
    message = (
        f"The teacher is no better than chance: it gets {attempt.accuracy:.1%} of "
        f"{len(attempt.labels):,} labelled {data.noun}s right, and guessing gets "
        f"{attempt.chance:.1%}. Check that it is trained for these classes"
    )
    if data.are_signals:
        return f"{message}, in the data's own units."
    return f"{message}. If it needs other inputs than pixels in [0, 1], wrap it in a function."


def _notes(attempt: _Attempt) -> list[str]:
    notes = []
    if attempt.matching.white != 1:
        notes.append(f"The teacher gets pixels from 0 to {attempt.matching.white:g}.")
    if attempt.is_reordered:
        order = _listed([str(column) for column in attempt.matching.columns])
        notes.append(f"The teacher has another order of classes. Its outputs {order} are used.")
    return notes


def _refuse_a_leak(teacher: Ready, data: ImageData) -> None:
    """What a teacher learnt from a test sample would reach the student through its labels."""
    if teacher.trained_on is None or "test" not in data.splits:
        return
    seen = int(np.isin(data.test.keys, teacher.trained_on).sum())
    if seen:
        raise ValueError(
            f"The teacher was trained on {seen:,} of the test {data.noun}s, so the test figures "
            "would be too high. Give the data a test split of samples that are new to it, or give "
            "the teacher by its catalogue name, to train it on this training split."
        )
