"""COCK and shift layers against Keras's at many shapes, with oneDNN on and off, and exported."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import dimensions, harness, speed
from benchmarks.harness import Pass
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.training import fit
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.plan import Plan
from keras_lipconv.utils.aliases import Nested

SQUARES = [(harness.BATCH, *shape) for shape in speed.SHAPES] + [(8, 112, 64), (8, 224, 32)]
CASES = {
    f"{side}x{n}": (
        (batch, side, side, n),
        lambda n=n: klc.COCKConv2D(n),
        lambda n=n: speed.LAYERS["stock"](n),
    )
    for batch, side, n in SQUARES
} | {name: case for name, case in dimensions.CASES.items() if not name.startswith("2-D")}
SHIFTS = {1: klc.ShiftConv1D, 2: klc.ShiftConv2D, 3: klc.ShiftConv3D}
SHIFT_CASES = {
    f"shift, {name}": (
        shape,
        lambda shape=shape, stock=stock: SHIFTS[len(shape) - 2](shape[-1], stock().kernel_size),
        stock,
    )
    for name, (shape, _, stock) in CASES.items()
    if not name.startswith("transposed")
}
KINDS = {"cock": CASES, "shift": SHIFT_CASES}
RUNTIMES = ["ONNX Runtime", "LiteRT"]
ROUNDS = 15


def ratio(ours: Pass, stock: Pass, rounds: int = ROUNDS) -> float:
    times = harness.in_turns({"ours": ours, "stock": stock}, rounds)
    return times["ours"] / times["stock"]


def _frozen(make: Callable[[], keras.Layer], shape: tuple[int, ...]) -> keras.Model:
    return klc.to_inference_model(keras.Sequential([keras.Input(shape[1:]), make()]))


def layers(kind: str = "cock", rounds: int = ROUNDS) -> dict[str, list[float]]:
    """Return each shape's ratios in training and in inference."""
    found = {}
    for name, (shape, *makers) in KINDS[kind].items():
        x = harness.images(*shape)
        found[name] = [
            ratio(*(harness.forward_and_backward(make(), x) for make in makers), rounds),
            ratio(*(harness.forward(_frozen(make, shape), x) for make in makers), rounds),
        ]
    return found


def _exported(model: keras.Model, path: Path, x: np.ndarray) -> Pass:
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
    cases = CASES | SHIFT_CASES
    pairs = {name: (x, [_frozen(m, x) for m in makers]) for name, (x, *makers) in cases.items()}
    networks = [speed.network(name) for name in ("orthogonal", "stock")]
    pairs |= {f"LipConvNet-15, batch {n}": ((n, 32, 32, 3), networks) for n in (harness.BATCH, 1)}
    found: dict[str, list[float]] = {name: [] for name in pairs}
    for name, (shape, models) in pairs.items():
        for suffix in ("onnx", "tflite"):
            with tempfile.TemporaryDirectory() as out:
                x = harness.images(*shape)
                ours = _exported(models[0], Path(out, f"ours.{suffix}"), x)
                stock = _exported(models[1], Path(out, f"stock.{suffix}"), x)
                found[name].append(ratio(ours, stock, rounds=5))
    return found


def large_memory(name: str) -> float:
    """Return the peak MiB of three steps at 224x224."""
    step = harness.training_step(speed.network(name, input_shape=(224, 224, 3), pooling="grid"), 8)
    for _ in range(3):
        step()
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
    batch = batches(0)
    epoch = batches.dataset(range(1))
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


def _on_and_off(function: str, *arguments: object) -> list[Nested]:
    """Return what a function gives with oneDNN on and off, each in a process of its own."""
    found = []
    for setting in "10":
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = setting
        found.append(harness.in_fresh_process("shapes", function, *arguments))
    return found


def layer_table(kind: str, rounds: int, exported: dict[str, list[float]] | None = None) -> str:
    """Measure one kind of layer, and add the ratios of its exports if they are given."""
    cases = KINDS[kind]
    on, off = _on_and_off("layers", kind, rounds)
    columns = ["side x channels", "batch", "training, on", "off", "inference, on", "off"]
    rows = {name: list(np.ravel([on[name], off[name]], "F")) for name in cases}
    if exported:
        columns += RUNTIMES
        rows = {name: row + exported[name] for name, row in rows.items()}
    squares = list(rows.values())[: len(SQUARES)]
    mean = map(statistics.geometric_mean, zip(*squares, strict=True))
    table = [[name, cases[name][0][0], *map("{:.2f}".format, row)] for name, row in rows.items()]
    table.insert(len(SQUARES), ["geometric mean of these", "", *map("{:.2f}".format, mean)])
    return harness.markdown(columns, table)


def page(rounds: int) -> str:
    """Measure everything."""
    on, off = _on_and_off("networks")
    exported = harness.in_fresh_process("shapes", "exports")
    whole = [[name, f"{on[name]:.2f}", f"{off[name]:.2f}"] for name in on]
    of_networks = [name for name in exported if name not in CASES | SHIFT_CASES]
    files = [[name, *map("{:.2f}".format, exported[name])] for name in of_networks]
    text = [
        "# Speed by shape",
        "Written by `python -m benchmarks.shapes --docs docs/results`. Each figure is a time over "
        "that of\nKeras's own layer, unless its row says otherwise. On and off are "
        "`TF_ENABLE_ONEDNN_OPTS` at 1 and 0.\n[Speed](../evidence/speed.md) gives the method.",
        f"Hardware: {harness.hardware()}.",
        *(layer_table(kind, rounds, exported) for kind in KINDS),
        harness.markdown(["network", "on", "off"], whole),
        harness.markdown(["exported", *RUNTIMES], files),
    ]
    return "\n\n".join(text) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--docs", type=Path, help="write shapes.md here")
    output.add_argument("--only", choices=KINDS, help="print just this table, without exports")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="for each layer")
    flags = parser.parse_args()
    text = layer_table(flags.only, flags.rounds) if flags.only else page(flags.rounds)
    print(text)
    if flags.docs:
        (flags.docs / "shapes.md").write_text(text)
