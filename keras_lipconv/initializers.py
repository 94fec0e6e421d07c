"""Starting points for proxies and factors."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor

__all__ = ["CenteredFactors", "OrthonormalFactors", "SharedOrthogonal"]


def _central_tap(taps: Sequence[int]) -> tuple[int, ...]:
    return tuple((side - 1) // 2 for side in taps)


@keras.saving.register_keras_serializable("keras_lipconv")
class SharedOrthogonal(keras.initializers.Initializer):
    """One random orthogonal matrix, repeated with noise: the start of `COCKConv2D`.

    The layer so begins close to an orthogonal 1x1 convolution, and its Newton steps converge.

    Args:
        noise: Standard deviation of the noise, relative to the size of the matrix's entries.
        shared: How many of the leading matrices hold the orthogonal one; the others are noise
            alone. `None` means all, but for the imaginary parts of a `COCKConv2D`.
        seed: Integer that makes the values repeatable.
        identity: Repeat the identity matrix, so that the layer starts by passing its input on.

    Example:
        >>> tuple(SharedOrthogonal(noise=0.1, seed=0)((5, 16, 32)).shape)
        (5, 16, 32)
    """

    def __init__(
        self,
        noise: float = 0.2,
        shared: int | None = None,
        seed: int | None = None,
        identity: bool = False,
    ):
        self.noise = arguments.number("noise", noise)
        self.shared = arguments.optional_integer("shared", shared)
        self.seed = arguments.optional_integer("seed", seed, 0)
        self.identity = bool(identity)

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        if len(shape) not in (2, 3):
            raise arguments.invalid("shape", "(rows, columns) or (k, rows, columns)", shape)
        if self.identity:
            matrix = ops.eye(*shape[-2:], dtype="float32")
        else:
            matrix = keras.initializers.Orthogonal(seed=self.seed)(shape[-2:], "float32")
        if len(shape) == 3:
            holds = ops.cast(ops.arange(shape[0]) < (self.shared or shape[0]), "float32")
            matrix = holds[:, None, None] * matrix
        deviation = self.noise * max(shape[-2:]) ** -0.5
        seed = None if self.seed is None else self.seed + 1
        noise = keras.initializers.RandomNormal(0.0, deviation, seed)(shape, "float32")
        return ops.cast(matrix + noise, dtype or keras.config.floatx())

    def get_config(self) -> Config:
        return {
            "noise": self.noise,
            "shared": self.shared,
            "seed": self.seed,
            "identity": self.identity,
        }


@keras.saving.register_keras_serializable("keras_lipconv")
class OrthonormalFactors(keras.initializers.Initializer):
    """Orthonormal columns for each tap, from the QR of a Gaussian matrix: the PSD paper's start.

    At full rank every tap U U' is then the identity.

    Args:
        off_center: Factor on every tap but the central one. `PSDConv2D(lipschitz=True)` uses
            0.1, and so starts close to the identity. At 0 those taps would get no gradient.
        seed: Integer that makes the values repeatable.

    Example:
        >>> u = ops.convert_to_numpy(OrthonormalFactors(seed=0)((3, 3, 8, 2)))[0, 1]
        >>> np.allclose(u.T @ u, np.eye(2), atol=1e-5)
        True
    """

    def __init__(self, off_center: float = 1.0, seed: int | None = None):
        self.off_center = arguments.number("off_center", off_center)
        self.seed = arguments.optional_integer("seed", seed, 0)

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        if len(shape) < 2 or shape[-1] > shape[-2]:
            raise arguments.invalid("shape", "(..., N, rank) with rank at most N", shape)
        gaussian = keras.initializers.RandomNormal(0.0, 1.0, self.seed)(shape, "float32")
        columns, triangle = np.linalg.qr(ops.convert_to_numpy(gaussian))
        # Without these signs, QR would favour some directions.
        signs = np.where(np.diagonal(triangle, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]
        taps = shape[:-2]
        scale = np.full((*taps, 1, 1), self.off_center)
        scale[_central_tap(taps)] = 1
        return ops.convert_to_tensor(columns * signs * scale, dtype or keras.config.floatx())

    def get_config(self) -> Config:
        return {"off_center": self.off_center, "seed": self.seed}


@keras.saving.register_keras_serializable("keras_lipconv")
class CenteredFactors(keras.initializers.Initializer):
    """The start of a PSD layer in a plain network: it keeps the size and the detail of its input.

    A square layer begins close to the identity. At low rank the central tap cannot hold that, so
    the taps around it each pass on a block of the channels, moved by a pixel. A layer that changes
    the width begins the same way in its square part, and with Glorot's variance outside it.

    Args:
        seed: Integer that makes the values repeatable.

    Example:
        >>> u = ops.convert_to_numpy(CenteredFactors(seed=0)((3, 3, 8, 8)))[1, 1]
        >>> np.allclose(u @ u.T, np.eye(8), atol=1e-5)
        True
    """

    def __init__(self, seed: int | None = None):
        self.seed = arguments.optional_integer("seed", seed, 0)

    def __call__(self, shape: Shape, dtype: str | None = None, square: int | None = None) -> Tensor:
        """Return factors of shape (*taps, N, rank). `square` is the layer's smaller width."""
        if square is None or square == shape[-2]:
            factors = self._square(shape)
        else:
            factors = self._oblong(shape, square)
        return ops.convert_to_tensor(factors, dtype or keras.config.floatx())

    def _square(self, shape: Shape) -> np.ndarray:
        *taps, rows, rank = shape
        draw = OrthonormalFactors(seed=self.seed)
        factors = 0.1 * ops.convert_to_numpy(draw(shape, "float32"))  # At 0 they would not learn.

        basis = np.eye(rows)
        reach = math.prod(taps) * rank
        if reach < rows:  # A channel that no tap passed on would start dead under a ReLU.
            basis = ops.convert_to_numpy(draw((rows, reach), "float32")) * (rows / reach) ** 0.25
        blocks = np.split(basis, range(rank, rows, rank), 1)

        center = _central_tap(taps)
        from_center_out = sorted(
            np.ndindex(*taps), key=lambda tap: np.sum(np.subtract(tap, center) ** 2)
        )
        for tap, block in zip(from_center_out, blocks, strict=False):
            factors[tap][:, : block.shape[1]] = block
        return factors

    def _oblong(self, shape: Shape, square: int) -> np.ndarray:
        *taps, rows, rank = shape
        factors = np.zeros(shape)
        # The square part and the rest share the columns as they share the rows.
        square_rank = rank * square // rows
        if square_rank:
            factors[..., :square, :square_rank] = self._square((*taps, square, square_rank))

        draw = keras.initializers.RandomNormal(0.0, 1.0, self.seed)
        rest = ops.convert_to_numpy(draw((*taps, rows, rank - square_rank)))
        inner, outer = np.split(rest, [square], -2)
        if rank == rows:
            outer = np.eye(rank - square_rank)
        outer = outer / np.linalg.norm(outer, axis=-1, keepdims=True)
        glorot = np.sqrt(2 / (math.prod(taps) * (rows + square)))
        # Only their product is the kernel. Small inner rows keep a blur out of the square part.
        factors[..., :square, square_rank:] = inner * glorot / 2
        factors[..., square:, square_rank:] = outer * 2
        return factors

    def get_config(self) -> Config:
        return {"seed": self.seed}
