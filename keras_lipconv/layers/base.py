"""What the layers share: a format version, a bias and an activation."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias

import keras
from keras import ops

from keras_lipconv.layers.structure import with_kernel_penalty
from keras_lipconv.ops.onednn import require_bfloat16
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor
from keras_lipconv.utils.errors import refuse
from keras_lipconv.utils.formats import FORMAT, check_format

# A layer, its weights and, unless it reads the step before, its inputs: 0 is the frozen layer's own
# input, and n the output of the n-th step.
Step: TypeAlias = tuple[keras.Layer, list[Tensor]] | tuple[keras.Layer, list[Tensor], Sequence[int]]

# What Keras takes for these: a name, a config or the thing itself.
ActivationLike: TypeAlias = str | Config | Callable[[Tensor], Tensor] | None
InitializerLike: TypeAlias = str | Config | Callable[..., Tensor] | None
RegularizerLike: TypeAlias = str | Config | Callable[[Tensor], Tensor] | None
ConstraintLike: TypeAlias = str | Config | Callable[[Tensor], Tensor] | None

register = keras.saving.register_keras_serializable("keras_lipconv")

_WEIGHT_OPTIONS = {
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
}


def drawn_in_float32(initializer: InitializerLike, dtype: str) -> InitializerLike:
    """Return an initializer that works for weights of 16 bits, for which backends have no QR."""
    if dtype not in ("float16", "bfloat16"):
        return initializer
    draw = keras.initializers.get(initializer)
    return lambda shape, dtype=dtype: ops.cast(draw(shape, dtype="float32"), dtype)


class VersionedLayer(keras.layers.Layer):
    """A layer that declares its inference form or its bound, and whose config has a version.

    A layer with a computed kernel overrides `freeze`. One that stays as it is overrides `bound`.

    Attributes:
        rounding: What its arithmetic can lose. `"exact"` only moves or picks values, `"local"`
            takes a few steps per value, and `"sums"` may add up all of a sample.
    """

    rounding: ClassVar[Literal["exact", "local", "sums"]] = "sums"
    # The names of the arguments that a class adds to the config, from its attributes.
    _saved: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **kwargs: Any):
        super().__init__(**kwargs)
        if self.compute_dtype == "bfloat16":
            require_bfloat16()

    def freeze(self, input_shape: Shape, **options: Any) -> Sequence[Step] | None:
        """Return the unbuilt layers that stand for this one at inference, or `None` for a copy.

        `options` are for each of them, with a `name` of its own.
        """
        return None

    def frozen_outputs(self, outputs: list[Tensor]) -> Tensor | list[Tensor]:
        """Return the layer's output from those of the steps: the last one's."""
        return outputs[-1]

    def bound(self, input_shape: Any) -> float | list[float]:
        """Bound the L2 Lipschitz constant of the layer without its activation.

        A layer with several inputs gets a list of shapes, and may return a bound for each.
        """
        raise refuse(self, "it declares no bound.")

    def get_config(self) -> Config:
        config = super().get_config()
        config["format"] = FORMAT
        for kind in type(self).__mro__:
            for name in vars(kind).get("_saved", ()):
                config[name] = getattr(self, name)
        return config

    @classmethod
    def from_config(cls, config: Config) -> Self:
        config = dict(config)
        check_format(config.pop("format", FORMAT), f"Layer {config.get('name')!r}")
        return cls(**config)


class AffineLayer(VersionedLayer):
    """A linear map of the channels, then a bias and an activation."""

    # The weight that the kernel is computed from.
    _SOURCE = "proxy"

    def __init__(
        self,
        *,
        activation: ActivationLike = None,
        use_bias: bool = True,
        bias_initializer: InitializerLike = "zeros",
        bias_regularizer: RegularizerLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Any,
    ):
        for option in _WEIGHT_OPTIONS:
            if f"kernel_{option}" in kwargs:
                raise ValueError(
                    f"{type(self).__name__} computes its kernel from the weight `{self._SOURCE}`, "
                    f"so it takes `{self._SOURCE}_{option}` in place of `kernel_{option}`."
                )
        super().__init__(**kwargs)
        self.activation = keras.activations.get(arguments.activation(activation))
        self.use_bias = bool(use_bias)
        self.bias = None
        self._weight_names: tuple[str, ...] = ()
        self._declare("bias", bias_initializer, bias_regularizer, bias_constraint)

    def _declare(
        self,
        name: str,
        initializer: InitializerLike,
        regularizer: RegularizerLike,
        constraint: ConstraintLike,
    ) -> None:
        """Keep a weight's options as `<name>_initializer` and so on, and in the config."""
        setattr(self, f"{name}_initializer", keras.initializers.get(initializer))
        setattr(self, f"{name}_regularizer", keras.regularizers.get(regularizer))
        setattr(self, f"{name}_constraint", keras.constraints.get(constraint))
        self._weight_names = (*self._weight_names, name)

    def _add_declared(self, name: str, shape: Shape, /, **overrides: Any) -> keras.Variable:
        """Create a declared weight. Mixed precision leaves it alone unless `autocast` is set."""
        options: Config = {"name": name, "autocast": False}
        for option in _WEIGHT_OPTIONS:
            options[option] = getattr(self, f"{name}_{option}")
        options.update(overrides)
        options["initializer"] = drawn_in_float32(options["initializer"], self.variable_dtype)
        return self.add_weight(shape=shape, **options)

    def _add_kernel_source(self, name: str, shape: Shape) -> keras.Variable:
        """Create the weight that `_to_kernel` reads, with `kernel_regularizer` on the result."""
        own = getattr(self, f"{name}_regularizer")
        penalty = with_kernel_penalty(own, self.kernel_regularizer, self._to_kernel)
        return self._add_declared(name, shape, regularizer=penalty)

    def _build_bias(self, size: int) -> None:
        if self.use_bias:
            self.bias = self._add_declared("bias", (size,))

    def _add_bias(self, outputs: Tensor) -> Tensor:
        if not self.use_bias:
            return outputs
        return outputs + ops.cast(self.bias, self.compute_dtype)

    def _input_channels(self, input_shape: Shape, axis: int) -> int:
        if input_shape[axis] is None:
            raise ValueError(
                f"Layer {self.name!r} needs a known number of input channels. "
                f"Received: input_shape={tuple(input_shape)}"
            )
        return int(input_shape[axis])

    def _require_square(self, name: str, value: int | None, inputs: int) -> None:
        if value not in (None, inputs):
            stock = "1x1 Conv2D" if name == "filters" else "Dense layer"
            raise ValueError(
                f"{type(self).__name__} has square matrices, so `{name}` must equal the {inputs} "
                f"input channels. Leave `{name}` out, or put a {stock} with {value} {name} before "
                f"it. Received: {name}={value}"
            )

    def _require_built(self) -> None:
        if not self.built:
            raise AttributeError(f"Layer {self.name!r} has no kernel until it is built.")

    def _frozen(
        self, layer_class: type, weights: list[Tensor], **options: Any
    ) -> tuple[keras.Layer, list[Tensor]]:
        """Return an unbuilt fixed twin of this layer, and the weights to give it."""
        options = {"activation": self.activation, "use_bias": self.use_bias, **options}
        if self.use_bias:
            weights = [*weights, self.bias]
        return layer_class(**options), list(weights)

    def get_config(self) -> Config:
        config = super().get_config()
        config["activation"] = keras.activations.serialize(self.activation)
        config["use_bias"] = self.use_bias
        for name in self._weight_names:
            for option, module in _WEIGHT_OPTIONS.items():
                config[f"{name}_{option}"] = module.serialize(getattr(self, f"{name}_{option}"))
        if hasattr(self, "kernel_regularizer"):
            config["kernel_regularizer"] = keras.regularizers.serialize(self.kernel_regularizer)
        return config
