"""Bounds and radii of many random models, against their own Jacobians and attacks on them."""

import argparse
import collections
import concurrent.futures
import functools
import gc
import itertools
import multiprocessing
import sys
import warnings
from typing import Any

import numpy as np


def _outcomes(method: str, seeds: range) -> list[tuple[str, Any]]:
    import keras

    from tests.random_graphs import checks, local
    from tests.random_graphs.checks import Fault, Overflows

    check = local.check if method == "local" else checks.check
    warnings.simplefilter("ignore")
    keras.config.disable_traceback_filtering()  # It slows each call.
    gc.set_threshold(50_000)  # Tracing makes many objects.
    outcomes: list[tuple[str, Any]] = []
    for seed in seeds:
        keras.utils.set_random_seed(seed)
        try:
            result = check(seed)
            outcomes.append(("sound" if result else "rightly refused", result))
        except Exception as error:
            # A failed build leaves variables behind, on which Keras would fail for later models.
            keras.backend.clear_session(free_memory=False)
            kinds = {Overflows: "overflow", Fault: str(error).partition(":")[0]}
            outcomes.append((kinds.get(type(error), "crash"), None))
            text = " ".join(str(error).split())[:300]
            print(f"Seed {seed}, {type(error).__name__}: {text}", flush=True)
    return outcomes


def _global_summary(results: list[Any]) -> str:
    ratios, radii = np.array(results).T
    return (
        f"{radii.sum():.0f} radii attacked. Slope over bound: "
        f"median {np.median(ratios):.3f}, largest {ratios.max():.7f}"
    )


def _local_summary(results: list[Any]) -> str:
    gains = np.concatenate([result.gains for result in results])
    stretches = np.concatenate([result.stretches for result in results])
    near = ", ".join(
        f"{np.mean(stretches <= stretch):.1%} at {stretch:g}"
        for stretch in np.unique(stretches[np.isfinite(stretches)])
    )
    return (
        f"{len(gains)} radii attacked. Local over global: median {np.median(gains):.2f}. "
        f"The class changed for {near} times the radius."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5200, help="seeds to draw")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--method", choices=("global", "local"), default="global")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--chunk", type=int, default=200, help="seeds per process; 40 suits JAX")
    flags = parser.parse_args()
    seeds = range(flags.start, flags.start + flags.count)
    # A backend keeps what it compiles, so each process takes one chunk.
    chunks = [seeds[i : i + flags.chunk] for i in range(0, len(seeds), flags.chunk)]
    with concurrent.futures.ProcessPoolExecutor(
        flags.processes, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        by_chunk = pool.map(functools.partial(_outcomes, flags.method), chunks)
        outcomes = list(itertools.chain.from_iterable(by_chunk))
    counts = collections.Counter(kind for kind, _ in outcomes)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    if sound := [result for _, result in outcomes if result]:
        summary = _local_summary if flags.method == "local" else _global_summary
        print(summary(sound))
    return int(bool(counts.keys() - {"sound", "rightly refused", "overflow"}))


if __name__ == "__main__":
    sys.exit(main())
