"""What a model needs to know of its data, and carries with it once it is trained."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.batches import channel_statistics
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.models import catalogue, pixels
from keras_lipconv.utils.aliases import Config, Shape


@dataclasses.dataclass(frozen=True)
class DataFacts:
    """A sample's shape, statistics of samples and targets, and the arguments of a `DataInfo`."""

    input_shape: Shape
    class_names: Sequence[str]
    mean: float | Sequence[float] = 0.5
    std: float | Sequence[float] = 0.25
    fingerprint: str | None = None
    pixel_max: float | None = None
    columns: Sequence[str] = ()
    seen: Sequence[str] = ()
    samples: dict[str, str] | None = None
    targets: TargetFacts | None = None
    legend: Config | None = None
    preparation: str | None = None
    sample_rate: int | None = None
    default_epsilons: Sequence[tuple[str, float]] = ()

    @classmethod
    def of(
        cls,
        data: ImageData,
        family: catalogue.Family | None = None,
        unlabelled: Split | None = None,
    ) -> "DataFacts":
        """Describe a data set. The statistics take a pass over it, made only if `family` needs."""
        keys = data.keys
        if unlabelled:  # They too must never serve as a test of this model.
            keys["train"] = np.concatenate([keys["train"], unlabelled.keys])
        history = data._history.extended(keys)
        facts = cls(
            input_shape=data.image_shape,
            class_names=data.class_names,
            fingerprint=data.fingerprint,
            pixel_max=None if data.pixel_max in (1, 255) else data.pixel_max,
            columns=data.columns,
            seen=history.as_seen(),
            samples=history.as_samples(),
            targets=None if data.has_classes else TargetFacts.of(data),
            legend=data.legend,
            sample_rate=data.sample_rate,
            default_epsilons=list((data._epsilons or {}).items()),
        )
        if data.preparation:  # Its rows are scaled already.
            return dataclasses.replace(
                facts, mean=0.0, std=1.0, preparation=data.preparation.to_json()
            )
        if family and (data.are_signals or not family.lipschitz):
            mean, std = channel_statistics(data.train)
            return dataclasses.replace(facts, mean=mean, std=std)
        return facts

    @property
    def has_maps(self) -> bool:
        """Whether there is a target for each pixel or step."""
        return self.targets is not None and self.targets.are_maps

    def label(self, network: keras.Model, task: str, epsilon: float | None) -> keras.Model:
        """Return a network with what it is trained on, and for, at its end."""
        return pixels.labelled(
            network,
            self.class_names,
            fingerprint=self.fingerprint,
            pixel_max=self.pixel_max,
            columns=self.columns,
            seen=self.seen,
            samples=self.samples,
            resize="whole" if self.has_maps else "center_crop",
            task=task,
            legend=self.legend,
            preparation=self.preparation,
            epsilon=epsilon,
            sample_rate=self.sample_rate,
            default_epsilons=self.default_epsilons,
        )
