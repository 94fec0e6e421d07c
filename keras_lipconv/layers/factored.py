"""What the layers with the weight `factors` share: the factors that they apply, and LoRA."""

from collections.abc import MutableMapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lipconv.layers.base import AffineLayer, InitializerLike
from keras_lipconv.layers.structure import with_kernel_penalty
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor


class FactoredLayer(AffineLayer):
    """A layer with taps L R'. Subclasses create `factors`, and read L and R from it."""

    _SOURCE = "factors"

    def __init__(
        self,
        *args: Any,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        **kwargs: Any,
    ):
        super().__init__(*args, **kwargs)
        self.lora_rank = arguments.optional_integer("lora_rank", lora_rank or None)
        self.lora_alpha = lora_alpha
        self.lora_enabled = False

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.built = True
        if self.lora_rank:
            self.enable_lora(self.lora_rank, self.lora_alpha)

    def _left_and_right(self) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _exact_left_and_right(self) -> tuple[np.ndarray, np.ndarray]:
        """Return L and R in float64, each of shape (*taps, channels, rank)."""
        left, right = self._left_and_right()
        return to_float64(left), to_float64(right)

    def _exact_taps(self) -> np.ndarray:
        """Return L R' in float64. Rounded once, it is a kernel that an export can make again."""
        left, right = self._exact_left_and_right()
        return left @ right.swapaxes(-1, -2)

    def _adapted_factors(self) -> Tensor:
        """Return `factors`, plus LoRA's change."""
        factors = ops.convert_to_tensor(self.factors)
        if not self.lora_enabled:
            return factors
        assert self.lora_alpha is not None and self.lora_rank, "`enable_lora` sets both."
        scale = self.lora_alpha / self.lora_rank
        change = scale * ops.matmul(self.lora_kernel_a, self.lora_kernel_b)
        return ops.add(factors, ops.cast(change, self.variable_dtype))

    def enable_lora(
        self,
        rank: int,
        lora_alpha: float | None = None,
        a_initializer: InitializerLike = "he_uniform",
        b_initializer: InitializerLike = "zeros",
    ) -> None:
        """Freeze `factors`, and train a change of low rank to them, as `Conv2D` does to its kernel.

        U becomes U + (lora_alpha / rank) A B, so a tap U U' stays PSD, and its rank cannot grow.
        A and B are the weights `lora_kernel_a` and `lora_kernel_b`. Saving merges them into U.

        Args:
            rank: Of the change.
            lora_alpha: Scales the change. By default it equals `rank`.
            a_initializer: For A.
            b_initializer: For B. With zeros, the layer starts unchanged.

        Raises:
            ValueError: The layer is not built, has a `factors_constraint`, or has LoRA already.
        """
        if self.factors_constraint:
            raise ValueError(
                "LoRA is incompatible with constraints. To enable it on this layer, remove "
                "`factors_constraint`."
            )
        if not self.built:
            raise ValueError("Cannot enable lora on a layer that isn't yet built.")
        if self.lora_enabled:
            raise ValueError("lora is already enabled. This can only be done once per layer.")
        rank = arguments.integer("rank", rank)
        alpha = rank if lora_alpha is None else arguments.number("lora_alpha", lora_alpha)
        initializers = map(keras.initializers.get, (a_initializer, b_initializer))
        self._add_lora_weights(rank, *initializers)
        self.factors.trainable = False
        self.lora_enabled = True
        self.lora_rank = rank
        self.lora_alpha = alpha

    def _add_lora_weights(
        self, rank: int, a_initializer: keras.Initializer, b_initializer: keras.Initializer
    ) -> None:
        *rows, columns = self.factors.shape
        # As in Keras, penalties now act on the change, and so pull towards the frozen layer.
        penalty = with_kernel_penalty(self.factors_regularizer, self.kernel_regularizer, ops.copy)
        options: Config = {"dtype": "float32", "autocast": False, "regularizer": penalty}
        self._tracker.unlock()  # Keras has no public way to give a built layer a weight.
        self.lora_kernel_a = self.add_weight(
            (*rows, rank), a_initializer, name="lora_kernel_a", **options
        )
        self.lora_kernel_b = self.add_weight(
            (rank, columns), b_initializer, name="lora_kernel_b", **options
        )
        self._tracker.lock()

    def save_own_variables(self, store: MutableMapping[str, Tensor]) -> None:
        if not self.lora_enabled:
            super().save_own_variables(store)
            return
        store["0"] = ops.convert_to_numpy(self._adapted_factors())
        if self.use_bias:
            store["1"] = self.bias

    def load_own_variables(self, store: MutableMapping[str, Tensor]) -> None:
        if not self.lora_enabled:
            super().load_own_variables(store)
            return
        variables = [each for each in (self.factors, self.bias) if each is not None]
        stored = len(store.keys())
        if stored != len(variables):
            raise ValueError(
                f"Layer {self.name!r} expected {len(variables)} variables, but received {stored}."
            )
        for index, variable in enumerate(variables):
            variable.assign(store[str(index)])
        # A keeps its values: if both were zero, neither would get a gradient again.
        self.lora_kernel_b.assign(ops.zeros(self.lora_kernel_b.shape))

    def get_config(self) -> Config:
        config = super().get_config()
        if self.lora_rank:
            config.update(lora_rank=self.lora_rank, lora_alpha=self.lora_alpha)
        return config
