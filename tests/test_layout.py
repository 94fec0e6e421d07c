import ast
import inspect
from pathlib import Path

import keras_lipconv as klc

# From the bottom up. A module may import from its own entry and those before it.
ORDER = (
    "utils",
    "ops",
    "initializers",
    "constraints",
    "layers",
    "optimizers",
    "losses",
    "graph",
    "certification",
    "conversion",
    "export",
    "models",
    "metrics",
    "callbacks",
    "attacks",
    "data",
    "tasks",
    "training",
    "tuning",
    "reports",
    "workflows",
    "cli",
    "__main__",
)


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("keras_lipconv"):
            parts = node.module.split(".")
            yield from parts[1:2] or [alias.name for alias in node.names]


def test_imports_point_one_way():
    root = Path(klc.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = path.relative_to(root).parts[0].removesuffix(".py")
        assert all(ORDER.index(name) <= ORDER.index(own) for name in imported(path)), path


def test_public_functions_and_classes_have_an_example():
    top = [getattr(klc, name) for name in klc.__all__]
    members = [getattr(m, name) for m in top if inspect.ismodule(m) for name in m.__all__]
    assert [
        thing.__name__
        for thing in [*top, *members]
        if callable(thing) and ">>>" not in thing.__doc__
    ] == []
