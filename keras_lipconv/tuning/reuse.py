"""Models that serve several trials, so that their training step is traced and compiled once.

Tracing takes seconds, and XLA far longer. TensorFlow also keeps all that XLA has compiled until the
process ends. So the numbers in which trials of one architecture differ are made variables.
"""

import contextlib
import dataclasses
import gc
from collections.abc import Iterator

import keras

from keras_lipconv.losses import OffsetCrossEntropy
from keras_lipconv.optimizers import StackedMuon
from keras_lipconv.training import recipes
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.training.plan import Plan

_OF_SCHEDULE = ("initial_learning_rate", "warmup_target", "warmup_steps", "decay_steps")
# The best so far, and the one that it is compared with.
_MODELS_KEPT = 2
# Dropping one of these frees little, and compiling it again takes more.
COMPILED_MODELS_KEPT = 12
_WEIGHTS_KEPT = 30_000_000


def new_session() -> None:
    """Free what earlier models have left, and number layers anew. The dtype policy stays."""
    policy = keras.config.dtype_policy()
    keras.backend.clear_session()
    keras.config.set_dtype_policy(policy)


def may_outgrow_process(runtime: Runtime, trials: int) -> bool:
    """Whether TensorFlow may compile more models in so many trials than a process should keep."""
    is_compiled = keras.backend.backend() == "tensorflow" and bool(runtime.xla)
    return is_compiled and trials > COMPILED_MODELS_KEPT


@contextlib.contextmanager
def quick_collections() -> Iterator[None]:
    """Keep the garbage collector from walking all of the backend's modules after every trial."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


class Models:
    """Hands out each trial's compiled model, at its seeded start.

    Attributes:
        compiled: How many models it has built for XLA.
    """

    def __init__(self, runtime: Runtime):
        self._runtime = runtime
        self._kept: list[_Reusable] = []  # The last was used last.
        self.compiled = 0

    def for_plan(self, plan: Plan) -> keras.Model:
        """Return a model that trains as that of `plan.build` would. A later call may reset it."""
        for kept in self._kept:
            if kept.serves(plan):
                self._kept.remove(kept)
                self._kept.append(kept)
                return kept.restarted(plan)
        if not plan.blueprint.own:  # The user's model has been made already.
            self._make_room()
            new_session()
        model = plan.build(self._runtime)
        self.compiled += bool(model.jit_compile)
        # Other backends would take the variables for constants.
        if keras.backend.backend() == "tensorflow" and not plan.blueprint.own:
            self._kept.append(_Reusable(model, plan))
        return model

    def forget(self) -> None:
        """Let go of every model."""
        self._kept.clear()

    def _make_room(self) -> None:
        most = COMPILED_MODELS_KEPT if self.compiled else _MODELS_KEPT
        while len(self._kept) >= most or self._weights() > _WEIGHTS_KEPT:
            del self._kept[0]

    def _weights(self) -> int:
        return sum(kept.model.count_params() for kept in self._kept)


class _Reusable:
    """A model that has not been trained yet, whose schedule and margin can then be set anew."""

    def __init__(self, model: keras.Model, plan: Plan):
        import tensorflow as tf  # A search on JAX does without it.

        self.model = model
        self._architecture = self._what_is_traced(plan)
        self._variables = [*model.variables, *model.optimizer.variables]
        self._start = [variable.numpy() for variable in self._variables]
        self._dials: dict[str, tf.Variable] = {}
        optimizer = _inner(model.optimizer)
        schedule = _schedule_of(optimizer)
        if schedule:
            optimizer.learning_rate = schedule
        for name, owner in _owners(optimizer, schedule, model.loss).items():
            dial = tf.Variable(getattr(owner, name), trainable=False, dtype=keras.config.floatx())
            self._dials[name] = dial
            setattr(owner, name, dial)

    def serves(self, plan: Plan) -> bool:
        """Whether a plan of the same search differs only in what can be set."""
        return self._what_is_traced(plan) == self._architecture

    def _what_is_traced(self, plan: Plan) -> TrainConfig:
        config = dataclasses.replace(plan.blueprint.config, learning_rate=None, epochs=None)
        if isinstance(self.model.loss, OffsetCrossEntropy):
            return dataclasses.replace(config, train_radius=None)
        return config

    def restarted(self, plan: Plan) -> keras.Model:
        """Return the model at its start, with the numbers of this plan's optimiser and loss."""
        for variable, value in zip(self._variables, self._start, strict=True):
            variable.assign(value)
        blueprint = plan.blueprint
        recipe = blueprint.recipe
        optimizer = _inner(recipes.make_optimizer(self.model, blueprint.config, recipe, plan.steps))
        loss = recipes.make_loss(self.model, plan.task, recipe, None, blueprint.facts.targets)
        schedule = _schedule_of(optimizer)
        if not schedule:
            _inner(self.model.optimizer).learning_rate = recipe.learning_rate
        for name, owner in _owners(optimizer, schedule, loss).items():
            self._dials[name].assign(getattr(owner, name))
        return self.model


def _inner(optimizer: keras.Optimizer) -> keras.Optimizer:
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return optimizer.inner_optimizer
    return optimizer


def _schedule_of(
    optimizer: keras.Optimizer,
) -> keras.optimizers.schedules.LearningRateSchedule | None:
    """Return a copy of an optimiser's schedule, or `None` for a constant rate."""
    rate = optimizer.get_config()["learning_rate"]
    if isinstance(rate, dict):
        return keras.optimizers.schedules.deserialize(rate)
    return None


def _owners(optimizer: keras.Optimizer, schedule: object, loss: object) -> dict[str, object]:
    """Return, by the name of each attribute that differs between trials, the object that has it."""
    owners: dict[str, object] = {}
    if schedule:
        owners.update(dict.fromkeys(_OF_SCHEDULE, schedule))
    if isinstance(optimizer, StackedMuon):
        owners["matrix_decay"] = optimizer
    if isinstance(loss, OffsetCrossEntropy):
        owners["offset"] = loss
    return owners
