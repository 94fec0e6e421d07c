"""The walk that gives each call of a model its fixed twin."""

import functools
import inspect
from typing import Any

import keras
from keras import layers, tree

from keras_lipconv import graph
from keras_lipconv.graph.copying import Copy, assign_copy
from keras_lipconv.graph.tracing import UntraceableError, trace
from keras_lipconv.graph.translation import Op, translate
from keras_lipconv.layers.frozen import traced_op
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor
from keras_lipconv.utils.errors import refuse

# Classes that users have given a rule. They are copied whole, since the rule is about the whole.
KEPT_WHOLE: set[type] = set()

# These and the `Random` layers are identities under `predict`, but not under a plain call.
_AUGMENTATIONS = (
    "AugMix CutMix Equalization MaxNumBoundingBoxes MixUp Mosaic RandAugment Solarization"
)
_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
# What Keras does with integers: these turn them into floats, and those only move them.
_MAKE_FLOATS = ("Rescaling", "Normalization", "CenterCrop")
_ONLY_MOVE = (
    *("Identity", "DataInfo", "Dropout", "Flatten", "Reshape", "Permute", "Cropping"),
    *(
        "ZeroPadding",
        "Concatenate",
        "RepeatVector",
        "MaxPooling",
        "GlobalMaxPooling",
        "Augmentation",
    ),
)
_MOVING_OPS = (*traced_op.MOVES, "reshape", "slice", "split", "unstack")
_ROUNDS = "it computes with integers, which round or wrap. Put `Rescaling` or a cast before it"


def is_own(layer_class: type) -> bool:
    """Whether this library defines the class. A user's subclass may compute anything."""
    return layer_class.__module__.startswith("keras_lipconv.layers.")


def _stock_name(layer: Any) -> str:
    """Return the name of a layer's exact class in `keras.layers`, or nothing."""
    name = type(layer).__name__
    return name if getattr(layers, name, None) is type(layer) else ""


