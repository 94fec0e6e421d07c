"""A model that the user has built, made to train like one of the catalogue."""

import dataclasses
import hashlib
from typing import Any

import keras

from keras_lipconv import graph, tasks
from keras_lipconv.certification import Certifier
from keras_lipconv.graph.inference import freeze
from keras_lipconv.models import pixels
from keras_lipconv.training import recipes
from keras_lipconv.training.config import TrainConfig

_RECIPE = ("recipe", "loss", "offset", "learning_rate")


@dataclasses.dataclass(frozen=True)
class OwnModel:
    """The model, whose very layers are trained, and what it needs around it.

    Attributes:
        model: A classifier.
        input_max: The value that it takes for white.
        as_compiled: Whether to use its own optimiser and loss, and not a recipe's.
        origin: Identifies the stored weights that it starts from.
    """

    model: keras.Model
    input_max: float = 1.0
    as_compiled: bool = False
    origin: str | None = None

    @classmethod
    def of(
        cls, model: keras.Model, config: TrainConfig, input_max: float, origin: str | None = None
    ) -> "OwnModel":
        """Keep what the model was compiled with, unless the configuration asks for a recipe."""
        if not isinstance(model, keras.Model):
            raise ValueError(f"Expected a keras.Model. Received: a {type(model).__name__}")
        if config.precision != "float32":
            raise ValueError(
                "`mixed_precision` applies to the catalogue's models. For your own, call "
                "`keras.mixed_precision.set_global_policy` before you build it."
            )
        compiled = model.compiled and model.loss is not None and model.optimizer is not None
        if compiled and pixels.data_info(model):  # An earlier run's schedule ends at its length.
            compiled = recipes.SCHEDULE not in str(model.optimizer.get_config())
        return cls(model, input_max, compiled and not asks_for_recipe(config), origin)

    def build(
        self, config: TrainConfig, task: recipes.Task, steps: int, xla: bool | str
    ) -> keras.Model:
        """Return it as a compiled model of pixels in [0, 1] that carries the class names."""
        network = pixels.on_pixels(self.model, task.input_shape, self.input_max)
        if (outputs := pixels.classes(network, task.input_shape)) != len(task.class_names):
            raise ValueError(
                f"The data have {len(task.class_names)} classes and the model has {outputs}. "
                "Pass `new_head=True` (--new-head) to replace its last layer."
            )
        model = task.label(network)
        if not self.as_compiled:
            recipes.compile_model(model, recipes.with_recipe(config), steps, xla)
            return model
        optimizer = type(self.model.optimizer).from_config(self.model.optimizer.get_config())
        optimizer.build(model.trainable_variables)
        loss = tasks.find().own_loss(self.model.loss, model.output_shape[-1])
        model.compile(optimizer, loss, metrics=tasks.find().metrics(freeze(model)), jit_compile=xla)
        return model

    def require_bound(self, task: recipes.Task) -> None:
        """Raise now, and not after training, if the model cannot be certified."""
        network = pixels.on_pixels(self.model, task.input_shape, self.input_max)
        Certifier(network).logits_model(task.input_shape)

    def settings(self) -> dict[str, Any]:
        """Return what identifies it in a run's settings. Generated names differ between runs."""
        parts = [
            (type(layer).__name__, layer.trainable, [tuple(w.shape) for w in layer.weights])
            + (() if isinstance(layer, keras.Model) else _plain(vars(layer)))
            for layer in graph.all_layers(self.model)
        ]
        own = {"architecture": _digest(parts), "input_max": self.input_max, "start": self.origin}
        if not self.as_compiled:
            return own
        loss = keras.losses.serialize(keras.losses.get(self.model.loss))
        compiled = [type(self.model.optimizer).__name__, _plain(self.model.optimizer.get_config())]
        return {**dict.fromkeys(_RECIPE), **own, "compiled": _digest([compiled, loss])}


def asks_for_recipe(config: TrainConfig) -> bool:
    """Whether an unresolved configuration sets anything that `compile` would."""
    return any(getattr(config, name) is not None for name in _RECIPE)


def _plain(values: dict[str, Any]) -> tuple[Any, ...]:
    """Return the settings that stay the same from one process to the next."""
    kept = {k: v for k, v in values.items() if k[0] != "_" and k not in ("name", "built")}
    leaves = (getattr(v, "__name__", v) for v in keras.tree.flatten(kept))
    return tuple(v for v in leaves if isinstance(v, str | int | float))


def _digest(content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]
