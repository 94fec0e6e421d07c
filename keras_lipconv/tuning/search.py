"""A whole search in a run folder, in one process or as a chief with workers."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import keras_tuner

from keras_lipconv.data import ImageData
from keras_lipconv.training import fitting, recipes, room
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.training.trainer import data_settings
from keras_lipconv.tuning import latency, tuners, workers
from keras_lipconv.tuning.base import ACCURACY, CERTIFIED_ACCURACY
from keras_lipconv.tuning.hypermodels import FamilyHyperModel, OwnHyperModel
from keras_lipconv.tuning.leaderboard import TrialResult, leaderboard
from keras_lipconv.utils import arguments, files

_FIXED = ("width", "head", "epochs", "batch_size", "augment", "precision")
_GRAIN = ("k_per", "rank_per")
_OBJECTIVES = {"certified": CERTIFIED_ACCURACY, "clean": ACCURACY}


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Every trial, best first, and the winner's model, history and configuration."""

    results: list[TrialResult]
    model: keras.Model
    history: list[dict[str, float]]
    settings: dict[str, Any]
    hyperparameters: Any = None


class Search:
    """A search that sees the training and validation splits, and never the test split.

    Attributes:
        settings: What must stay the same for the search to go on in a folder.
        example: A model with the first value of each hyperparameter.
    """

    def __init__(
        self,
        config: TrainConfig,
        data: ImageData,
        space: dict[str, Any],
        tuner: str,
        epsilon: float,
        xla: bool | str = "auto",
        *,
        objective: str | None = None,
        make: Callable[..., FamilyHyperModel] | None = None,
    ):
        if data.validation is None:
            raise ValueError(
                "A search needs a validation split. Give --validation a share above 0."
            )
        chosen = {name: value for name in ("recipe", "loss") if (value := getattr(config, name))}
        config = recipes.resolve(config, data)
        assert config.epochs
        family, depth = config.architecture
        fixed = {name: getattr(config, name) for name in _FIXED} | chosen
        fixed |= {n: value for n, value in (config.options or {}).items() if n not in space}
        task = recipes.Task.of(data, config)
        self._hypermodel = (make or functools.partial(FamilyHyperModel, config.model))(
            task=task,
            epsilon=epsilon,
            max_epochs=config.epochs,
            seed=config.seed,
            xla=xla,
            **fixed,
            space={name: values for name, values in space.items() if name not in _GRAIN},
            **{name: space[name] for name in _GRAIN if name in space},
        )
        self._tuner_name, self._epochs, self._seed = tuner, config.epochs, config.seed
        self._fit = {"x": data.train, "validation_data": data.validation, "epochs": config.epochs}
        hp = keras_tuner.HyperParameters()
        self._hypermodel.guards_settings = False  # The folder's `config.json` does that.
        # A model that cannot be built should fail before any trial.
        self.example, self._data = self._hypermodel.build(hp), data
        self._first = self._hypermodel.config(hp)
        searched = {"values": self._hypermodel.space, "names": [entry.name for entry in hp.space]}
        self.settings = {**data_settings(data), "model": f"{family}-{depth}" if depth else family}
        self.settings |= {**fixed, "tuner": tuner, "epsilon": epsilon, "seed": config.seed}
        self.settings["space"] = searched
        if objective is not None:
            self.settings["objective"] = arguments.choice("objective", objective, _OBJECTIVES)
            self._hypermodel.objective = _OBJECTIVES[objective]
        if isinstance(self._hypermodel, OwnHyperModel):
            own = self._hypermodel.own(hp)
            own.require_bound(task)
            self.settings |= {
                **own.settings(),
                "space": {**searched, "own": hp.get_config()["space"]},
            }

    def trial_seconds(self) -> float:
        """Return about how long a trial takes."""
        return fitting.rehearse(self.example, self._first, self._data)

    def own_model(self, hp: keras_tuner.HyperParameters) -> OwnModel | None:
        """Return the user's untrained model for these hyperparameters, if the search has one."""
        return self._hypermodel.own(hp) if isinstance(self._hypermodel, OwnHyperModel) else None

    def _tuner(self, folder: RunFolder, trials: int, **options: Any) -> tuners.SafeTuner:
        options.update(trials=trials, epochs=self._epochs, seed=self._seed)
        place = folder.path / "trials"
        return tuners.make_tuner(self._tuner_name, self._hypermodel, place, **options)

    def _with_cost(self, result: TrialResult, tuner: tuners.SafeTuner) -> TrialResult:
        if result.failure:
            return result
        model = tuner.load_model(tuner.oracle.trials[result.trial_id])
        milliseconds = latency.measure(model, self._data.image_shape)
        return dataclasses.replace(result, weights=model.count_params(), latency=milliseconds)

    def work(self, folder: RunFolder) -> None:
        """Run the trials that a chief hands out."""
        tuner = self._tuner(folder, trials=1)
        workers.keep_in_touch(tuner)
        tuner.oracle.get_space()  # The chief has written the folder by the time it answers.
        if not (folder.path / "config.json").exists():
            raise ValueError(
                f"{folder.path} is not the chief's folder. Workers need a shared --out."
            )
        folder.check(self.settings, reuse_finished=True)
        tuner.search(**self._fit)

    def run(
        self,
        folder: RunFolder,
        trials: int,
        *,
        on_result: Callable[[TrialResult, int], None] = lambda result, done: None,
        local_workers: int = 0,
        worker_command: Sequence[str] = (),
        verbose: int = 0,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> Outcome:
        """Bring the folder's search up to `trials` trials, and save the winner."""

        def on_trial_end(trial: Any) -> None:
            ended = sum(other.status != "RUNNING" for other in tuner.oracle.trials.values())
            on_result(TrialResult.of(trial), ended)
            room.require_disk(self.example, folder.path)

        folder.path.mkdir(parents=True, exist_ok=True)
        room.require_disk(self.example, folder.path)
        starts_chief = local_workers and not tuners.is_chief()
        with workers.as_local_chief() if starts_chief else contextlib.nullcontext():
            tuner = self._tuner(folder, trials, on_trial_end=on_trial_end)
            if tuners.is_chief():
                workers.serve(tuner, worker_command, local_workers)
            else:
                tuner.fit_verbose = verbose
                tuner.search(**self._fit, callbacks=list(callbacks))
        results = leaderboard(tuner.oracle)
        if results[0].failure:
            raise ValueError(f"All {len(results)} trials failed. The first: {results[0].failure}")
        if any("rank" in name for result in results for name in result.values):
            # Here and not in the trials, which may have shared the machine.
            results = [self._with_cost(result, tuner) for result in results]
        winner = tuner.oracle.trials[results[0].trial_id]
        model = tuner.load_model(winner)
        with files.atomic(folder.model) as partial:
            model.save(partial)
            folder.metrics.unlink(missing_ok=True)  # It must never describe an earlier winner.
        config = dataclasses.replace(
            self._hypermodel.config(winner.hyperparameters), seed=self._seed
        )
        return Outcome(
            results,
            model,
            tuner.history(winner.trial_id),
            dataclasses.asdict(config),
            winner.hyperparameters,
        )
