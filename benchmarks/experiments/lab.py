"""Training runs and their measurements, each done once and kept in a run folder."""

import dataclasses
import functools
import hashlib
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_lipconv as klc
from keras_lipconv.attacks import Attacker
from keras_lipconv.certification import Certifier, radius_from_margin
from keras_lipconv.data import ImageData, Split
from keras_lipconv.tasks.epsilons import EPSILONS
from keras_lipconv.tasks.robustness import Attack, measure_robustness
from keras_lipconv.training import trainer
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.plan import Plan
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.utils import files

VALIDATION = 0.1
# Figures on the training split come from a sample of this size.
TRAIN_SAMPLE = 10_000


class Lab:
    """A data set and a folder of runs on it. Experiments that need the same run share it."""

    def __init__(self, source: str, out: Path, images: int | None = None):
        self.source, self.out, self._images = source, out, images

    @functools.cached_property
    def data(self) -> ImageData:
        """The training, validation and test splits."""
        data = klc.data.load(self.source)
        if data.validation is None:  # Drawn at random, as for the published results.
            train, validation = data.train.hold_out(VALIDATION)
            splits = {"train": train, "validation": validation, "test": data.test}
            data = dataclasses.replace(data, splits=splits)
        train = data.train.sample(self._images or len(data.train))
        return dataclasses.replace(data, splits={**data.splits, "train": train})

    @property
    def loaded(self) -> bool:
        """Whether the experiment has read the data."""
        return "data" in vars(self)

    def split(self, name: str) -> Split:
        """Return the images on which a split's figures are taken."""
        split = self.data.splits[name]
        return split.sample(TRAIN_SAMPLE) if name == "train" else split

    def runs(self, configs: list[TrainConfig]) -> list["Run"]:
        """Return a run for each configuration."""
        return [Run(self, config) for config in configs]

    def remembered(self, name: str, key: Any, compute: Callable[[], Any]) -> Any:
        """Return what `compute` gave the first time for this key."""
        path = self.out / f"{name}-{_digest([self.data.fingerprint, key])}.json"
        return _once(path, compute)


class Run:
    """One configuration. It trains, or resumes, when a figure that is not stored is asked for."""

    def __init__(self, lab: Lab, config: TrainConfig):
        self._lab = lab
        self.config = config
        # Without the validation split, which would be certified after every epoch.
        splits = {"train": lab.data.train, "test": lab.data.test}
        self._plan = Plan.of(config, dataclasses.replace(lab.data, splits=splits))
        # A setting that a later release adds must not rename the folder.
        given = {name: value for name, value in self._plan.settings.items() if value is not None}
        self.folder = RunFolder(lab.out / f"{config.model}-{_digest(given)}")

    def certified(self, *splits: str) -> dict[str, Any]:
        """Return the bound and, by split, % clean and then certified at each radius.

        `claimed` holds the same lists for a bound of 1, taken on trust. They are no certificates.
        """

        def compute(model: keras.Model) -> dict[str, Any]:
            certifier, figures = Certifier(model), {"claimed": {}}
            for name in splits:
                split = self._lab.split(name)
                certificate = certifier(split.batches())
                logits = _logits(certifier.logits_model(split.image_shape), split)
                top, correct = np.sort(logits), certificate.predictions == split.labels
                claimed = radius_from_margin(top[:, -1] - top[:, -2], 1.0)
                figures[name] = _by_radius(correct, certificate.radii)
                figures["claimed"][name] = _by_radius(correct, claimed)
            return {**figures, "bound": certificate.lipschitz_bound}

        return self._stored("certified-" + "-".join(splits), compute)

    def accuracy(self, *names: str) -> dict[str, float]:
        """Return the % correct of these splits, or else of the training and the test split."""

        def compute(model: keras.Model) -> dict[str, float]:
            splits = {name: self._lab.split(name) for name in names or ("train", "test")}
            return {
                name: 100 * float(np.mean(_logits(model, split).argmax(1) == split.labels))
                for name, split in splits.items()
            }

        return self._stored("-".join(["accuracy", *names]), compute)

    def pgd(self, count: int, claimed_bound: float | None = None) -> dict[str, Any]:
        """Return what PGD leaves of some test images, and how many of their radii it breaks."""

        def compute(model: keras.Model) -> dict[str, Any]:
            sample = self._lab.data.test.sample(count)
            attack = Attack("pgd", EPSILONS, claimed_bound=claimed_bound)
            found = measure_robustness(model, sample, attack)
            return {
                "by_radii": [100 * v for v in (found.accuracy, *found.certified.values())],
                "standing": [100 * v for v in (found.accuracy, *found.attacked.values())],
                "audited": found.audited,
                "broken": len(found.broken),
            }

        return self._stored(f"pgd-{count}-{claimed_bound}", compute)

    def fgsm(self, count: int, epsilons: list[float]) -> list[float]:
        """Return the % of some test images that are correct after FGSM of each size."""

        def compute(model: keras.Model) -> list[float]:
            attacker, (x, y) = Attacker(model), self._lab.data.test.sample(count).arrays()
            found = (attacker.fgsm(x, y, epsilon) if epsilon else x for epsilon in epsilons)
            return [100 * float(np.mean(attacker.predict(points) == y)) for points in found]

        return self._stored(f"fgsm-{count}-{_digest(epsilons)}", compute)

    def inference_weights(self) -> int:
        """Return the number of weights in the inference model."""
        return self._stored("weights", lambda model: klc.to_inference_model(model).count_params())

    def training(self) -> dict[str, Any]:
        """Return the last epoch's loss, the trainable weights, and the seconds unless resumed."""
        path = self.folder.path / "training.json"
        if not path.exists():
            self._model()
        return files.read_json(path)

    def _stored(self, name: str, compute: Callable[[keras.Model], Any]) -> Any:
        return _once(self.folder.path / f"{name}.json", lambda: compute(self._model()))

    def _model(self) -> keras.Model:
        keras.backend.clear_session()
        record = self.folder.path / "training.json"
        if record.exists():
            return keras.saving.load_model(self.folder.model, compile=False)
        changed = {
            name: value
            for name, value in dataclasses.asdict(self.config).items()
            if value != getattr(TrainConfig, name) or name == "seed"
        }
        print(f"Training {self.folder.path.name}: {changed}", flush=True)
        with self.folder.lock():
            resumed, start = self.folder.last_checkpoint()[0] > 0, time.perf_counter()
            model = trainer.train(self._plan, self.folder).model
            facts = {
                "seconds": None if resumed else time.perf_counter() - start,
                "loss": self.folder.history()[-1]["loss"],
                "weights": sum(math.prod(weight.shape) for weight in model.trainable_weights),
            }
            files.write_json(record, facts)
        return model


def _once(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        files.write_json(path, {"value": compute()})
    return files.read_json(path)["value"]


def _logits(model: keras.Model, split: Split) -> np.ndarray:
    return np.concatenate([model.predict_on_batch(x) for x, _ in split.batches(500)])


def _by_radius(correct: np.ndarray, radii: np.ndarray) -> list[float]:
    counted = [correct, *(correct & (radii > epsilon) for epsilon in EPSILONS.values())]
    return [100 * float(np.mean(flags)) for flags in counted]


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]
