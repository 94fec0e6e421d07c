"""The walk that gives each call of a model its fixed twin."""

import functools
import inspect

import keras
from keras import layers, tree

from keras_lipconv import graph
from keras_lipconv.graph import integers, kinds, refusals, twins
from keras_lipconv.graph.copying import Copy
from keras_lipconv.graph.op import Op
from keras_lipconv.graph.refusals import UntraceableError
from keras_lipconv.graph.tracing import trace
from keras_lipconv.graph.translation import translate
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.utils.aliases import Config, Nested, Tensor
from keras_lipconv.utils.errors import refuse

# These and the `Random` layers are identities under `predict`, but not under a plain call.
_AUGMENTATIONS = (
    "AugMix",
    "CutMix",
    "Equalization",
    "MaxNumBoundingBoxes",
    "MixUp",
    "Mosaic",
    "RandAugment",
    "Solarization",
)
_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")


class Freezer:
    """Applies each call's fixed twin to new tensors, making it the first time it is needed.

    Args:
        model: The user's model.
        inputs: The new model's inputs.
        strict: Refuse what cannot be traced. Otherwise it is copied whole, and has no bound.

    Attributes:
        dtypes: The dtypes that the source was seen to compute in.
    """

    def __init__(self, model: keras.Layer, inputs: list[Tensor], strict: bool):
        self.dtypes: set[str] = set()
        self._strict = strict
        self._twins = twins.Twins(inputs)
        self._integers = integers.Integers(inputs)
        self._policy_dtypes = refusals.policy_dtypes(model)
        # Whether `training=False` reaches the layers that are now being applied.
        self._training_off = refusals.takes_training(model)
        # Once a layer has made a mask, any later call may get it. Each then stays as it is,
        # unless its twin is known to pass masks on just as it does.
        self._masked = False

    def run(
        self, source: graph.Graph, inputs: list[Tensor], prefix: str = "", traced: bool = False
    ) -> Nested:
        """Return a graph's outputs. The names of its layers get this prefix."""
        for call in source.calls:
            self.dtypes.update(tensor.dtype for tensor in [*call.inputs, *call.outputs])

        def step(call: graph.Call, args: graph.Arguments, kwargs: Config) -> Nested:
            name = prefix + call.operation.name
            if isinstance(call.operation, keras.Layer):
                return self.apply(name, call.operation, args, kwargs)
            try:
                return self._translated_op(name, call, args, kwargs)
            except UntraceableError as error:
                if traced:  # The op may hold the trace's batch size, so its layer is kept whole.
                    raise
                self._refuse_if_strict(call.operation, name, error)
                return self._copied_op(call, args, kwargs)

        return source.run(inputs, step)

    def apply(self, name: str, layer: keras.Layer, args: graph.Arguments, kwargs: Config) -> Nested:
        """Return what `layer(*args, **kwargs)` gives under `predict`."""
        refusals.require_plain_call(layer, name)
        args, kwargs, training = _plain_arguments(layer, args, kwargs)
        refusals.require_inference_mode(layer, name, training, self._training_off)
        # A layer in another's `activation` is built only by the first real call.
        if not layer.built and type(layer) is not layers.Lambda:
            layer(*tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), args))
        was_off = self._training_off
        if training is False or refusals.training_default(layer) is False:
            self._training_off = True
        try:
            return self._layer(name, layer, args, kwargs)
        finally:
            self._training_off = was_off

    def _layer(
        self, name: str, layer: keras.Layer, args: graph.Arguments, kwargs: Config
    ) -> Nested:
        if type(layer) in kinds.KEPT_WHOLE:
            return self._leaf(name, layer, args, kwargs)
        try:
            return self._opened(name, layer, args, kwargs)
        except UntraceableError as error:
            self._refuse_if_strict(layer, name, error)
            return self._leaf(name, layer, args, kwargs)

    def _opened(
        self, name: str, layer: keras.Layer, args: graph.Arguments, kwargs: Config
    ) -> Nested:
        """Apply a layer in as many parts as it has, or raise `UntraceableError`."""
        if not self._integers.dtype_in(args):
            refusals.require_float_arithmetic(layer, args)
        if graph.is_graph(layer):
            return self._nested_model(name, layer, args, kwargs)
        if kinds.holds_users_code(layer):
            return self._traced(name, layer, args, kwargs)
        if self._masked:
            return self._leaf(name, layer, args, kwargs)
        kind = kinds.stock_name(layer)
        if kind.startswith("Random") or kind in _AUGMENTATIONS:
            return self._as_floats(name, args[0])
        if kind == "SpectralNormalization":
            return self._chain(name, [layer.layer], args[0])
        if kind == "Pipeline":
            return self._chain(name, layer.layers, args[0])
        if kind == "TimeDistributed" and not kwargs:
            return self._time_distributed(name, layer, args[0])
        if kind in _MERGES and len(graph.symbolic_in(args)) < len(tree.flatten(args)):
            return self._traced(name, _as_ops(kind), args, kwargs)  # One input is a constant.
        if type(layer) is TracedOp and self._strict:
            _require_rule(name, layer, args[0])
        return self._leaf(name, layer, args, kwargs)

    def _refuse_if_strict(
        self, operation: keras.Operation, name: str, error: UntraceableError
    ) -> None:
        if self._strict:
            way_out = "If you know a bound, give its layer one with `keras_lipconv.register_bound`"
            raise refuse(operation, f"{error}. {way_out}.", name) from error.__cause__

    def _nested_model(
        self, name: str, model: keras.Model, args: graph.Arguments, kwargs: Config
    ) -> Nested:
        if kwargs.get("mask") is not None:
            raise UntraceableError(refusals.GETS_MASK)
        if graph.gets_inputs_in_order(model, args):
            pairs = zip(tree.flatten(args), model.inputs, strict=True)
            inputs = [self._as_declared(name, given, declared) for given, declared in pairs]
            args = tree.pack_sequence_as(args, inputs)
        if graph.can_open(model, args, kwargs) and not self._integers.dtype_in(args):
            return self.run(graph.Graph.of(model), tree.flatten(args), f"{name}_")
        return self._traced(name, model, args, kwargs)

    def _as_declared(self, name: str, x: Tensor, declared: Tensor) -> Tensor:
        """Do what a nested model does to an input: add or drop a last axis of 1, and cast it."""
        refusals.require_no_rounding([x.dtype], declared.dtype, self._policy_dtypes)
        steps: list[Config] = []
        if len(x.shape) == len(declared.shape) + 1 and x.shape[-1] == 1:
            steps.append({"function": "squeeze", "options": {"axis": -1}})
        if len(x.shape) == len(declared.shape) - 1 and declared.shape[-1] == 1:
            steps.append({"function": "expand_dims", "options": {"axis": -1}})
        if x.dtype == "float64" and declared.dtype == "float32":
            steps.append({"function": "cast", "dtype": "float32"})
        if steps and self._masked:
            raise UntraceableError(refusals.GETS_MASK)
        dtype = self._integers.dtype_in(x)
        for config in steps:
            x = self._twins.new_layer(f"{name}_{config['function']}", TracedOp, x, **config)
        return self._integers.mark(x, dtype)

    def _chain(self, name: str, parts: list[keras.Layer], x: Nested) -> Nested:
        for part in parts:
            x = self.apply(f"{name}_{part.name}", part, (x,), {})
        return x

    def _time_distributed(self, name: str, layer: layers.TimeDistributed, x: Tensor) -> Tensor:
        name = self._twins.unique(name)
        dtype = self._integers.dtype_in(x)
        frame_name = self._twins.unique(f"{name}_frame")
        frame = keras.Input(x.shape[2:], dtype=dtype or x.dtype, name=frame_name)
        self._integers.mark(frame, dtype)
        result = self._chain(name, [layer.layer], frame)
        if result is frame:
            return x
        step = keras.Model(frame, result, name=self._twins.unique(f"{name}_step"))
        twin = layers.TimeDistributed(step, name=name, dtype=twins.dtype_for_layer(layer))
        return self._integers.mark(twin(x), self._integers.dtype_in(result))

    def _traced(
        self, name: str, layer: keras.Layer, args: graph.Arguments, kwargs: Config
    ) -> Nested:
        if self._masked:
            raise UntraceableError(refusals.GETS_MASK)

        def with_real_dtype(x: Nested) -> Nested:
            dtype = self._integers.dtype_in(x)
            return x if dtype is None else keras.KerasTensor(x.shape, dtype)

        source = trace(
            self._twins.widened(layer),
            tree.map_structure(with_real_dtype, args),
            tree.map_structure(with_real_dtype, kwargs),
            self._training_off,
        )
        return self.run(source, graph.symbolic_in((args, kwargs)), f"{name}_", traced=True)

    def _translated_op(
        self, name: str, call: graph.Call, args: graph.Arguments, kwargs: Config
    ) -> Nested:
        if self._masked:
            raise UntraceableError(refusals.GETS_MASK)  # An op drops it, and a layer may not.
        before = [tensor.dtype for tensor in call.inputs]
        after = call.outputs[0].dtype
        refusals.require_no_rounding(before, after, self._policy_dtypes)
        make = functools.partial(self._twins.new_layer, name)
        op = Op.of(call, args, kwargs, make)
        dtype = self._integers.dtype_in(args)
        if dtype is None:
            return translate(op)
        changes_nothing = op.function == "convert_to_tensor" and after == dtype
        if changes_nothing or op.function in integers.MOVING_OPS:
            return self._integers.mark(translate(op), dtype)
        # Where the op knew of the integers, its output's dtype tells whether it widens them first.
        knew = op.function in ("cast", "divide") or any("float" not in each for each in before)
        if knew and "float" in after:
            return translate(Op.of(call, self._as_floats(name, args), kwargs, make))
        raise UntraceableError(refusals.ROUNDS)

    def _copied_op(self, call: graph.Call, args: graph.Arguments, kwargs: Config) -> Nested:
        copy = Copy(twins.dtype_for_tensors(args))
        outputs = call.operation(*copy(args), **copy(kwargs))
        self._integers.mark_as_declared(outputs)
        return outputs

    def _leaf(self, name: str, layer: keras.Layer, args: graph.Arguments, kwargs: Config) -> Nested:
        """Apply a layer that is not opened, and then any activation of the user's."""
        kind = kinds.known_name(layer)
        has_weights = any("float" in weight.dtype for weight in layer.weights)
        if kind in integers.MAKE_FLOATS or (kind and has_weights and "Embedding" not in kind):
            args = self._as_floats(name, args)
        dtype = self._integers.dtype_in(args)
        if dtype and kind and not has_weights and not kind.startswith(integers.MOVING_LAYERS):
            self._refuse_if_strict(layer, name, UntraceableError(refusals.ROUNDS))
        if refusals.makes_mask(layer, args[0]):
            if self._strict:
                raise refuse(layer, f"{refusals.MAKES_MASK}.", name)
            self._masked = True
        activation = twins.separate_activation(layer)
        if self._masked and activation is not None and not activation.supports_masking:
            activation = None  # Inside its layer, it leaves the mask alone.
        linear = activation is not None
        outputs = self._twins.apply(name, layer, args, kwargs, linear=linear, masked=self._masked)
        if activation is not None:
            return self._chain(name, [activation], outputs)
        if type(layer) in kinds.KEPT_WHOLE:  # Its rule vouches for what it does with integers.
            return self._as_floats(name, self._integers.mark(outputs, dtype))
        return self._integers.mark(outputs, None if has_weights else dtype)

    def _as_floats(self, name: str, tensors: Nested) -> Nested:
        def cast(x: Nested) -> Nested:
            if self._masked or not self._integers.dtype_in(x):  # A cast would drop the mask.
                return x
            return self._twins.new_layer(f"{name}_cast", TracedOp, x, function="cast")

        return tree.map_structure(cast, tensors)


