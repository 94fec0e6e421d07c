"""The model to compress, and what samples show of it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.conversion.linear import KINDS, Linear
from keras_lipconv.conversion.outputs import Outputs
from keras_lipconv.conversion.regression import Problem
from keras_lipconv.conversion.sensitivity import sensitivities
from keras_lipconv.conversion.sites import Sites
from keras_lipconv.conversion.sweep import Sweep
from keras_lipconv.graph.inference import freeze
from keras_lipconv.graph.kinds import is_own
from keras_lipconv.layers.convolutional.base_factored import BaseFactoredConv
from keras_lipconv.utils.aliases import Config, Nested, Tensor

# By an old layer's name, the layers that take its place in a row.
StandIns: TypeAlias = Mapping[str, Sequence[keras.Layer]]

# Limits on the samples to fit: by the memory for one tensor, and by the time for all tensors.
_TENSOR_VALUES = 2**27
_SWEEP_VALUES = 2**30
_SAMPLES = range(128, 4096)
_EXAMPLES = 64


@dataclasses.dataclass(frozen=True)
class FittedLayer:
    """What became of one layer.

    Attributes:
        form: How its kernel is written: `"whole"`, `"PSD"`, `"3x1 then 1x3"` and so on.
        rank: That of the form, or the channels that a narrowed layer keeps.
        error: The relative error of its outputs on held-out samples, before distilling. Each
            direction counts as much as it moves the model's outputs.
        tried: The same for each form that was tried with at most as many weights, by its name.
    """

    name: str
    form: str
    rank: int | None
    weights_before: int
    weights_after: int
    error: float
    tried: Mapping[str, float] = dataclasses.field(default_factory=dict)


class Fitted(NamedTuple):
    """A smaller model, and what became of each layer."""

    model: keras.Model
    layers: Sequence[FittedLayer]


def linears_of(frozen: keras.Model) -> list[Linear]:
    """Return the layers of an inference model that can be made smaller."""
    stock = [layer for layer in frozen.layers if type(layer) in KINDS]
    linears = [Linear(layer) for layer in stock if not layer.quantization_mode]
    return [linear for linear in linears if linear.groups == 1]


def samples_wanted(sites: Sites) -> int:
    """Return how many samples to fit the layers on."""
    sizes = sites.sizes()
    in_time = int(np.clip(_SWEEP_VALUES // sum(sizes), _SAMPLES.start, _SAMPLES.stop))
    return max(min(in_time, _TENSOR_VALUES // max(sizes)), 4)


class Original:
    """An inference model, which is never changed, with the samples that its layers are fitted on.

    Args:
        model: That model.
        sites: Its sites, for samples of this size.
        samples: A tensor for each of its inputs, in a random order.
    """

    def __init__(self, model: keras.Model, sites: Sites, samples: Sequence[Tensor]):
        self.model = model
        self.sites = sites
        self.linears = {linear.name: linear for linear in linears_of(model)}
        self._samples = [ops.convert_to_numpy(each) for each in _typed(model, samples)]
        self.outputs = Outputs(run(model, [each[:_EXAMPLES] for each in samples]))

    @functools.cached_property
    def sensitivities(self) -> dict[str, np.ndarray]:
        """Those of its `linears`, by name."""
        some = [array[::4] for array in self._samples]
        return sensitivities(self.sites, list(self.linears.values()), self.outputs, some)

    def sweep(self) -> Sweep:
        """Return the samples at the start of their way through the model."""
        fitted = {id(linear.layer) for linear in self.linears.values()}
        return Sweep(self.sites, self._samples, fitted)

    def survey(self, look: Callable[[Linear, Problem], None]) -> None:
        """Show each of its `linears` to a function, with the problem of replacing it alone."""
        sweep = self.sweep()
        for call in sweep.calls:
            linear = self.linears.get(call.operation.name)
            if linear:
                sensitivity = self.sensitivities[linear.name]
                look(linear, Problem(linear.kernel(), *sweep.rows(call), True, sensitivity))
            sweep.advance(call)

    def copy_with(self, stand_ins: StandIns) -> keras.Model:
        """Return a copy that can be trained, with these layers in place of its own."""
        copy = freeze(self.model)
        taken = {layer.name for layer in copy.layers}
        for *first_layers, _ in stand_ins.values():
            for layer in first_layers:
                while layer.name in taken:  # The model may have been compressed before.
                    layer.name += "_again"
                taken.add(layer.name)

        def apply(call: graph.Call, args: graph.Arguments, kwargs: Config) -> Nested:
            if call.operation.name not in stand_ins:
                return call.operation(*args, **kwargs)
            x = args[0]
            for layer in stand_ins[call.operation.name]:
                x = layer(x)
            return x

        outputs = tree.flatten(graph.Graph.of(copy).run(copy.inputs, apply))
        model = keras.Model(copy.input, tree.pack_sequence_as(copy.output, outputs), name=copy.name)
        for layer in model.layers:
            layer.trainable = _can_learn(layer)
        return model


def _can_learn(layer: keras.Layer) -> bool:
    """The library's other frozen layers hold constants, or kernels that are to stay orthogonal."""
    if is_own(type(layer)):
        return isinstance(layer, BaseFactoredConv)
    # The layers are fitted to the statistics that it has.
    return not isinstance(layer, keras.layers.BatchNormalization)


def run(model: keras.Model, inputs: Sequence[Tensor]) -> Nested:
    """Return a Functional model's outputs at inference, for a tensor of each input."""
    return model(tree.pack_sequence_as(model.input, _typed(model, inputs)), training=False)


def _typed(model: keras.Model, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Samples are stored as floats, and a cast alone would turn 254.99998 into 254."""
    typed = []
    for given, declared in zip(inputs, model.inputs, strict=True):
        values = given if "float" in declared.dtype else ops.round(given)
        typed.append(ops.cast(values, declared.dtype))
    return typed
