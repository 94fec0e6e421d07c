"""Shifts and flips of whole pixels, as one gather that runs on any device."""

from keras import ops

from keras_lipconv.utils.aliases import Pair, Shape, Tensor


def reach(kind: str, size: Shape) -> Pair:
    """Return the most rows and columns by which this kind of augmentation moves an image."""
    if "crop" in kind:
        return size[0] // 8, size[1] // 8
    if "shift" in kind:
        return size[0] // 16, size[1] // 16
    return 0, 0


def augment(images: Tensor, moves: Tensor, kind: str) -> Tensor:
    """Move channels-last images, each by its row of (rows, columns, 1 to flip) in int32."""
    _, height, width, channels = images.shape
    rows = ops.arange(height, dtype="int32") + moves[:, :1]
    columns = ops.arange(width, dtype="int32")
    columns = columns + moves[:, 2:] * (width - 1 - 2 * columns)  # A flip takes j to width - 1 - j.
    columns = columns + moves[:, 1:2]

    source_rows = _reflected(rows, height)
    source_columns = _reflected(columns, width)
    first_rows = ops.arange(ops.shape(images)[0], dtype="int32")[:, None] * height
    places = (first_rows + source_rows)[:, :, None] * width + source_columns[:, None, :]
    moved = ops.take(ops.reshape(images, (-1, channels)), places, axis=0)
    if "crop" not in kind:
        return moved
    # A crop has zeros where a shift has the reflection.
    row_inside = ops.equal(source_rows, rows)[:, :, None]
    column_inside = ops.equal(source_columns, columns)[:, None]
    inside = ops.logical_and(row_inside, column_inside)
    return moved * ops.cast(inside[..., None], moved.dtype)


def _reflected(index: Tensor, size: int) -> Tensor:
    """Reflect indices that lie outside an axis at its ends."""
    return size - 1 - ops.abs(size - 1 - ops.abs(index))
