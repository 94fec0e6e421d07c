"""The layer that carries a model's task, the names of its outputs, and its preprocessing."""

import json
from collections.abc import Mapping, Sequence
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
        class_names: The name of each class, label or number that it gives.
        resize: How an image of another size is fitted. `"center_crop"` scales it to cover the
            input and keeps the middle. `"whole"` stretches it to the input.
        fingerprint: Identifies the data set that it was trained on.
        pixel_max: The value of white in the arrays that it was trained on, if not 1 or 255.
        seen: Hashes of a few training images, from a run that recorded no `samples`.
        columns: For a model of rows, the title of each number.
        samples: For each split, the packed hashes of all its samples. By these, what the model was
            trained on is kept out of any later test.
        task: The model's job, as `train` takes it.
        legend: For masks, the `values` that stand for the classes in a file, and the `void`.
        epsilon: The least radius that its run reported, which is the default of `predict`.
        preparation: For a table that is not bare numbers, how its cells become a row, as JSON.
        sample_rate: For a model of sounds, the rate in hertz to which files are resampled.
        default_epsilons: The radii that were chosen from its training data, each after its name.

    Example:
        >>> DataInfo(["cat", "dog"]).class_names
        ('cat', 'dog')
    """

    def __init__(
        self,
        class_names: Sequence[str],
        resize: str = "center_crop",
        fingerprint: str | None = None,
        pixel_max: float | None = None,
        seen: Sequence[str] = (),
        columns: Sequence[str] = (),
        samples: Mapping[str, str] | None = None,
        task: str = "classification",
        legend: Config | None = None,
        epsilon: float | None = None,
        preparation: str | None = None,
        sample_rate: int | None = None,
        default_epsilons: Sequence[tuple[str, float]] = (),
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.supports_masking = True
        self.class_names = tuple(map(str, class_names))
        self.resize = arguments.choice("resize", resize, ["center_crop", "whole"])
        self.fingerprint = fingerprint
        self.pixel_max = pixel_max
        self.seen = tuple(seen)
        self.columns = tuple(columns)
        self.samples = dict(samples) if samples else None
        self.task = task
        self._legend = json.dumps(legend)  # As text, since Keras would track a dict's lists.
        self.epsilon = epsilon
        self.preparation = preparation
        self.sample_rate = sample_rate
        self.default_epsilons = tuple((name, radius) for name, radius in default_epsilons)

    @property
    def legend(self) -> Config | None:
        """What stands for each class in a mask's file."""
        return json.loads(self._legend)

    def call(self, inputs: Tensor) -> Tensor:
        return inputs

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)

    def get_config(self) -> Config:
        config = super().get_config()
        config["class_names"] = list(self.class_names)
        config["resize"] = self.resize
        config["fingerprint"] = self.fingerprint
        if self.pixel_max:
            config["pixel_max"] = self.pixel_max
        if self.seen:
            config["seen"] = list(self.seen)
        if self.columns:
            config["columns"] = list(self.columns)
        if self.preparation:
            config["preparation"] = self.preparation
        if self.sample_rate:
            config["sample_rate"] = self.sample_rate
        if self.default_epsilons:
            config["default_epsilons"] = [list(pair) for pair in self.default_epsilons]
        if self.samples:
            config["samples"] = dict(self.samples)
        if self.task != "classification":
            config.update(task=self.task, legend=self.legend, epsilon=self.epsilon)
        return config
