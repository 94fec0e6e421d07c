"""The memory of a search on the digits, as its trials go by.

    python -m benchmarks.search_memory --trials 100 --xla

The trials have the same weights, so any growth is a leak. They are of one architecture unless
`--architectures` says more, and differ in their learning rate.
"""

import argparse
import contextlib
from unittest import mock

import numpy as np
import psutil
from keras_tuner.engine.trial import Trial

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv.tuning.oracles import Durable

_ROWS = 5


def resident_memory() -> float:
    """Return the MiB that this process and its workers hold now."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--architectures", type=int, default=1, help="values of t")
    parser.add_argument("--model", default="smoothlipnet")
    parser.add_argument("--xla", action="store_true")
    parser.add_argument("--workers", type=int)
    flags = parser.parse_args()

    memory: list[float] = []
    end_trial = Durable.end_trial

    def measured(oracle: Durable, trial: Trial) -> None:
        memory.append(resident_memory())
        end_trial(oracle, trial)

    with mock.patch.object(Durable, "end_trial", measured):
        klc.tune(
            flags.model,
            "digits",
            trials=flags.trials,
            tuner="random",
            epochs=1,
            width=4,
            k=2,
            t=list(range(1, flags.architectures + 1)),
            learning_rate=np.geomspace(0.01, 0.1, flags.trials).tolist(),
            train_radius=0.2,
            method="global",
            xla=flags.xla,
            workers=flags.workers,
            verbose=False,
        )
    parts = np.array_split(np.arange(len(memory)), min(_ROWS, len(memory)))
    rows = [
        [f"{part[0] + 1} to {part[-1] + 1}", f"{np.take(memory, part).max():.0f}"] for part in parts
    ]
    print(harness.hardware())
    print(harness.markdown(["trials", "most MiB at a trial's end"], rows))


if __name__ == "__main__":
    main()
