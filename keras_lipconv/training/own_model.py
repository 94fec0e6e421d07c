"""A model that the user has built, made to train like one of the catalogue."""

import dataclasses

import keras

from keras_lipconv.models import pixels
from keras_lipconv.training import descriptions, recipes
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.utils.aliases import Config, Shape


@dataclasses.dataclass(frozen=True, eq=False)
class OwnModel:
    """The user's model, whose very layers are trained, and what it needs around it.

    Attributes:
        model: As the user gave it.
        network: The same layers, as a Functional model of pixels in [0, 1].
        input_max: The value that `model` takes for white.
        as_compiled: Whether to use the optimiser and loss of `model`, and not a recipe's.
        origin: Identifies the stored weights that it starts from.
    """

    model: keras.Model
    network: keras.Model
    input_max: float
    as_compiled: bool
    origin: str | None

    @classmethod
    def of(
        cls,
        model: keras.Model,
        config: TrainConfig,
        input_shape: Shape,
        input_max: float,
        origin: str | None = None,
    ) -> "OwnModel":
        """Keep what the model was compiled with, unless the configuration asks for a recipe."""
        if config.precision != "float32":
            raise ValueError(
                "`mixed_precision` applies to the catalogue's models. For your own, call "
                "`keras.mixed_precision.set_global_policy` before you build it."
            )
        as_compiled = _is_compiled_by_user(model) and not config.asks_for_recipe
        network = pixels.on_pixels(model, input_shape, input_max)
        return cls(model, network, input_max, as_compiled, origin)

    def require_classes(self, count: int) -> None:
        """Raise unless the model tells this many classes apart."""
        outputs = pixels.classes(self.network, self.network.input_shape[1:])
        if outputs != count:
            raise ValueError(
                f"The data have {count} classes and the model has {outputs}. "
                "Pass `new_head=True` to replace its last layer."
            )

    def fresh_optimizer(self) -> keras.Optimizer:
        """Return an optimiser like the model's, without its state."""
        optimizer = self.model.optimizer
        return type(optimizer).from_config(optimizer.get_config())

    def settings(self) -> Config:
        """Return what identifies it in a run's settings."""
        settings: Config = {
            "architecture": descriptions.of_layers(self.network),
            "input_max": self.input_max,
            "start": self.origin,
        }
        if self.as_compiled:
            settings["compiled"] = descriptions.of_compiling(self.model.optimizer, self.model.loss)
        return settings


def _is_compiled_by_user(model: keras.Model) -> bool:
    if not model.compiled or model.loss is None or model.optimizer is None:
        return False
    if not pixels.data_info(model):
        return True
    # The schedule of an earlier run ends at that run's length.
    return recipes.SCHEDULE not in str(model.optimizer.get_config())