def _plain_arguments(
    layer: keras.Layer, args: graph.Arguments, kwargs: Config
) -> tuple[graph.Arguments, Config, object]:
    """Return a call's arguments with its input by position, and apart from them `training`."""
    kwargs = dict(kwargs)
    training = kwargs.pop("training", None)
    if kwargs.get("mask") is None:
        kwargs.pop("mask", None)
    bound = inspect.signature(layer.call).bind_partial(*args, **kwargs)
    if not args and bound.args:
        first = next(iter(bound.arguments))
        args = (kwargs.pop(first),)
    return args, kwargs, bound.arguments.get("training", training)


def _require_rule(name: str, layer: TracedOp, inputs: Nested) -> None:
    """Trace an op that is a layer already: made by hand or loaded, it may hold any options."""

    def sized(x: Tensor) -> Tensor:
        return keras.Input([size or 8 for size in x.shape[1:]])

    Freezer(layer, [], strict=True)._traced(name, layer, (tree.map_structure(sized, inputs),), {})


def _as_ops(merge: str) -> keras.Layer:
    """Return a merge layer's function in a form that can be traced."""
    if merge == "Average":
        return layers.Lambda(lambda parts: sum(parts) / len(parts))
    return layers.Lambda(lambda parts: functools.reduce(getattr(keras.ops, merge.lower()), parts))
