"""The bound against the explicit Jacobian, on many random graphs. Fails on any violation."""

import argparse
import sys
import warnings

import numpy as np

import keras_lipconv as klc
from tests.oracles import jacobian_norm
from tests.random_graphs import random_model

# The Jacobian comes from float32 arithmetic, and an exact bound may sit just under it.
ROUNDING = 1e-5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    warnings.simplefilter("ignore")
    ratios = []
    for seed in range(parser.parse_args().count):
        model, x = random_model(seed)
        norm, bound = jacobian_norm(model, x), klc.lipschitz_bound(model)
        ratios.append(norm / bound if norm else 0.0)
        if not ratios[-1] <= 1 + ROUNDING:
            print(f"Seed {seed}: Jacobian {norm}, bound {bound}", flush=True)
    violations = sum(not ratio <= 1 + ROUNDING for ratio in ratios)
    print(
        f"{len(ratios)} graphs, {violations} violations. Jacobian over bound: "
        f"median {np.median(ratios):.3f}, largest {max(ratios):.7f}"
    )
    return int(violations > 0)


if __name__ == "__main__":
    sys.exit(main())
