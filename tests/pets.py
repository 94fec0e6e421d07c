"""One small data set, which tests lay out as each site hands it out."""

import collections

import numpy as np
import pandas as pd

from tests.image_files import pixels, save

CLASSES = ("cat", "dog", "emu")
SHAPE = (6, 6)
Sample = collections.namedtuple("Sample", "id label split image")
SET = [
    Sample(f"{number:04d}", label, split, pixels(number, SHAPE))
    for index, label in enumerate(CLASSES)
    for start, split, count in ((10, "train", 4), (20, "test", 2))
    for number in range(100 * index + start, 100 * index + start + count)
]
TRAIN = [sample for sample in SET if sample.split == "train"]
TEST = [sample for sample in SET if sample.split == "test"]
CLEAN = "{split}/{label}/{id}.png"
FLAT = "images/{id}.png"


def fill(pattern, sample):
    return pattern.format(**sample._asdict(), code=CLASSES.index(sample.label))


def images(root, pattern, samples=SET):
    for sample in samples:
        save(root / fill(pattern, sample), sample.image)
    return root


def table(path, header, pattern, samples=SET):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [fill(pattern, sample) for sample in samples]
    if header:
        lines.insert(0, header)
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


def frame(samples=SET):
    return pd.DataFrame(
        [(f"{s.id}.png", s.label, s.split) for s in samples], None, ["file", "label", "split"]
    )


def pixel_rows(samples):
    rows = pd.DataFrame([sample.image.ravel() for sample in samples]).add_prefix("pixel")
    rows.insert(0, "label", [sample.label for sample in samples])
    return rows


def assert_same(found, expected):
    assert (found.class_names, list(found.splits)) == (expected.class_names, list(expected.splits))
    for ours, theirs in zip(found.splits.values(), expected.splits.values(), strict=True):
        assert ours.labels.tolist() == theirs.labels.tolist()
        np.testing.assert_allclose(ours.arrays()[0], theirs.arrays()[0], rtol=0, atol=1e-7)
