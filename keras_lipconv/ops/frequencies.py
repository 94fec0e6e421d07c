"""Which proxy matrix serves which frequency sample. This order is part of the saved format."""

import functools
import itertools

from keras_lipconv.utils.aliases import Pair


@functools.cache
def classes(kernel_size: Pair) -> tuple[Pair, ...]:
    """Return one sample (p, q) of each conjugate class, DC first; p runs along the height."""
    rows, columns = (size // 2 for size in kernel_size)
    samples = itertools.product(range(rows + 1), range(-columns, columns + 1))
    named = [(p, q) for p, q in samples if p > 0 or q >= 0]
    return tuple(sorted(named, key=lambda f: (f[0] ** 2 + f[1] ** 2, f[0], -f[1])))


def class_of(sample: Pair, kernel_size: Pair) -> tuple[int, bool]:
    """Return a sample's class, and whether it is the mirror of the sample that names it."""
    mirrored = sample < (0, 0)
    return classes(kernel_size).index((-sample[0], -sample[1]) if mirrored else sample), mirrored


@functools.cache
def matrix_of_class(kernel_size: Pair, k: int) -> tuple[int, ...]:
    """Return the index of each class's real matrix.

    Raising k by one makes one more cut in the sorted classes: first between shells of equal
    radius, outward, then between the classes of a shell.
    """
    radii = [p * p + q * q for p, q in classes(kernel_size)]
    cuts = sorted(range(1, len(radii)), key=lambda i: radii[i] == radii[i - 1])[: k - 1]
    return tuple(sum(cut <= index for cut in cuts) for index in range(len(radii)))


def second_matrix(class_index: int, kernel_size: Pair, k: int) -> int | None:
    """Return the index of a class's second matrix (its imaginary part), if k gives it one."""
    index = len(classes(kernel_size)) + class_index - 1
    return index if class_index > 0 and index < k else None


def nearest_sample(frequency: Pair, image_size: Pair, kernel_size: Pair) -> Pair:
    """Return the kernel's sample nearest to a frequency of the image.

    Mirror frequencies get mirror samples, which is what keeps the output real. For that, a
    Nyquist coordinate, which is its own mirror, borrows the other coordinate's sign.
    """
    signs = [(2 * u < n) - (2 * u > n) for u, n in zip(frequency, image_size, strict=True)]
    borrowed = signs[0] or signs[1] or 1
    p, q = (
        (sign or borrowed) * ((2 * s * min(u, n - u) + n - 1) // (2 * n))
        for sign, u, n, s in zip(signs, frequency, image_size, kernel_size, strict=True)
    )
    return p, q
