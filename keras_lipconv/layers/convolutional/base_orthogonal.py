"""What the orthogonal convolutions share: a proxy weight, and strides as space-to-depth."""

import math
from typing import Any

import keras
import numpy as np

from keras_lipconv.layers.convolutional.base_conv import BaseConv, of_dims
from keras_lipconv.layers.frozen.circular_conv2d import frozen_conv
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.layers.reshaping.space_to_depth import BaseSpaceToDepth
from keras_lipconv.ops.convolution import fold_onto_torus
from keras_lipconv.ops.padding import crop_sides, halves, pad_sides
from keras_lipconv.ops.pixel_blocks import space_to_depth
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor


class BaseOrthogonalConv(BaseConv):
    """Subclasses give the stride-1 layer that acts on the space-to-depth of the input."""

    _for_groups: str | None = "COCKConv2D"
    _needs_odd_sides = True

    def __init__(
        self,
        filters: int,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "circular",
        *,
        proxy_initializer: Any = None,
        proxy_regularizer: Any = None,
        proxy_constraint: Any = None,
        **kwargs: Any,
    ):
        filters = arguments.integer("filters", filters)
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        if self._needs_odd_sides and not all(side % 2 for side in self.kernel_size):
            rule = f"odd in {type(self).__name__} (COCKConv2D takes any)"
            raise arguments.invalid("kernel_size", rule, kernel_size)
        initializer = (
            self._default_initializer() if proxy_initializer is None else proxy_initializer
        )
        self._declare("proxy", initializer, proxy_regularizer, proxy_constraint)

    def _default_initializer(self) -> Any:
        raise NotImplementedError

    def _build_proxy(self, channels: int) -> None:
        raise NotImplementedError

    def _convolve_folded(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Any:
        raise NotImplementedError

    def _build_weights(self, channels: int) -> None:
        self._build_proxy(channels * math.prod(self.strides))

    def _border(self) -> tuple[Shape, Shape]:
        """Return the zeros to add to each side before space-to-depth, and the blocks to drop."""
        nothing, steps = ((0, 0),) * self.dims, [stride - 1 for stride in self.strides]
        if self.padding == "causal" and steps[0]:  # A block must end at its output's own step.
            return ((steps[0], 1),), ((0, 1),)
        if self.padding == "valid":  # This leaves as many outputs as Keras's layer has.
            pairs = zip(self._spans, steps, strict=True)
            return tuple(halves((span - 1) * step) for span, step in pairs), nothing
        return nothing, nothing

    def _folded(self, images: Tensor) -> Tensor:
        zeros, dropped = self._border()
        folded = space_to_depth(pad_sides(images, zeros), self.strides, self.groups)
        return crop_sides(folded, dropped)

    def _convolve(self, images: Tensor) -> Tensor:
        return self._convolve_folded(self._folded(images))

    def _open_folded_size(self, input_shape: Shape) -> Shape:
        """Return the sizes after space-to-depth, with `None` for those that are not known."""
        axes = zip(self._sizes(input_shape), *self._border(), self.strides, strict=True)
        return tuple(n and -(-(n + sum(more)) // step) - sum(less) for n, more, less, step in axes)

    def _folded_size(self, input_shape: Shape) -> Shape:
        self._known_size(self._sizes(input_shape))
        return self._open_folded_size(input_shape)

    def _known_size(self, size: Shape) -> Shape:
        if not all(isinstance(side, int) for side in size):
            raise ValueError(
                f"Layer {self.name!r} works on the whole image, so it needs a known image size. "
                "Give the input a height and width, or use COCKConv2D, which takes any. "
                f"Received: size={tuple(size)}"
            )
        return tuple(size)

    def _frozen_kernel(self, input_shape: Shape, **options: Any) -> Any:
        """Return the unconstrained convolution that applies `kernel`, and its weights."""
        kernel = self.kernel
        if self.padding == "circular" and max(self.dilation_rate) == 1:
            kernel = fold_onto_torus(kernel, self._open_folded_size(input_shape))
        return frozen_conv(self, kernel, **options)

    def _resizing_steps(self, kind: str, amounts: Shape, options: Config) -> list[Any]:
        """Return Keras's `ZeroPadding` or `Cropping` layer for these amounts, if there are any."""
        named = step_options(options, kind.lower())
        if not np.any(amounts):
            return []
        if self.dims > 1 or kind == "ZeroPadding":
            named["data_format"] = self.data_format
        elif self.data_format == "channels_first":  # `Cropping1D` has no data format.
            key = [[None] * 3, [None] * 3, [amounts[0][0], -amounts[0][1] or None, None]]
            return [(TracedOp("get_item", {"key": key}, **named), [])]
        make = getattr(keras.layers, f"{kind}{self.dims}D")
        return [(make(amounts if self.dims > 1 else amounts[0], **named), [])]

    def freeze(self, input_shape: Shape, **options: Any) -> list[Any]:
        zeros, dropped = self._border()
        steps = self._resizing_steps("ZeroPadding", zeros, options)
        if max(self.strides) > 1:
            named = step_options(options, "space_to_depth")
            fold = of_dims(BaseSpaceToDepth, self.dims)
            steps.append((fold(self.strides, self.data_format, groups=self.groups, **named), []))
        steps += self._resizing_steps("Cropping", dropped, options)
        options = {**options, **self._geometry(), "strides": 1}
        return [*steps, self._freeze_folded(input_shape, **options)]


def step_options(options: Config, ending: str) -> Config:
    """Return the options of `freeze` for a further step, which has no activation."""
    named = {name: value for name, value in options.items() if name != "activation"}
    return {**named, "name": f"{options['name']}_{ending}"}
