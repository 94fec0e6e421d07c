"""Convolutions for Keras 3 with structure that you can prove.

Importing this package registers its layers and all else that a `.keras` file can hold.
"""

import importlib
from typing import TYPE_CHECKING, Any

from keras_lipconv.utils import launch

__version__ = "0.1.0"

_MODULES = ["attacks", "callbacks", "certification", "constraints", "data", "initializers"]
_MODULES += ["layers", "losses", "metrics", "models", "optimizers", "tuning"]
_EXPORTS = {
    "layers": "COCKConv1D COCKConv2D COCKConv3D MaxMin OrthogonalDense PSDConv1D PSDConv2D "
    "PSDConv3D PSDDense",
    "certification": "certify layer_bounds lipschitz_bound lipschitz_lower_bound register_bound",
    "conversion.psd": "convert_to_psd",
    "graph.folding": "fold_head",
    "graph.inference": "to_inference_model",
    "training.recipes": "compile_with_recipe",
    "workflows.evaluate": "evaluate",
    "workflows.export": "export_model",
    "workflows.predict": "Prediction predict",
    "workflows.run": "Run",
    "workflows.train": "train",
    "workflows.tune": "tune",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
__all__ = [*_HOMES, *_MODULES]

if TYPE_CHECKING:
    from keras_lipconv import attacks as attacks
    from keras_lipconv import callbacks as callbacks
    from keras_lipconv import certification as certification
    from keras_lipconv import constraints as constraints
    from keras_lipconv import data as data
    from keras_lipconv import initializers as initializers
    from keras_lipconv import layers as layers
    from keras_lipconv import losses as losses
    from keras_lipconv import metrics as metrics
    from keras_lipconv import models as models
    from keras_lipconv import optimizers as optimizers
    from keras_lipconv import tuning as tuning
    from keras_lipconv.certification import certify as certify
    from keras_lipconv.certification import layer_bounds as layer_bounds
    from keras_lipconv.certification import lipschitz_bound as lipschitz_bound
    from keras_lipconv.certification import lipschitz_lower_bound as lipschitz_lower_bound
    from keras_lipconv.certification import register_bound as register_bound
    from keras_lipconv.conversion.psd import convert_to_psd as convert_to_psd
    from keras_lipconv.graph.folding import fold_head as fold_head
    from keras_lipconv.graph.inference import to_inference_model as to_inference_model
    from keras_lipconv.layers import COCKConv1D as COCKConv1D
    from keras_lipconv.layers import COCKConv2D as COCKConv2D
    from keras_lipconv.layers import COCKConv3D as COCKConv3D
    from keras_lipconv.layers import MaxMin as MaxMin
    from keras_lipconv.layers import OrthogonalDense as OrthogonalDense
    from keras_lipconv.layers import PSDConv1D as PSDConv1D
    from keras_lipconv.layers import PSDConv2D as PSDConv2D
    from keras_lipconv.layers import PSDConv3D as PSDConv3D
    from keras_lipconv.layers import PSDDense as PSDDense
    from keras_lipconv.training.recipes import compile_with_recipe as compile_with_recipe
    from keras_lipconv.workflows.evaluate import evaluate as evaluate
    from keras_lipconv.workflows.export import export_model as export_model
    from keras_lipconv.workflows.predict import Prediction as Prediction
    from keras_lipconv.workflows.predict import predict as predict
    from keras_lipconv.workflows.run import Run as Run
    from keras_lipconv.workflows.train import train as train
    from keras_lipconv.workflows.tune import tune as tune


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])


def register_all() -> None:
    """Register everything that a `.keras` file can hold. Importing the package does this."""
    for name in ("constraints", "initializers", "layers", "losses", "metrics", "optimizers"):
        importlib.import_module(f"{__name__}.{name}")


if not launch.is_command_line():
    register_all()
