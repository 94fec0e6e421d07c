"""Folders that are meant for another job than classifying images, and would be misread."""

import posixpath
import re
from collections.abc import Collection
from pathlib import Path

from keras_lipconv.data.folders import naming
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.sounds.decoding import is_sound_name

_MASKS = (
    "masks?|annotations?|labels?|segs?|segmentations?|trimaps?|gt|groundtruths?|truths?|targets?"
)
IMAGE_WORDS = "images?|imgs?|photos?|pictures?|frames?|inputs?|rgb"
_MASK_WORD = re.compile(_MASKS)
_MASK_FILE = re.compile(rf"(?:{_MASKS})[ _.-]+(.+)|(.+?)[ _.-]+(?:{_MASKS})", re.IGNORECASE)
FURTHER_MASK = re.compile(r"[ _.-]mask[ _.-]*\d+\.\w+$", re.IGNORECASE)
_IMAGE_MARK = re.compile(rf"^(?:{IMAGE_WORDS})[ _.-]+|[ _.-]+(?:{IMAGE_WORDS})$", re.IGNORECASE)


def refuse_masks(root: Path, files: Collection[str]) -> None:
    """Raise if some of these files, named from `root`, are the masks of others."""
    masks = masks_among(files)
    if masks:
        raise ValueError(
            f"{root} holds segmentation masks, such as {masks}, and this job gives each image one "
            'class. Give `task="segmentation"`, or to classify the images, move the masks away.'
        )


def masks_among(files: Collection[str]) -> str | None:
    """Return a folder of masks or a mask, if some of these files are the masks of others."""
    images = list(filter(is_image_name, files))
    return _folder_of_masks(images) or next(iter(masks_beside_images(images)), None)


def refuse_sounds(root: Path, files: Collection[str]) -> None:
    """Raise if there are sound files among these, where images are needed."""
    sounds = list(filter(is_sound_name, files))
    if sounds:
        raise ValueError(
            f"{root} holds sound files, such as {sounds[0]}, but it is being read for images. For "
            "its sounds, give `dims=1`, and no model or option that is made for images."
        )


def _folder_of_masks(images: list[str]) -> str | None:
    """Return a folder like `masks` that lies beside one like `images`."""
    folders = set()
    for path in {file.rpartition("/")[0] for file in images}:
        parts = path.split("/")
        folders |= {("/".join(parts[:depth]), name) for depth, name in enumerate(parts)}
    with_images = {parent for parent, name in folders if says(name, IMAGE_WORDS)}
    for parent, name in sorted(folders):
        if parent in with_images and holds_masks(name):
            return posixpath.join(parent, name, "")
    return None


def holds_masks(folder: str) -> bool:
    """Whether a folder is called like `masks` or `targets`."""
    return says(folder, f"{_MASKS}|outputs?") and not says(folder, IMAGE_WORDS)


def says(name: str, pattern: str) -> bool:
    """Whether a folder is called so, perhaps with a split or a word for files: `train_masks`."""
    _, words = naming.split_in(name)
    said = "".join(word for word in words if not word.isdecimal())
    return bool(re.fullmatch(rf"(jpe?g|png|raw|ground)?({pattern})(class|object|dir)?", said))


def masks_beside_images(images: Collection[str]) -> list[str]:
    """Return the files like `1_mask.png` beside `1.png`, if they are more than a stray few."""
    said = sum(bool(_MASK_WORD.search(file.rpartition("/")[2].lower())) for file in images)
    if said <= len(images) / 10:  # This spares most sets the work below.
        return []
    stems = {file: posixpath.split(posixpath.splitext(file)[0]) for file in images}
    names = {(folder, _IMAGE_MARK.sub("", stem)) for folder, stem in stems.values()}
    masks = []
    for file, (folder, stem) in stems.items():
        match = _MASK_FILE.fullmatch(stem)
        if match and (folder, _IMAGE_MARK.sub("", match[1] or match[2])) in names:
            masks.append(file)
    if len(masks) > len(images) / 10:
        return masks
    return []
