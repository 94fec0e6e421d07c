"""Starting points for proxies and factors."""

import keras
import numpy as np
from keras import ops

from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor

__all__ = ["CenteredFactors", "OrthonormalFactors", "SharedOrthogonal"]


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
        config = {"noise": self.noise, "shared": self.shared, "seed": self.seed}
        # Left out when off, for subclasses that take only the other three.
        return {**config, "identity": True} if self.identity else config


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
        q, r = np.linalg.qr(ops.convert_to_numpy(gaussian))
        scale = np.full((*shape[:-2], 1, 1), self.off_center)
        scale[tuple((size - 1) // 2 for size in shape[:-2])] = 1
        signs = np.where(np.diagonal(r, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]
        return ops.convert_to_tensor(q * signs * scale, dtype or keras.config.floatx())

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
        *taps, rows, rank = shape
        if square is None or square == rows:
            return ops.convert_to_tensor(self._square(*shape), dtype or keras.config.floatx())
        # The square part and the rest share the columns as they share the rows.
        factors, own = np.zeros(shape), rank * square // rows
        if own:
            factors[..., :square, :own] = self._square(*taps, square, own)
        rest = keras.initializers.RandomNormal(0.0, 1.0, self.seed)((*taps, rows, rank - own))
        inner, outer = np.split(ops.convert_to_numpy(rest), [square], -2)
        outer = np.eye(rank - own) if rank == rows else outer
        # Only their product is the kernel. Small inner rows keep a blur out of the square part.
        factors[..., :square, own:] = inner * np.sqrt(2 / (np.prod(taps) * (rows + square))) / 2
        factors[..., square:, own:] = outer / np.linalg.norm(outer, axis=-1, keepdims=True) * 2
        return ops.convert_to_tensor(factors, dtype or keras.config.floatx())

    def _square(self, *shape: int) -> np.ndarray:
        *taps, rows, rank = shape
        draw, middle = OrthonormalFactors(seed=self.seed), (np.array(taps) - 1) // 2
        factors = 0.1 * ops.convert_to_numpy(draw(shape, "float32"))  # At 0 they would not learn.
        nearest = sorted(np.ndindex(*taps), key=lambda tap: np.sum((tap - middle) ** 2))
        basis, reach = np.eye(rows), len(nearest) * rank
        if reach < rows:  # A channel that no tap passed on would start dead under a ReLU.
            basis = ops.convert_to_numpy(draw((rows, reach), "float32")) * (rows / reach) ** 0.25
        for tap, block in zip(nearest, np.split(basis, range(rank, rows, rank), 1), strict=False):
            factors[tap][:, : block.shape[1]] = block
        return factors

    def get_config(self) -> Config:
        return {"seed": self.seed}
