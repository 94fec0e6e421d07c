"""The one use of TensorFlow's private table of gradients.

It was written for TensorFlow 2.20 to 2.22, and `setup.cfg` bounds the major version. If the table
changes, this does nothing, and `tests/ops/test_custom_gradient.py` fails.
"""

import contextlib
import weakref
from typing import Any, cast

from keras_lipconv.utils.aliases import Tensor


def tie_to_graph(value: Tensor) -> None:
    """Let a traced gradient die with its graph.

    TensorFlow keeps each one in a global table for good, and through it the graph and the
    model's weights, so a search would grow with every trial. It offers no way to remove one.
    """
    with contextlib.suppress(AttributeError, ImportError, KeyError, TypeError, ValueError):
        from tensorflow.python.framework.ops import gradient_registry

        table, name = gradient_registry._registry, value.op.get_attr("_gradient_op_type").decode()
        gradient = table[name]["type"]
        value.graph.add_to_collection(("keras_lipconv_gradients",), gradient)
        reference = weakref.ref(gradient, lambda _: table.pop(name, None))
        table[name]["type"] = lambda *args: cast(Any, reference())(*args)
