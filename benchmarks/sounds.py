"""Stock Keras networks for sounds and for series, to set beside what `train` gives by default.

python -m benchmarks.sounds --data free-spoken-digit-dataset
python -m benchmarks.sounds --data GunPoint --epochs 100 --batch-size 16
"""

import argparse
import time

import keras
import numpy as np

import keras_lipconv as klc
from keras_lipconv.tasks.robustness import Attack
from keras_lipconv.workflows.audit import audit


def log_mel(data: klc.data.ImageData) -> keras.Model:
    """Return the usual front end, with the frames and the bands of LipSoundNet."""
    assert data.sample_rate
    window = round(0.032 * data.sample_rate)
    mel = keras.layers.MelSpectrogram(
        window, window // 2, sampling_rate=data.sample_rate, num_mel_bins=32, power_to_db=False
    )
    waveform = keras.Input(data.image_shape)
    bands = keras.ops.transpose(mel(waveform[..., 0]), (0, 2, 1))
    return keras.Model(waveform, keras.ops.log(bands + 1e-6))


def for_bands(classes: int) -> list[keras.Layer]:
    layers = [keras.layers.BatchNormalization(momentum=0.9)]
    for _ in range(3):
        layers.append(keras.layers.Conv1D(128, 5, 2, "same", use_bias=False))
        layers += [keras.layers.BatchNormalization(momentum=0.9), keras.layers.ReLU()]
    layers += [keras.layers.GlobalAveragePooling1D(), keras.layers.Dropout(0.3)]
    return [*layers, keras.layers.Dense(classes)]


def for_series(classes: int) -> list[keras.Layer]:
    sizes = (32, 64, 64, 64)
    layers = [keras.layers.Conv1D(size, 9, 2, "same", activation="relu") for size in sizes]
    return [*layers, keras.layers.Flatten(), keras.layers.Dense(classes)]


def trained(data: klc.data.ImageData, epochs: int, batch_size: int) -> keras.Model:
    """Return a stock model of the data's samples, trained with Adam and a cosine decay."""
    keras.utils.set_random_seed(0)
    x, y = data.train.arrays()
    front = []
    make = for_series
    if data.sample_rate:
        front = [log_mel(data)]
        x = front[0].predict(x, verbose=0)
        make = for_bands
    network = keras.Sequential([keras.Input(x.shape[1:]), *make(len(data.class_names))])
    steps = epochs * int(np.ceil(len(x) / batch_size))
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, steps))
    network.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    network.fit(x, y, batch_size, epochs, verbose=0)
    if not front:
        return network
    return keras.Sequential([keras.Input(data.image_shape, name="signal"), *front, network])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="a folder of sounds, or of a UCR set")
    parser.add_argument("--epochs", type=int, default=24)
    parser.add_argument("--batch-size", type=int, default=64)
    flags = parser.parse_args()
    data = klc.data.load(flags.data)
    start = time.process_time()
    model = trained(data, flags.epochs, flags.batch_size)
    x, y = data.test.arrays()
    accuracy = np.mean(model.predict(x, verbose=0).argmax(1) == y)
    print(f"{accuracy:.1%} clean, after {time.process_time() - start:.0f} CPU seconds.", flush=True)
    print(audit(model, data, Attack(), verbose=False))


if __name__ == "__main__":
    main()
