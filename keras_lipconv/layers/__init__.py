"""The layers."""

from keras_lipconv.layers.band_conv2d import BandConv2D
from keras_lipconv.layers.circular_conv2d import CircularConv2D
from keras_lipconv.layers.cock_conv2d import COCKConv2D
from keras_lipconv.layers.max_min import MaxMin
from keras_lipconv.layers.orthogonal_dense import OrthogonalDense
from keras_lipconv.layers.space_to_depth import SpaceToDepth
from keras_lipconv.layers.unit_row_dense import UnitRowDense

__all__ = [
    "BandConv2D",
    "COCKConv2D",
    "CircularConv2D",
    "MaxMin",
    "OrthogonalDense",
    "SpaceToDepth",
    "UnitRowDense",
]
