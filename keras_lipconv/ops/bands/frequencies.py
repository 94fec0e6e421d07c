"""Which proxy matrix serves which frequency sample. This order is part of the saved format.

A sample and its mirror, whose responses are conjugates, form a class.
"""

import bisect
import functools
import itertools
from collections.abc import Sequence
from types import ModuleType

from keras_lipconv.utils.aliases import Shape, Tensor


def samples(kernel_size: Shape) -> list[Shape]:
    """Return a kernel's frequency samples, which are also the offsets of its taps."""
    axes = [range(-((side - 1) // 2), side // 2 + 1) for side in kernel_size]
    return list(itertools.product(*axes))


def mirror(sample: Shape, kernel_size: Shape) -> Shape:
    """Return a sample's conjugate. Along an even side s, the coordinate s / 2 is its own."""
    return tuple(p if 2 * p == side else -p for p, side in zip(sample, kernel_size, strict=True))


@functools.cache
def classes(kernel_size: Shape) -> tuple[Shape, ...]:
    """Return one sample (p, q, ...) of each conjugate class, DC first; p is the first axis."""
    named = [sample for sample in samples(kernel_size) if sample >= mirror(sample, kernel_size)]
    return tuple(sorted(named, key=_class_order))


def _class_order(sample: Shape) -> tuple[int, ...]:
    first, *others = sample
    return (_squared_radius(sample), first, *(-other for other in others))


def _squared_radius(sample: Shape) -> int:
    return sum(p * p for p in sample)


def class_of(sample: Shape, kernel_size: Shape) -> tuple[int, bool]:
    """Return a sample's class, and whether it is the mirror of the sample that names it."""
    other = mirror(sample, kernel_size)
    return classes(kernel_size).index(max(sample, other)), sample < other


@functools.cache
def matrix_of_class(kernel_size: Shape, k: int) -> tuple[int, ...]:
    """Return the index of each class's real matrix.

    Raising k by one makes one more cut in the sorted classes: first between shells of equal
    radius, outward, then between the classes of a shell.
    """
    radii = [_squared_radius(sample) for sample in classes(kernel_size)]
    places = range(1, len(radii))
    between_shells = [place for place in places if radii[place] != radii[place - 1]]
    within_shells = [place for place in places if radii[place] == radii[place - 1]]
    cuts = sorted([*between_shells, *within_shells][: k - 1])
    return tuple(bisect.bisect_right(cuts, index) for index in range(len(radii)))


@functools.cache
def complex_classes(kernel_size: Shape, k: int) -> tuple[int, ...]:
    """Return the classes to which k gives an imaginary part, in the order of those parts."""
    named = classes(kernel_size)
    paired = [index for index, sample in enumerate(named) if sample != mirror(sample, kernel_size)]
    return tuple(paired[: max(k - len(named), 0)])


def second_matrix(class_index: int, kernel_size: Shape, k: int) -> int | None:
    """Return the index of a class's second matrix (its imaginary part), if k gives it one."""
    paired = complex_classes(kernel_size, k)
    if class_index not in paired:
        return None
    return len(classes(kernel_size)) + paired.index(class_index)


def nearest_samples(
    frequency: Sequence[Tensor],
    image_size: Sequence[Tensor],
    kernel_size: Shape,
    library: ModuleType,
) -> tuple[Tensor, Tensor]:
    """Return each frequency's nearest sample, as its index, and whether it is its own mirror.

    Mirror frequencies get mirror samples, which is what keeps the output real. For that, a
    Nyquist coordinate, which is its own mirror, borrows the sign of the first that is not.

    Args:
        frequency: An array of integers for each axis.
        image_size: The sides, which may be tensors.
        kernel_size: The samples along each axis.
        library: NumPy, or `keras.ops` where the size is known only as the model runs.
    """
    # A sign is 0 where the coordinate is its own mirror: at DC and at Nyquist.
    signs = [
        library.sign(u) * library.sign(size - 2 * u)
        for u, size in zip(frequency, image_size, strict=True)
    ]
    borrowed = signs[-1]
    for sign in reversed(signs[:-1]):
        borrowed = _sign_or(sign, borrowed)
    is_own_mirror = borrowed * borrowed < 1
    borrowed = borrowed + 1 - borrowed * borrowed  # With no sign to borrow, it is 1.

    index = 0
    for sign, u, size, side in zip(signs, frequency, image_size, kernel_size, strict=True):
        # This is side * |u| / size, rounded to the nearest integer, with halves rounded down.
        magnitude = (2 * side * library.minimum(u, size - u) + size - 1) // (2 * size)
        index = index * side + (_sign_or(sign, borrowed) * magnitude + (side - 1) // 2) % side
    return index, is_own_mirror


def _sign_or(sign: Tensor, fallback: Tensor) -> Tensor:
    """Return `sign`, or `fallback` where that is 0."""
    return sign + (1 - sign * sign) * fallback
