"""Ordering a transform's last rows so that equal runs of its output each lie in one group."""

import numpy as np


def tiled(stage: np.ndarray, groups: np.ndarray, price: float) -> tuple[np.ndarray, ...]:
    """Return the stage with its rows sorted and padded, each tile's group, and its partner.

    Args:
        stage: A matrix, or a stack of them that take turns. Rows 2i and 2i + 1 are a cosine and
            its sine. A tile's partner holds the other of each, wherever their groups differ.
        groups: The group of each value that the stage gives, over all the times it is applied.
        price: What one more tile costs, in rows of zeros.
    """
    stack = stage.reshape(-1, *stage.shape[-2:])
    groups = groups.reshape(-1, *stack.shape[:2])
    # Rows are of one kind if they share a group every time.
    kinds = [
        np.unique(own, axis=1, return_inverse=True)[1].ravel() for own in groups.swapaxes(0, 1)
    ]
    lengths = np.arange(1, stack.shape[1] + 1)
    counts = np.max([(-(-np.bincount(kind)[:, None] // lengths)).sum(0) for kind in kinds], 0)
    best = np.argmin(counts * (lengths + price))
    count, length = counts[best], lengths[best]

    padded = np.zeros((len(stack), count * length, stack.shape[2]))
    tiles, partners = np.zeros((2, len(groups), len(stack), count), "int32")
    partners += np.arange(count)
    for index, kind in enumerate(kinds):
        places, start = np.zeros(len(kind), int), 0
        for number, size in enumerate(np.bincount(kind)):
            places[kind == number] = start + np.arange(size)
            start += size + -size % length
        padded[index, places] = stack[index]
        own, other = places // length, np.arange(len(kind)) ^ 1
        tiles[:, index, own] = groups[:, index]
        partners[:, index, own] = np.where(kind == kind[other], own, own[other])
    partners += count * np.arange(tiles.size // count).reshape(-1, len(stack), 1)
    return padded.reshape(*stage.shape[:-2], *padded.shape[1:]), tiles.ravel(), partners.ravel()
