"""Whether a search is worth its time, against one long run of the default model and against chance.

    python -m benchmarks.search_worth search --data cifar10_png/
    python -m benchmarks.search_worth default --data cifar10_png/
    python -m benchmarks.search_worth random --data cifar10_png/

Each arm has the same training images and the same minutes, and is scored on the test split, which
none of them sees before. Repeating a command resumes it. Each rewrites the one table.

- search: `tune(minutes=..., retrain=True)`, with the default space and tuner.
- default: `train`, for as many epochs as fit.
- random: the same, with values drawn from the search's space.

Time is the process's CPU time, so that a pause or a busy machine changes nothing. On a GPU, give
`--clock wall`. The table's minutes are those of the trials, and the long run's steps at their
measured pace.
"""

import argparse
import dataclasses
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import keras
import keras_tuner
import numpy as np

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.reports.search_tables import value_text
from keras_lipconv.training import fit, recipes
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.plan import Plan
from keras_lipconv.tuning import allowance
from keras_lipconv.tuning.family_space import FamilySpace, led_by_defaults
from keras_lipconv.utils import files
from keras_lipconv.utils.aliases import Config

CLOCKS = {"cpu": time.process_time, "wall": time.monotonic}
AUGMENT = "shift_flip"  # The default for these images, but it is not guessed for arrays.
_TIMED_STEPS = 30


@dataclasses.dataclass(frozen=True)
class Contest:
    """What the arms share."""

    data: ImageData
    config: TrainConfig
    minutes: float
    clock: Callable[[], float]
    folder: Path

    def search(self, name: str, **options: object) -> Config:
        """Search, and train the winner for the rest of the time."""
        out = self.folder / name
        options.update(minutes=self.minutes, retrain=True, out=out, **self._options(self.config))
        with mock.patch.object(allowance, "now", self.clock):
            run = klc.tune(self.config.model, self.data, **options)
        assert run, "This process is no worker."
        step = files.read_json(out / f"trials/trial_{run.trials[0].trial_id}/history.json")
        batch_size = files.read_json(out / "config.json")["settings"]["batch_size"]
        steps = len(run.history) * math.ceil(len(self.data.train) / batch_size)
        trials = files.read_json(out / "trials/search.json")["time"]["spent"]
        return _row(run, run.trials[0].values, trials + steps * step["step_seconds"])

    def long_run(self, name: str, config: TrainConfig, values: Config) -> Config:
        """Train for all of the time. The epochs are fixed once, from measured steps."""
        pace = self.folder / f"{name}-pace.json"
        if not pace.exists():
            files.write_json(pace, {"epoch_seconds": self._epoch_seconds(config)})
        seconds = files.read_json(pace)["epoch_seconds"]
        epochs = max(int(allowance.STEPS_SHARE * 60 * self.minutes / seconds), 1)
        options = self._options(config) | {"epochs": epochs, "out": self.folder / name}
        (self.folder / name / "metrics.json").unlink(missing_ok=True)  # Its row was not stored.
        run = klc.train(config.model, self.data, **options)
        assert run, "This process is no worker."
        return _row(run, values, epochs * seconds)

    def drawn(self, seed: int) -> tuple[TrainConfig, Config]:
        """Return a random point of the search's space, as options and as values."""
        family = self.config.family
        assert family, "The default model is in the catalogue."
        usual = led_by_defaults(family, recipes.recipe_for(self.config, tasks.find()))
        space = FamilySpace(self.config, usual=usual)
        hp = keras_tuner.HyperParameters()
        space.draw(hp)
        random = np.random.default_rng(seed)
        for choice in hp.space:
            hp.values[choice.name] = choice.values[random.integers(len(choice.values))]
        return space.draw(hp), dict(hp.values)

    def _epoch_seconds(self, config: TrainConfig) -> float:
        plan = Plan.of(config, self.data)
        ends: list[float] = []
        timer = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: ends.append(self.clock())
        )
        fit.fit(plan.build(), plan, range(1), [timer], steps=_TIMED_STEPS)
        return statistics.mean(np.diff(ends)) * plan.steps_per_epoch

    def _options(self, config: TrainConfig) -> Config:
        names = ("learning_rate", "train_radius", "augment", "seed")
        given = {name: getattr(config, name) for name in names} | config.model_options
        return given | {"method": "global"}


def _row(run: klc.Run, values: Config, seconds: float) -> Config:
    test = run.metrics["test"]
    return {
        "values": values,
        "epochs": len(run.history),
        "minutes": seconds / 60,
        "clean": test["accuracy"],
        "certified": test["certified_accuracy"],
    }


def table(folder: Path) -> str:
    """Return the figures of the arms that are done."""
    rows = []
    radii: list[str] = []
    for path in sorted(folder.glob("*-row.json")):
        row = files.read_json(path)
        radii = list(row["certified"])
        values = [f"{name}={value_text(name, value)}" for name, value in row["values"].items()]
        figures = [f"{100 * share:.1f}" for share in (row["clean"], *row["certified"].values())]
        name = path.name.removesuffix("-row.json")
        rows.append([name, " ".join(values), f"{row['minutes']:.1f}", row["epochs"], *figures])
    header = ["arm", "values", "minutes", "epochs", "clean", *(f"at {name}" for name in radii)]
    return harness.markdown(header, rows)


def load(source: str, images: int, test_images: int, seed: int) -> ImageData:
    """Return so many of a source's training and test images."""
    whole = klc.data.load(source)
    train = whole.train.sample(images, seed)
    test = whole.test.sample(test_images, 0)
    return dataclasses.replace(whole, splits={"train": train, "test": test})


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arm", choices=("search", "default", "random"))
    parser.add_argument("--data", required=True, help="lossless CIFAR-10, with its test split")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--test-images", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draw", type=int, default=0, help="which random point")
    parser.add_argument("--tuner", help="in place of the default one")
    parser.add_argument("--width", type=int, help="in place of the default, for a quick check")
    parser.add_argument("--clock", choices=CLOCKS, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("runs/search_worth"))
    flags = parser.parse_args(words)

    data = load(flags.data, flags.images, flags.test_images, flags.seed)
    model = tasks.find().default_model(data)
    config = TrainConfig(model, width=flags.width, augment=AUGMENT, seed=flags.seed)
    size = f"{flags.images}-images-{flags.minutes:g}-minutes-seed-{flags.seed}"
    contest = Contest(data, config, flags.minutes, CLOCKS[flags.clock], flags.out / size)

    name = flags.arm
    if flags.arm == "random":
        name += f"-{flags.draw}"
    if flags.arm == "search" and flags.tuner:
        name += f"-{flags.tuner}"
    stored = contest.folder / f"{name}-row.json"
    if not stored.exists():
        if flags.arm == "search":
            row = contest.search(name, tuner=flags.tuner)
        elif flags.arm == "default":
            row = contest.long_run(name, config, {})
        else:
            row = contest.long_run(name, *contest.drawn(flags.draw))
        files.write_json(stored, row)
    text = f"{harness.hardware()}\n\n{table(contest.folder)}\n"
    (contest.folder / "table.md").write_text(text, "utf-8")
    print(text)


if __name__ == "__main__":
    main()
