"""COCK Figure 1: XOR with r-ReLU"""

from typing import Any

import keras
import numpy as np
from keras import ops
from matplotlib.figure import Figure

import keras_lipconv as klc
from benchmarks.experiments import drawing
from benchmarks.experiments.findings import above, claims_table, column, spread
from benchmarks.experiments.lab import Lab
from benchmarks.experiments.presets import Preset
from benchmarks.harness import markdown

POINTS = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], "float32")
CLASSES = np.array([1, 1, 0, 0])
RADIUS = 0.5
_PUBLISHED = Preset("four points", (1,), epochs=300, seeds=5)
PRESETS = {
    "paper": _PUBLISHED,
    "small": _PUBLISHED,
    "smoke": Preset("four points", (1,), epochs=2, seeds=1),
}


def _diagonal_in_unit_range(kernel: Any) -> Any:
    return ops.clip(kernel, 0, 1) * ops.eye(2)


_LAYERS = {
    "orthogonal": lambda: klc.layers.CayleyConv2D(2, 1, use_bias=False),
    "diagonal": lambda: keras.layers.Conv2D(
        2,
        1,
        use_bias=False,
        kernel_initializer=keras.initializers.RandomUniform(0.7, 1),
        kernel_constraint=_diagonal_in_unit_range,
    ),
    "COCK, t = 2": lambda: klc.COCKConv2D(2, 1, t=2, use_bias=False),
}


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Train each linear layer, followed by r-ReLU and a threshold."""
    return {
        name: [_train(name, seed, preset.epochs) for seed in range(preset.seeds)]
        for name in _LAYERS
    }


def _train(name: str, seed: int, steps: int) -> dict[str, Any]:
    keras.utils.set_random_seed(seed)
    linear, x = _LAYERS[name](), POINTS.reshape(4, 1, 1, 2)
    threshold = klc.layers.UnitRowDense(1, proxy_initializer="ones")
    layers = [linear, klc.layers.RadialReLU(RADIUS), keras.layers.Flatten(), threshold]
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    model.compile(keras.optimizers.Adam(0.02), klc.losses.OffsetCrossEntropy())
    for _ in range(steps):
        model.train_on_batch(x, CLASSES)
    certificate = klc.certify(model, x, CLASSES)
    matrix = ops.convert_to_numpy(linear(np.eye(2, dtype="float32").reshape(2, 1, 1, 2)))
    return {
        "certified": 100 * certificate.certified_accuracy(36 / 255),
        "least_radius": float(certificate.radii.min()),
        "matrix": matrix.reshape(2, 2).tolist(),
    }


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return each layer's singular values and certificates, and the claims."""
    rows = []
    for name, seeds in results.items():
        values = np.linalg.svd(column(seeds, "matrix"), compute_uv=False).T
        certificates = spread(column(seeds, "certified")), spread(column(seeds, "least_radius"), 2)
        rows.append([name, *(spread(value, 2) for value in values), *certificates])
    claims = [
        above(
            f"A layer that can shrink a direction ({name}) certifies more than an orthogonal one",
            column(results[name], "certified"),
            column(results["orthogonal"], "certified"),
        )
        for name in list(_LAYERS)[1:]
    ]
    header = ["linear layer", "larger singular value", "smaller", "36/255", "least radius"]
    return "\n\n".join(
        [
            f"The points lie on the unit circle, and r = {RADIUS}. The paper gives a drawing only.",
            markdown(header, rows),
            claims_table(claims),
        ]
    )


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot where the first seed's layer takes the unit circle and the four points."""
    figure, grid = drawing.panels(1, len(results), width=3.2, sharey=True)
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1)
    for panel, (name, seeds) in zip(grid[0], results.items(), strict=True):
        matrix = np.array(seeds[0]["matrix"])
        panel.fill(*RADIUS * circle.T, color="#dddddd", label="r-ReLU is 0")
        panel.plot(
            *(circle @ matrix).T, color="black", linewidth=1, label="the unit circle's image"
        )
        for label, marker in enumerate("os"):
            points = POINTS[label == CLASSES] @ matrix
            panel.plot(*points.T, marker, color=drawing.COLOURS[label], label=f"class {label}")
        panel.set(title=name, aspect="equal", xlim=(-1.15, 1.15), ylim=(-1.15, 1.15))
    handles = panel.get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
    return figure
