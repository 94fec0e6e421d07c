"""Peak memory of a search on the digits, after few trials and after many."""

import tempfile

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.tuning.search import Search


def main() -> None:
    # Every trial has the same weights, so any growth is a leak.
    space = {
        "k": [5],
        "t": [None],
        "rank_ratio": [None],
        "mode": ["orthogonal"],
        "train_radius": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7],
    }
    data = klc.data.load(validation=0.1)
    search = Search(TrainConfig(epochs=1), data, space, epsilon=36 / 255, tuner="grid")
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        search.run(RunFolder(folder), 20, on_result=lambda *_: peaks.append(harness.peak_memory()))
    print(
        harness.markdown(
            ["trials", "peak MiB"], [[n, f"{peaks[n - 1]:.0f}"] for n in (5, 10, 15, 20)]
        )
    )


if __name__ == "__main__":
    main()
