"""From the targets that a reader found to a name for each output of a model."""

from collections.abc import Sequence

from keras_lipconv.data import classes
from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import FilePart, Part, Source
from keras_lipconv.data.targets import texts
from keras_lipconv.data.targets.jobs import MULTILABEL, REGRESSION, SEGMENTATION, VOID
from keras_lipconv.data.targets.stores import TargetStore


def settle(source: Source, reading: Reading) -> list[str]:
    """Give targets to the parts that have only text, and return the name of each output."""
    names = list(reading._classes or source.class_names or ())
    as_text = [part for part in source.parts.values() if _has_only_text(part)]
    if as_text and source.task == SEGMENTATION:
        raise ValueError(
            "These data have no masks. Segmentation takes folders like images/ beside masks/, "
            "files like 1.png beside 1_mask.png, or the masks' folder as `target_dir`."
        )
    if as_text and source.task == MULTILABEL and not names:
        found = texts.label_names([text for part in as_text for text in part.labels])
        check_class_count(len(found))
        names = classes.in_order(found, reading)
    for part in as_text:
        if source.task == REGRESSION:
            part.targets = TargetStore.of([texts.as_numbers(part.labels)])
        else:
            part.targets = TargetStore.of([texts.as_label_rows(part.labels, names)])
    stores = [part.targets for part in source.parts.values() if part.targets]
    if not stores:  # They are files, and the reader has named the outputs.
        return names
    return _checked(names or reading.listed_classes, stores, source.task)


def _has_only_text(part: Part) -> bool:
    return part.targets is None and not (isinstance(part, FilePart) and part.maps)


def _checked(names: Sequence[str], stores: Sequence[TargetStore], job: str) -> list[str]:
    """Return these names if the targets fit them, or without any the outputs' numbers."""
    shapes = sorted({store.shape for store in stores})
    if len(shapes) > 1:
        raise ValueError(f"The splits' targets differ in shape: {shapes[0]} and {shapes[1]}.")
    count = shapes[0][-1]
    if job == SEGMENTATION:
        count = max(_class_count(stores), len(names))
    if names and len(names) != count:
        raise ValueError(
            f"The targets are for {count} output(s), where there are {len(names)}: "
            f"{', '.join(names[:10])}."
        )
    return list(names) or [str(index) for index in range(count)]


def _class_count(stores: Sequence[TargetStore]) -> int:
    chunks = (masks for store in stores for masks in store.chunks())
    return 1 + max(int(masks[masks != VOID].max(initial=0)) for masks in chunks)
