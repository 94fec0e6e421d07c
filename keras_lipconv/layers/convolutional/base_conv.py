"""The geometry that all convolution layers share with Keras's, in one, two or three dimensions."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import keras
from keras import ops

from keras_lipconv.layers.base import AffineLayer
from keras_lipconv.ops.convolution import conv
from keras_lipconv.ops.padding import PADDINGS, kernel_spans
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor

_SAMPLES = {1: "sequences", 2: "images", 3: "volumes"}


def check_data_format(data_format: str | None) -> str:
    """Return the data format, or Keras's global one for `None`."""
    if data_format is None:
        return keras.config.image_data_format()
    return arguments.choice("data_format", data_format, ("channels_last", "channels_first"))


def to_channels_last(shape: Shape, data_format: str, dims: int = 2) -> Shape:
    """Return a shape with `dims` spatial axes as (batch, *sizes, channels)."""
    if len(shape) != dims + 2:
        raise ValueError(
            f"The input must be a batch of {_SAMPLES[dims]} with {dims + 2} axes. "
            f"Received: input_shape={tuple(shape)}"
        )
    if data_format == "channels_last":
        return tuple(shape)
    batch, channels, *sizes = shape
    return (batch, *sizes, channels)


def from_channels_last(shape: Shape, data_format: str) -> Shape:
    """Undo `to_channels_last`."""
    if data_format == "channels_last":
        return tuple(shape)
    batch, *sizes, channels = shape
    return (batch, channels, *sizes)


def in_data_format(
    function: Callable[[Tensor], Tensor], images: Tensor, data_format: str
) -> Tensor:
    """Apply a function of channels-last images to images in `data_format`."""
    if data_format == "channels_last":
        return function(images)
    last = len(images.shape) - 1
    outputs = function(ops.transpose(images, (0, *range(2, last + 1), 1)))
    return ops.transpose(outputs, (0, last, *range(1, last)))


def of_dims(base: type[keras.Layer], dims: int) -> type[keras.Layer]:
    """Return this library's class that has `dims` spatial axes and comes right from `base`."""
    own = [kind for kind in base.__subclasses__() if kind.__module__ == base.__module__]
    return next(kind for kind in own if kind.dims == dims)


class BaseConv(AffineLayer):
    """A convolution. Subclasses create the weights and compute `kernel` from them.

    Attributes:
        dims: The number of spatial axes.
    """

    dims: ClassVar[int] = 2
    _saved: ClassVar[tuple[str, ...]] = (
        "filters",
        "kernel_size",
        "strides",
        "padding",
        "data_format",
        "dilation_rate",
        "groups",
    )
    # The names of the per-axis arguments that a subclass takes only as 1.
    _must_be_one: tuple[str, ...] = ()
    # For a layer without groups, the nearest one that has them.
    _for_groups: str | None = None

    def __init__(
        self,
        filters: int | None,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "circular",
        *,
        data_format: str | None = None,
        dilation_rate: int | Shape = 1,
        groups: int = 1,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.filters = arguments.optional_integer("filters", filters)
        self.kernel_size = arguments.per_axis("kernel_size", kernel_size, self.dims)
        self.strides = arguments.per_axis("strides", strides, self.dims)
        paddings = (*PADDINGS, "causal") if self.dims == 1 else PADDINGS
        self.padding = arguments.choice("padding", str(padding).lower(), paddings)
        self.data_format = check_data_format(data_format)
        self.dilation_rate = arguments.per_axis("dilation_rate", dilation_rate, self.dims)
        self.groups = arguments.integer("groups", groups)
        if groups > 1 and self._for_groups:
            rule = f"1 in {type(self).__name__} ({self._for_groups} has groups)"
            raise arguments.invalid("groups", rule, groups)
        if self.filters is not None:
            self._require_groups_divide(self.filters, "filters")
        for name in self._must_be_one:
            value = getattr(self, name)
            if max(value) > 1:
                raise arguments.invalid(name, f"1 in {type(self).__name__}", value)

    def _require_groups_divide(self, count: int, what: str) -> None:
        if count % self.groups:
            raise arguments.invalid("groups", f"a divisor of the {count} {what}", self.groups)

    @property
    def _spans(self) -> Shape:
        """The sides that the kernel covers, with its dilation."""
        return kernel_spans(self.kernel_size, self.dilation_rate)

    @property
    def _inner_padding(self) -> str:
        """The padding of the stride-1 convolution that it is built on."""
        return self.padding

    def _sizes(self, input_shape: Shape) -> Shape:
        """Return the sizes of the spatial axes."""
        return to_channels_last(input_shape, self.data_format, self.dims)[1:-1]

    def _build_weights(self, channels: int) -> None:
        raise NotImplementedError

    def _add_grouped(
        self, name: str, shape: Shape, axis: int, initializer: Callable[..., Tensor], **options: Any
    ) -> keras.Variable:
        """Create a weight of this shape for each group. Several are stacked along `axis`."""
        if self.groups == 1:
            return self._add_declared(name, shape, initializer=initializer, **options)

        def each_group(_: Shape, dtype: str | None = None) -> Tensor:
            return ops.stack([initializer(shape, dtype) for _ in range(self.groups)], axis)

        stacked = (*shape[:axis], self.groups, *shape[axis:])
        return self._add_declared(name, stacked, initializer=each_group, **options)

    def _convolve(self, images: Tensor) -> Tensor:
        kernel = ops.cast(self.kernel, self.compute_dtype)
        return conv(images, kernel, self.strides, self.padding, self.dilation_rate)

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)  # Refuses an input that is too small.
        axis = -1 if self.data_format == "channels_last" else 1
        channels = self._input_channels(input_shape, axis)
        self._require_groups_divide(channels, "input channels")
        self._build_weights(channels)
        self._build_bias(self.filters or channels)
        self.input_spec = keras.InputSpec(ndim=self.dims + 2, axes={axis: channels})

    def call(self, inputs: Tensor) -> Tensor:
        return self._finish(self._convolve, inputs)

    def _finish(self, convolve: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Apply a convolution of channels-last images, the bias and the activation."""

        def affine(images: Tensor) -> Tensor:
            return self._add_bias(convolve(images))

        return self.activation(in_data_format(affine, inputs, self.data_format))

    def _output_size(self, size: int, axis: int) -> int:
        if self.padding == "valid":
            size -= self._spans[axis] - 1
        return math.ceil(size / self.strides[axis])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sizes, channels = to_channels_last(input_shape, self.data_format, self.dims)
        for axis, size in enumerate(sizes):
            if size is not None:
                sizes[axis] = self._output_size(size, axis)
        if any(size is not None and size < 1 for size in sizes):
            raise ValueError(
                f"With padding={self.padding!r}, layer {self.name!r} needs {_SAMPLES[self.dims]} "
                f"of at least {'x'.join(map(str, self._spans))}. "
                f"Received: input_shape={tuple(input_shape)}"
            )
        return from_channels_last((batch, *sizes, self.filters or channels), self.data_format)

    def _geometry(self) -> Config:
        """Return the arguments that all convolutions have."""
        return {name: getattr(self, name) for name in BaseConv._saved}
