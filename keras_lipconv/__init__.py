"""Convolutions for Keras 3 with structure that you can prove.

Importing this package registers its layers and all else that a `.keras` file can hold.
"""

import importlib
import pathlib
import sys
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULES = (
    "attacks",
    "callbacks",
    "certification",
    "constraints",
    "data",
    "initializers",
    "layers",
    "losses",
    "metrics",
    "models",
    "optimizers",
    "tuning",
)
_HOMES = {
    "COCKConv2D": "layers",
    "MaxMin": "layers",
    "OrthogonalDense": "layers",
    "PSDConv2D": "layers",
    "PSDDense": "layers",
    "certify": "certification",
    "convert_to_psd": "conversion",
    "export_model": "exporting",
    "fold_head": "folding",
    "layer_bounds": "certification",
    "lipschitz_bound": "certification",
    "lipschitz_lower_bound": "certification",
    "register_bound": "certification",
    "to_inference_model": "inference",
}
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
    from keras_lipconv.conversion import convert_to_psd as convert_to_psd
    from keras_lipconv.exporting import export_model as export_model
    from keras_lipconv.folding import fold_head as fold_head
    from keras_lipconv.inference import to_inference_model as to_inference_model
    from keras_lipconv.layers import COCKConv2D as COCKConv2D
    from keras_lipconv.layers import MaxMin as MaxMin
    from keras_lipconv.layers import OrthogonalDense as OrthogonalDense
    from keras_lipconv.layers import PSDConv2D as PSDConv2D
    from keras_lipconv.layers import PSDDense as PSDDense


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


def _is_command_line() -> bool:
    program = pathlib.Path((sys.argv or [""])[0]).stem
    return program == "keras-lipconv" or (program == "-m" and __name__ in sys.orig_argv)


# The command answers --help and flag errors before it pays for importing a backend.
if not _is_command_line():
    register_all()
