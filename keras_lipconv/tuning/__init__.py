"""KerasTuner searches over k, t and rank."""

from keras_lipconv.tuning.hypermodels import (
    FamilyHyperModel,
    LipConvNetHyperModel,
    PSDResNetHyperModel,
)
from keras_lipconv.tuning.objectives import ACCURACY, CERTIFIED_ACCURACY
from keras_lipconv.tuning.spaces import choose_k, choose_rank_ratio, choose_t

__all__ = [
    "ACCURACY",
    "CERTIFIED_ACCURACY",
    "FamilyHyperModel",
    "LipConvNetHyperModel",
    "PSDResNetHyperModel",
    "choose_k",
    "choose_rank_ratio",
    "choose_t",
]
