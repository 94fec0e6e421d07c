"""From what a reader found to `ImageData`: decoded, with numbered labels and a fingerprint."""

import dataclasses
import hashlib
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from keras_lipconv.data import classes
from keras_lipconv.data.dataset import UNSPLIT, ImageData, Split
from keras_lipconv.data.images import decoding, image_sets
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.rows.store import RowStore
from keras_lipconv.data.samples import identity
from keras_lipconv.data.samples.store import ImageStore, require_shape
from keras_lipconv.data.sounds import sound_sets
from keras_lipconv.data.sounds.clips import ClipReader
from keras_lipconv.data.sounds.decoding import is_sound_name
from keras_lipconv.data.source import FilePart, Part, Source, StoredPart
from keras_lipconv.data.targets import maps
from keras_lipconv.data.targets.jobs import CLASSIFICATION
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape

_ORDER = ("train", UNSPLIT, "validation", "test")
_SOFT_NOTE = (
    "Soft labels and sample weights count in training alone. An accuracy is by each sample's "
    "likeliest class, unweighted."
)


def assemble(
    source: Source,
    class_names: Sequence[str],
    shape: Shape,
    reading: Reading,
    sizing: image_sets.Sizing,
) -> ImageData:
    """Return the source's own splits in this shape, where `None` is left to the samples."""
    if UNSPLIT in source.parts and len(source.parts) > 1:
        raise ValueError(
            "Some images are in a named split and some are not. Name the split of all or none."
        )
    parts = {name: source.parts[name] for name in _ORDER if name in source.parts}
    labels = {name: _classes_of(part, class_names, source.task) for name, part in parts.items()}
    stored = {name: part for name, part in parts.items() if isinstance(part, StoredPart)}
    files = {name: part for name, part in parts.items() if isinstance(part, FilePart)}
    if stored and files:
        raise ValueError(
            f"The {next(iter(files))} split names image files, but the {next(iter(stored))} split "
            "holds its samples in a table. Give all splits in one form."
        )
    empty = ImageData({}, tuple(class_names), "", source.can_flip, tuple(source.notes))
    empty = dataclasses.replace(empty, task=source.task, legend=source.legend)
    if stored:
        data = _with_arrays(empty, stored, labels, shape, reading)
    elif _are_sounds(next(iter(files.values()))):
        data = _with_sounds(empty, files, labels, reading)
    else:
        _require_images(shape, reading)
        if None in shape[:2] and source.image_size:
            shape = (*source.image_size, shape[2])
        data = _with_files(empty, files, labels, shape, reading, sizing)
    data = dataclasses.replace(data, fingerprint=_fingerprint(data.splits))
    if reading.keep_copies:
        return dataclasses.replace(data, splits=_with_copies_apart(data.splits))
    return data


def _classes_of(part: Part, class_names: Sequence[str], job: str) -> np.ndarray:
    if job == CLASSIFICATION:
        return classes.class_indices(part.labels, class_names)
    return np.zeros(len(part.labels), "int64")


def _with_arrays(
    data: ImageData,
    parts: Mapping[str, StoredPart],
    labels: Mapping[str, np.ndarray],
    shape: Shape,
    reading: Reading,
) -> ImageData:
    first = next(iter(parts.values())).store
    if len({isinstance(part.store, RowStore) for part in parts.values()}) > 1:
        raise ValueError(
            "Some splits are tables to prepare, and some arrays. Give all in one form."
        )
    are_images = len(first.shape) == 3
    if are_images:
        _require_images(shape, reading)
    else:
        shape = _shape_of_signals(first.shape, shape)
    shape = _completed(shape, first.shape)
    splits = {}
    for name, part in parts.items():
        if not isinstance(part.store, RowStore):  # Its width is open until it is prepared.
            require_shape(part.store.shape, shape)
        soft_labels = part.soft_labels
        if soft_labels is not None:
            soft_labels = classes.in_class_order(soft_labels, data.class_names)
        split = _split(part.store, labels[name], part.names)
        splits[name] = dataclasses.replace(
            split, _soft_labels=soft_labels, _weights=part.weights, _targets=part.targets
        )
    if not all(split.is_plain for split in splits.values()):
        data = data.with_note(_SOFT_NOTE)
    return dataclasses.replace(
        data,
        splits=splits,
        can_flip=data.can_flip and are_images,
        pixel_max=float(first.scale),
        columns=first.columns,
        sample_rate=_rate_of_arrays(shape, reading),
    )


def _rate_of_arrays(shape: Shape, reading: Reading) -> int | None:
    if reading.duration is not None:
        raise arguments.invalid("duration", "left out, but for sound files", reading.duration)
    if len(shape) != 2:
        return None
    return reading._rate or reading.sample_rate


def _are_sounds(part: FilePart) -> bool:
    return part.names is not None and is_sound_name(part.names[0])


def _with_sounds(
    data: ImageData,
    parts: Mapping[str, FilePart],
    labels: Mapping[str, np.ndarray],
    reading: Reading,
) -> ImageData:
    paths = {name: list(map(str, part.files())) for name, part in parts.items()}
    form, notes = sound_sets.format_for(next(iter(paths.values())), reading)
    reader = ClipReader(form, reading.skip_corrupt)
    decoded = {name: sound_sets.stored(reader, paths[name]) for name in parts}
    notes += reader.finish()
    splits = {}
    for name, (store, kept) in decoded.items():
        if not kept:
            raise ValueError(f"No sound of the {name} split can be read.")
        names = parts[name].names or paths[name]
        own_keys = None
        if len(parts) == 1:
            own_keys = np.array([sound_sets.own_key(paths[name][place]) for place in kept])
        split = _split(store, labels[name][kept], [names[place] for place in kept], own_keys)
        splits[name] = _with_targets(split, parts[name], np.array(kept))
    data = dataclasses.replace(data, splits=splits, notes=(*data.notes, *notes))
    return dataclasses.replace(data, can_flip=False, pixel_max=1.0, sample_rate=form.rate)


