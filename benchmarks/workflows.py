"""What a second `predict` costs against a forward pass, and a batch against Keras's own layers."""

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.graph.inference import predictor


def predictions() -> None:
    model, x = klc.models.WideLipNet(), harness.images(128, 32, 32, 3)
    forward = predictor(klc.to_inference_model(model))
    calls = {
        "forward": lambda: forward(x),
        "second": lambda: klc.predict(model, x),
        "first": lambda: klc.certify(model, x),
    }
    times = harness.in_turns(calls, rounds=5, warmup=1)
    print("WideLipNet-3 on 128 images, in ms:", {name: round(t) for name, t in times.items()})


def batches() -> None:
    x = (255 * harness.images(25_600, 32, 32, 3)).astype("uint8")
    split = klc.data.load((x, np.arange(len(x)) % 10)).train
    stock = keras.Sequential(
        [
            keras.layers.RandomTranslation(1 / 16, 1 / 16, interpolation="nearest"),
            keras.layers.RandomFlip("horizontal"),
        ]
    )
    plain = TrainingBatches(split, 1024, 0, "none").dataset(range(1))
    sets = {
        "none": plain,
        "shift_flip": TrainingBatches(split, 1024, 0, "shift_flip").dataset(range(1)),
        "Keras's layers": plain.map(lambda x, y: (stock(x, training=True), y), 2),
    }
    calls = {name: lambda d=d: sum(1 for _ in d) for name, d in sets.items()}
    times = harness.in_turns(calls, rounds=5, warmup=1)
    print("An epoch of 20,480 images, in ms:", {name: round(t) for name, t in times.items()})


if __name__ == "__main__":
    print(harness.hardware())
    predictions()
    batches()
