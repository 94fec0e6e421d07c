"""Whether the samples in a folder are images or sounds."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from keras_lipconv.data.folders.walking import files_below
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.sounds.decoding import is_sound_name

_FILES_COUNTED = 5000


class FileKind(NamedTuple):
    """What a sample is called, a usual extension, and the test of a file's name."""

    noun: str
    suffix: str
    matches: Callable[[str], bool]


IMAGES = FileKind("image", ".jpg", is_image_name)
SOUNDS = FileKind("sound", ".wav", is_sound_name)


def in_folder(folder: Path, reading: Reading) -> FileKind:
    """Return sounds if there are more of them than images, or any that are asked for."""
    is_for_images = reading.expects_images or len(reading._shape or ()) == 3
    if is_for_images or reading.expects_rows:
        return IMAGES
    names = list(itertools.islice(files_below(folder), _FILES_COUNTED))
    sounds = sum(map(is_sound_name, names))
    images = 0 if reading.expects_sequences else sum(map(is_image_name, names))
    return SOUNDS if sounds > images else IMAGES
