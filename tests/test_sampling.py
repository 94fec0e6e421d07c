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


def test_only_the_parameters_to_cover_can_make_a_sample_larger():
    for seed in range(20):
        assert len(sample(CASES, 1, seed, cover=[])) == 1
        chosen = sample(CASES, 1, seed, cover=["kind"])
        assert sorted(case.callspec.params["kind"] for case in chosen) == ["stock", "unet"]
