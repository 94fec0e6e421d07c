"""The one rule for a preparation: a trained model keeps its own, and else it is fitted anew."""

from keras_lipconv.data.dataset import ImageData
from keras_lipconv.data.rows import remarks
from keras_lipconv.data.rows.store import RowStore
from keras_lipconv.layers import DataInfo
from keras_lipconv.models.preparation import Preparation


def for_training(data: ImageData, info: DataInfo | None) -> ImageData:
    """Prepare data that are split. `info` is that of the model to start from."""
    return data.prepared(_of_model(data, info))


def for_evaluation(data: ImageData, info: DataInfo | None) -> ImageData:
    """Prepare data as the model's training rows were."""
    preparation = _of_model(data, info)
    if preparation is None:
        if _kinds_in(data) and data.preparation is None:
            raise _takes_bare_numbers()
        return data
    data = data.prepared(preparation)
    for remark in remarks.on_surprises(preparation, data.test.cells):
        data = data.with_note(remark)
    return data


def _of_model(data: ImageData, info: DataInfo | None) -> Preparation | None:
    preparation = Preparation.of(info)
    found = _kinds_in(data)
    if preparation is None:
        if found and info and info.samples:
            raise _takes_bare_numbers()
        return None
    if found != _kinds_of(preparation):
        names = ", ".join(column.name for column in preparation.columns[:12])
        raise ValueError(
            f"The model prepares the columns {names} itself. Give it a file or a DataFrame, "
            "and not arrays or data that were loaded with other columns."
        )
    return preparation


def _kinds_in(data: ImageData) -> list[tuple[str, str]]:
    store = data.test._store
    return _kinds_of(store.preparation) if isinstance(store, RowStore) else []


def _kinds_of(preparation: Preparation) -> list[tuple[str, str]]:
    return [(column.name, column.kind) for column in preparation.columns]


def _takes_bare_numbers() -> ValueError:
    return ValueError(
        "This table has categories, dates or missing cells, and the model does not record how to "
        "make numbers of them. A model does if `train` made it from such a table."
    )
