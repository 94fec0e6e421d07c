"""Our layers against their baselines, stock `Conv2D` and orthogonium, timed in turns in one run."""

import argparse
import importlib.util
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import keras

import keras_lipconv as klc
from benchmarks import harness, networks, speed_report
from keras_lipconv.utils.aliases import Config

SHAPES = ((32, 32), (16, 64), (8, 128), (4, 256))
LAYERS: dict[str, Callable[[int], keras.Layer]] = {
    "stock": lambda n: keras.layers.Conv2D(n, 3, padding="same"),
    "orthogonal": klc.COCKConv2D,
    "shift": klc.ShiftConv2D,
    "compact": lambda n: klc.COCKConv2D(n, mode="compact"),
    "paper": lambda n: klc.COCKConv2D(n, mode="paper"),
    "psd": lambda n: klc.PSDConv2D(n, lipschitz=True),
    "soc": klc.layers.SOCConv2D,
    "bcop": klc.layers.BCOPConv2D,
    "cayley": klc.layers.CayleyConv2D,
}
NETWORKS = {
    "orthogonal": {},
    "compact": {"mode": "compact"},
    "paper": {"mode": "paper"},
    "psd": {"conv": "cock_psd"},
    **{conv: {"conv": conv} for conv in ("shift", "soc", "bcop", "cayley")},
}
YARDSTICKS = {"stock": networks.stock_network, "printed": networks.printed_network}


def network(name: str, depth: int = 15, **options: object) -> keras.Model:
    """Return a contender's LipConvNet."""
    build = YARDSTICKS.get(name, klc.models.LipConvNet)
    return build(depth=depth, **NETWORKS.get(name, {}), **options)


def peers() -> ModuleType | None:
    """Return the module of PyTorch contenders, or `None` without the `peers` extra."""
    if not importlib.util.find_spec("orthogonium"):
        return None
    return importlib.import_module("benchmarks.peers")


def time_layers(names: list[str], rounds: int) -> Config:
    """Time a training pass and an inference pass of each layer at each shape."""
    results: Config = {"training": {}, "inference": {}}
    for side, channels in SHAPES:
        x = harness.images(harness.BATCH, side, side, channels)
        layers = {name: LAYERS[name](channels) for name in names if name in LAYERS}
        training = {name: harness.forward_and_backward(layer, x) for name, layer in layers.items()}
        frozen = {
            name: klc.to_inference_model(keras.Sequential([keras.Input(x.shape[1:]), layer]))
            for name, layer in layers.items()
        }
        inference = {name: harness.forward(model, x) for name, model in frozen.items()}
        if "aoc" in names:
            for name in peers().CONVOLUTIONS:
                training[name], inference[name] = peers().layer_passes(name, x)
        for kind, passes in (("training", training), ("inference", inference)):
            results[kind][f"{side}x{channels}"] = harness.in_turns(passes, 3 * rounds)
    return results


def time_networks(names: list[str], rounds: int) -> Config:
    """Time LipConvNet-15's training step, and its inference model at batch 128 and batch 1."""
    models = {name: network(name) for name in names if name != "aoc"}
    passes = {"training": {name: harness.training_step(model) for name, model in models.items()}}
    frozen = {
        name: klc.to_inference_model(model) for name, model in models.items() if name != "printed"
    }
    batches = {
        "inference": harness.images(harness.BATCH, 32, 32, 3),
        "batch_1": harness.images(1, 32, 32, 3),
    }
    for kind, x in batches.items():
        passes[kind] = {name: harness.forward(model, x) for name, model in frozen.items()}
    if "aoc" in names:
        for name in peers().CONVOLUTIONS:
            for kind, run in peers().network_passes(name, batches).items():
                passes[kind][name] = run
    repeats = {"training": rounds, "inference": rounds, "batch_1": 6 * rounds}
    return {kind: harness.in_turns(passes[kind], repeats[kind], warmup=1) for kind in passes}


def first_step_and_memory(name: str, options: Config) -> dict[str, float]:
    """Return the first training step's ms, tracing included, and the peak MiB after three."""
    if name in ("aoc", "torch"):
        step = peers().network_passes(name, {})["training"]
    else:
        step = harness.training_step(network(name, **options))
    start = time.perf_counter()
    step()
    first = 1e3 * (time.perf_counter() - start)
    for _ in range(2):
        step()
    return {"first_step": first, "memory": harness.peak_memory()}


def measure_fresh(names: list[str]) -> Config:
    """Measure each network in a process of its own."""
    cases = {name: (name, {}) for name in [*names, *["torch"] * ("aoc" in names)]}
    cases.update(
        {
            "t=9": ("orthogonal", {"t": 9}),
            "t=30": ("orthogonal", {"t": 30}),
            "depth=35": ("orthogonal", {"depth": 35}),
        }
    )
    return {
        label: harness.in_fresh_process("speed", "first_step_and_memory", *case)
        for label, case in cases.items()
    }


def main() -> None:
    everyone = ["stock", *NETWORKS, "printed", *["aoc"] * bool(peers())]
    parts = ("layers", "networks", "fresh")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=everyone, default=everyone)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--docs", type=Path, help="write speed.json, speed.md and speed.png here")
    flags = parser.parse_args()
    warnings.filterwarnings("ignore", ".*not 1-Lipschitz")
    names = list(dict.fromkeys(["stock", "orthogonal", *flags.contenders]))
    measure = {
        "fresh": lambda: measure_fresh(names),
        "layers": lambda: time_layers(names, flags.rounds),
        "networks": lambda: time_networks(names, flags.rounds),
    }
    results = {"format": 1, "hardware": harness.hardware()}
    results.update({part: run() for part, run in measure.items() if part in flags.parts})
    page = speed_report.page(results)
    print(page)
    if flags.docs:
        flags.docs.mkdir(parents=True, exist_ok=True)
        (flags.docs / "speed.json").write_text(json.dumps(results, indent=1) + "\n")
        (flags.docs / "speed.md").write_text(page)
        speed_report.plot(results, flags.docs / "speed.png")


if __name__ == "__main__":
    main()
