"""A mel spectrogram with a Lipschitz bound."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lipconv.layers.activations.pair_norm import FLOOR, PairNorm
from keras_lipconv.layers.base import Step, VersionedLayer, register
from keras_lipconv.layers.reshaping.space_to_depth import SpaceToDepth1D
from keras_lipconv.ops import filter_banks
from keras_lipconv.ops.pixel_blocks import space_to_depth
from keras_lipconv.ops.tensors import at_least_float32, constant_like
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape, Tensor


@register
class MelSpectrogram(VersionedLayer):
    """Turns waveforms of (length, channels) into magnitudes of (frames, channels * bands).

    It is 1-Lipschitz and has no weights. At inference it is a `Conv1D` with windowed Fourier
    filters, a `PairNorm`, and a `Dense` layer that pools the frequencies into bands.

    Args:
        sample_rate: Of the waveforms, in hertz. It places the bands.
        window: The samples in a frame, an even number. Frames overlap by half.
        bands: The number of mel bands, at most half of `window`.

    Example:
        >>> MelSpectrogram(8000, window=256, bands=32)(keras.Input((8000, 1))).shape
        (None, 63, 32)
    """

    dims = 1
    _saved = ("sample_rate", "window", "bands")

    def __init__(self, sample_rate: int, window: int = 256, bands: int = 32, **kwargs: Any):
        super().__init__(**kwargs)
        self.input_spec = keras.InputSpec(ndim=3)
        self.sample_rate = arguments.integer("sample_rate", sample_rate)
        self.window = arguments.integer("window", window, 4)
        if window % 2:
            raise arguments.invalid("window", "even", window)
        self.bands = arguments.integer("bands", bands, 2, window // 2)

    @property
    def _hop(self) -> int:
        return self.window // 2

    @property
    def _padding(self) -> Pair:
        """Zeros at the start, so that the first window does not fade the first samples out."""
        return self._hop // 2, 0

    def _matrices(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel and the pooling matrix, which keep the channels apart."""
        each_alone = np.eye(channels)
        taps = filter_banks.fourier_taps(self.window).reshape(self.window, 2, self._hop)
        kernel = np.einsum("tpf,cd->tcpdf", taps, each_alone)
        kernel = kernel.reshape(2, self._hop * channels, -1)
        weights = filter_banks.mel_weights(self.window, self.bands, self.sample_rate)
        return kernel, np.kron(each_alone, weights)

    def call(self, inputs: Tensor) -> Tensor:
        x = at_least_float32(inputs)
        kernel, pooling = self._matrices(x.shape[-1])
        # A frame is two hops. With a long stride in their place, gradients take many times longer.
        hops = space_to_depth(ops.pad(x, [(0, 0), self._padding, (0, 0)]), (self._hop,))
        waves = ops.conv(hops, constant_like(kernel, x), 1, "same", "channels_last")
        cosines, sines = ops.split(waves, 2, -1)
        magnitudes = ops.sqrt(cosines * cosines + sines * sines + FLOOR)
        return ops.cast(magnitudes @ constant_like(pooling, x), self.compute_dtype)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        name = options.pop("name")
        kernel, pooling = self._matrices(input_shape[-1])
        last = {"data_format": "channels_last", **options}
        padding = keras.layers.ZeroPadding1D(self._padding, name=f"{name}_padding", **last)
        hops = SpaceToDepth1D(self._hop, name=f"{name}_hops", **last)
        fourier = keras.layers.Conv1D(
            kernel.shape[-1], 2, padding="same", use_bias=False, name=f"{name}_fourier", **last
        )
        lengths = PairNorm(name=f"{name}_lengths", **options)
        bands = keras.layers.Dense(pooling.shape[-1], use_bias=False, name=name, **options)
        return [(padding, []), (hops, []), (fourier, [kernel]), (lengths, []), (bands, [pooling])]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, length, channels = input_shape
        frames = None if length is None else -(-(length + self._padding[0]) // self._hop)
        return batch, frames, channels * self.bands
