"""Bounds that are kept for as long as their model stays the same."""

import weakref

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.box import Limits
from keras_lipconv.certification.certificates.certifier import Certifier, Copies
from keras_lipconv.graph import refusals
from keras_lipconv.graph.kinds import KEPT_WHOLE, is_own


class Fingerprint:
    """A model's weights and settings at one moment."""

    def __init__(self, model: keras.Model):
        graph.has_graph(model)  # It refuses what is no model.
        parts = graph.all_layers(model)
        activations = [part.activation for part in parts if getattr(part, "activation", None)]
        # A user's code may read anything, so nothing shows that it is unchanged.
        is_opaque = any(map(_is_users_code, [*parts, *activations]))
        is_opaque = is_opaque or any(map(refusals.hides_code, parts))
        self._state = None if is_opaque else _state(parts)

    @property
    def is_known(self) -> bool:
        """Whether it covers all that the model reads."""
        return self._state is not None

    def matches(self, other: "Fingerprint") -> bool:
        """Whether the model is known to have computed the same at both moments."""
        return self.is_known and self._state == other._state


# By model: its state and threshold, and the fixed copies that were made for them.
_KEPT: weakref.WeakKeyDictionary[keras.Model, tuple[Fingerprint, float | None, Copies]]
_KEPT = weakref.WeakKeyDictionary()


def kept_certifier(
    model: keras.Model,
    threshold: float | None = None,
    task: TaskName | None = None,
    method: str = "global",
    box: Limits | None = None,
) -> Certifier:
    """Return a certifier with the last one's bounds, if no weight or setting has changed since."""
    now = Fingerprint(model)
    copies: Copies = {}
    if model in _KEPT:
        before, kept_threshold, kept_copies = _KEPT[model]
        if now.matches(before) and threshold == kept_threshold:
            copies = kept_copies
    if now.is_known:
        _KEPT[model] = (now, threshold, copies)
    return Certifier(model, threshold=threshold, task=task, method=method, box=box, _copies=copies)


def _is_users_code(thing: object) -> bool:
    kind = type(thing) if isinstance(thing, keras.Layer) else thing
    known = graph.is_stock(kind) or is_own(type(thing))
    return not known or kind in (keras.layers.Lambda, *KEPT_WHOLE)


def _state(parts: list[keras.Layer]) -> list[object]:
    """Return the weights, public attributes and constants. To compare is quicker than to hash."""
    values = [keras.config.image_data_format(), *parts[0].weights]
    for part in parts:
        values += [part, part.dtype_policy.name, *keras.tree.flatten(_settings(part))]
    state: list[object] = []
    copied = set()
    for value in values:
        is_array = isinstance(value, keras.Variable | np.ndarray) or keras.ops.is_tensor(value)
        if isinstance(value, str | int | float | np.generic | None):
            state.append(value)
            continue
        state.append(id(value))
        if is_array and id(value) not in copied:
            copied.add(id(value))
            state.append(np.asarray(keras.ops.convert_to_numpy(value)).tobytes())
    return state


def _settings(part: keras.Layer) -> list[object]:
    if not isinstance(part, keras.Model):
        return [value for name, value in vars(part).items() if not name.startswith("_")]
    if graph.has_graph(part):  # Bare ops hold constants too.
        return [(call.args, call.kwargs) for call in graph.calls(part)]
    return []
