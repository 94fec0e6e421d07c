"""The benchmarks and the drawings take too long to run here, but must keep up with renames."""

import ast
import inspect
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests import oracles

ROOT = Path(__file__).parent.parent
SCRIPTS = [*sorted((ROOT / "benchmarks").glob("[a-z]*.py")), ROOT / "docs/drawings.py"]
# The libraries that some benchmarks compare with, which the tests do not install.
PEERS = [
    "art.attacks.evasion",
    "art.estimators.classification",
    "orthogonium.layers.conv.AOC",
    "orthogonium.layers.custom_activations",
    "torch",
]


def module_of(node, names):
    """Return the module that an expression such as `klc.layers` stands for, or `None`."""
    value = None
    if isinstance(node, ast.Name):
        value = names.get(node.id)
    if isinstance(node, ast.Attribute):
        value = getattr(module_of(node.value, names), node.attr, None)
    return value if inspect.ismodule(value) else None


@oracles.tensorflow_only
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_imports_and_finds_the_names_that_it_uses(script, monkeypatch):
    for name in PEERS:
        monkeypatch.setitem(sys.modules, name, mock.MagicMock())
    names = runpy.run_path(str(script))
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if not isinstance(node, ast.Attribute):
            continue
        module = module_of(node.value, names)
        if module and module.__name__.startswith(("keras_lipconv", "benchmarks")):
            assert hasattr(module, node.attr), f"line {node.lineno}: {ast.unparse(node)}"
