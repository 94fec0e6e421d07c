"""Weight constraints, for stock `Conv2D` and `Dense` as well as this library's layers.

Keras applies a constraint after each optimiser step. It does not hold at initialisation, after
`set_weights`, or once an optimiser's moving average has replaced the weights. So no certificate
rests on one: `certify` always measures the weights.
"""

import itertools
import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_lipconv.ops.frequency_grid import grid_excess, grid_phases
from keras_lipconv.ops.orthogonal.newton import check_steps, orthogonalize
from keras_lipconv.ops.tensors import at_least_float32, constant_like, dtype_of, transposed
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

__all__ = ["MaxOperatorNorm", "NewtonOrthogonal", "PositiveSemidefinite", "Symmetric"]

_register = keras.saving.register_keras_serializable("keras_lipconv")


def _matrices(constraint: keras.constraints.Constraint, w: Tensor, square: bool = False) -> Tensor:
    w = ops.convert_to_tensor(w)
    if len(w.shape) < 2 or (square and w.shape[-1] != w.shape[-2]):
        needs = "as many outputs as inputs" if square else "at least two axes"
        raise ValueError(
            f"{type(constraint).__name__} needs a kernel with {needs}. Received: "
            f"shape {tuple(w.shape)}"
        )
    return w


@_register
class Symmetric(keras.constraints.Constraint):
    """Replaces each tap by the nearest symmetric matrix. It says nothing about the norm.

    Example:
        >>> ops.convert_to_numpy(Symmetric()(np.array([[0.0, 2.0], [0.0, 0.0]]))).tolist()
        [[0.0, 1.0], [1.0, 0.0]]
    """

    def __call__(self, w: Tensor) -> Tensor:
        w = _matrices(self, w, square=True)
        return 0.5 * (w + transposed(w))


@_register
class PositiveSemidefinite(keras.constraints.Constraint):
    """Replaces each tap by the nearest symmetric PSD matrix of at most this rank.

    The layer's norm is then at most the largest eigenvalue of the sum of its taps, which this
    does not limit. It costs an eigendecomposition per tap and step; `PSDConv2D` needs none.

    Args:
        rank: From 1 to the number of channels, which `None` means.

    Example:
        >>> ops.convert_to_numpy(PositiveSemidefinite()(np.diag([4.0, -1.0]))).tolist()
        [[4.0, 0.0], [0.0, 0.0]]
    """

    def __init__(self, rank: int | None = None):
        self.rank = arguments.optional_integer("rank", rank)

    def __call__(self, w: Tensor) -> Tensor:
        w = _matrices(self, w, square=True)
        rank = arguments.integer("rank", self.rank or w.shape[-1], 1, w.shape[-1])
        exact = at_least_float32(w)
        values, vectors = ops.eigh(0.5 * (exact + transposed(exact)))
        factors = vectors[..., -rank:] * ops.sqrt(ops.relu(values[..., None, -rank:]))
        return ops.cast(factors @ transposed(factors), dtype_of(w))

    def get_config(self) -> Config:
        return {"rank": self.rank}


@_register
class NewtonOrthogonal(keras.constraints.Constraint):
    """Applies t Newton steps to the kernel reshaped to (everything else, outputs).

    That matrix then has norm at most 1, which makes a `Dense` layer or a 1x1 convolution
    1-Lipschitz. It does **not** do so for a larger convolution, whose norm can still reach the
    root of its number of taps: 3 for 3x3. Use `MaxOperatorNorm` or `COCKConv2D` there.

    Args:
        t: Newton steps. `None` is enough to converge for a well-conditioned kernel.

    Example:
        >>> np.allclose(ops.convert_to_numpy(NewtonOrthogonal()(np.diag([3.0, 4.0]))), np.eye(2))
        True
    """

    def __init__(self, t: int | None = None):
        self.t = check_steps(t)

    def __call__(self, w: Tensor) -> Tensor:
        w = _matrices(self, w)
        matrix = orthogonalize(ops.reshape(w, (-1, w.shape[-1])), self.t)
        return ops.cast(ops.reshape(matrix, w.shape), dtype_of(w))

    def get_config(self) -> Config:
        return {"t": self.t}


