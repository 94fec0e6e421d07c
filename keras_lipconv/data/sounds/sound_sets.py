"""Many sound files: the rate and the length to give them, and their store."""

import collections
import decimal
import hashlib
import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv.data.images.decoding import UnreadableError
from keras_lipconv.data.limits import MAX_SIGNAL_VALUES
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples import identity
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.sounds import decoding
from keras_lipconv.data.sounds.clips import ClipFormat, ClipReader, length_in
from keras_lipconv.utils import arguments

MAX_DEFAULT_RATE = 16_000
MAX_DEFAULT_SECONDS = 10
# The default length holds this share of the sounds whole.
_WHOLE_SHARE = 0.99
_HEADERS_READ = 4000
_BLOCK = 2**18


def format_for(files: Sequence[str], reading: Reading) -> tuple[ClipFormat, list[str]]:
    """Return what the model or the user asks for, or else what suits these files, and a note."""
    length = _length_of_model(reading)
    rate = reading._rate or reading.sample_rate
    if rate and length:
        return ClipFormat(rate, length), []
    rates, durations = _headers(files)
    rate = rate or min(_commonest(rates), MAX_DEFAULT_RATE)
    if length:
        note = f"The model gets its sounds at {rate:,} Hz; `sample_rate` changes that."
        return ClipFormat(rate, length), [note]
    seconds = reading.duration or _usual_seconds(durations)
    length = round(seconds * rate)
    if not 0 < length <= MAX_SIGNAL_VALUES:
        rule = f"from 1 to {MAX_SIGNAL_VALUES:,} samples at {rate:,} Hz"
        raise arguments.invalid("duration", rule, seconds)
    note = (
        f"Sounds are mixed to one channel at {rate:,} Hz, and cut or padded with silence to "
        f"{seconds:g} s; `sample_rate` and `duration` change that."
    )
    return ClipFormat(rate, length), [note]


def _length_of_model(reading: Reading) -> int | None:
    """Return the length that a model fixes, after checking that sound files suit it."""
    if reading.pixel_max is not None:
        raise arguments.invalid("pixel_max", "left out for sounds", reading.pixel_max)
    if reading._shape is None:
        return None
    length = length_in(reading._shape)
    if length and reading.duration is not None:
        raise arguments.invalid("duration", "left out for a model of one length", reading.duration)
    return length


def _headers(files: Sequence[str]) -> tuple[list[int], list[float]]:
    """Return the rates and the durations of files that are spread over all of these."""
    rates = []
    durations = []
    errors = []
    for path in files[:: math.ceil(len(files) / _HEADERS_READ)]:
        try:
            with decoding.opened(path) as sound:
                rates.append(sound.samplerate)
                durations.append(sound.frames / sound.samplerate)
        except UnreadableError as error:  # Decoding names them all, if some others can be read.
            errors.append(error)
    if not rates:
        raise errors[0]
    return rates, durations


def _commonest(rates: list[int]) -> int:
    """Of rates that are equally common, return the lowest."""
    return collections.Counter(sorted(rates)).most_common(1)[0][0]


def _usual_seconds(durations: list[float]) -> float:
    longest = np.quantile(durations, _WHOLE_SHARE, method="higher")
    rounded_up = decimal.Context(2, decimal.ROUND_CEILING).create_decimal(f"{longest:.9g}")
    return min(float(rounded_up), MAX_DEFAULT_SECONDS)


def stored(reader: ClipReader, files: Sequence[str]) -> tuple[ImageStore, list[int]]:
    """Return the waveforms of the files that can be read, and the positions of those files."""
    store = ImageStore((reader.form.length, 1), "float32")
    store.scale = 1.0
    kept = []
    for position, clip in reader.read(files):
        store.append(clip.samples[None])
        store.inherited.append(clip.stretch)
        kept.append(position)
    return store, kept


def own_key(path: str) -> int:
    """Return a key that does not depend on the rate or the length at which a file is read."""
    digest = hashlib.sha256()
    with decoding.opened(path) as sound:
        while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
            digest.update(block.mean(1).tobytes())
    return identity.of_bytes(digest.digest())
