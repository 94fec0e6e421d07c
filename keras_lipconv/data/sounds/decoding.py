"""One sound file, decoded by libsndfile."""

import contextlib
from collections.abc import Iterator

import numpy as np
import soundfile

from keras_lipconv.data.images.decoding import UnreadableError

SUFFIXES = (".aif", ".aiff", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".wav", ".wave")
# These count as sounds too, so that they are refused by name, and not skipped.
_UNREAD = (".aac", ".amr", ".m4a", ".wma")
# Floats may overshoot full scale. Past this, they are on another scale.
_LOUDEST = 16.0


def is_sound_name(name: str) -> bool:
    """Whether a file name has a sound's extension, in any letter case."""
    return name.lower().endswith(SUFFIXES + _UNREAD)


@contextlib.contextmanager
def opened(path: str) -> Iterator[soundfile.SoundFile]:
    """Yield a file that holds samples, or raise `UnreadableError`."""
    try:
        with open(path, "rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            if not sound.frames:
                raise unreadable(path, "it holds no samples.")
            yield sound
    except soundfile.LibsndfileError as error:
        advice = " Convert it to WAV or FLAC." if path.lower().endswith(_UNREAD) else ""
        raise unreadable(path, error.error_string + advice) from None
    except OSError as error:
        raise unreadable(path, f"{error.strerror}.") from None


def first_frames(sound: soundfile.SoundFile, count: int, path: str) -> np.ndarray:
    """Return at most `count` frames as (frames, channels) in float64, with full scale as 1."""
    frames = sound.read(min(count, sound.frames), "float64", always_2d=True)
    if not len(frames):
        raise unreadable(path, "it holds no samples.")
    peak = np.abs(frames).max()
    if not np.isfinite(peak):
        raise unreadable(path, "it holds NaN or infinite samples.")
    if peak > _LOUDEST:
        raise unreadable(
            path, f"its samples reach {peak:.5g}, and full scale is 1. Save it as integers."
        )
    return frames


def unreadable(path: str, reason: str) -> UnreadableError:
    """Return the error that names a file and says what is wrong with it."""
    return UnreadableError(f"Cannot read {path}: {reason}")
