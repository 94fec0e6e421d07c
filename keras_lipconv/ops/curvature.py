"""A differentiable estimate of the radii of a softplus head, for training. It certifies nothing."""

from keras import ops

from keras_lipconv.ops.tensors import dtype_of, inverse_norm, mix_channels, transposed
from keras_lipconv.utils.aliases import Tensor

_RIVALS, _POWER_STEPS = 3, 8
# With few classes `certify` bounds the bend by pairs, at about this share of the bound by classes.
_PAIRS_OVER_CLASSES = 0.7


def distances(logits: Tensor, hidden: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Estimate how far the features are from a tie of the top class with each class.

    Args:
        logits: `softplus(hidden) @ second`, plus a bias, of shape (batch, classes).
        hidden: `features @ first`, plus a bias.
        first: The hidden layer's kernel.
        second: The last layer's kernel.
    """
    classes, dtype = logits.shape[-1], dtype_of(logits)
    gram, vectors = transposed(first) @ first, transposed(second)
    # Only the nearest rivals get a slope of their own, so the cost does not grow with the classes.
    ranked = ops.top_k(logits, min(_RIVALS + 1, classes))[1]
    ranked = ops.one_hot(ranked, classes, dtype=dtype)
    own, rivals = ranked[:, 0], ranked[:, 1:]
    v = ops.sigmoid(hidden)[:, None] * mix_channels(rivals - own[:, None], vectors)
    slopes = ops.sqrt(ops.relu(ops.sum(mix_channels(v, gram) * v, -1)) + 1e-9)
    others = (1.0 - ops.sum(rivals, 1)) * ops.mean(slopes, 1, keepdims=True)
    slopes = ops.sum(slopes[:, :, None] * rivals, 1) + others
    centred = vectors - ops.mean(vectors, 0)
    largest = _largest_eigenvalues(gram, ops.relu(ops.concatenate([-centred, centred])))
    bends = _PAIRS_OVER_CLASSES / 4 * (own @ largest[:classes, None] + largest[classes:])
    margins = ops.sum(logits * own, 1, keepdims=True) - logits
    return 2.0 * margins / (slopes + ops.sqrt(slopes * slopes + 2.0 * bends * margins))


def _largest_eigenvalues(gram: Tensor, weights: Tensor) -> Tensor:
    """Estimate that of W diag(w) W' for each row w of `weights`, from W'W."""
    fixed_gram, fixed = ops.stop_gradient(gram), ops.stop_gradient(weights)
    u = fixed
    for _ in range(_POWER_STEPS):
        u = u @ fixed_gram
        u = u * inverse_norm(u, 1) * fixed
    image = u @ gram
    return ops.sum(image * image * weights, 1) / (ops.relu(ops.sum(image * u, 1)) + 1e-12)
