"""The types of the arguments that Keras takes as an object or by its name."""

from collections.abc import Callable
from typing import TypeAlias

import keras

from keras_lipconv.utils.aliases import Tensor

Activation: TypeAlias = Callable[[Tensor], Tensor] | str | None
Constraint: TypeAlias = keras.constraints.Constraint | str | None
Initializer: TypeAlias = keras.Initializer | str | None
Regularizer: TypeAlias = keras.Regularizer | str | None
