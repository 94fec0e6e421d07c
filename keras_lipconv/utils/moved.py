"""Released import paths of modules that have moved. Each gives the very same module."""

import importlib.machinery
import sys
from typing import Any

_ROOT = "keras_lipconv"
# By (old package, new package), the modules that kept their names.
_MOVES = {
    ("", ".utils"): "aliases arguments files formats",
    ("", ".transforms"): "conversion folding graph inference",
    ("", ".ops"): "margins",
    (".certification", ".ops"): "norms",
    (".layers", ".layers.convolutional"): "base_conv base_factored base_orthogonal bcop_conv2d "
    "cayley_conv2d cock_conv2d low_rank_conv2d psd_conv2d soc_conv2d symmetric_conv2d",
    (".layers", ".layers.dense"): "base_dense orthogonal_dense psd_dense symmetric_dense "
    "unit_row_dense",
    (".layers", ".layers.activations"): "base_channelwise batch_centering group_sort householder "
    "max_min radial_relu",
    (".layers", ".layers.reshaping"): "convex_residual l2_norm_pooling2d space_to_depth",
    (".layers", ".layers.frozen"): "band_conv2d base_sized circular_conv2d frequency_conv2d",
}
MOVED = {
    f"{_ROOT}{old}.{name}": f"{_ROOT}{new}.{name}"
    for (old, new), names in _MOVES.items()
    for name in names.split()
} | {f"{_ROOT}.exporting": f"{_ROOT}.workflows.export"}


class Finder:
    """For `sys.meta_path`: imports the new module when the old one is asked for."""

    def find_spec(self, name: str, *_: Any) -> Any:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader) if name in MOVED else None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


def attribute(package: str, name: str) -> Any:
    """Serve as a package's `__getattr__`, for its modules that have moved."""
    if f"{package}.{name}" not in MOVED:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")
