"""What the orthogonal convolutions share: a proxy weight, and strides as space-to-depth."""

from typing import Any

from keras_lipconv.layers.convolutional.base_conv import BaseConv2D, to_channels_last
from keras_lipconv.layers.frozen.circular_conv2d import plain_conv_class
from keras_lipconv.layers.reshaping.space_to_depth import SpaceToDepth
from keras_lipconv.ops.padding import fold_onto_torus, space_to_depth
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape, Tensor


class BaseOrthogonalConv2D(BaseConv2D):
    """Subclasses give the stride-1 layer that acts on the space-to-depth of the input."""

    def __init__(
        self,
        filters: int,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: str = "circular",
        *,
        proxy_initializer: Any = None,
        proxy_regularizer: Any = None,
        proxy_constraint: Any = None,
        **kwargs: Any,
    ):
        filters = arguments.integer("filters", filters)
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        if self.kernel_size[0] % 2 == 0 or self.kernel_size[1] % 2 == 0:
            raise arguments.invalid("kernel_size", "odd", kernel_size)
        if self.padding == "valid" and max(self.strides) > 1:
            raise arguments.invalid("strides", "1 with padding='valid'", strides)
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
        self._build_proxy(channels * self.strides[0] * self.strides[1])

    def _convolve(self, images: Tensor) -> Tensor:
        return self._convolve_folded(space_to_depth(images, self.strides))

    def _folded_size(self, input_shape: Shape) -> Pair:
        """Return the height and width after space-to-depth."""
        _, height, width, _ = to_channels_last(input_shape, self.data_format)
        height, width = self._known_size((height, width))
        return -(-height // self.strides[0]), -(-width // self.strides[1])

    def _known_size(self, size: Shape) -> Pair:
        if not all(isinstance(side, int) for side in size):
            raise ValueError(
                f"Layer {self.name!r} works on the whole image, so it needs a known image size. "
                "Give the input a height and width, or use COCKConv2D with mode='compact'. "
                f"Received: size={tuple(size)}"
            )
        return size[0], size[1]

    def _frozen_kernel(self, input_shape: Shape, **options: Any) -> Any:
        """Return the unconstrained convolution that applies `kernel`, and its weights."""
        kernel, sizes = self.kernel, to_channels_last(input_shape, self.data_format)[1:3]
        if self.padding == "circular" and self.dilation_rate == (1, 1) and None not in sizes:
            kernel = fold_onto_torus(kernel, self._folded_size(input_shape))
        options["kernel_size"] = tuple(kernel.shape[:2])
        return self._frozen(plain_conv_class(self.padding), [kernel], **options)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Any]:
        steps: list[Any] = []
        if self.strides != (1, 1):
            named = {**options, "name": f"{options['name']}_space_to_depth"}
            named.pop("activation", None)
            steps.append((SpaceToDepth(self.strides, self.data_format, **named), []))
        options = {**options, **self._geometry(), "strides": 1}
        return [*steps, self._freeze_folded(input_shape, **options)]
