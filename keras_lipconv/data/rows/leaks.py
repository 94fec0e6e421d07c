"""Finding a feature that only repeats what is to be predicted."""

import numpy as np
import pandas as pd

from keras_lipconv.data.dataset import ImageData, Split
from keras_lipconv.data.reading import Reading

_MOST_ROWS = 5000
_MOST_CELLS = 2**21
_MOST_PAIRS = 5000
# With fewer rows outside the commonest class, a column may match the classes by chance.
_LEAST_EVIDENCE = 10
_SAME_ORDER = 0.9999


def checked(data: ImageData, reading: Reading) -> ImageData:
    """Refuse such a column, unless the user listed it. Among bare numbers it only gets a note."""
    split = next(iter(data.splits.values()))
    is_table = data.columns or split.cells is not None
    if not is_table or reading.listed_features or reading._preparation:
        return data
    count = min(_MOST_ROWS, _MOST_CELLS // split.image_shape[0])
    name = _leaking(split.sample(count), data.columns)
    if name is None:
        return data
    finding = f"The column {name!r} alone gives the answer in every row that was checked."
    advice = "If it is not known before the answer is, leave it out with `ignore_columns`."
    if split.cells is None:
        return data.with_note(f"{finding} {advice}")
    raise ValueError(f"{finding} {advice} To use it, list it among the `feature_columns`.")


def _leaking(split: Split, titles: tuple[str, ...]) -> str | None:
    cells = split.cells
    if cells is None:
        cells = pd.DataFrame(split.images(slice(None)), columns=titles)
    targets = split.targets(slice(None)).reshape(len(split), -1)
    for target in targets.T[: max(_MOST_PAIRS // cells.shape[1], 1)]:
        tells = _ranks_alike if target.dtype.kind == "f" else _is_recoding
        for name, own in cells.items():
            if tells(own, target):
                return str(name)
    return None


def _is_recoding(own: pd.Series, classes: np.ndarray) -> bool:
    """Whether a column's few values, or else its gaps, each go with one class."""
    counts = np.bincount(classes)
    if len(classes) - counts.max() < _LEAST_EVIDENCE:
        return False
    codes, values = pd.factorize(own, use_na_sentinel=False)
    if len(values) > min(3 * len(counts), len(classes) / 5):
        codes = own.isna().to_numpy("int64")
    pairs = np.unique(codes * len(counts) + classes)
    return len(pairs) == len(np.unique(codes))


def _ranks_alike(own: pd.Series, target: np.ndarray) -> bool:
    """Whether a column rises or falls with the target, as the same amount in another unit does."""
    if own.dtype.kind != "f":
        return False
    both = pd.DataFrame({"own": own.to_numpy(), "target": target}).dropna()
    if both.nunique().min() < 2 * _LEAST_EVIDENCE:
        return False
    return bool(abs(both.corr("spearman").iat[0, 1]) > _SAME_ORDER)
