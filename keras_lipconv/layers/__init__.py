"""The layers."""

from keras_lipconv.layers.activations.batch_centering import BatchCentering
from keras_lipconv.layers.activations.group_sort import GroupSort
from keras_lipconv.layers.activations.householder import Householder
from keras_lipconv.layers.activations.log_compression import LogCompression
from keras_lipconv.layers.activations.max_min import MaxMin
from keras_lipconv.layers.activations.pair_norm import PairNorm
from keras_lipconv.layers.activations.radial_relu import RadialReLU
from keras_lipconv.layers.augmentation import Augmentation
from keras_lipconv.layers.convolutional.aol_conv2d import AOLConv2D
from keras_lipconv.layers.convolutional.bcop_conv2d import BCOPConv2D
from keras_lipconv.layers.convolutional.cayley_conv2d import CayleyConv2D
from keras_lipconv.layers.convolutional.cock_conv2d import COCKConv1D, COCKConv2D, COCKConv3D
from keras_lipconv.layers.convolutional.cock_conv_transpose import (
    COCKConv1DTranspose,
    COCKConv2DTranspose,
    COCKConv3DTranspose,
)
from keras_lipconv.layers.convolutional.low_rank_conv2d import LowRankConv2D
from keras_lipconv.layers.convolutional.psd_conv2d import PSDConv1D, PSDConv2D, PSDConv3D
from keras_lipconv.layers.convolutional.shift_conv import ShiftConv1D, ShiftConv2D, ShiftConv3D
from keras_lipconv.layers.convolutional.sll_conv2d import SLLConv2D
from keras_lipconv.layers.convolutional.soc_conv2d import SOCConv2D
from keras_lipconv.layers.convolutional.symmetric_conv2d import SymmetricConv2D
from keras_lipconv.layers.data_info import DataInfo
from keras_lipconv.layers.dense.aol_dense import AOLDense
from keras_lipconv.layers.dense.orthogonal_dense import OrthogonalDense
from keras_lipconv.layers.dense.psd_dense import PSDDense
from keras_lipconv.layers.dense.sll_dense import SLLDense
from keras_lipconv.layers.dense.smooth_head import SmoothHead
from keras_lipconv.layers.dense.symmetric_dense import SymmetricDense
from keras_lipconv.layers.dense.unit_row_dense import UnitRowDense
from keras_lipconv.layers.frozen.band_conv2d import BandConv1D, BandConv2D, BandConv3D
from keras_lipconv.layers.frozen.circular_conv2d import (
    CircularConv1D,
    CircularConv2D,
    CircularConv3D,
)
from keras_lipconv.layers.frozen.fixed_shift_conv import (
    FixedShiftConv1D,
    FixedShiftConv2D,
    FixedShiftConv3D,
)
from keras_lipconv.layers.frozen.frequency_conv2d import FrequencyConv2D
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.layers.reshaping.channel_split import ChannelSplit
from keras_lipconv.layers.reshaping.convex_residual import ConvexResidual
from keras_lipconv.layers.reshaping.crop_concatenate import CropConcatenate
from keras_lipconv.layers.reshaping.depth_to_space import (
    DepthToSpace,
    DepthToSpace1D,
    DepthToSpace3D,
)
from keras_lipconv.layers.reshaping.l2_norm_pooling2d import (
    L2NormPooling1D,
    L2NormPooling2D,
    L2NormPooling3D,
)
from keras_lipconv.layers.reshaping.scaled_average_pooling import (
    ScaledAveragePooling1D,
    ScaledAveragePooling2D,
    ScaledAveragePooling3D,
)
from keras_lipconv.layers.reshaping.space_to_depth import (
    SpaceToDepth,
    SpaceToDepth1D,
    SpaceToDepth3D,
)
from keras_lipconv.layers.spectrogram import MelSpectrogram

__all__ = [
    "AOLConv2D",
    "AOLDense",
    "Augmentation",
    "BCOPConv2D",
    "BandConv1D",
    "BandConv2D",
    "BandConv3D",
    "BatchCentering",
    "COCKConv1D",
    "COCKConv1DTranspose",
    "COCKConv2D",
    "COCKConv2DTranspose",
    "COCKConv3D",
    "COCKConv3DTranspose",
    "CayleyConv2D",
    "ChannelSplit",
    "CircularConv1D",
    "CircularConv2D",
    "CircularConv3D",
    "ConvexResidual",
    "CropConcatenate",
    "DataInfo",
    "DepthToSpace",
    "DepthToSpace1D",
    "DepthToSpace3D",
    "FixedShiftConv1D",
    "FixedShiftConv2D",
    "FixedShiftConv3D",
    "FrequencyConv2D",
    "GroupSort",
    "Householder",
    "L2NormPooling1D",
    "L2NormPooling2D",
    "L2NormPooling3D",
    "LogCompression",
    "LowRankConv2D",
    "MaxMin",
    "MelSpectrogram",
    "OrthogonalDense",
    "PSDConv1D",
    "PSDConv2D",
    "PSDConv3D",
    "PSDDense",
    "PairNorm",
    "RadialReLU",
    "SLLConv2D",
    "SLLDense",
    "SOCConv2D",
    "ScaledAveragePooling1D",
    "ScaledAveragePooling2D",
    "ScaledAveragePooling3D",
    "ShiftConv1D",
    "ShiftConv2D",
    "ShiftConv3D",
    "SmoothHead",
    "SpaceToDepth",
    "SpaceToDepth1D",
    "SpaceToDepth3D",
    "SymmetricConv2D",
    "SymmetricDense",
    "TracedOp",
    "UnitRowDense",
]
