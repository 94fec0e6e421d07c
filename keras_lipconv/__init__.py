"""Convolutions for Keras 3 with structure that you can prove.

Importing this package registers its layers and all else that a `.keras` file can hold.
"""

import importlib
from typing import TYPE_CHECKING

from keras_lipconv import (
    attacks,
    callbacks,
    certification,
    constraints,
    initializers,
    layers,
    losses,
    metrics,
    models,
    optimizers,
)
from keras_lipconv.certification import (
    certify,
    layer_bounds,
    lipschitz_bound,
    lipschitz_lower_bound,
    register_bound,
)
from keras_lipconv.conversion.psd import convert_to_psd
from keras_lipconv.graph.folding import fold_head
from keras_lipconv.graph.inference import to_inference_model
from keras_lipconv.layers import (
    COCKConv1D,
    COCKConv2D,
    COCKConv3D,
    MaxMin,
    OrthogonalDense,
    PSDConv1D,
    PSDConv2D,
    PSDConv3D,
    PSDDense,
    ShiftConv1D,
    ShiftConv2D,
    ShiftConv3D,
)

if TYPE_CHECKING:
    from keras_lipconv import data, tuning
    from keras_lipconv.tasks.prediction import Prediction
    from keras_lipconv.training.recipes import compile_with_recipe
    from keras_lipconv.workflows.compress import compress
    from keras_lipconv.workflows.evaluate import evaluate
    from keras_lipconv.workflows.export import export_model
    from keras_lipconv.workflows.predict import predict
    from keras_lipconv.workflows.run import Run
    from keras_lipconv.workflows.train import train
    from keras_lipconv.workflows.tune import tune

__version__ = "0.1.0"
__all__ = [
    "COCKConv1D",
    "COCKConv2D",
    "COCKConv3D",
    "MaxMin",
    "OrthogonalDense",
    "PSDConv1D",
    "PSDConv2D",
    "PSDConv3D",
    "PSDDense",
    "Prediction",
    "Run",
    "ShiftConv1D",
    "ShiftConv2D",
    "ShiftConv3D",
    "attacks",
    "callbacks",
    "certification",
    "certify",
    "compile_with_recipe",
    "compress",
    "constraints",
    "convert_to_psd",
    "data",
    "evaluate",
    "export_model",
    "fold_head",
    "initializers",
    "layer_bounds",
    "layers",
    "lipschitz_bound",
    "lipschitz_lower_bound",
    "losses",
    "metrics",
    "models",
    "optimizers",
    "predict",
    "register_bound",
    "to_inference_model",
    "train",
    "tune",
    "tuning",
]

# Imported at first use, so that a program that only needs the layers loads no tuner or file reader.
_LATE_MODULES = ("data", "tuning")
_LATE_NAMES = {
    "Prediction": "tasks.prediction",
    "Run": "workflows.run",
    "compile_with_recipe": "training.recipes",
    "compress": "workflows.compress",
    "evaluate": "workflows.evaluate",
    "export_model": "workflows.export",
    "predict": "workflows.predict",
    "train": "workflows.train",
    "tune": "workflows.tune",
}


def __getattr__(name: str) -> object:
    if name in _LATE_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LATE_NAMES:
        home = importlib.import_module(f"{__name__}.{_LATE_NAMES[name]}")
        return getattr(home, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
