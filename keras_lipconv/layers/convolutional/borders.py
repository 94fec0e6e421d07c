"""What an orthogonal convolution pads and crops, so that its output has the shape of Keras's."""

from typing import NamedTuple

from keras_lipconv.ops.padding import halves
from keras_lipconv.utils.aliases import Pair


class Border(NamedTuple):
    """The (before, after) amounts along one axis, in the order in which they apply.

    Attributes:
        zeros: Zeros added to the input.
        blocks: Blocks dropped after space-to-depth.
        outputs: Places dropped from the output.
    """

    zeros: Pair = (0, 0)
    blocks: Pair = (0, 0)
    outputs: Pair = (0, 0)


def causal_border(stride: int) -> Border:
    """Return the border that makes each block end at its output's own step."""
    if stride == 1:
        return Border()
    return Border(zeros=(stride - 1, 1), blocks=(0, 1))


def valid_border_of_zeros(span: int, stride: int) -> Border:
    """Return the border for `"valid"` padding around a stride-1 layer that has it too."""
    # That layer's kernel spans blocks and not pixels, so it needs a longer input.
    return Border(zeros=halves((span - 1) * (stride - 1)))


def fits_blocks(span: int, stride: int) -> bool:
    """Whether each patch lies within one block of `stride` places, or is made of whole blocks."""
    return span <= stride or span % stride == 0


def valid_border_of_blocks(span: int, stride: int) -> Border:
    """Return the border for `"valid"` padding around a stride-1 layer that keeps the size.

    The patches must fit the blocks. Only places that Keras ignores too are dropped from the input.
    """
    outputs = halves(max(span // stride - 1, 0))
    needed = min(span, stride)
    if needed == 1:
        return Border(outputs=outputs)
    # A last block counts only if it has `needed` places. At every size, these zeros start one more
    # block exactly if it does, so the block that is dropped is never one that counts.
    return Border(zeros=(0, stride + 1 - needed), blocks=(0, 1), outputs=outputs)


def transposed_border(extra: int, stride: int) -> Border:
    """Return the border that makes an output `extra` longer than `stride` times the input."""
    zeros = max(-(-extra // stride), 0)
    return Border(zeros=halves(zeros), outputs=(0, zeros * stride - extra))