def _with_files(
    data: ImageData,
    parts: Mapping[str, FilePart],
    labels: Mapping[str, np.ndarray],
    shape: Shape,
    reading: Reading,
    sizing: image_sets.Sizing,
) -> ImageData:
    first = next(iter(parts.values()))
    are_own_files = first.names is not None
    if first.maps:  # Every pixel needs its answer.
        reading = dataclasses.replace(reading, _keeps_whole=True)
    height, width, channels = shape
    size = (height, width)
    if are_own_files or None in size:
        sizes = decoding.sizes(first.files(), len(first.labels))
        original = image_sets.usual_size(sizes)
        data = dataclasses.replace(data, original_size=original)
        if None in size:
            size = sizing(sizes, sum(map(len, labels.values())))
            data = _with_note_on_scaling(data, original, size, reading)

    every_file = itertools.chain.from_iterable(part.files() for part in parts.values())
    images = image_sets.ImageSet(size, reading, every_file)
    splits = {}
    kept = {}
    for name, part in parts.items():
        # A test split is made only of data with one part, so only those need the files' own keys.
        decoded = images.decode(part.files(), channels, with_own_keys=len(parts) == 1)
        channels = channels or decoded.store.channels
        require_shape(decoded.store.shape, (*size, channels))
        names = part.names
        if names is not None and not decoded.kept.all():
            names = list(itertools.compress(names, decoded.kept))
        split = _split(decoded.store, labels[name][decoded.kept], names, decoded.own_keys)
        splits[name] = split
        kept[name] = np.flatnonzero(decoded.kept)
    notes = (*data.notes, *images.finish(must_differ=are_own_files))
    for name, split in splits.items():
        if not len(split):
            raise ValueError(f"No image of the {name} split can be read.")
        splits[name] = _with_targets(split, parts[name], kept[name])
    return dataclasses.replace(data, splits=splits, notes=notes, pixel_max=images.scale)


def _with_targets(split: Split, part: FilePart, kept: np.ndarray) -> Split:
    """Add the targets of the files that could be read, if they are no classes."""
    if part.maps:
        fitted, own = maps.stored(map(part.maps, kept.tolist()), split.image_shape[:2])
        return dataclasses.replace(split, _targets=fitted, _own_targets=own)
    if part.targets:
        return dataclasses.replace(split, _targets=part.targets.reordered(kept))
    return split


def _require_images(shape: Shape, reading: Reading) -> None:
    """Refuse images where the user or the model asks for something else."""
    if len(shape) != 3 or reading.dims not in (None, 2):
        needed = "rows of numbers" if reading.expects_rows else "sequences or volumes"
        raise ValueError(f"These are images, and {needed} are needed, as arrays.")


def _shape_of_signals(found: Shape, needed: Shape) -> Shape:
    """Return the shape that rows, sequences or volumes must have."""
    if len(found) == len(needed):
        return needed
    if None in needed:
        return found
    if len(found) == 1:
        raise ValueError(f"These are rows of numbers, where samples of {needed} are needed.")
    # A model of (length, channels) could have meant an image of one channel.
    return needed[:-1]


def _completed(needed: Shape, found: Shape) -> Shape:
    """Return a shape with the size and the channels of the first split, where those are open."""
    size = needed[:-1]
    if None in size:
        size = found[:-1]
    return (*size, needed[-1] or found[-1])


def _with_note_on_scaling(
    data: ImageData, original: Pair, size: Pair, reading: Reading
) -> ImageData:
    if size == original:
        return data
    note = f"Images are scaled from {original[0]}x{original[1]} to {size[0]}x{size[1]}"
    if reading._shape is None:  # With a trained model there is no such argument.
        note += "; `image_size` changes that"
    return data.with_note(f"{note}.")


def _split(
    store: ImageStore,
    labels: np.ndarray,
    names: Sequence[str] | None,
    own_keys: np.ndarray | None = None,
) -> Split:
    return Split(store, np.arange(store.count), labels, identity.of_store(store), names, own_keys)


def _fingerprint(splits: Mapping[str, Split]) -> str:
    """Return the hash by which stored runs and models know their data. It must never change."""
    digest = hashlib.sha256()
    for split in splits.values():
        digest.update(split._store.digest() + split.labels.tobytes())
        for values in (split._soft_labels, split._weights):
            if values is not None:
                digest.update(values.tobytes())
        if split._targets:
            digest.update(split._targets.digest())
    return digest.hexdigest()[:32]


def _with_copies_apart(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Give each repeat of a sample a key of its own."""
    keys = np.concatenate([split.keys for split in splits.values()])
    repeats = pd.Series(keys).groupby(keys).cumcount().to_numpy()
    keys = np.where(repeats == 0, keys, identity.salted(keys, repeats.tolist()))
    apart = {}
    for name, split in splits.items():
        apart[name] = dataclasses.replace(split, _keys=keys[: len(split)], _own_keys=None)
        keys = keys[len(split) :]
    return apart
