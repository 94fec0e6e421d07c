"""The layers."""

import functools

from keras_lipconv.layers.activations.batch_centering import BatchCentering
from keras_lipconv.layers.activations.group_sort import GroupSort
from keras_lipconv.layers.activations.householder import Householder
from keras_lipconv.layers.activations.max_min import MaxMin
from keras_lipconv.layers.activations.radial_relu import RadialReLU
from keras_lipconv.layers.augmentation import Augmentation
from keras_lipconv.layers.convolutional.bcop_conv2d import BCOPConv2D
from keras_lipconv.layers.convolutional.cayley_conv2d import CayleyConv2D
from keras_lipconv.layers.convolutional.cock_conv2d import COCKConv2D
from keras_lipconv.layers.convolutional.low_rank_conv2d import LowRankConv2D
from keras_lipconv.layers.convolutional.psd_conv2d import PSDConv2D
from keras_lipconv.layers.convolutional.soc_conv2d import SOCConv2D
from keras_lipconv.layers.convolutional.symmetric_conv2d import SymmetricConv2D
from keras_lipconv.layers.data_info import DataInfo
from keras_lipconv.layers.dense.orthogonal_dense import OrthogonalDense
from keras_lipconv.layers.dense.psd_dense import PSDDense
from keras_lipconv.layers.dense.symmetric_dense import SymmetricDense
from keras_lipconv.layers.dense.unit_row_dense import UnitRowDense
from keras_lipconv.layers.frozen.band_conv2d import BandConv2D
from keras_lipconv.layers.frozen.circular_conv2d import CircularConv2D
from keras_lipconv.layers.frozen.frequency_conv2d import FrequencyConv2D
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.layers.reshaping.convex_residual import ConvexResidual
from keras_lipconv.layers.reshaping.l2_norm_pooling2d import L2NormPooling2D
from keras_lipconv.layers.reshaping.space_to_depth import SpaceToDepth
from keras_lipconv.utils import moved

__getattr__ = functools.partial(moved.attribute, __name__)
__all__ = [
    "Augmentation",
    "BCOPConv2D",
    "BandConv2D",
    "BatchCentering",
    "COCKConv2D",
    "CayleyConv2D",
    "CircularConv2D",
    "ConvexResidual",
    "DataInfo",
    "FrequencyConv2D",
    "GroupSort",
    "Householder",
    "L2NormPooling2D",
    "LowRankConv2D",
    "MaxMin",
    "OrthogonalDense",
    "PSDConv2D",
    "PSDDense",
    "RadialReLU",
    "SOCConv2D",
    "SpaceToDepth",
    "SymmetricConv2D",
    "SymmetricDense",
    "TracedOp",
    "UnitRowDense",
]
