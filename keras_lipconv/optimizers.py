"""An optimiser for weights that are stacks of matrices."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from keras_lipconv.ops.onednn import require_bfloat16
from keras_lipconv.ops.tensors import dense, dtype_of, transposed
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

__all__ = ["StackedMuon"]

_SECOND_MOMENT_DECAY = 0.999


@keras.saving.register_keras_serializable("keras_lipconv")
class StackedMuon(keras.optimizers.Optimizer):
    """Muon on the last two axes of each weight, and Adam on vectors.

    Muon moves a matrix along its Nesterov momentum with all singular values set to about 1, so an
    orthogonal layer turns as fast in weak directions as in strong ones. Keras's own `Muon` takes
    only 2D weights, and a proxy is a stack of k matrices. No certificate rests on the optimiser.

    Args:
        learning_rate: A number or a schedule: about the spectral norm of a matrix's step.
        momentum: Of the matrices, and Adam's `beta_1`.
        adam_ratio: Adam's learning rate over `learning_rate`.
        matrix_decay: Decoupled weight decay of the matrices. An orthogonalised proxy has no scale,
            so this only keeps its steps from shrinking as it grows.
        exclude_layers: Names of layers whose matrices get Adam, as a classifier's last one should.
        direction_dtype: In which the direction is found: `"float32"`, or `"bfloat16"`, which is
            precise enough and is faster on hardware that has it.
        **kwargs: Those of every Keras optimiser, such as `global_clipnorm` and `use_ema`.

    Example:
        >>> import numpy as np
        >>> weight = keras.Variable(np.zeros((1, 2, 2), "float32"))
        >>> gradient = ops.convert_to_tensor([[[-10.0, 0.0], [0.0, -1.0]]])
        >>> _ = StackedMuon(1.0).apply([gradient], [weight])
        >>> np.diag(weight.numpy()[0]).round().tolist()
        [1.0, 1.0]
    """

    def __init__(
        self,
        learning_rate: float | LearningRateSchedule | Callable[[], float] = 0.1,
        momentum: float = 0.9,
        adam_ratio: float = 0.05,
        matrix_decay: float = 0.0,
        exclude_layers: Sequence[str] = ("logits",),
        direction_dtype: str = "float32",
        name: str = "stacked_muon",
        **kwargs: Any,
    ):
        super().__init__(learning_rate, name=name, **kwargs)
        self.momentum = arguments.number("momentum", momentum)
        if momentum >= 1:
            raise arguments.invalid("momentum", "below 1", momentum)
        self.adam_ratio = arguments.number("adam_ratio", adam_ratio)
        self.matrix_decay = arguments.number("matrix_decay", matrix_decay)
        if isinstance(exclude_layers, str):
            raise arguments.invalid("exclude_layers", "a list of names", exclude_layers)
        self.exclude_layers = tuple(exclude_layers)
        dtypes = ("float32", "bfloat16")
        self.direction_dtype = arguments.choice("direction_dtype", direction_dtype, dtypes)
        if direction_dtype == "bfloat16":
            require_bfloat16()

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._means = [
            self.add_variable_from_reference(variable, "momentum") for variable in variables
        ]
        # Only the variables that get Adam have one.
        self._squares: list[keras.Variable | None] = []
        for variable in variables:
            if self._is_matrix(variable):
                self._squares.append(None)
            else:
                self._squares.append(self.add_variable_from_reference(variable, "velocity"))

    def _is_matrix(self, variable: keras.Variable) -> bool:
        layers = getattr(variable, "path", variable.name).split("/")[:-1]
        is_excluded = any(layer in self.exclude_layers for layer in layers)
        return len(variable.shape) > 1 and not is_excluded

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        index = self._get_variable_index(variable)
        gradient = ops.cast(dense(gradient), dtype_of(variable))
        mean = self.momentum * self._means[index] + (1 - self.momentum) * gradient
        self.assign(self._means[index], mean)
        if self._squares[index] is None:
            step = self._muon_step(gradient, mean, variable)
        else:
            step = self._adam_step(gradient, mean, self._squares[index])
        self.assign_sub(variable, ops.cast(learning_rate, dtype_of(variable)) * step)

    def _muon_step(self, gradient: Tensor, mean: Tensor, variable: keras.Variable) -> Tensor:
        return self._direction(gradient, mean) + self.matrix_decay * variable

    def _direction(self, gradient: Tensor, mean: Tensor) -> Tensor:
        ahead = self.momentum * mean + (1 - self.momentum) * gradient
        return _level_singular_values(ahead, self.direction_dtype)

    def _adam_step(self, gradient: Tensor, mean: Tensor, squares: keras.Variable) -> Tensor:
        decay = _SECOND_MOMENT_DECAY
        square = decay * squares + (1 - decay) * gradient * gradient
        self.assign(squares, square)
        count = ops.cast(self.iterations + 1, dtype_of(gradient))
        deviation = ops.sqrt(square / (1 - decay**count)) + 1e-7
        return self.adam_ratio / (1 - self.momentum**count) * mean / deviation

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "momentum": self.momentum,
            "adam_ratio": self.adam_ratio,
            "matrix_decay": self.matrix_decay,
            "direction_dtype": self.direction_dtype,
            "exclude_layers": list(self.exclude_layers),
        }


def _level_singular_values(matrices: Tensor, dtype: str) -> Tensor:
    """Take each singular value above 0.5% of the Frobenius norm to between 0.6 and 1.25."""
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    norm = ops.sqrt(ops.sum(matrices * matrices, (-2, -1), keepdims=True))
    x = ops.cast(matrices / (norm + 1e-12), dtype)
    # Muon's quintic is steep at 0 and does not converge, so it is no use for a layer.
    for _ in range(4):
        if is_tall:  # Of the two Gram matrices, take the smaller.
            x = 3.4445 * x + x @ _higher_terms(transposed(x) @ x)
        else:
            x = 3.4445 * x + _higher_terms(x @ transposed(x)) @ x
    return ops.cast(x, dtype_of(matrices))


def _higher_terms(gram: Tensor) -> Tensor:
    return -4.775 * gram + 2.0315 * (gram @ gram)
