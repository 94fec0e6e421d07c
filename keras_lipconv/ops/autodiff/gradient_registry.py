"""The one use of TensorFlow's private table of gradients.

It was written for TensorFlow 2.20 to 2.22, and `setup.cfg` bounds the major version. If the table
changes, this does nothing, and `tests/ops/test_custom_gradient.py` fails.
"""

import contextlib
import weakref

from keras_lipconv.utils.aliases import Tensor


def tie_to_graph(value: Tensor) -> None:
    """Let a traced gradient die with its graph.

    TensorFlow keeps each one in a global table for good, and through it the graph and the
    model's weights, so a search would grow with every trial. It offers no way to remove one.
    """
    with contextlib.suppress(AttributeError, ImportError, KeyError, TypeError, ValueError):
        from tensorflow.python.framework.ops import gradient_registry

        table = gradient_registry._registry
        name = value.op.get_attr("_gradient_op_type").decode()
        gradient = table[name]["type"]
        # From now on the graph owns the gradient, and the table only refers to it weakly.
        value.graph.add_to_collection(("keras_lipconv_gradients",), gradient)
        reference = weakref.ref(gradient, lambda _: table.pop(name, None))

        def through_reference(*args: Tensor) -> Tensor:
            alive = reference()
            assert alive is not None  # Its entry leaves the table when it dies.
            return alive(*args)

        table[name]["type"] = through_reference
