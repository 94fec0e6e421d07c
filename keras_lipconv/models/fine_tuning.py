"""A trained model's body under a new head."""

from collections.abc import Sequence

import keras

from keras_lipconv import graph, layers
from keras_lipconv.graph import cloning
from keras_lipconv.models.pixels import data_info, labelled
from keras_lipconv.utils import arguments

_HEADS = (keras.layers.Dense, layers.OrthogonalDense, layers.UnitRowDense, layers.SmoothHead)


def with_new_head(
    model: keras.Model, classes: int | Sequence[str], *, freeze_body: bool = False
) -> keras.Model:
    """Return an uncompiled copy of a classifier with a fresh last layer, which gives logits.

    Args:
        model: A Sequential or Functional model whose last layer with weights is a dense one. The
            new head is of the same kind, and a `SmoothHead` keeps its hidden layer. `model` is
            left as it is.
        classes: Their number, or their names, which then travel with the model.
        freeze_body: Whether only the head is trainable. Otherwise every layer is.

    Raises:
        ValueError: The model is subclassed, or does not end in a dense layer.

    Example:
        >>> from keras_lipconv.models import WideLipNet
        >>> model = with_new_head(WideLipNet(width=2), ["cat", "dog"], freeze_body=True)
        >>> model.output_shape, [weight.path for weight in model.trainable_weights]
        ((None, 2), ['logits/proxy', 'logits/bias'])
    """
    graph.require_graph(model)
    if isinstance(classes, Sequence):
        count = arguments.integer("classes", len(classes))
    else:
        count = arguments.integer("classes", classes)
    copy, _ = cloning.clone(model)
    flat = graph.replay(copy, copy.inputs, lambda _, layer, args, kwargs: layer(*args, **kwargs))
    calls = graph.calls_between(copy.inputs, keras.tree.flatten(flat))
    weighted = [call for call in calls if getattr(call.operation, "weights", None)]
    if not weighted or not _is_head(weighted[-1]):
        raise ValueError(
            f"Model {model.name!r} has no head to replace: its last layer with weights must be a "
            "Dense, OrthogonalDense, UnitRowDense or SmoothHead on vectors."
        )
    for call in calls:
        call.operation.trainable = not freeze_body

    old_head = weighted[-1].operation
    new_head = _fresh_like(old_head, count)
    logits = new_head(weighted[-1].inputs[0])
    if isinstance(old_head, layers.SmoothHead):  # Its hidden layer belongs to the body.
        for weight, trained in ((new_head.proxy, old_head.proxy), (new_head.bias, old_head.bias)):
            weight.assign(trained)
            weight.trainable = not freeze_body
    network = keras.Model(copy.inputs[0], logits, name=model.name)
    if not isinstance(classes, Sequence):
        return network
    info = data_info(model)
    if info is None or not info.samples:
        return labelled(network, classes)
    # The body has still seen those samples, and still takes those columns or that rate.
    inputs = {name: getattr(info, name) for name in ("columns", "preparation", "sample_rate")}
    return labelled(network, classes, samples=info.samples, seen=info.seen, **inputs)


def _is_head(call: graph.Call) -> bool:
    return type(call.operation) in _HEADS and len(call.inputs[0].shape) == 2


def _fresh_like(head: keras.Layer, classes: int) -> keras.Layer:
    """Return an untrained layer of the same kind that gives this many logits."""
    config = {**head.get_config(), "units": classes, "trainable": True}
    if "activation" in config:
        config["activation"] = None
    return type(head).from_config(config)
