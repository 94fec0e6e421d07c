"""Rules for the layers that resample images. Their matrices are read off the backend."""

import math
from collections.abc import Sequence

import numpy as np
from keras import layers, ops

from keras_lipconv.certification.local.operators import Gather, Operator
from keras_lipconv.certification.rounding_sums import FLOAT32_UNIT, FUNCTION_UNITS, steps
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import NEEDS_SIZE, Role, Rule
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.lookup import covers
from keras_lipconv.ops.norms import SLACK, spectral_norm
from keras_lipconv.ops.tensors import to_float64

# Covers matrices that were worked out in float32.
_READ_IN_FLOAT32 = 1 + 1e-5
# The most values in one batch of test images.
_CHUNK = 2**24


class _ResamplingRule(Rule):
    role = Role.KEEPS_LOGITS

    @property
    def is_nearest(self) -> bool:
        return getattr(self.layer, "interpolation", None) == "nearest"

    def operator(self) -> Operator | None:
        if self.is_nearest:
            return Gather.of(self.layer.call, self.input_shape)
        return None  # Its weights can only be read in float32.

    def unit(self, dtype: str) -> float:
        return FLOAT32_UNIT  # Its coordinates are float32 whatever its dtype.

    def rounding(self, site: Site) -> Cost:
        if self.is_nearest:
            return costs.EXACT
        # Its weights come from coordinates, which err in proportion to the side.
        coordinates = FUNCTION_UNITS * (sum(self.spatial_sizes()) + 4)
        sums = steps(math.prod(self.shape[1:]) // site.size)
        fill = np.array(getattr(self.layer, "fill_value", 0.0))
        return Cost((coordinates + sums) * site.bound, site.spread(fill))

    def require_images(self) -> None:
        if len(self.shape) != 4:
            raise self.refusal("it takes its batch for one image, and so mixes the samples.")

    def resize_norm(self, targets: Sequence[int], antialias: bool) -> float:
        """Bound a plain resize to these sizes, which acts on each axis alone."""
        bound = _READ_IN_FLOAT32
        for size, target in zip(_known_sizes(self), targets, strict=True):
            impulses = np.eye(size, dtype="float32").reshape(size, size, 1, 1)
            responses = ops.image.resize(
                impulses,
                (target, 1),
                self.layer.interpolation,
                antialias,
                data_format="channels_last",
            )
            bound *= spectral_norm(to_float64(responses).reshape(size, target))
        return bound


@covers(layers.UpSampling2D)
class UpSamplingRule(_ResamplingRule):
    """A resize by whole factors."""

    def bound(self) -> float:
        if self.is_nearest:
            return math.sqrt(np.prod(self.layer.size)) * SLACK
        axes = zip(_known_sizes(self), self.layer.size, strict=True)
        return self.resize_norm([size * factor for size, factor in axes], antialias=False)


@covers(layers.Resizing)
class ResizingRule(_ResamplingRule):
    """A resize, after any crop or padding to the aspect ratio."""

    def bound(self) -> float:
        self.require_images()
        if self.layer.crop_to_aspect_ratio or self.layer.pad_to_aspect_ratio:
            return norm_by_axes(self)
        return self.resize_norm((self.layer.height, self.layer.width), self.layer.antialias)


@covers(layers.CenterCrop)
class CenterCropRule(_ResamplingRule):
    """A crop, which enlarges an image that is too small."""

    @property
    def _only_crops(self) -> bool:
        height, width = self.spatial_sizes()
        return (height or 0) >= self.layer.height and (width or 0) >= self.layer.width

    def bound(self) -> float:
        self.require_images()
        if self._only_crops:
            return 1.0
        return norm_by_axes(self)

    def operator(self) -> Operator | None:
        if self._only_crops:
            return Gather.of(self.layer.call, self.input_shape)
        return None


def _known_sizes(rule: Rule) -> tuple[int, ...]:
    sizes = rule.spatial_sizes()
    if None in sizes:
        raise rule.refusal(NEEDS_SIZE)
    return sizes


def norm_by_axes(rule: Rule) -> float:
    """Bound a linear layer that acts on each axis alone, and keeps constants."""
    return math.prod(map(spectral_norm, axis_matrices(rule))) * _READ_IN_FLOAT32


def axis_matrices(rule: Rule) -> list[np.ndarray]:
    """Read the matrix of each axis off a layer that acts on each alone, and keeps constants."""
    sizes = _known_sizes(rule)
    layer = rule.layer
    channels = 1 if layer.data_format == "channels_first" else -1

    def respond(images: np.ndarray) -> np.ndarray:
        images = np.broadcast_to(images, (len(images), *sizes)).astype(layer.compute_dtype)
        return to_float64(layer(np.expand_dims(images, channels))).squeeze(channels)

    blank, full = respond(np.arange(2).reshape(2, *[1] * len(sizes)))
    noise = np.random.default_rng(0).random((1, *sizes))
    if (full == blank).all() and (respond(noise) == blank).all():  # It reads only its padding.
        return [np.zeros((1, 1))]
    # A place in the output that is not in any padding.
    inside = np.unravel_index(np.argmax(np.abs(full - blank)), blank.shape)
    matrices = []
    for axis, size in enumerate(sizes):
        # Image i is 1 where its index along this axis is i, and 0 elsewhere.
        line_shape = [1] * len(sizes)
        line_shape[axis] = size
        lines = np.eye(size).reshape(size, *line_shape)
        batches = np.array_split(lines, min(size, math.ceil(size * math.prod(sizes) / _CHUNK)))
        through_inside = (slice(None), *inside[:axis], slice(None), *inside[axis + 1 :])
        rows = [(respond(batch) - blank)[through_inside] for batch in batches]
        matrices.append(np.concatenate(rows))
    # Each matrix holds the other axes' gains at `inside`, which are 1 but for rounding.
    matrices[0] /= (full - blank)[inside] ** (len(sizes) - 1)
    return matrices
