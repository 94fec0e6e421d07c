"""The weightless layers that stand around a frozen convolution."""

from collections.abc import Callable

import keras
import numpy as np

from keras_lipconv.layers.base import Step
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.ops.padding import Amounts
from keras_lipconv.utils.aliases import Config, Tensor


def step_options(options: Config, ending: str) -> Config:
    """Return the options of `freeze` for a further step, which has no activation."""
    kept = {name: value for name, value in options.items() if name != "activation"}
    return {**kept, "name": f"{options['name']}_{ending}"}


def padding_steps(amounts: Amounts, data_format: str, options: Config) -> list[Step]:
    """Return the step that adds these zeros, if there are any."""
    if not np.any(amounts):
        return []
    options = step_options(options, "zeropadding")
    if len(amounts) == 1:
        return [(keras.layers.ZeroPadding1D(amounts[0], data_format=data_format, **options), [])]
    layer_class = getattr(keras.layers, f"ZeroPadding{len(amounts)}D")
    return [(layer_class(amounts, data_format=data_format, **options), [])]


def cropping_steps(amounts: Amounts, data_format: str, options: Config, ending: str) -> list[Step]:
    """Return the step that drops these places, if there are any. Its name has this ending."""
    if not np.any(amounts):
        return []
    options = step_options(options, ending)
    if len(amounts) > 1:
        layer_class = getattr(keras.layers, f"Cropping{len(amounts)}D")
        return [(layer_class(amounts, data_format=data_format, **options), [])]
    if data_format == "channels_last":
        return [(keras.layers.Cropping1D(amounts[0], **options), [])]
    # `Cropping1D` has no data format.
    before, after = amounts[0]
    everything = [None, None, None]
    key = [everything, everything, [before, -after or None, None]]
    return [(TracedOp("get_item", {"key": key}, **options), [])]


def activation_steps(own: Callable[[Tensor], Tensor], options: Config) -> list[Step]:
    """Return the step that applies a layer's own activation, or the one that `options` name."""
    activation = options.get("activation", own)
    if activation is keras.activations.linear:
        return []
    return [(keras.layers.Activation(activation, **step_options(options, "activation")), [])]
