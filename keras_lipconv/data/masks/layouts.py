"""Which files below a folder are the masks or the target images of which others."""

import collections
import contextlib
import functools
import posixpath
import re
from collections.abc import Collection
from pathlib import Path

from keras_lipconv.data.folders import naming, other_jobs
from keras_lipconv.data.images import decoding
from keras_lipconv.data.limits import MAX_MASK_CLASSES
from keras_lipconv.data.masks import mask_values
from keras_lipconv.data.source import clean_name

_MARK = r"(masks?|labels?|seg(mentation)?|gt|targets?|inputs?|images?|img)"
_MARKS = re.compile(rf"^{_MARK}[\W_]*(?=\d)|[\W_]{_MARK}$")
# They are classes too, so they count only if the user names the task.
_CLEAN = "clean|sharp|high|references?"
_SPOILT = "noisy|blur(red|ry)?|low"
_FILES_TRIED = 5


def name_of(file: str) -> str:
    """Return what an image and its mask share: the name without extension, case or `_mask`."""
    return _MARKS.sub("", clean_name(Path(file).stem).casefold())


def are_evident(root: Path, files: Collection[str]) -> bool:
    """Whether some of these images can only be the targets of others."""
    return bool(other_jobs.masks_among(files) or _by_extension(root, files))


def targets_among(root: Path, files: Collection[str]) -> list[str]:
    """Return the targets: those in a folder like `masks`, or else those that are named so."""
    in_folders = [file for file in files if any(map(_holds_targets, _folders(file)))]
    if in_folders:
        return in_folders
    return other_jobs.masks_beside_images(files) or _by_extension(root, files)


def paired(images: Collection[str], targets: Collection[str]) -> dict[str, str]:
    """Return the target of each image that has one. A target without an image is refused."""
    by_name = collections.defaultdict(list)
    for image in images:
        for split in {split_of(image), None}:
            by_name[name_of(image), split].append(image)
    pairs: dict[str, str] = {}
    for target in targets:
        # Pascal VOC has a mask of objects beside each mask of classes.
        if any(naming.words(name)[-1:] == ["object"] for name in _folders(target)):
            continue
        image = _image_of(target, by_name[name_of(target), split_of(target)])
        if pairs.setdefault(image, target) != target:
            raise ValueError(
                f"Both {pairs[image]} and {target} go with {image}. Keep one, or give the folder "
                "to use as `target_dir`."
            )
    return {image: pairs[image] for image in images if image in pairs}


def split_of(file: str) -> str | None:
    """Return the split that a file's folders name, as in `test/images` or `train_masks`."""
    for name in _folders(file):
        split = naming.mentioned_split(name) if _has_role(name) else naming.split_of(name)
        if split:
            return split
    return None


def _image_of(target: str, named_alike: list[str]) -> str:
    found = named_alike
    if len(found) > 1:
        found = [image for image in found if _place(image) == _place(target)] or found
    if len(found) > 1:
        found = [image for image in found if any(map(_holds_images, _folders(image)))] or found
    if not found:
        raise ValueError(f"{target} has no image of its name.")
    if len(found) > 1:
        raise ValueError(f"{target} could go with {found[0]} or with {found[1]}. Keep one.")
    return found[0]


def _folders(file: str) -> list[str]:
    return file.split("/")[:-1]


@functools.lru_cache(4096)
def _holds_targets(folder: str) -> bool:
    return other_jobs.holds_masks(folder) or other_jobs.says(folder, _CLEAN)


@functools.lru_cache(4096)
def _holds_images(folder: str) -> bool:
    return other_jobs.says(folder, f"{other_jobs.IMAGE_WORDS}|{_SPOILT}")


def _has_role(folder: str) -> bool:
    return _holds_targets(folder) or _holds_images(folder)


@functools.lru_cache(2**16)
def _place(file: str) -> tuple[str, ...]:
    """Return the folders that an image shares with its target, such as `case17`."""
    return tuple(name for name in _folders(file) if not (_has_role(name) or naming.split_of(name)))


def _by_extension(root: Path, files: Collection[str]) -> list[str]:
    """Return files like `1.png` beside `1.bmp`, if only those of one extension hold few values."""
    by_extension = collections.defaultdict(list)
    for file in files:
        by_extension[posixpath.splitext(file)[1].lower()].append(file)
    stems = {posixpath.splitext(file)[0] for file in files}
    if len(by_extension) != 2 or len(stems) > 0.6 * len(files):
        return []
    counted = [(_most_values(root, own), own) for own in by_extension.values()]
    (few, masks), (many, _) = sorted(counted)
    return masks if few <= min(many / 2, MAX_MASK_CLASSES) else []


def _most_values(root: Path, files: list[str]) -> int:
    counts = []
    for file in files[:_FILES_TRIED]:
        with contextlib.suppress(decoding.UnreadableError):  # Reading it later names the fault.
            mask, _ = mask_values.decode(str(root / file), None)
            counts.append(len(mask.colours))
    return max(counts, default=0)