class Freezer:
    """Applies each call's fixed twin to new tensors, making it the first time it is needed.

    Args:
        inputs: The new model's inputs.
        strict: Refuse what cannot be traced. Otherwise it is copied whole, and has no bound.

    Attributes:
        dtypes: The dtypes that the source was seen to compute in.
    """

    def __init__(self, inputs: list[Tensor], strict: bool):
        self._strict = strict
        self._taken = {tensor.name for tensor in inputs}
        self._twins: dict[tuple[int, str], tuple[Any, list[Any]]] = {}
        # A layer's symbolic output is said to be float also where its real one is not.
        self._integers = {id(x): (x, x.dtype) for x in inputs if "float" not in x.dtype}
        self._wide: dict[int, tuple[Any, Any]] = {}
        self._masked = False
        self.dtypes: set[str] = set()

    def run(
        self, source: graph.Graph, inputs: list[Tensor], prefix: str = "", traced: bool = False
    ) -> Any:
        """Return a graph's outputs. The names of its layers get this prefix."""
        self.dtypes.update(x.dtype for call in source.calls for x in [*call.inputs, *call.outputs])

        def step(call: graph.Call, args: tuple[Any, ...], kwargs: Config) -> Any:
            name = prefix + call.operation.name
            if isinstance(call.operation, keras.Layer):
                return self.apply(name, call.operation, args, kwargs)
            try:
                return self._bare_op(name, call, args, kwargs)
            except UntraceableError as error:
                if traced:  # The op may hold the trace's batch size, so its layer is kept whole.
                    raise
                self._refuse_if_strict(call.operation, name, error)
                copy = Copy(_dtype_for(args))
                outputs = call.operation(*copy(args), **copy(kwargs))
                for x in tree.flatten(outputs):
                    self._mark(x, None if "float" in x.dtype else x.dtype)
                return outputs

        return source.run(inputs, step)

    def apply(self, name: str, layer: Any, args: tuple[Any, ...], kwargs: Config) -> Any:
        """Return what `layer(*args, **kwargs)` gives at inference."""
        training = kwargs.get("training") and not _is_recorded_default(layer)
        implied = ("training", "mask") if kwargs.get("mask") is None else ("training",)
        kwargs = {key: value for key, value in kwargs.items() if key not in implied}
        bound = inspect.signature(layer.call).bind_partial(*args, **kwargs)
        if training or bound.arguments.get("training"):
            reason = "it is called with training=True, so it has no fixed form. Leave that out."
            raise refuse(layer, reason, name)
        if not args and bound.args:
            first = next(iter(bound.arguments))
            args, kwargs = bound.args[:1], {k: v for k, v in kwargs.items() if k != first}
        # A layer in another's `activation` is built only by the first real call.
        if not layer.built and type(layer) is not layers.Lambda:
            layer(*tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), args))
        kind = _stock_name(layer)
        self._masked |= kind == "Masking" or bool(getattr(layer, "mask_zero", False))
        if type(layer) in KEPT_WHOLE:
            return self._leaf(name, layer, args, kwargs)
        if graph.can_open(layer, args, kwargs) and not self._integer_dtype(args):
            return self.run(graph.Graph.of(layer), tree.flatten(args), f"{name}_")
        if kind.startswith("Random") or kind in _AUGMENTATIONS.split():
            return self._as_floats(name, args[0])
        if kind in ("SpectralNormalization", "Pipeline"):
            for inner in layer.layers if kind == "Pipeline" else [layer.layer]:
                args = (self.apply(f"{name}_{inner.name}", inner, args, {}),)
            return args[0]
        if kind == "TimeDistributed" and not (self._masked or kwargs):
            return self._time_distributed(name, layer, args[0])
        if type(layer) is TracedOp and self._strict:
            self._require_rule(name, layer, args[0])
        with_constant = kind in _MERGES and len(graph.symbolic_in(args)) < len(tree.flatten(args))
        if with_constant or kind == "Lambda" or not (kind or is_own(type(layer))):
            try:
                return self._traced(name, _as_ops(kind) if with_constant else layer, args, kwargs)
            except UntraceableError as error:
                self._refuse_if_strict(layer, name, error)
        return self._leaf(name, layer, args, kwargs)

    def _refuse_if_strict(self, operation: Any, name: str, error: UntraceableError) -> None:
        if self._strict:
            way_out = "If you know a bound, give its layer one with `keras_lipconv.register_bound`"
            raise refuse(operation, f"{error}. {way_out}.", name) from error.__cause__

    def _require_rule(self, name: str, layer: TracedOp, inputs: Any) -> None:
        """Trace an op that is a layer already: made by hand or loaded, it may hold any options."""
        sized = tree.map_structure(lambda x: keras.Input([n or 8 for n in x.shape[1:]]), inputs)
        try:
            Freezer([], strict=True)._traced(name, layer, (sized,), {})
        except UntraceableError as error:
            self._refuse_if_strict(layer, name, error)

    def _widened(self, layer: Any) -> Any:
        """Return the layer, or a float32 copy if what it computes from its weights has 16 bits."""
        if all("16" not in part.compute_dtype for part in graph.all_layers(layer)):
            return layer
        if id(layer) not in self._wide:
            self._wide[id(layer)] = layer, Copy("float32")(layer)
        return self._wide[id(layer)][1]

    def _traced(self, name: str, layer: Any, args: tuple[Any, ...], kwargs: Config) -> Any:
        if self._masked:
            raise UntraceableError("it may be given a mask")

        def with_real_dtype(x: Any) -> Any:
            return keras.KerasTensor(x.shape, dtype) if (dtype := self._integer_dtype(x)) else x

        source = trace(self._widened(layer), *tree.map_structure(with_real_dtype, (args, kwargs)))
        return self.run(source, graph.symbolic_in((args, kwargs)), f"{name}_", traced=True)

    def _bare_op(self, name: str, call: graph.Call, args: tuple[Any, ...], kwargs: Config) -> Any:
        make = functools.partial(self._new_layer, name)
        op = Op.of(call, args, kwargs, make)
        if not (dtype := self._integer_dtype(args)):
            return translate(op)
        same = op.function == "convert_to_tensor" and call.outputs[0].dtype == dtype
        if same or op.function in _MOVING_OPS:
            return self._mark(translate(op), dtype)
        # Where the op knew of the integers, its output's dtype tells whether it widens them first.
        knew = op.function in ("cast", "divide") or any("float" not in x.dtype for x in call.inputs)
        if knew and "float" in call.outputs[0].dtype:
            return translate(Op.of(call, self._as_floats(name, args), kwargs, make))
        raise UntraceableError(_ROUNDS)

    def _time_distributed(self, name: str, layer: Any, x: Tensor) -> Tensor:
        name = self._unique(name)
        dtype = self._integer_dtype(x)
        frame = keras.Input(x.shape[2:], dtype=dtype or x.dtype, name=self._unique(f"{name}_frame"))
        inner = f"{name}_{layer.layer.name}"
        result = self.apply(inner, layer.layer, (self._mark(frame, dtype),), {})
        if result is frame:
            return x
        step = keras.Model(frame, result, name=self._unique(f"{name}_step"))
        twin = layers.TimeDistributed(step, name=name, dtype=_dtype_for(x, layer))
        return self._mark(twin(x), self._integer_dtype(result))

    def _leaf(self, name: str, layer: Any, args: tuple[Any, ...], kwargs: Config) -> Any:
        kind = _stock_name(layer) or (type(layer).__name__ if is_own(type(layer)) else "")
        weighted = any("float" in weight.dtype for weight in layer.weights)
        integers = self._integer_dtype(args)
        if kind in _MAKE_FLOATS or (kind and weighted and "Embedding" not in kind):
            args, integers = self._as_floats(name, args), None
        elif integers and kind and not kind.startswith(_ONLY_MOVE) and not weighted:
            self._refuse_if_strict(layer, name, UntraceableError(_ROUNDS))
        activation = _own_activation(layer) if kind and type(layer) not in KEPT_WHOLE else None
        key = (id(layer), str([x.shape for x in graph.symbolic_in(args)]))
        if fresh := key not in self._twins:  # The layer is kept too, so that its id stays its own.
            self._twins[key] = layer, self._make(self._unique(name), layer, args, activation)
        copy = Copy(_dtype_for(args, layer))
        values, outputs = [args[0]], args[0]
        for twin, weights, *reads in self._twins[key][1]:
            if reads:
                sources = [values[index] for index in reads[0]]
                args = (sources if sources[1:] else sources[0],)
            outputs = twin(*copy(args), **copy(kwargs), **_at_inference(twin))
            for variable, value in zip(twin.weights, weights if fresh else [], strict=False):
                assign_copy(variable, value)
            args, values = (outputs,), [*values, outputs]
        if is_own(type(layer)) and values[1:]:
            outputs = layer.frozen_outputs(values[1:])
        if activation is not None:
            return self.apply(f"{name}_{activation.name}", activation, args, {})
        if type(layer) in KEPT_WHOLE:  # Its rule vouches for what it does with integers.
            return self._as_floats(name, self._mark(outputs, integers))
        return self._mark(outputs, None if weighted else integers)

    def _make(self, name: str, layer: Any, args: tuple[Any, ...], activation: Any) -> list[Any]:
        """Return the steps that stand for a layer, as in `VersionedLayer.freeze`."""
        dtype, linear = _dtype_for((), layer), keras.activations.linear
        if is_own(type(layer)):
            options = {"activation": linear} if activation else {}
            shape = tuple(graph.symbolic_in(args)[0].shape)
            wide = self._widened(layer) if "16" in layer.variable_dtype else layer
            steps = wide.freeze(shape, name=name, dtype=dtype, trainable=False, **options)
            if steps is not None:
                return list(steps)
        copy = Copy(dtype, {id(layer.activation): linear} if activation else None)
        return [(copy.layer(layer, name), [])]

    def _new_layer(
        self, name: str, layer_class: type, inputs: Any, weights: Any = (), **config: Any
    ) -> Tensor:
        config = {"dtype": _dtype_for(inputs), "trainable": False, **config}
        layer = layer_class(name=self._unique(name), **config)
        outputs = layer(inputs, **_at_inference(layer))
        for variable, value in zip(layer.weights, weights, strict=True):
            variable.assign(value)
        return outputs

    def _unique(self, name: str) -> str:
        chosen, count = name, 1
        while chosen in self._taken:
            count += 1
            chosen = f"{name}_again" if count == 2 else f"{name}_again_{count}"
        self._taken.add(chosen)
        return chosen

    def _integer_dtype(self, tensors: Any) -> str | None:
        marks = (self._integers.get(id(x)) for x in graph.symbolic_in(tensors))
        return next((mark[1] for mark in marks if mark), None)

    def _mark(self, tensors: Any, dtype: str | None) -> Any:
        """Note that these tensors really hold this integer dtype, if one is given."""
        self._integers.update({id(x): (x, dtype) for x in graph.symbolic_in(tensors) if dtype})
        return tensors

    def _as_floats(self, name: str, tensors: Any) -> Any:
        def cast(x: Any) -> Any:
            if not self._integer_dtype(x):
                return x
            return self._new_layer(f"{name}_cast", TracedOp, x, function="cast")

        return tree.map_structure(cast, tensors)


