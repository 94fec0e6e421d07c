"""A trained model's body under a new head."""

from collections.abc import Sequence

from keras_lipconv.models.lazy import keras, layers
from keras_lipconv.utils import arguments


def with_new_head(
    model: "keras.Model", classes: int | Sequence[str], *, freeze_body: bool = False
) -> "keras.Model":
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
    from keras_lipconv import graph
    from keras_lipconv.graph import cloning
    from keras_lipconv.models.pixels import labelled

    graph.require_graph(model)
    count = arguments.integer("classes", len(classes) if isinstance(classes, Sequence) else classes)
    copy, _ = cloning.clone(model)
    flat = graph.replay(copy, copy.inputs, lambda _, layer, args, kwargs: layer(*args, **kwargs))
    calls = graph.calls_between(copy.inputs, keras.tree.flatten(flat))
    last = next((call for call in calls[::-1] if getattr(call.operation, "weights", None)), None)
    heads = (keras.layers.Dense, layers.OrthogonalDense, layers.UnitRowDense, layers.SmoothHead)
    if last is None or type(last.operation) not in heads or len(last.inputs[0].shape) != 2:
        raise ValueError(
            f"Model {model.name!r} has no head to replace: its last layer with weights must be a "
            "Dense, OrthogonalDense, UnitRowDense or SmoothHead on vectors."
        )
    for call in calls:
        call.operation.trainable = not freeze_body
    old = last.operation
    config = {**old.get_config(), "units": count, "trainable": True}
    new = type(old).from_config(config | {"activation": None} if "activation" in config else config)
    logits = new(last.inputs[0])
    if isinstance(old, layers.SmoothHead):  # Its hidden layer belongs to the body.
        for weight, trained in ((new.proxy, old.proxy), (new.bias, old.bias)):
            weight.assign(trained)
            weight.trainable = not freeze_body
    network = keras.Model(copy.inputs[0], logits, name=model.name)
    return labelled(network, classes) if isinstance(classes, Sequence) else network