@_register
class MaxOperatorNorm(keras.constraints.Constraint):
    """Scales a kernel down until the layer's own L2 operator norm is at most `max_value`.

    For a convolution this holds, up to float32 rounding, at every image size, stride and
    dilation, with zero or circular padding. It costs an eigendecomposition at each of about 70
    frequencies per step for 3x3, so it suits small layers.

    Args:
        max_value: The largest norm allowed.
        tolerance: The fraction by which a convolution's norm may be overestimated. A smaller
            one needs more frequencies.
        strides: Those of a strided or transposed convolution, which the kernel does not show.
            Without them such a layer is scaled further than needed. With them the norm holds
            for these strides only, and with circular padding only at sizes that they divide.

    Example:
        >>> kernel = ops.convert_to_numpy(MaxOperatorNorm(1.0)(np.full((3, 3, 1, 1), 1 / 3)))
        >>> bool(0.9 < kernel.sum() <= 1)
        True
    """

    def __init__(
        self, max_value: float = 1.0, tolerance: float = 0.1, strides: int | Sequence[int] = 1
    ):
        self.max_value = arguments.number("max_value", max_value, positive=True)
        self.tolerance = arguments.number("tolerance", tolerance, positive=True)
        per_axis = np.ravel(strides).tolist()
        self.strides = tuple(arguments.integer("strides", stride) for stride in per_axis)

    def __call__(self, w: Tensor) -> Tensor:
        w = _matrices(self, w)
        norm = self._norm(self._folded(at_least_float32(w)))
        return w * ops.cast(self.max_value / ops.maximum(norm, self.max_value), dtype_of(w))

    def _norm(self, kernel: Tensor) -> Tensor:
        """Bound the norm of a stride-1 convolution with this kernel."""
        taps = [count for count in kernel.shape[:-2] if count > 1]
        if not taps:
            return _largest_singular_value(kernel)
        sides = [self._side(count, len(taps)) for count in taps]
        excess = math.prod(map(grid_excess, taps, sides))
        return excess * _largest_singular_value(_responses(kernel, grid_phases(taps, sides)))

    def _folded(self, kernel: Tensor) -> Tensor:
        """Return the stride-1 kernel that does the same to the space-to-depth of the input."""
        rank = len(kernel.shape) - 2
        if len(self.strides) not in (1, rank):
            rule = f"one integer, or one for each of the kernel's {rank} spatial axes"
            raise arguments.invalid("strides", rule, self.strides)
        for axis, stride in enumerate(np.broadcast_to(self.strides, rank).tolist()):
            if stride > 1:
                kernel = _fold_axis(kernel, axis, stride)
        return kernel

    def _side(self, taps: int, axes: int) -> int:
        """Return the fewest samples along one axis that keep within the tolerance."""
        allowed = (1 + self.tolerance) ** (1 / axes)
        return next(side for side in itertools.count(taps) if grid_excess(taps, side) <= allowed)

    def get_config(self) -> Config:
        config: Config = {"max_value": self.max_value, "tolerance": self.tolerance}
        if max(self.strides) > 1:
            config["strides"] = list(self.strides)
        return config


def _fold_axis(kernel: Tensor, axis: int, stride: int) -> Tensor:
    """Move each run of `stride` taps along one axis into the input channels."""
    widths = [[0, 0] for _ in kernel.shape]
    widths[axis][1] = -kernel.shape[axis] % stride
    padded = ops.pad(kernel, widths)
    earlier_axes = [slice(None)] * axis
    phases = [padded[*earlier_axes, start::stride] for start in range(stride)]
    return ops.concatenate(phases, -2)


def _responses(kernel: Tensor, phases: np.ndarray) -> Tensor:
    """Return the kernel's complex matrix at each frequency, as a real one of twice the size."""
    rows, columns = kernel.shape[-2:]
    flat = ops.reshape(kernel, (-1, rows * columns))
    real = ops.reshape(constant_like(np.cos(phases), flat) @ flat, (-1, rows, columns))
    imaginary = ops.reshape(constant_like(np.sin(phases), flat) @ flat, (-1, rows, columns))
    top = ops.concatenate([real, imaginary], -1)
    bottom = ops.concatenate([-imaginary, real], -1)
    return ops.concatenate([top, bottom], -2)


def _largest_singular_value(matrices: Tensor) -> Tensor:
    """Return the largest over a whole stack of matrices."""
    if matrices.shape[-2] > matrices.shape[-1]:  # Of the two Gram matrices, take the smaller.
        matrices = transposed(matrices)
    eigenvalues, _ = ops.eigh(matrices @ transposed(matrices))
    return ops.sqrt(ops.max(ops.abs(eigenvalues)))
