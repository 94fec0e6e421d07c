"""A differentiable estimate of the radii of a softplus head, for training. It certifies nothing."""

from keras import ops

from keras_lipconv.ops.autodiff.custom_gradient import ValueAndGradient, with_gradient
from keras_lipconv.ops.tensors import (
    at_least_float32,
    dtype_of,
    inverse_norm,
    mix_channels,
    transposed,
)
from keras_lipconv.utils.aliases import Tensor

_RIVALS = 3
_POWER_STEPS = 8
# With few classes `certify` bounds the bend by pairs, at about this share of the bound by classes.
_PAIRS_OVER_CLASSES = 0.7


def distances(logits: Tensor, hidden: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Estimate how far the features are from a tie of the top class with each class.

    Args:
        logits: `softplus(hidden) @ second`, plus a bias, of shape (batch, classes).
        hidden: `features @ first`, plus a bias.
        first: The hidden layer's kernel. The large products are taken in its dtype.
        second: The last layer's kernel.
    """
    classes = logits.shape[-1]
    gram = _gram(first)
    class_vectors = transposed(second)
    # Only the nearest rivals get a slope of their own, so the cost does not grow with the classes.
    _, ranked = ops.top_k(logits, min(_RIVALS + 1, classes))
    ranked = ops.one_hot(ranked, classes, dtype=dtype_of(logits))
    own = ranked[:, 0]
    rivals = ranked[:, 1:]

    by_hidden = ops.sigmoid(hidden)[:, None] * mix_channels(rivals - own[:, None], class_vectors)
    squared_slopes = _quadratic_form(ops.cast(by_hidden, dtype_of(gram)), gram)
    rival_slopes = ops.sqrt(ops.relu(squared_slopes) + 1e-9)
    other_slopes = (1.0 - ops.sum(rivals, 1)) * ops.mean(rival_slopes, 1, keepdims=True)
    slopes = ops.sum(rival_slopes[:, :, None] * rivals, 1) + other_slopes

    centred = class_vectors - ops.mean(class_vectors, 0)
    weights = ops.relu(ops.concatenate([-centred, centred]))
    largest = _largest_eigenvalues(ops.cast(gram, dtype_of(weights)), weights)
    # The second derivative of softplus is at most 1/4.
    bends = _PAIRS_OVER_CLASSES / 4 * (own @ largest[:classes, None] + largest[classes:])

    # The distance r solves margin = slope * r + bend * r^2 / 2.
    margins = ops.sum(logits * own, 1, keepdims=True) - logits
    return 2.0 * margins / (slopes + ops.sqrt(slopes * slopes + 2.0 * bends * margins))


def _gram(kernel: Tensor) -> Tensor:
    """Return W'W. Its gradient takes one large product, where autodiff's takes two."""

    def forward(kernel: Tensor) -> ValueAndGradient:
        def gradient(upstream: Tensor) -> Tensor:
            return kernel @ (upstream + transposed(upstream))

        return transposed(kernel) @ kernel, gradient

    return with_gradient(forward, kernel)


def _quadratic_form(vectors: Tensor, gram: Tensor) -> Tensor:
    """Return v'Gv for each v along the last axis. G is symmetric, so Gv serves the gradient too."""

    def dots(first: Tensor, second: Tensor) -> Tensor:
        return ops.sum(at_least_float32(first * second), -1)

    def plain(vectors: Tensor, gram: Tensor) -> Tensor:
        return dots(mix_channels(vectors, gram), vectors)

    def forward(vectors: Tensor, gram: Tensor) -> ValueAndGradient:
        images = mix_channels(vectors, gram)

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            weights = ops.cast(upstream[..., None], dtype_of(vectors))
            rows = ops.reshape(vectors, (-1, gram.shape[0]))
            weighted_rows = ops.reshape(weights * vectors, (-1, gram.shape[0]))
            return 2.0 * weights * images, transposed(weighted_rows) @ rows

        return dots(images, vectors), gradient

    return with_gradient(forward, vectors, gram, plain=plain)


def _largest_eigenvalues(gram: Tensor, weights: Tensor) -> Tensor:
    """Estimate that of W diag(w) W' for each row w of `weights`, from W'W."""
    fixed_gram = ops.stop_gradient(gram)
    fixed_weights = ops.stop_gradient(weights)
    vectors = fixed_weights
    for _ in range(_POWER_STEPS):
        vectors = vectors @ fixed_gram
        vectors = vectors * inverse_norm(vectors, 1) * fixed_weights
    images = vectors @ gram
    return ops.sum(images * images * weights, 1) / (ops.relu(ops.sum(images * vectors, 1)) + 1e-12)
