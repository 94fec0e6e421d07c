"""The size of an experiment."""

import dataclasses
from typing import Any

from keras_lipconv.training.config import TrainConfig


@dataclasses.dataclass(frozen=True)
class Preset:
    """What an experiment trains, and for how long. `None` leaves a value to the library.

    Attributes:
        data: The default of `--data`. `None` means that the flag is needed.
        depths: One set of runs for each.
        epochs: Of each run.
        seeds: Runs per figure.
        width: Of the networks.
        augment: As in `TrainConfig`.
        images: Train on this many images only.
        attacked: The test images to attack.
        learning_rates: Candidates, or a sweep where the paper has one.
        cases: The values that the experiment compares.
        published: Which data set's published figures and settings apply.
        precision: Of training. Certificates are always of the float32 model.
        batch_size: As in `TrainConfig`.
    """

    data: str | None
    depths: tuple[int, ...]
    epochs: int
    seeds: int
    width: int | None = None
    augment: str | None = None
    images: int | None = None
    attacked: int = 1000
    learning_rates: tuple[float, ...] = ()
    cases: tuple[Any, ...] = ()
    published: str = "cifar10"
    precision: str = "float32"
    batch_size: int | None = None

    def configs(self, model: str, **options: Any) -> list[TrainConfig]:
        """Return one configuration per seed."""
        names = ("width", "epochs", "augment", "precision", "batch_size")
        shared = {name: getattr(self, name) for name in names}
        return [
            TrainConfig(model, seed=seed, **{**shared, **options}) for seed in range(self.seeds)
        ]


def smoke(depth: int, **options: Any) -> Preset:
    """Return a preset of one step per run, which shows only that the command works."""
    return Preset("digits", (depth,), epochs=1, seeds=1, width=2, images=32, attacked=4, **options)
