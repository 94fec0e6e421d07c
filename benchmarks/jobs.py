"""Masks and numbers with the defaults of `train`, beside a stock model, certified and attacked.

python -m benchmarks.jobs masks "segmentation_WBC/Dataset 1"
python -m benchmarks.jobs numbers diabetes
python -m benchmarks.jobs numbers housing.csv --label-column median_house_value

To choose options, add `--validate`, which scores a part of the training data and no test sample.
"""

import argparse
import dataclasses
import time

import keras
import numpy as np
from keras import layers
from sklearn import compose, datasets, neural_network, pipeline, preprocessing

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv.data import ImageData
from keras_lipconv.data.images import photos
from keras_lipconv.data.targets.jobs import VOID
from keras_lipconv.tasks.robustness import Attack
from keras_lipconv.workflows.audit import audit

TASKS = {"masks": "segmentation", "numbers": "regression"}


def unet_body(x: keras.KerasTensor, depth: int = 3, width: int = 16) -> keras.KerasTensor:
    """Return the features of a U-Net of stock layers."""
    x = layers.Conv2D(width, 3, 1, "same", activation="relu")(x)
    if not depth:
        return x
    halved = layers.Conv2D(2 * width, 3, 2, "same", activation="relu")(x)
    below = layers.Conv2DTranspose(width, 2, 2)(unet_body(halved, depth - 1, 2 * width))
    return layers.Conv2D(width, 3, 1, "same", activation="relu")(layers.Concatenate()([x, below]))


def stock_masks(data: ImageData, epochs: int) -> str:
    """Train a stock U-Net on the same batches, and describe it."""
    keras.utils.set_random_seed(0)
    inputs = keras.Input(data.image_shape)
    features = unet_body(layers.Rescaling(1, -0.5)(inputs))
    model = keras.Model(inputs, layers.Dense(len(data.class_names))(features))
    rate = keras.optimizers.schedules.CosineDecay(0.002, epochs * len(data.train) // 8)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=VOID)
    model.compile(keras.optimizers.Adam(rate), loss)
    run = klc.train(model, data, epochs=epochs, batch_size=8, augment="shift", verbose=False)
    return f"U-Net with {model.count_params():,} weights: {run.metrics['test']}"


def stock_numbers(data: ImageData) -> str:
    """Fit scikit-learn's MLP on the same columns with five seeds, and give its RMSE."""
    x, y = data.train.arrays()
    x_test, y_test = data.test.arrays()
    errors = []
    for seed in range(5):
        mlp = neural_network.MLPRegressor(random_state=seed, early_stopping=True, max_iter=500)
        model = compose.TransformedTargetRegressor(
            pipeline.make_pipeline(preprocessing.StandardScaler(), mlp),
            transformer=preprocessing.StandardScaler(),
        )
        misses = model.fit(x, y[:, 0]).predict(x_test) - y_test[:, 0]
        errors.append(np.sqrt(np.mean(misses**2)))
    return f"MLP: RMSE {np.median(errors):,.1f}, from {min(errors):,.1f} to {max(errors):,.1f}"


def load(flags: argparse.Namespace) -> ImageData:
    """Return the data. With `--validate`, a fifth of the training samples stands for the test."""
    source = flags.data
    if source == "diabetes":
        source = datasets.load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    side = photos.SIDE if flags.job == "masks" else None  # As `train` reads a few photographs.
    task = TASKS[flags.job]
    data = klc.data.load(source, task=task, image_size=side, label_column=flags.label_column)
    if not flags.validate:
        return data
    data = data.with_validation(0.2, 0)
    return dataclasses.replace(data, splits={"train": data.train, "test": data.validation})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=TASKS)
    parser.add_argument("data", help="what `train` takes as --data, or diabetes")
    parser.add_argument("--label-column")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--steps", type=int, default=30, help="of each run of the attack")
    parser.add_argument("--restarts", type=int, default=3, help="runs of the attack")
    parser.add_argument("--out", help="a folder for the run")
    flags = parser.parse_args()
    print(harness.hardware())

    start = time.process_time()
    data = load(flags)
    run = klc.train(None, data, out=flags.out, verbose=False)
    print(f"{run.model.name} with {run.model.count_params():,} weights: {run.metrics['test']}")
    print(f"{time.process_time() - start:.0f} CPU s, {harness.peak_memory():,.0f} MiB", flush=True)

    attack = Attack(count=len(data.test), steps=flags.steps, restarts=flags.restarts)
    print(audit(run.model, data, attack, verbose=False), flush=True)
    print(stock_masks(data, len(run.history)) if flags.job == "masks" else stock_numbers(data))


if __name__ == "__main__":
    main()
