import itertools
from types import SimpleNamespace

import pytest

from tests.sampling import sample

GRID = {"kind": ["unet", "stock"], "size": [[1, 6], (7, 5), (8, 8)], "options": [{}, {"k": 1}]}


class Case:
    def __init__(self, values):
        self.callspec = SimpleNamespace(params=dict(zip(GRID, values, strict=True)))


CASES = [Case(values) for values in itertools.product(*GRID.values())]


@pytest.mark.parametrize(("count", "expected"), [(1, 3), (5, 5), (99, 12)])
def test_a_sample_tries_every_value_of_every_parameter(count, expected):
    for seed in range(20):
        chosen = sample(CASES, count, seed)
        assert len(set(chosen)) == len(chosen) == expected
        assert chosen == sample(CASES, count, seed)
        for name, values in GRID.items():
            tried = [case.callspec.params[name] for case in chosen]
            assert all(value in tried for value in values)
