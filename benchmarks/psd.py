"""`PSDConv2D` against stock `Conv2D` at the four shapes of a CIFAR ResNet.

With `--exports`, the time and size of low-rank layers in Keras, ONNX Runtime and LiteRT instead.
`--model` adds a trained model, against its `convert_to_psd` at half the weights.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import harness

EXPORT_BATCH = 16


def in_onnx(path: Path, x: np.ndarray) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    inputs = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, inputs)


def in_litert(path: Path, x: np.ndarray) -> Callable[[], object]:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(str(path), num_threads=1).get_signature_runner()
    inputs = dict.fromkeys(run.get_input_details(), x)
    return lambda: run(**inputs)


def against_the_first(title: str, models: dict[str, keras.Model]) -> list[list[str]]:
    """Return a row for each other model: its weights, file sizes and CPU times, as ratios."""
    stock, *others = models
    x = harness.images(EXPORT_BATCH, *models[stock].input_shape[1:])
    weights = {name: model.count_params() for name, model in models.items()}
    frozen = {name: klc.to_inference_model(model) for name, model in models.items()}
    runtimes = [{name: harness.forward(model, x) for name, model in frozen.items()}]
    sizes = []
    with tempfile.TemporaryDirectory() as folder:
        for suffix, runner in ((".onnx", in_onnx), (".tflite", in_litert)):
            paths = {name: Path(folder, f"{index}{suffix}") for index, name in enumerate(models)}
            for name, path in paths.items():
                klc.export_model(models[name], path)
            sizes.append({name: path.stat().st_size for name, path in paths.items()})
            runtimes.append({name: runner(path, x) for name, path in paths.items()})
        times = [harness.in_turns(each, 15, clock=time.process_time) for each in runtimes]
    rows = []
    for name in others:
        ratios = [figures[name] / figures[stock] for figures in (weights, *sizes, *times)]
        rows.append([f"{title}, {name}", *(f"{ratio:.2f}" for ratio in ratios)])
    return rows


def three_layers(shape: tuple[int, int, int], kind: type, **options: object) -> keras.Model:
    """Several in a row, so that a runtime's change of layout at the ends counts for little."""
    options = {"padding": "same", "activation": "relu", "use_bias": True, **options}
    parts = [kind(shape[-1], 3, **options) for _ in range(3)]
    model = keras.Sequential([keras.Input(shape), *parts])
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.05, weight.shape) for weight in model.weights])
    return model


def exports(trained: Path | None) -> str:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    rows = []
    for side, channels in ((16, 32), (8, 64), (8, 256)):
        shape = (side, side, channels)
        models = {"stock": three_layers(shape, keras.layers.Conv2D)}
        for part in (2, 4, 8):
            models[f"rank N/{part}"] = three_layers(shape, klc.PSDConv2D, rank=channels // part)
        rows += against_the_first(f"{side} x {channels}", models)
    if trained:
        model = keras.saving.load_model(trained, compile=False)
        half, _ = klc.convert_to_psd(model, max_weights=0.5)
        rows += against_the_first(trained.stem, {"stock": model, "half the weights": half})
    header = ["side x channels", "weights", "ONNX size", "LiteRT size"]
    header += ["Keras time", "ONNX time", "LiteRT time"]
    return harness.markdown(header, rows)


def training() -> str:
    rows = []
    for side, channels in ((32, 64), (16, 128), (8, 256), (4, 512)):
        x = harness.images(harness.BATCH, side, side, channels)
        layers = {
            "stock": keras.layers.Conv2D(channels, 3, padding="same", use_bias=False),
            "full": klc.PSDConv2D(),
            "quarter": klc.PSDConv2D(rank_ratio=0.25),
        }
        training = harness.in_turns(
            {name: harness.forward_and_backward(layer, x) for name, layer in layers.items()}, 25
        )
        frozen = {
            name: klc.to_inference_model(keras.Sequential([keras.Input(x.shape[1:]), layers[name]]))
            for name in ("stock", "quarter")
        }
        inference = harness.in_turns(
            {name: harness.forward(model, x) for name, model in frozen.items()}, 25
        )
        ratios = [
            training["full"] / training["stock"],
            training["quarter"] / training["stock"],
            inference["stock"] / inference["quarter"],
        ]
        rows.append(
            [
                f"{side} x {channels}",
                f"{training['stock']:.0f}",
                *(f"{ratio:.2f}" for ratio in ratios),
            ]
        )
    header = [
        "side x channels",
        "Conv2D training, ms",
        "full-rank training cost",
        "rank N/4 training cost",
        "rank N/4 inference speed-up",
    ]
    return harness.markdown(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exports", action="store_true")
    parser.add_argument("--model", type=Path)
    flags = parser.parse_args()
    table = exports(flags.model) if flags.exports or flags.model else training()
    print(harness.hardware(), table, sep="\n\n")


if __name__ == "__main__":
    main()
