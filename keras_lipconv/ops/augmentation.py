"""Shifts and flips of whole pixels, as one gather that runs on any device."""

from keras import ops

from keras_lipconv.utils.aliases import Pair, Shape, Tensor


def reach(kind: str, size: Shape) -> Pair:
    """Return the most rows and columns by which this kind of augmentation moves an image."""
    part = 8 if "crop" in kind else 16 if "shift" in kind else None
    return (size[0] // part, size[1] // part) if part else (0, 0)


def augment(images: Tensor, moves: Tensor, kind: str) -> Tensor:
    """Move channels-last images, each by its row of (rows, columns, 1 to flip) in int32."""
    _, height, width, channels = images.shape
    rows = ops.arange(height, dtype="int32") + moves[:, :1]
    columns = ops.arange(width, dtype="int32")
    columns = columns + moves[:, 2:] * (width - 1 - 2 * columns) + moves[:, 1:2]

    def mirrored(index: Tensor, size: int) -> Tensor:
        return size - 1 - ops.abs(size - 1 - ops.abs(index))

    down, across = mirrored(rows, height), mirrored(columns, width)
    first = ops.arange(ops.shape(images)[0], dtype="int32")[:, None] * height
    places = (first + down)[:, :, None] * width + across[:, None, :]
    moved = ops.take(ops.reshape(images, (-1, channels)), places, axis=0)
    if "crop" not in kind:
        return moved
    inside = ops.logical_and(ops.equal(down, rows)[:, :, None], ops.equal(across, columns)[:, None])
    return moved * ops.cast(inside[..., None], moved.dtype)
