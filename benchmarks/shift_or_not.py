"""A zoo model with its usual convolution and with shift layers, at equal training time.

python -m benchmarks.shift_or_not cifar10_png/ smoothlipnet --seconds 180

Only a held-out part of the training split is scored. On a busy machine, first get the steps' times
alone with `--seconds 0`, and then give them as `--step-ms`.
"""

import argparse
import dataclasses
import functools
import time

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv.data import ImageData
from keras_lipconv.data.images import photos
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.plan import Plan


def load(source: str, has_masks: bool, share: float) -> ImageData:
    """Return the data, with this share of the training samples in place of the test split."""
    if has_masks:
        data = klc.data.load(source, task="segmentation", image_size=photos.SIDE)
    else:
        data = klc.data.load(source)
    data = data.with_validation(share, 0)
    return dataclasses.replace(data, splits={"train": data.train, "test": data.validation})


def step_times(plans: list[Plan]) -> list[float]:
    """Return the CPU ms of each plan's training step, with the steps taken in turns."""
    steps = {}
    for index, plan in enumerate(plans):
        model = plan.build()
        steps[str(index)] = functools.partial(model.train_on_batch, *plan.batches(model)(0))
    return list(harness.in_turns(steps, rounds=9, clock=time.process_time).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="what `train` takes as --data")
    parser.add_argument("model", help="a name in the catalogue")
    parser.add_argument("--convs", nargs="+", help="by default the model's own, and shift")
    parser.add_argument("--seconds", type=float, default=180, help="of steps, for the first")
    parser.add_argument("--step-ms", type=float, nargs="+", help="one for each convolution")
    parser.add_argument("--validation", type=float, default=0.1, help="the share to hold out")
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    print(harness.hardware())

    config = TrainConfig(flags.model)
    convs = flags.convs or [config.family.options["conv"].words[0], "shift"]
    data = load(flags.data, config.family.maps, flags.validation)
    plans = [Plan.of(config.updated({"conv": conv}), data) for conv in convs]
    step_ms = flags.step_ms or step_times(plans)
    print(f"{len(data.train)} training and {len(data.test)} validation samples")
    print("Steps, in ms:", *(f"{ms:.1f}" for ms in step_ms), flush=True)
    if not flags.seconds:
        return

    epoch_seconds = [plans[0].steps_per_epoch * ms / 1000 for ms in step_ms]
    # Whole epochs of the first set the time, which the others fill as nearly as they can.
    seconds = max(round(flags.seconds / epoch_seconds[0]), 1) * epoch_seconds[0]
    for conv, cost in zip(convs, epoch_seconds, strict=True):
        epochs = max(round(seconds / cost), 1)
        options = {"epochs": epochs, "learning_rate": flags.learning_rate, "seed": flags.seed}
        start = time.process_time()
        run = klc.train(
            flags.model, data, conv=conv, validation=0, method="global", verbose=False, **options
        )
        print(
            f"{conv}: {run.model.count_params():,} weights, {epochs} epochs, {epochs * cost:.0f} s "
            f"of steps, {time.process_time() - start:.0f} CPU s in all: {run.metrics['test']}",
            flush=True,
        )


if __name__ == "__main__":
    main()
