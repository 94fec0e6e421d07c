"""Orthogonal mode against Keras's layers at many shapes, with oneDNN on and off, and exported."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import dimensions, harness, speed
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.training import fit
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.plan import Plan

SQUARES = [(harness.BATCH, *shape) for shape in speed.SHAPES] + [(8, 112, 64), (8, 224, 32)]
CASES = {
    f"{side}x{n}": (
        (batch, side, side, n),
        lambda n=n: klc.COCKConv2D(n),
        lambda n=n: speed.LAYERS["stock"](n),
    )
    for batch, side, n in SQUARES
} | {name: case for name, case in dimensions.CASES.items() if not name.startswith("2-D")}
ROUNDS = 15


def ratio(ours: Callable[[], Any], stock: Callable[[], Any], rounds: int = ROUNDS) -> float:
    times = harness.in_turns({"ours": ours, "stock": stock}, rounds)
    return times["ours"] / times["stock"]


def _frozen(make: Callable[[], Any], shape: tuple[int, ...]) -> keras.Model:
    return klc.to_inference_model(keras.Sequential([keras.Input(shape[1:]), make()]))


def layers() -> dict[str, list[float]]:
    """Return each shape's ratios in training and in inference."""
    found = {}
    for name, (shape, *makers) in CASES.items():
        x = harness.images(*shape)
        found[name] = [
            ratio(*(harness.forward_and_backward(make(), x) for make in makers)),
            ratio(*(harness.forward(_frozen(make, shape), x) for make in makers)),
        ]
    return found


def _exported(model: keras.Model, path: Path, x: np.ndarray) -> Callable[[], Any]:
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    klc.export_model(model, path)
    if path.suffix == ".onnx":
        options = onnxruntime.SessionOptions()  # Its idle threads would slow the other contender.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(path, options)
        return lambda: session.run(None, {session.get_inputs()[0].name: x})
    run = Interpreter(str(path), num_threads=os.cpu_count()).get_signature_runner()
    return lambda: run(**dict.fromkeys(run.get_input_details(), x))


def exports() -> dict[str, list[float]]:
    """Return the ratios under ONNX Runtime and LiteRT."""
    pairs = {name: (x, [_frozen(m, x) for m in makers]) for name, (x, *makers) in CASES.items()}
    networks = [speed.network(name) for name in ("orthogonal", "stock")]
    pairs |= {f"LipConvNet-15, batch {n}": ((n, 32, 32, 3), networks) for n in (harness.BATCH, 1)}
    found: dict[str, list[float]] = {name: [] for name in pairs}
    for name, (shape, models) in pairs.items():
        for suffix in ("onnx", "tflite"):
            with tempfile.TemporaryDirectory() as out:
                paths, x = (Path(out, f"{i}.{suffix}") for i in range(2)), harness.images(*shape)
                found[name].append(ratio(*map(_exported, models, paths, [x, x]), rounds=5))
    return found


def large_memory(name: str) -> float:
    """Return the peak MiB of three steps at 224x224."""
    step = harness.training_step(speed.network(name, input_shape=(224, 224, 3), pooling="grid"), 8)
    step(), step(), step()
    return harness.peak_memory()


def _around_the_step() -> dict[str, float]:
    x = (255 * harness.images(12_800, 32, 32, 3)).astype("uint8")
    data = klc.data.load((x, np.arange(len(x)) % 10))
    plan = Plan.of(TrainConfig("deeplipnet-8", batch_size=1024), data)
    model = plan.build()
    marks: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.monotonic()))
    fit.fit(model, plan, range(3), [clock])
    batches = TrainingBatches(data.train, 1024, 0, plan.augment)
    batch, epoch = batches(0), batches.dataset(range(1))
    calls = {"step": lambda: model.train_on_batch(*batch), "batches": lambda: list(epoch)}
    ms = harness.in_turns(calls, rounds=5, warmup=1)
    bare = batches.steps * ms["step"]
    return {
        "DeepLipNet-8: an epoch over its bare steps": 1e3 * np.diff(marks).mean() / bare,
        "DeepLipNet-8: its steps over making their batches": bare / ms["batches"],
    }


def networks() -> dict[str, float]:
    """Return the ratios of whole networks that `benchmarks.speed` does not measure."""
    ours = harness.in_fresh_process("shapes", "large_memory", "orthogonal")
    stock = harness.in_fresh_process("shapes", "large_memory", "stock")
    return {
        "LipConvNet-15: peak memory at 224x224, batch 8": ours / stock,
        **_around_the_step(),
    }


def page() -> str:
    """Measure everything, each setting in a process of its own."""
    found: dict[str, list[Any]] = {"layers": [], "networks": []}
    for setting in "10":
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = setting
        for part, results in found.items():
            results.append(harness.in_fresh_process("shapes", part))
    (on, off), exported = found["layers"], harness.in_fresh_process("shapes", "exports")
    rows = {name: [*np.ravel([on[name], off[name]], "F"), *exported.pop(name)] for name in CASES}
    first_four = list(rows.values())[:4]
    mean = map(statistics.geometric_mean, zip(*first_four, strict=True))
    table = [[name, CASES[name][0][0], *map("{:.2f}".format, row)] for name, row in rows.items()]
    table.insert(4, ["geometric mean of these", "", *map("{:.2f}".format, mean)])
    columns = ["training, on", "off", "inference, on", "off", "ONNX Runtime", "LiteRT"]
    whole = [[n, *(f"{r[n]:.2f}" for r in found["networks"])] for n in found["networks"][0]]
    files = [[name, *map("{:.2f}".format, row)] for name, row in exported.items()]
    text = [
        "# Speed by shape",
        "Written by `python -m benchmarks.shapes --docs docs/results`. Each figure is a time over "
        "that of\nKeras's own layer, unless its row says otherwise. On and off are "
        "`TF_ENABLE_ONEDNN_OPTS` at 1 and 0.\n[Speed](../evidence/speed.md) gives the method.",
        f"Hardware: {harness.hardware()}.",
        harness.markdown(["side x channels", "batch", *columns], table),
        harness.markdown(["network", "on", "off"], whole),
        harness.markdown(["exported", *columns[-2:]], files),
    ]
    return "\n\n".join(text) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", type=Path, help="write shapes.md here")
    folder = parser.parse_args().docs
    print(text := page())
    if folder:
        (folder / "shapes.md").write_text(text)
