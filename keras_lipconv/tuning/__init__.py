"""KerasTuner searches over k, t and rank."""

from keras_lipconv.tuning.hypermodels import LipConvNetHyperModel, PSDResNetHyperModel
from keras_lipconv.tuning.spaces import choose_k, choose_rank_ratio, choose_t

__all__ = [
    "LipConvNetHyperModel",
    "PSDResNetHyperModel",
    "choose_k",
    "choose_rank_ratio",
    "choose_t",
]
