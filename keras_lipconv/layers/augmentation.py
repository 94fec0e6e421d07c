"""The recipes' augmentation, as a layer."""

from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import Step, VersionedLayer, register
from keras_lipconv.ops.augmentation import COLOR_REACH, augment, reach
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class Augmentation(VersionedLayer):
    """Shifts and flips channels-last images at random in training. Certificates leave it out.

    Put it first in a model, where it runs on the device. On TensorFlow it also works in
    `dataset.map`, with `training=True`.

    Args:
        kind: `"flip"` mirrors half of the images. `"shift"` moves each by up to a sixteenth of its
            side and mirrors the border; `"crop"` by up to an eighth, and fills with zeros. Also
            `"shift_flip"`, `"crop_flip"` and `"none"`. `"shift_flip_color"` also changes the
            saturation, contrast and brightness of pixels in [0, 1].
        seed: Of the draws.

    Example:
        >>> Augmentation("shift_flip")(keras.Input((32, 32, 3))).shape
        (None, 32, 32, 3)
    """

    _saved = ("kind", "seed")

    def __init__(self, kind: str = "shift_flip", seed: int | None = None, **kwargs: Any):
        super().__init__(**kwargs)
        self.kind = arguments.choice("kind", kind, arguments.AUGMENTATIONS)
        self.seed = seed
        self.generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4 or None in input_shape[1:]:
            raise arguments.invalid("input_shape", "that of images of a known size", input_shape)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        return []

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or self.kind == "none":
            return inputs
        rows, columns = reach(self.kind, inputs.shape[1:])
        count = ops.shape(inputs)[0]
        down = self._draw(count, -rows, rows)
        across = self._draw(count, -columns, columns)
        flips = self._draw(count, 0, 1 if "flip" in self.kind else 0)
        moves = [down, across, flips]
        if "color" in self.kind:
            moves += [self._draw(count, -most, most) for most in COLOR_REACH]
        return augment(inputs, ops.stack(moves, 1), self.kind)

    def _draw(self, count: int | Tensor, lowest: int, highest: int) -> Tensor:
        return keras.random.randint((count,), lowest, highest + 1, seed=self.generator)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)
