"""Which proxy matrix serves which frequency sample. This order is part of the saved format."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_lipconv.utils.aliases import Shape


def samples(kernel_size: Shape) -> list[Shape]:
    """Return a kernel's frequency samples, which are also the offsets of its taps."""
    return list(itertools.product(*(range(-((s - 1) // 2), s // 2 + 1) for s in kernel_size)))


def mirror(sample: Shape, kernel_size: Shape) -> Shape:
    """Return a sample's conjugate. Along an even side s, the coordinate s / 2 is its own."""
    return tuple(p if 2 * p == s else -p for p, s in zip(sample, kernel_size, strict=True))


@functools.cache
def classes(kernel_size: Shape) -> tuple[Shape, ...]:
    """Return one sample (p, q, ...) of each conjugate class, DC first; p is the first axis."""
    named = [f for f in samples(kernel_size) if f >= mirror(f, kernel_size)]
    return tuple(sorted(named, key=lambda f: (_radius(f), f[0], *(-q for q in f[1:]))))


def _radius(sample: Shape) -> int:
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
    radii = list(map(_radius, classes(kernel_size)))
    cuts = sorted(range(1, len(radii)), key=lambda i: radii[i] == radii[i - 1])[: k - 1]
    return tuple(sum(cut <= index for cut in cuts) for index in range(len(radii)))


@functools.cache
def complex_classes(kernel_size: Shape, k: int) -> tuple[int, ...]:
    """Return the classes to which k gives an imaginary part, in the order of those parts."""
    named = classes(kernel_size)
    paired = [index for index, f in enumerate(named) if f != mirror(f, kernel_size)]
    return tuple(paired[: max(k - len(named), 0)])


def second_matrix(class_index: int, kernel_size: Shape, k: int) -> int | None:
    """Return the index of a class's second matrix (its imaginary part), if k gives it one."""
    paired = complex_classes(kernel_size, k)
    return len(classes(kernel_size)) + paired.index(class_index) if class_index in paired else None


def nearest_sample(frequency: Shape, image_size: Shape, kernel_size: Shape) -> Shape:
    """Return the kernel's sample nearest to a frequency of the image."""
    index, _ = nearest_samples(list(map(np.array, frequency)), image_size, kernel_size, np)
    return samples(kernel_size)[int(index)]


def nearest_samples(
    frequency: Sequence[Any], image_size: Shape, kernel_size: Shape, xp: Any
) -> Any:
    """Return each frequency's nearest sample, as its index, and whether it is its own mirror.

    Mirror frequencies get mirror samples, which is what keeps the output real. For that, a
    Nyquist coordinate, which is its own mirror, borrows the sign of the first that is not.

    Args:
        frequency: An array of integers for each axis.
        image_size: The sides, which may be tensors.
        kernel_size: The samples along each axis.
        xp: NumPy, or `keras.ops` where the size is known only as the model runs.
    """
    signs = [xp.sign(u) * xp.sign(n - 2 * u) for u, n in zip(frequency, image_size, strict=True)]
    borrowed = signs[-1]
    for sign in signs[-2::-1]:
        borrowed = sign + (1 - sign * sign) * borrowed
    is_own_mirror, index = borrowed * borrowed < 1, 0
    borrowed = borrowed + 1 - borrowed * borrowed
    for sign, u, n, s in zip(signs, frequency, image_size, kernel_size, strict=True):
        magnitude = (2 * s * xp.minimum(u, n - u) + n - 1) // (2 * n)
        index = index * s + ((sign + (1 - sign * sign) * borrowed) * magnitude + (s - 1) // 2) % s
    return index, is_own_mirror
