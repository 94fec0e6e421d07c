"""Keras metrics from the radius margin / (sqrt(2) L).

They never assume L. Pass `lipschitz_bound(model)` to evaluate fixed weights, or let
`callbacks.TrackBound` compute it during `fit`. With neither, they report NaN. They take logits, and
make no allowance for rounding.
"""

import math
from typing import Any

import keras
from keras import ops

from keras_lipconv.ops import margins
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

__all__ = ["CertifiedAccuracy", "MeanRadius"]


class RadiusMetric(keras.metrics.Mean):
    """The mean of some function of each sample's radius."""

    def __init__(self, lipschitz_bound: float | None, **kwargs: Any):
        super().__init__(**kwargs)
        self._direction = "up"  # Lets EarlyStopping and ModelCheckpoint work out their mode.
        self.bound = self.add_variable((), "zeros", aggregation="only_first_replica", name="bound")
        self.set_bound(lipschitz_bound)

    def set_bound(self, lipschitz_bound: float | None) -> None:
        """Use this bound for the batches to come; `None` makes them NaN."""
        if lipschitz_bound is not None and not lipschitz_bound >= 0:
            raise arguments.invalid("lipschitz_bound", "at least 0", lipschitz_bound)
        self.bound.assign(math.nan if lipschitz_bound is None else float(lipschitz_bound))

    def _score(self, radii: Tensor) -> Tensor:
        raise NotImplementedError

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        margin = margins.margin(ops.convert_to_tensor(y_true), ops.cast(y_pred, self.dtype))
        bound = ops.convert_to_tensor(self.bound)
        radii = ops.where(margin > 0, margin / (math.sqrt(2) * bound), 0.0)
        unknown = ops.logical_or(ops.isnan(margin), ops.isnan(bound))
        super().update_state(ops.where(unknown, math.nan, self._score(radii)), sample_weight)


@keras.saving.register_keras_serializable("keras_lipconv")
class CertifiedAccuracy(RadiusMetric):
    """The fraction of samples that are correct with a radius above `epsilon`.

    Args:
        epsilon: The L2 radius, in the units of the model's input.
        lipschitz_bound: The result of `lipschitz_bound(model)`, or `None` if `TrackBound` will
            supply it. It is not saved with the model, since training would outdate it.

    Example:
        >>> import numpy as np
        >>> metric = CertifiedAccuracy(0.5, lipschitz_bound=1.0)
        >>> float(metric(np.array([0, 0]), np.array([[1.0, 0.0], [0.5, 0.0]])))
        0.5
    """

    def __init__(
        self,
        epsilon: float = 36 / 255,
        lipschitz_bound: float | None = None,
        name: str = "certified_accuracy",
        dtype: str | None = None,
    ):
        super().__init__(lipschitz_bound, name=name, dtype=dtype)
        self.epsilon = arguments.number("epsilon", epsilon)

    def _score(self, radii: Tensor) -> Tensor:
        return ops.cast(radii > self.epsilon, self.dtype)

    def get_config(self) -> Config:
        return {**super().get_config(), "epsilon": self.epsilon}


@keras.saving.register_keras_serializable("keras_lipconv")
class MeanRadius(RadiusMetric):
    """The mean L2 radius, in which a wrong prediction counts as 0.

    Args:
        lipschitz_bound: As in `CertifiedAccuracy`.

    Example:
        >>> import numpy as np
        >>> round(float(MeanRadius(1.0)(np.array([0]), np.array([[1.0, 0.0]]))), 4)
        0.7071
    """

    def __init__(
        self,
        lipschitz_bound: float | None = None,
        name: str = "mean_radius",
        dtype: str | None = None,
    ):
        super().__init__(lipschitz_bound, name=name, dtype=dtype)

    def _score(self, radii: Tensor) -> Tensor:
        return radii
