"""The waveform that a model gets of a sound file: mono, at one rate and of one length."""

import dataclasses
import fractions
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_lipconv.data.images.decoding import UnreadableError
from keras_lipconv.data.images.units import Stretch
from keras_lipconv.data.samples.unreadable import Unreadable
from keras_lipconv.data.sounds import decoding, resampling
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Shape


class Clip(NamedTuple):
    """One file, prepared.

    Attributes:
        samples: Of shape (length, 1), in float64.
        stretch: How far they can move when the file's own samples do.
        is_cut: Whether the file goes on after them.
    """

    samples: np.ndarray
    stretch: Stretch
    is_cut: bool


@dataclasses.dataclass(frozen=True)
class ClipFormat:
    """The sample rate in hertz, and the number of samples."""

    rate: int
    length: int

    @property
    def seconds(self) -> float:
        """The length as a time."""
        return self.length / self.rate

    def read(self, path: str) -> Clip:
        """Prepare a file. Every step is linear, and none depends on what the file sounds like."""
        with decoding.opened(path) as sound:
            ratio = fractions.Fraction(self.rate, sound.samplerate)
            if max(ratio.as_integer_ratio()) > resampling.MAX_TERM:
                reason = f"its rate of {sound.samplerate:,} Hz is too odd. Save it at a usual one."
                raise decoding.unreadable(path, reason)
            resampler = resampling.resampler(ratio)
            frames = decoding.first_frames(sound, resampler.reach(self.length), path)
            is_cut = sound.frames * ratio > self.length
        heard = resampler(frames.mean(1))[: self.length]
        samples = np.zeros((self.length, 1))
        samples[: len(heard), 0] = heard
        norm = resampler.norm / np.sqrt(frames.shape[1])
        stretch = Stretch.of(float(norm), frames.size, error=0.0)
        return Clip(samples, dataclasses.replace(stretch, keeps_limits=False), is_cut)


def length_in(shape: Shape) -> int:
    """Return the length in a model's input shape, if sound files suit that shape."""
    if len(shape) != 2 or shape[1] not in (1, None):
        raise ValueError(
            "Sound files are mixed to one channel, so they need a model of (length, 1). This one "
            f"takes {shape}."
        )
    return shape[0]


class ClipReader:
    """Prepares files one by one, and remembers those that are cut or cannot be read."""

    def __init__(self, form: ClipFormat, skip_corrupt: bool, offers_skipping: bool = True):
        self.form = form
        self._unreadable = Unreadable("sound", skip_corrupt, offers_skipping)
        self._cut: list[str] = []
        self._count = 0

    def read(self, paths: Sequence[str]) -> Iterator[tuple[int, Clip]]:
        """Yield each file that can be read, with its position among these."""
        with progress.bar("Reading", len(paths), progress.is_watched(), delay=progress.LONG) as bar:
            for position, path in enumerate(paths):
                bar.update(1)
                try:
                    clip = self.form.read(path)
                except UnreadableError as error:
                    self._unreadable.add(error)
                    continue
                self._count += 1
                if clip.is_cut:
                    self._cut.append(path)
                yield position, clip

    def finish(self) -> list[str]:
        """Raise if some files are corrupt and may not be left out. Returns notes on the rest."""
        left_out = self._unreadable.left_out(self._count)
        notes = [left_out] if left_out else []
        if self._cut:
            notes.append(
                f"The model hears only the first {self.form.seconds:.3g} s of {len(self._cut):,} "
                f"longer sound(s), such as {self._cut[0]}."
            )
        return notes
