"""The losses of the recipes, for every task whose targets are classes."""

import math

import keras

from keras_lipconv import losses
from keras_lipconv.utils.aliases import Config


def margin_loss(
    name: str,
    radius: float | None,
    temperature: float,
    *,
    ignore_class: int | None = None,
    multi_label: bool = False,
) -> keras.Loss:
    """Return a loss of logits that asks for the margin of this radius, or for its default one."""
    if name == "cross_entropy":
        return _plain_cross_entropy(radius, ignore_class, multi_label)
    options: Config = {"ignore_class": ignore_class, "multi_label": multi_label}
    if name == "hkr":
        if radius is not None:
            options["margin"] = math.sqrt(2) * radius
        return losses.HKR(**options)
    if name == "epsilon_margin":
        if radius is not None:
            options["epsilon"] = radius
        return losses.EpsilonMargin(**options)
    if radius is not None:
        options["offset"] = math.sqrt(2) * radius
    return losses.OffsetCrossEntropy(temperature=temperature, **options)


def _plain_cross_entropy(
    radius: float | None, ignore_class: int | None, multi_label: bool
) -> keras.Loss:
    if radius is not None:
        raise ValueError("Plain cross-entropy has no `train_radius`. Choose another `loss`.")
    if multi_label:
        return keras.losses.BinaryCrossentropy(from_logits=True)
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=ignore_class)
