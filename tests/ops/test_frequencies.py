import itertools

import pytest

from keras_lipconv.ops.bands import frequencies
from keras_lipconv.ops.bands.plan import smallest_equivalent_k


def test_saved_order_of_classes():
    assert frequencies.classes((5, 5)) == (
        *((0, 0), (0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)),
        *((1, 2), (1, -2), (2, 1), (2, -1), (2, 2), (2, -2)),
    )
    assert frequencies.matrix_of_class((5, 5), 3) == (0, 1, 1, *[2] * 10)
    assert frequencies.matrix_of_class((5, 5), 7) == (0, 1, 2, 3, 3, 4, 4, 5, 5, 5, 5, 6, 6)


@pytest.mark.parametrize("size", [(3, 3), (5, 5), (7, 7), (3, 5)])
def test_each_k_refines_the_one_before(size):
    for k in range(2, len(frequencies.classes(size)) + 1):
        coarse, fine = (frequencies.matrix_of_class(size, n) for n in (k - 1, k))
        assert set(fine) == set(range(k))
        for i, j in itertools.combinations(range(len(fine)), 2):
            assert fine[i] != fine[j] or coarse[i] == coarse[j]


@pytest.mark.parametrize(("size", "k"), [((1, 1), 1), ((2, 2), 4), ((1, 8), 2), ((3, 3), 5)])
def test_small_maps_need_fewer_matrices(size, k):
    assert smallest_equivalent_k(size, (3, 3)) == k
