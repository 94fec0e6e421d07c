"""What is said of a teacher and of unlabelled samples, in the log and in the report."""

from keras_lipconv.data.teaching.extra import Extra
from keras_lipconv.tasks.findings import Section
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.tables import Table

_SPLITS = {"train": "training", "validation": "validation"}


def of_extra(extra: Extra, noun: str) -> list[str]:
    """Say what was read."""
    lines = [f"Unlabelled: {len(extra.split):,} {noun}s."]
    if extra.held_out:
        lines.append(
            f"note: Left out {extra.held_out:,} unlabelled {noun}(s) that match a test or "
            f"validation {noun}."
        )
    if extra.labelled:
        lines.append(f"note: {extra.labelled:,} more are training {noun}s, and keep their labels.")
    return lines + [f"note: {note}" for note in extra.notes]


def of_teacher(record: Config) -> list[str]:
    """Name the teacher and its accuracy, with the notes on it."""
    return [_accuracy(record), *(f"note: {note}" for note in record["notes"])]


def remarks(record: Config) -> list[str]:
    """Return the sentences that are printed under a run's figures."""
    return [_accuracy(record), _data(record), *record["notes"]]


def section(record: Config) -> Section:
    """Return the report's part on the teacher."""
    noun = record["noun"]
    rows = [
        [f"labelled training {noun}s", f"{record['labelled']:,}"],
        [f"model-labelled {noun}s", f"{record['model_labelled']:,}"],
        [f"unlabelled {noun}s left out, as copies of held-out ones", f"{record['left_out']:,}"],
        [f"views of each {noun} that the teacher labelled", str(record["views"])],
        ["share of mixtures among them", f"{record['mix'] if record['views'] > 1 else 0:g}"],
        ["temperature", f"{record['temperature']:g}"],
        [f"the teacher's share in a labelled {noun}'s target", f"{record['share']:g}"],
    ]
    sentences = remarks(record)
    if "validation" not in record["scores"]:
        sentences.append(f"A teacher that learnt from those labels does worse on new {noun}s.")
    sentences.append("No certificate rests on it, and every accuracy here is against your labels.")
    return Section("Teacher", [" ".join(sentences), Table(["teaching", "value"], rows)])


def _accuracy(record: Config) -> str:
    scores = [
        f"{score['accuracy']:.1%} of {score['count']:,} {_SPLITS[split]}"
        for split, score in record["scores"].items()
    ]
    return f"Teacher: {record['name']}, right on {' and '.join(scores)} {record['noun']}s."


def _data(record: Config) -> str:
    labelled = f"{record['labelled']:,} labelled"
    if not record["model_labelled"]:
        return f"The model learnt from {labelled} {record['noun']}s, in model-labelled views."
    extra = f"{record['model_labelled']:,} model-labelled"
    return f"The model learnt from {labelled} and {extra} {record['noun']}s."
