"""The work of `compress`: each smaller model is fitted, distilled and measured."""

import dataclasses
import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np
from keras import ops

from keras_lipconv import graph
from keras_lipconv.conversion import counting
from keras_lipconv.conversion.factoring import Factoring
from keras_lipconv.conversion.narrowing import Narrowing
from keras_lipconv.conversion.original import Fitted, FittedLayer, Original, samples_wanted
from keras_lipconv.conversion.sites import Sites
from keras_lipconv.data import Split
from keras_lipconv.data.model_inputs import ModelInputs
from keras_lipconv.graph.inference import freeze
from keras_lipconv.reports.compression import COMPRESSED, ORIGINAL, Compression, Entry, Scores
from keras_lipconv.training import distilling, trainer
from keras_lipconv.training.distilling import Distilling, Feed, Schedule
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.training.run_folder import RunFolder, save_model
from keras_lipconv.utils import files, progress, timing
from keras_lipconv.workflows.run import Run

Way: TypeAlias = Factoring | Narrowing

# A trial's model before distilling, and its layers' records, which are written last.
_FITTED = "fitted.keras"
_LAYERS = "layers.json"


class Compressing:
    """One model, its samples and its budget.

    Args:
        model: The user's model, which is only counted and measured.
        frozen: Its inference model.
        samples: With all three splits.
        limit: The most weights.
        schedule: That of distilling.
        runtime: The devices.
        verbose: Whether to show the progress.
    """

    def __init__(
        self,
        model: keras.Model,
        frozen: keras.Model,
        samples: ModelInputs,
        limit: int,
        schedule: Schedule,
        runtime: Runtime,
        verbose: bool,
    ):
        self._weights = model.count_params()
        self._samples = samples
        self._limit = limit
        self._schedule = schedule
        self._runtime = runtime
        self._verbose = verbose
        self._feed = Feed(samples.data.image_shape, samples.shapes, samples.scale)
        sites = Sites.of(frozen, samples.shapes)
        train = samples.data.train
        chosen = np.random.default_rng(schedule.seed).permutation(len(train))
        inputs = self._feed(ops.convert_to_tensor(train.images(chosen[: samples_wanted(sites)])))
        self._original = Original(frozen, sites, inputs)

    def run(self, ways: Mapping[str, Way], folder: RunFolder | None) -> Run:
        """Make a model in each way, or go on with those that are begun in the folder."""
        frozen = self._original.model
        models = {ORIGINAL: frozen}
        entries = {ORIGINAL: dataclasses.replace(self._entry(frozen), weights=self._weights)}
        out_of_reach = {}
        for name, way in ways.items():
            fewest = way.fewest_weights(frozen)
            if fewest > self._limit:
                out_of_reach[name] = fewest
                continue
            trial = RunFolder(folder.path / "trials" / name) if folder else None
            models[name], entries[name] = self._make(name, way, trial)

        batch = self._samples.data.train.images(slice(timing.BATCH))
        for name, time in zip(models, self._latencies(list(models.values()), batch), strict=True):
            entries[name] = dataclasses.replace(entries[name], latency_ms=time)
        data = self._samples.data
        names = [data.test.name(position) for position in range(len(data.test))]
        found = Compression(entries, out_of_reach, self._limit, names, len(batch), data.notes)
        if folder:
            save_model(models[COMPRESSED], folder.model)
        path = folder.path if folder else None
        return Run(models[COMPRESSED], found, path, entries[COMPRESSED].history)

    def _make(self, name: str, way: Way, trial: RunFolder | None) -> tuple[keras.Model, Entry]:
        model, layers = self._fitted(name, way, trial)
        entry = self._entry(model)
        entry = dataclasses.replace(entry, fitted=entry.scores, layers=layers)
        if self._schedule.epochs:
            entry = self._distilled(name, model, entry, trial)
        if trial and name != COMPRESSED:
            save_model(model, trial.model)
        return model, entry

    def _fitted(self, name: str, way: Way, trial: RunFolder | None) -> Fitted:
        """Fit the layers, unless the folder holds that work."""
        if trial and (trial.path / _LAYERS).exists():
            progress.say(f"Resuming with the fitted layers of the {name} model.", self._verbose)
            return self._load_fitted(trial.path)
        progress.say(f"Fitting the layers of the {name} model.", self._verbose)
        with progress.bar("Fitting", 1, self._verbose and progress.is_watched()) as bar:

            def advance(share: float) -> None:
                bar.update(min(share, 1 - bar.n))  # A shared layer is fitted at each of its calls.

            fitted = way.fit(self._original, self._limit, advance)
        if trial:
            save_model(fitted.model, trial.path / _FITTED)
            rows = [dataclasses.asdict(layer) for layer in fitted.layers]
            files.write_json(trial.path / _LAYERS, {"layers": rows})
        return fitted

    def _load_fitted(self, path: Path) -> Fitted:
        kinds = map(type, graph.all_layers(self._original.model))
        users_kinds = {kind.__name__: kind for kind in kinds if not graph.is_stock(kind)}
        model = keras.saving.load_model(path / _FITTED, users_kinds)
        rows = files.read_json(path / _LAYERS)["layers"]
        return Fitted(model, [FittedLayer(**row) for row in rows])

    def _distilled(
        self, name: str, model: keras.Model, entry: Entry, trial: RunFolder | None
    ) -> Entry:
        """Train the model in place, and undo that if it does harm on the validation split."""
        schedule = self._schedule
        progress.say(
            f"Distilling the {name} model: {schedule.epochs} epoch(s), augment {schedule.augment}.",
            self._verbose,
        )
        plan = Distilling(model, self._original, self._samples.data, self._feed, schedule)
        start = model.get_weights()
        trained, history = trainer.begin(plan, trial, self._runtime, self._verbose)
        trainer.finish(trained, history, plan, trial, self._runtime, self._verbose)
        entry = dataclasses.replace(entry, history=history, start_error=plan.start_error)
        if plan.validation_error() >= plan.start_error:
            model.set_weights(start)
            return entry
        return dataclasses.replace(entry, scores=self._scores(model), is_distilled=True)

    def _entry(self, model: keras.Model) -> Entry:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.keras")
            model.save(path)
            file_bytes = path.stat().st_size
        multiplications = counting.of_model(Sites.of(model, self._samples.shapes))
        return Entry(model.count_params(), int(multiplications), file_bytes, self._scores(model))

    def _scores(self, model: keras.Model) -> Scores:
        """Compare a model with the original on the test split, a batch at a time."""
        outputs = self._original.outputs
        answer = distilling.answering(model, self._feed, outputs)
        distances = []
        right = []
        for start in range(0, len(self._test), self._schedule.batch_size):
            positions = slice(start, start + self._schedule.batch_size)
            wanted = self._test.targets(positions)
            found = wanted
            if model is not self._original.model:
                found = answer(self._test.images(positions))
            distances.append(np.sum(np.square(found - wanted), 1))
            right.append(outputs.classes(found) == self._samples.data.test.labels[positions])
        has_classes = self._samples.has_classes
        return Scores(np.concatenate(distances), np.concatenate(right) if has_classes else None)

    @functools.cached_property
    def _test(self) -> Split:
        """The test split, with the original's answers as its targets."""
        answer = distilling.answering(self._original.model, self._feed, self._original.outputs)
        test = self._samples.data.test
        batches = test.batches(self._schedule.batch_size)
        return test.with_targets(answer(x).astype("float32") for x, _ in batches)

    def _latencies(self, models: list[keras.Model], batch: np.ndarray) -> list[float]:
        with keras.device("cpu"):
            outputs = self._original.outputs
            answers = [distilling.answering(freeze(each), self._feed, outputs) for each in models]
            return timing.fastest([functools.partial(answer, batch) for answer in answers])
