"""What the name of a folder, a file or a column says."""

import collections
import re
from collections.abc import Iterable

from keras_lipconv.data.dataset import SPLIT_NAMES

_SPLIT_WORDS = {**SPLIT_NAMES, "dev": "validation"}
# Words for what holds samples, which no class is called.
_HOLDERS = (
    "(annotation|batch|chunk|data|dataset|file|fold|folder|image|img|jpg|jpeg|label|meta|metadata"
    "|part|photo|pic|picture|png|sample|set|shard|split|audio|recording|wav)s?"
)
_ANY_SPLIT = "|".join(sorted(_SPLIT_WORDS, key=len, reverse=True))
# Names that only a table's cells and titles use. The first two are those of FER-2013.
_SPLITS_IN_TABLES = {
    "publictest": "validation",
    "privatetest": "test",
    "eval": "validation",
    "holdout": "test",
    "heldout": "test",
}
_FLAG = re.compile(r"(?!invalid)(isin|isfor|is|in|for|used?for|used?in)(.+)|(.+)(flag|mask)")
_CAMERAS = "dsc[fn]?|dji|gopr|pxl|frame|scan|screenshot"
# A file of the Free Spoken Digit Dataset: its digit, speaker and take.
SPOKEN_DIGIT = re.compile(r"\d_[^\W\d_]+_\d+\.(wav|flac)", re.IGNORECASE)


def words(name: str) -> list[str]:
    """Return the words of a name in lower case: `trainSet_2` has train, set and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(rf"(?<![a-z])({_ANY_SPLIT})(?={_HOLDERS}(?![a-z]))", r"\1 ", spaced)
    return re.findall(r"[^\W\d_]+|\d+", spaced)


def split_in(name: str) -> tuple[str | None, list[str]]:
    """Return the one split that a name mentions, if it does, and its other words."""
    every = words(name)
    splits = {_SPLIT_WORDS[word] for word in every if word in _SPLIT_WORDS}
    others = [word for word in every if word not in _SPLIT_WORDS]
    if len(splits) != 1:
        return None, others
    return splits.pop(), others


def mentioned_split(name: str) -> str | None:
    """Return the one split that a name mentions, whatever its other words."""
    split, _ = split_in(name)
    return split


def split_of(name: str) -> str | None:
    """Return the split that a name stands for: `training_set` does, and `test_tube` does not."""
    split, others = split_in(name)
    if all(word.isdecimal() or re.fullmatch(_HOLDERS, word) for word in others):
        return split
    return None


def split_in_cell(cell: str) -> str | None:
    """Return the split that a table's cell names."""
    return _SPLITS_IN_TABLES.get("".join(words(cell))) or split_of(cell)


def split_flagged_by(title: str) -> str | None:
    """Return the split that a column like `is_valid`, `inTest` or `test_flag` marks."""
    match = _FLAG.fullmatch("".join(words(title)))
    if not match:
        return None
    return split_in_cell(match[2] or match[3])


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """Return the split of each name that has one. `seg_train` has, if `seg_test` is beside it."""
    mentions = {}
    splits_by_words = collections.defaultdict(set)
    for name in names:
        split, others = split_in(name)
        if split:
            mentions[name] = (split, tuple(others))
            splits_by_words[tuple(others)].add(split)
    splits = {}
    for name, (split, other_words) in mentions.items():
        if split_of(name) or len(splits_by_words[other_words]) > 1:
            splits[name] = split
    return splits


def is_holder(name: str) -> bool:
    """Whether a name is like `images`, `shard_03` or `HAM10000_images_part_1`, and so no class."""
    spoken = [word for word in words(name) if len(word) > 1 and not word.isdecimal()]
    return bool(spoken and re.fullmatch(_HOLDERS, spoken[-1]))


def label_in(file: str) -> str | None:
    """Return the class of a file that is called like `cat.0.jpg` or `great_dane_12.png`."""
    if SPOKEN_DIGIT.fullmatch(file):
        return file[0]
    match = re.fullmatch(r"([^\W\d_]\D*?)[._\- ]+\(?\d+\)?\.\w+", file)
    if not match or is_holder(match[1]) or re.fullmatch(_CAMERAS, match[1].lower()):
        return None
    return match[1]
