"""What the orthogonal convolutions share: a proxy weight, and strides as space-to-depth."""

import math
from collections.abc import Callable, MutableMapping
from typing import Any, Self

import numpy as np

from keras_lipconv.layers.base import Step
from keras_lipconv.layers.convolutional import borders, steps
from keras_lipconv.layers.convolutional.base_conv import BaseConv, of_dims
from keras_lipconv.layers.convolutional.borders import Border
from keras_lipconv.layers.convolutional.options import Constraint, Initializer, Regularizer
from keras_lipconv.layers.frozen.circular_conv2d import frozen_conv
from keras_lipconv.layers.reshaping.space_to_depth import BaseSpaceToDepth
from keras_lipconv.ops.convolution import fold_onto_torus
from keras_lipconv.ops.padding import Amounts, crop_sides, pad_sides
from keras_lipconv.ops.pixel_blocks import space_to_depth
from keras_lipconv.ops.tensors import is_traced
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor

# A weights file has no config. This entry in it marks a layer's orthogonal form of "valid".
_ORTHOGONAL_VALID = "orthogonal_valid"


class BaseOrthogonalConv(BaseConv):
    """Subclasses give the stride-1 layer that acts on the space-to-depth of the input.

    That input is called folded. `"valid"` padding has two forms. The orthogonal one applies the
    stride-1 layer to whole blocks and crops the result. The other adds a border of zeros first. It
    serves where the first cannot, and with `zero_border=True`, which is what a config or a weights
    file means if it does not say.
    """

    _for_groups: str | None = "COCKConv2D"
    _needs_odd_sides = True

    def __init__(
        self,
        filters: int,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "circular",
        *,
        zero_border: bool = False,
        proxy_initializer: Initializer = None,
        proxy_regularizer: Regularizer = None,
        proxy_constraint: Constraint = None,
        **kwargs: Any,
    ):
        filters = arguments.integer("filters", filters)
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        if self._needs_odd_sides and any(side % 2 == 0 for side in self.kernel_size):
            rule = f"odd in {type(self).__name__} (COCKConv2D takes any)"
            raise arguments.invalid("kernel_size", rule, kernel_size)
        if zero_border and self.padding != "valid":
            raise arguments.invalid("zero_border", "left out unless `padding='valid'`", zero_border)
        self.zero_border = bool(zero_border)
        self._was_traced = False
        if proxy_initializer is None:
            proxy_initializer = self._default_initializer()
        self._declare("proxy", proxy_initializer, proxy_regularizer, proxy_constraint)

    def _default_initializer(self) -> Initializer:
        raise NotImplementedError

    def _build_proxy(self, channels: int) -> None:
        raise NotImplementedError

    def _convolve_folded(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Step:
        raise NotImplementedError

    def _build_weights(self, channels: int) -> None:
        self._build_proxy(channels * math.prod(self.strides))

    @property
    def _has_two_valid_forms(self) -> bool:
        """Whether `zero_border` changes what the layer computes."""
        fits = all(map(borders.fits_blocks, self._spans, self.strides))
        return self.padding == "valid" and fits and max(self._spans) > 1

    @property
    def _is_orthogonal_valid(self) -> bool:
        return self._has_two_valid_forms and not self.zero_border

    @property
    def _inner_padding(self) -> str:
        return "circular" if self._is_orthogonal_valid else self.padding

    def _axis_border(self, axis: int) -> Border:
        span = self._spans[axis]
        stride = self.strides[axis]
        if self._is_orthogonal_valid:
            return borders.valid_border_of_blocks(span, stride)
        if self.padding == "valid":
            return borders.valid_border_of_zeros(span, stride)
        if self.padding == "causal":
            return borders.causal_border(stride)
        return Border()

    def _border(self) -> tuple[Amounts, Amounts, Amounts]:
        """Return each field of `Border` for all axes."""
        zeros, blocks, outputs = zip(*map(self._axis_border, range(self.dims)), strict=True)
        return zeros, blocks, outputs

    def _with_strides(self, convolve: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """Give the stride-1 convolution this layer's strides and border."""
        zeros, blocks, outputs = self._border()
        folded = space_to_depth(pad_sides(images, zeros), self.strides, self.groups)
        return crop_sides(convolve(crop_sides(folded, blocks)), outputs)

    def _convolve(self, images: Tensor) -> Tensor:
        return self._with_strides(self._convolve_folded, images)

    def _finish(self, convolve: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        if self._has_two_valid_forms and is_traced(inputs):
            self._was_traced = True
        return super()._finish(convolve, inputs)

    def _folded_size(self, input_shape: Shape) -> Shape:
        """Return the sizes that the stride-1 layer sees, with `None` for those not known."""
        folded: list[int | None] = []
        for axis, size in enumerate(self._sizes(input_shape)):
            if size is None:
                folded.append(None)
            else:
                folded.append(self._folded_side(size, axis))
        return tuple(folded)

    def _folded_side(self, size: int, axis: int) -> int:
        border = self._axis_border(axis)
        return math.ceil((size + sum(border.zeros)) / self.strides[axis]) - sum(border.blocks)

    def _frozen_kernel(self, input_shape: Shape, **options: Any) -> Step:
        """Return the unconstrained convolution that applies `kernel`, and its weights."""
        kernel = self.kernel
        if self._inner_padding == "circular" and max(self.dilation_rate) == 1:
            kernel = fold_onto_torus(kernel, self._folded_size(input_shape))
        return frozen_conv(self, kernel, **options)

    def _inner_options(self, options: Config) -> Config:
        """Return the options of `freeze` for the stride-1 layer."""
        return {**options, **self._geometry(), "strides": 1, "padding": self._inner_padding}

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        zeros, blocks, outputs = self._border()
        before = steps.padding_steps(zeros, self.data_format, options)
        if max(self.strides) > 1:
            fold = of_dims(BaseSpaceToDepth, self.dims)
            named = steps.step_options(options, "space_to_depth")
            before.append((fold(self.strides, self.data_format, groups=self.groups, **named), []))
        before += steps.cropping_steps(blocks, self.data_format, options, "cropping")

        inner = self._inner_options(options)
        after = steps.cropping_steps(outputs, self.data_format, options, "output_cropping")
        if after:  # An activation such as softmax may read a whole axis, so it must come last.
            inner["activation"] = None
            after += steps.activation_steps(self.activation, options)
        return [*before, self._freeze_folded(input_shape, **inner), *after]

    def get_config(self) -> Config:
        config = super().get_config()
        if self._has_two_valid_forms:
            config["zero_border"] = self.zero_border
        return config

    @classmethod
    def from_config(cls, config: Config) -> Self:
        layer = super().from_config(config)
        if layer._has_two_valid_forms and "zero_border" not in config:
            layer.zero_border = True
        return layer

    def save_own_variables(self, store: MutableMapping[str, Tensor]) -> None:
        super().save_own_variables(store)
        if self._is_orthogonal_valid:
            store[_ORTHOGONAL_VALID] = np.ones((), "int32")

    def load_own_variables(self, store: MutableMapping[str, Tensor]) -> None:
        names = list(store.keys())
        zero_border = _ORTHOGONAL_VALID not in names
        changes_form = self._has_two_valid_forms and zero_border != self.zero_border
        if changes_form and self._was_traced:  # `predict` would go on running the other form.
            raise ValueError(
                f"These weights are for a layer with `zero_border={zero_border}`, but layer "
                f"{self.name!r} has already been compiled into a graph without that. Load them "
                f"before the first `fit` or `predict`, or give it `zero_border={zero_border}`."
            )
        weights = {name: store[name] for name in names if name != _ORTHOGONAL_VALID}
        super().load_own_variables(weights)
        if changes_form:
            self.zero_border = zero_border
