"""The end of a U-Net's skip connection."""

from keras import ops

from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class CropConcatenate(VersionedLayer):
    """Joins the last axes of `[skip, upsampled]`, after cutting the second to the first's size.

    Halving an odd side pads its far end, so doubling it again gives one place too many. With this
    layer a channels-last U-Net takes every size.

    Example:
        >>> import keras
        >>> CropConcatenate()([keras.Input((7, 5, 2)), keras.Input((8, 6, 4))]).shape
        (None, 7, 5, 6)
    """

    rounding = "exact"

    def bound(self, input_shape: list[Shape]) -> float:
        return 1.0

    def call(self, inputs: list[Tensor]) -> Tensor:
        skip, upsampled = inputs
        window = [slice(size) for size in ops.shape(skip)[1:-1]]
        return ops.concatenate([skip, upsampled[:, *window]], -1)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        shapes = [tuple(shape) for shape in input_shape if isinstance(shape, tuple | list)]
        if len(shapes) != 2 or len(shapes[0]) != len(shapes[1]):
            raise arguments.invalid("input_shape", "that of two tensors of one rank", input_shape)
        skip, upsampled = shapes
        for size, available in zip(skip[:-1], upsampled[:-1], strict=True):
            if size and available and size > available:
                raise arguments.invalid("input_shape", "no larger in the first tensor", input_shape)
        return *skip[:-1], skip[-1] + upsampled[-1]
