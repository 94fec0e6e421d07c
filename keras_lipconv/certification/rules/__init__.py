"""What certification knows of each kind of layer and op: one `Rule` for each, by family."""

# Importing a family enters its rules in the table. `time_distributed` needs the walk, which needs
# this package, so the package above imports it.
from keras_lipconv.certification.rules import (  # noqa: F401
    activations,
    bands,
    convolutions,
    declared,
    dense,
    merging,
    moving,
    pooling,
    resizing,
    scalings,
    shifts,
)
from keras_lipconv.certification.rules.base import Bound, Role, Rule
from keras_lipconv.certification.rules.lookup import rule_of
from keras_lipconv.certification.rules.registered import register_bound

__all__ = ["Bound", "Role", "Rule", "register_bound", "rule_of"]
