"""One graph of a model: its calls, and the fixed copy that tracing and freezing make of it."""

from keras_lipconv.graph.structure import (
    Arguments,
    Call,
    Graph,
    all_layers,
    calls,
    calls_between,
    calls_forgotten,
    can_open,
    gets_inputs_in_order,
    has_graph,
    is_graph,
    is_stock,
    paths,
    replay,
    require_graph,
    symbolic_in,
)

__all__ = [
    "Arguments",
    "Call",
    "Graph",
    "all_layers",
    "calls",
    "calls_between",
    "calls_forgotten",
    "can_open",
    "gets_inputs_in_order",
    "has_graph",
    "is_graph",
    "is_stock",
    "paths",
    "replay",
    "require_graph",
    "symbolic_in",
]
