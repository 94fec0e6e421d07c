"""The share of a one-epoch `train` outside `fit`, by phase, on a folder of images.

    python -m benchmarks.waiting FOLDER

Each run has a fresh process. The first has an empty cache, and the second has the first one's.
"""

import argparse
import collections
import os
import statistics
import tempfile
import time
from collections.abc import Callable

from benchmarks import harness

FIT = "fit"
PHASES = (
    "reading the data",
    "building the model",
    FIT,
    "validation and checkpoints",
    "evaluation",
    "report",
    "the rest",
)


class Clock:
    """Charges each moment to the innermost phase that is running."""

    def __init__(self) -> None:
        self.seconds: collections.Counter[str] = collections.Counter()
        self._running: list[str] = []
        self._last = time.perf_counter()

    def timed(self, phase: str, function: Callable) -> Callable:
        def run(*args, **kwargs):
            self._charge()
            self._running.append(phase)
            try:
                return function(*args, **kwargs)
            finally:
                self._charge()
                self._running.pop()

        return run

    def _charge(self) -> None:
        now = time.perf_counter()
        if self._running:
            self.seconds[self._running[-1]] += now - self._last
        self._last = now


def one_run(folder: str, validation: float | None, scores_all: bool) -> dict[str, float]:
    """Return the seconds of each phase, and the peak memory. It needs a fresh process."""
    start = time.perf_counter()
    import keras_lipconv as klc
    from keras_lipconv.data import loading
    from keras_lipconv.tasks import scores
    from keras_lipconv.tasks.classification import Classification
    from keras_lipconv.training import fit, plan, run_folder
    from keras_lipconv.workflows.run import Run

    clock = Clock()
    train = clock.timed("the rest", klc.train)
    importing = time.perf_counter() - start
    for phase, owner, name in [
        ("reading the data", loading, "read"),
        ("building the model", plan.Plan, "build"),
        (FIT, fit, "fit"),
        ("validation and checkpoints", klc.callbacks.Certify, "on_epoch_end"),
        ("validation and checkpoints", run_folder.RunFolder, "save_checkpoint"),
        ("evaluation", Classification, "evaluate"),
        ("report", Run, "write"),
    ]:
        setattr(owner, name, clock.timed(phase, getattr(owner, name)))
    if scores_all:
        scores.after_training = lambda data, epochs: data
    with tempfile.TemporaryDirectory() as out:
        options = {"validation": validation, "method": "global", "verbose": False}
        train(None, folder, epochs=1, out=f"{out}/run", **options)
    seconds = {phase: clock.seconds[phase] for phase in PHASES}
    return {**seconds, "importing": importing, "memory": harness.peak_memory()}


def certify_seconds() -> tuple[float, float]:
    """Return the median time, and that of the CPU, of `Certify` at an epoch's end, on 8 images."""
    import keras_lipconv as klc

    model = klc.models.load("cifar10")
    callback = klc.callbacks.Certify(harness.images(8, 32, 32, 3), list(range(8)))
    callback.set_model(model)
    times = []
    cpu_times = []
    for epoch in range(4):
        for weight in model.trainable_weights:
            weight.assign(0.999 * weight)
        start = time.perf_counter()
        cpu_start = time.process_time()
        callback.on_epoch_end(epoch, {})
        times.append(time.perf_counter() - start)
        cpu_times.append(time.process_time() - cpu_start)
    return statistics.median(times[1:]), statistics.median(cpu_times[1:])


def column(run: dict[str, float]) -> dict[str, str]:
    total = sum(run[phase] for phase in PHASES)
    cells = {phase: f"{run[phase]:.1f} s, {run[phase] / total:.1%}" for phase in PHASES}
    cells["**outside `fit`**"] = f"**{1 - run[FIT] / total:.1%}**"
    cells["importing, before `train`"] = f"{run['importing']:.1f} s"
    cells["outside `fit`, with that"] = f"{1 - run[FIT] / (total + run['importing']):.1%}"
    cells["peak memory"] = f"{run['memory']:.0f} MiB"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="CIFAR-10 as train/CLASS/*.png and test/CLASS/*.png")
    parser.add_argument("--validation", type=float, help="as in `train`")
    meaning = "certify every training image, as `train` does after 10 epochs"
    parser.add_argument("--score-all", action="store_true", help=meaning)
    flags = parser.parse_args()
    arguments = (flags.folder, flags.validation, flags.score_all)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KERAS_LIPCONV_CACHE_DIR"] = cache
        os.environ.pop("KERAS_LIPCONV_CACHE_GB", None)
        first = column(harness.in_fresh_process("waiting", "one_run", *arguments))
        second = column(harness.in_fresh_process("waiting", "one_run", *arguments))
    print(harness.hardware())
    rows = [[name, first[name], second[name]] for name in first]
    print(harness.markdown(["", "first run", "second run"], rows))
    seconds, cpu_seconds = certify_seconds()
    print(f"`Certify` on 8 images: {seconds:.2f} s an epoch, or {cpu_seconds:.2f} CPU seconds.")


if __name__ == "__main__":
    main()
