"""The layer that carries a classifier's class names and preprocessing."""

from collections.abc import Sequence
from typing import Any

from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor


@register
class DataInfo(VersionedLayer):
    """An identity that records what the model was trained on, so that it travels with the model.

    The commands read it to label and prepare new images as in training. The image size and the
    channels are the model's input shape.

    Args:
        class_names: The name of each logit.
        resize: How an image of another size is fitted. `"center_crop"` scales it to cover the
            input and keeps the middle.
        fingerprint: Identifies the training data, so that their split can be made again.

    Example:
        >>> DataInfo(["cat", "dog"]).class_names
        ('cat', 'dog')
    """

    def __init__(
        self,
        class_names: Sequence[str],
        resize: str = "center_crop",
        fingerprint: str | None = None,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.class_names = tuple(map(str, class_names))
        self.resize = arguments.choice("resize", resize, ["center_crop"])
        self.fingerprint = fingerprint

    def call(self, inputs: Tensor) -> Tensor:
        return inputs

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)

    def get_config(self) -> Config:
        own = {"resize": self.resize, "fingerprint": self.fingerprint}
        return {**super().get_config(), "class_names": list(self.class_names), **own}
