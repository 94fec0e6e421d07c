"""A layer's own `call`, opened into a graph by running it on symbolic tensors."""

import dataclasses
import inspect

import keras
from keras import tree

from keras_lipconv import graph
from keras_lipconv.graph import batch_size, patches, refusals
from keras_lipconv.graph.comparing import same_steps
from keras_lipconv.graph.draws import DrawWatch
from keras_lipconv.graph.output_specs import OutputSpecs
from keras_lipconv.graph.refusals import UntraceableError
from keras_lipconv.utils.aliases import Config, Nested

# A known batch size lets code pass `ops.shape(x)[0]` to `reshape` and the like.
BATCH = 61
# Code that reads a shape must do the same at these. Under `predict`, TensorFlow may leave it open.
_OTHER_BATCHES = (1, 1031, None)
# How often a draw must be seen at one place before it is not put down to another thread.
_SIGHTINGS = 4


def trace(
    layer: keras.Layer, args: graph.Arguments, kwargs: Config, training_off: bool = True
) -> graph.Graph:
    """Return what `layer(*args, **kwargs)` does under `predict`, and leave the layer as it was.

    Args:
        layer: A built layer.
        args: Its positional arguments, with symbolic tensors in them.
        kwargs: Its other arguments.
        training_off: Whether `training=False` reaches it, or its own default applies.

    Raises:
        UntraceableError: No one graph stands for the layer.
    """
    shapes = [tuple(tensor.shape) for tensor in graph.symbolic_in((args, kwargs))]
    if any(None in shape[1:] for shape in shapes):
        # Its Python code may do something else at each size.
        raise UntraceableError("it is traced for one input size. Pass `input_shape`")
    if any(shape[:1] != (None,) for shape in shapes):
        raise UntraceableError("one of its inputs is not a batch of samples")
    if layer.quantization_mode is not None:
        raise UntraceableError("it is quantised, and rounding is not Lipschitz")
    given = inspect.signature(layer.call).bind_partial(*args, **kwargs).arguments
    if training_off and refusals.takes_training(layer) and "training" not in given:
        kwargs = {**kwargs, "training": False}
    call = _SymbolicCall(layer, args, kwargs)

    watch = DrawWatch()
    with batch_size.watched(BATCH) as size:
        traced = call.at(BATCH, watch)
    if size.was_used:
        raise UntraceableError(refusals.USES_BATCH_SIZE)
    if _draws_each_time(call, watch):
        raise UntraceableError(refusals.DRAWS)
    if size.was_read:
        _require_same_at_any_batch_size(call, traced)
    elif watch.saw_users_code:
        _require_same_again(call, traced)
    return traced


@dataclasses.dataclass(frozen=True)
class _SymbolicCall:
    """A layer with its arguments, which can be traced at any batch size."""

    layer: keras.Layer
    args: graph.Arguments
    kwargs: Config
    specs: OutputSpecs = dataclasses.field(default_factory=OutputSpecs)

    def at(self, batch: int | None, watch: DrawWatch | None = None) -> graph.Graph:
        def fresh(leaf: Nested) -> Nested:
            if isinstance(leaf, keras.KerasTensor):
                return keras.Input(leaf.shape[1:], batch, leaf.dtype)
            return leaf

        args = tree.map_structure(fresh, self.args)
        kwargs = tree.map_structure(fresh, self.kwargs)
        inputs = graph.symbolic_in((args, kwargs))

        def run() -> Nested:
            return self.layer.call(*args, **kwargs)

        try:
            with (
                patches.symbolic_operands(),
                self.specs.reused_at(batch),
                graph.calls_forgotten(self.layer),
                keras.StatelessScope() as scope,
            ):
                outputs = run() if watch is None else watch.run(run)
                masks = graph.symbolic_in(self.layer.compute_mask(args[0], None))
                calls = graph.calls_between(inputs, graph.symbolic_in(outputs))
        except Exception as error:  # It is the user's code, which may raise anything.
            raise UntraceableError(
                f"its `call` does not run on symbolic tensors ({type(error).__name__}). Use "
                "`keras.ops` in place of the backend's own functions, and no `if` on a tensor's "
                "values"
            ) from error
        if scope.state_mapping:
            raise UntraceableError(refusals.CHANGES_STATE)
        if masks:
            raise UntraceableError(refusals.MAKES_MASK)
        traced = graph.Graph(inputs, calls, outputs)
        if not traced.is_connected():
            raise UntraceableError("it returns something that does not come from its inputs")
        return traced


def _draws_each_time(call: _SymbolicCall, first: DrawWatch) -> bool:
    places = first.places
    for _ in range(_SIGHTINGS - 1):
        if not places:
            break
        watch = DrawWatch()
        call.at(BATCH, watch)
        places = places & watch.places
    return bool(places)


def _require_same_again(call: _SymbolicCall, traced: graph.Graph) -> None:
    if not same_steps(traced, call.at(BATCH)):
        raise UntraceableError(refusals.VARIES)


def _require_same_at_any_batch_size(call: _SymbolicCall, traced: graph.Graph) -> None:
    for batch in _OTHER_BATCHES:
        try:
            is_same = same_steps(traced, call.at(batch))
        except UntraceableError:
            # Here `ops.shape` gives `None` for an open size, where `predict` gives a tensor.
            is_same = batch is None
        if not is_same:
            _require_same_again(call, traced)  # The batch size may not be the cause.
            raise UntraceableError(refusals.USES_BATCH_SIZE)
