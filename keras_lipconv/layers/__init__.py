"""The layers."""

from keras_lipconv.layers.band_conv2d import BandConv2D
from keras_lipconv.layers.batch_centering import BatchCentering
from keras_lipconv.layers.bcop_conv2d import BCOPConv2D
from keras_lipconv.layers.cayley_conv2d import CayleyConv2D
from keras_lipconv.layers.circular_conv2d import CircularConv2D
from keras_lipconv.layers.cock_conv2d import COCKConv2D
from keras_lipconv.layers.convex_residual import ConvexResidual
from keras_lipconv.layers.data_info import DataInfo
from keras_lipconv.layers.frequency_conv2d import FrequencyConv2D
from keras_lipconv.layers.group_sort import GroupSort
from keras_lipconv.layers.householder import Householder
from keras_lipconv.layers.l2_norm_pooling2d import L2NormPooling2D
from keras_lipconv.layers.low_rank_conv2d import LowRankConv2D
from keras_lipconv.layers.max_min import MaxMin
from keras_lipconv.layers.orthogonal_dense import OrthogonalDense
from keras_lipconv.layers.psd_conv2d import PSDConv2D
from keras_lipconv.layers.psd_dense import PSDDense
from keras_lipconv.layers.radial_relu import RadialReLU
from keras_lipconv.layers.soc_conv2d import SOCConv2D
from keras_lipconv.layers.space_to_depth import SpaceToDepth
from keras_lipconv.layers.symmetric_conv2d import SymmetricConv2D
from keras_lipconv.layers.symmetric_dense import SymmetricDense
from keras_lipconv.layers.traced_op import TracedOp
from keras_lipconv.layers.unit_row_dense import UnitRowDense

__all__ = [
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
