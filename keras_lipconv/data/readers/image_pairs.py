"""Images with a mask each, or with an image to predict."""

import os
from pathlib import Path

import numpy as np

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import other_jobs, walking
from keras_lipconv.data.images import decoding, image_sets
from keras_lipconv.data.masks import layouts
from keras_lipconv.data.masks.target_files import MaskFiles, TargetFiles, TargetImages
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import FilePart, Source
from keras_lipconv.data.targets.jobs import REGRESSION, SEGMENTATION, OtherJobError
from keras_lipconv.utils.aliases import Pair

# A model that leaves its size open gets the images as they are, up to this side.
_LARGEST_SIDE = 1024


def matches(request: Request) -> bool:
    """Whether the user asks for such pairs, or the folder holds some and no other labels."""
    reading = request.reading
    if not request.is_folder or reading._task not in (None, SEGMENTATION, REGRESSION):
        return False
    if reading._task == SEGMENTATION or reading.target_dir is not None:
        return True
    folder = request.folder
    if reading.asks_for_table or (reading._task is None and folder.class_folders):
        return False
    find = layouts.targets_among if reading._task else layouts.are_evident
    return bool(find(folder.inner, _images_in(folder.inner))) and not folder.labelled_by_tables


def read(request: Request) -> Source:
    """Return the images by split, each with a way to read its target."""
    reading = request.reading
    if reading._task is None:
        raise OtherJobError(SEGMENTATION)
    root, pairs, notes = _pairs(request)
    kind = MaskFiles if reading._task == SEGMENTATION else TargetImages
    targets = kind(list(pairs.values()), reading)
    by_split: dict[str, dict[str, str]] = {}
    for image, target in pairs.items():
        split = None if reading.split_column == "none" else layouts.split_of(image)
        if target not in targets.unreadable:
            by_split.setdefault(split or UNSPLIT, {})[image] = target
    source = Source(
        {split: _part(root, own, targets) for split, own in by_split.items()},
        class_names=targets.names,
        notes=[*notes, *targets.notes],
        legend=targets.legend,
    )
    if request.size is None and (reading._shape or reading._task == REGRESSION):
        side = _LARGEST_SIDE if reading._shape else image_sets.MAX_DEFAULT_SIDE
        source.image_size = _size(root, list(pairs), side, source.notes)
    return source


def _images_in(folder: Path) -> list[str]:
    return list(filter(decoding.is_image_name, walking.files_below(folder)))


def _pairs(request: Request) -> tuple[Path, dict[str, str], list[str]]:
    """Return the folder that the images are named from, each one's target's path, and notes."""
    if request.reading.target_dir is None:
        root = target_root = request.folder.inner
        files = _images_in(root)
        targets = layouts.targets_among(root, files)
        taken = set(targets)
        images = [name for name in files if name not in taken]
    else:
        root = request.path
        target_root = _target_folder(root, Path(request.reading.target_dir).expanduser())
        targets = _images_in(target_root)
        taken = {os.path.realpath(target_root / name) for name in targets}
        images = [name for name in _images_in(root) if os.path.realpath(root / name) not in taken]
    if not targets or not images:
        raise ValueError(
            f"Found no images with masks in {request.name}. Lay them out as images/1.jpg and "
            "masks/1.png, or as 1.jpg and 1_mask.png, or give the masks' folder as `target_dir`."
        )
    pairs = layouts.paired(images, targets)
    alone = [image for image in images if image not in pairs]
    notes = []
    if alone:
        _refuse_further_masks(alone)
        notes.append(f"Left out {len(alone):,} image(s) without a target, such as {alone[0]}.")
    return root, {image: str(target_root / name) for image, name in pairs.items()}, notes


def _target_folder(root: Path, given: Path) -> Path:
    for folder in (root / given, given):
        if folder.is_dir():
            return folder
    raise ValueError(f"There is no folder {given} for `target_dir`, here or in {root}.")


def _refuse_further_masks(alone: list[str]) -> None:
    for file in alone:
        if other_jobs.FURTHER_MASK.search(file):
            raise ValueError(f"{file} seems to be a second mask. Merge each image's into one.")


def _part(root: Path, pairs: dict[str, str], targets: TargetFiles) -> FilePart:
    images = [str(root / name) for name in pairs]
    files = list(pairs.values())

    def target_at(position: int) -> np.ndarray:
        return targets.read(images[position], files[position])

    return FilePart([""] * len(pairs), images.__iter__, list(pairs), maps=target_at)


def _size(root: Path, names: list[str], side: int, notes: list[str]) -> Pair:
    """Return the images' usual size, up to this side, and add a note if that shrinks them."""
    usual = image_sets.usual_size(decoding.sizes((str(root / name) for name in names), len(names)))
    size = image_sets.at_most(usual, side)
    if size != usual:
        notes.append(
            f"Images are scaled from {usual[0]}x{usual[1]} to {size[0]}x{size[1]}, and the outputs "
            "back, so finer detail is lost."
        )
    return size