def _as_ops(merge: str) -> keras.Layer:
    """Return a merge layer's function in a form that can be traced."""
    if merge == "Average":
        return layers.Lambda(lambda parts: sum(parts) / len(parts))
    return layers.Lambda(lambda parts: functools.reduce(getattr(keras.ops, merge.lower()), parts))


def _dtype_for(inputs: Any, layer: Any = None) -> str:
    """Return float64 if a layer has it, or for an op its inputs; else float32."""
    dtypes = [layer.variable_dtype] if layer else map(dtype_of, graph.symbolic_in(inputs))
    return "float64" if "float64" in dtypes else "float32"


def _own_activation(layer: Any) -> keras.Layer | None:
    """Return, as a layer, an `activation` that is applied last and is not one of Keras's."""
    activation = getattr(layer, "activation", None)
    recurrent = isinstance(layer, layers.RNN) or hasattr(layer, "state_size")
    builtin = getattr(keras.activations, getattr(activation, "__name__", ""), None) is activation
    if activation is None or recurrent or builtin:
        return None
    if isinstance(arguments.activation(activation), keras.Layer):
        return activation
    return layers.Lambda(activation, name="activation", dtype=layer.variable_dtype)


def _is_recorded_default(layer: Any) -> bool:
    """Whether a call's `training=True` has no effect on `predict`.

    Keras 3.13 writes it into the graph for every image layer, whose default it is.
    """
    if type(layer) in (layers.Resizing, layers.CenterCrop):
        return True
    return bool(_at_inference(layer)) and _predict_overrides_training()


def _at_inference(layer: Any) -> Config:
    """Return the argument that a layer needs if its default is `training=True`."""
    parameter = inspect.signature(layer.call).parameters.get("training")
    return {"training": False} if parameter and parameter.default is True else {}


@functools.cache
def _predict_overrides_training() -> bool:
    seen = []

    class Probe(keras.Layer):
        def call(self, inputs: Any, training: bool = True) -> Any:
            seen.append(training)
            return inputs + 0

    inputs = keras.Input((1,), name="probe_input")
    model = keras.Model(inputs, Probe()(inputs, training=True), name="probe_model")
    model(keras.ops.zeros((1, 1)), training=False)
    return seen[-1] is False
