"""Independent references, written from the mathematics in NumPy float64."""

import itertools

import keras
import numpy as np
import pytest

BACKEND = keras.backend.backend()
needs_float64 = pytest.mark.skipif(BACKEND != "tensorflow", reason="Keras demotes float64 here")
tensorflow_only = pytest.mark.skipif(BACKEND != "tensorflow", reason="uses TensorFlow itself")


def array(x):
    return np.asarray(keras.ops.convert_to_numpy(x), "float64")


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).normal(size=shape), "float32")


def printed_oni(z, t):
    """Algorithm 1's recurrence as the paper prints it, for a real or complex matrix."""
    v = z / np.linalg.norm(z)
    s, b = v @ v.conj().T, np.eye(len(v))
    for _ in range(t):
        b = 1.5 * b - 0.5 * b @ b @ b @ s
    return b @ v


def printed_oni_gradient(z, t, weights):
    """The gradient of sum(weights * ONI) by complex steps through the printed recurrence.

    Finite differences would magnify the recurrence's instability a million times.
    """
    if len(z) > len(z.T):
        return printed_oni_gradient(z.T, t, weights.T).T
    gradient = np.zeros(z.shape)
    for index in np.ndindex(z.shape):
        v = z.astype(complex)
        v[index] += 1e-30j
        v /= np.sqrt(np.sum(v * v))
        b = np.eye(len(v))
        for _ in range(t):
            b = 1.5 * b - 0.5 * b @ b @ b @ v @ v.T
        gradient[index] = np.sum(weights * (b @ v).imag) / 1e-30
    return gradient


def oni_by_svd(z, t):
    """The same function through its singular values, which is stable for any t."""
    u, x, vh = np.linalg.svd(z / np.linalg.norm(z), full_matrices=False)
    for _ in range(t):
        x = 1.5 * x - 0.5 * x**3
    return u * x @ vh


def numeric_gradient(function, x, step=1e-6):
    gradient = np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        change = np.zeros(x.shape)
        change[index] = step
        gradient[index] = (function(x + change) - function(x - change)) / (2 * step)
    return gradient


def gradients(function, point):
    """The backend's gradients of a scalar function of tensors, themselves differentiable."""
    if BACKEND == "jax":
        import jax

        return jax.grad(function, range(len(point)))(*point)
    if BACKEND == "torch":
        import torch

        point = [x if x.requires_grad else x.clone().requires_grad_() for x in point]
        return torch.autograd.grad(
            function(*point), point, create_graph=True, materialize_grads=True
        )
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(point)
        value = function(*point)
    found = tape.gradient(value, list(point), unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in found]


def gradient(function, x):
    """The backend's gradient of a scalar function of one array."""
    return array(gradients(function, [keras.ops.convert_to_tensor(x, str(x.dtype))])[0])


def compiled(function):
    """`function(static, tensors)` as a training step would run it."""
    if BACKEND == "jax":
        import jax

        return jax.jit(function, static_argnums=0)
    if BACKEND == "torch":
        return function
    import tensorflow as tf

    return tf.function(function, autograph=False)


def explicit_matrix(layer, shape):
    """The matrix of an affine layer, from its responses to impulses."""
    size = int(np.prod(shape))
    impulses = np.eye(size + 1, size, dtype="float32").reshape(-1, *shape)
    responses = array(layer(impulses)).reshape(size + 1, -1)
    return responses[:-1] - responses[-1]


def singular_values(layer, shape):
    return np.linalg.svd(explicit_matrix(layer, shape), compute_uv=False)


def jacobian(model, x):
    """The Jacobian at one sample: one copy of it per output, and one backward pass."""
    size = int(np.prod(model(x[None], training=False).shape))
    picks = keras.ops.convert_to_tensor(np.eye(size, dtype="float32"))

    def picked(batch):
        return keras.ops.sum(keras.ops.reshape(model(batch, training=False), (size, size)) * picks)

    return gradient(picked, np.repeat(x[None], size, 0)).reshape(size, -1)


def jacobian_norm(model, x):
    return np.linalg.norm(jacobian(model, x), 2)


def randomized(layer, shape, seed=0):
    """Build a layer on this sample shape and give it Gaussian weights."""
    layer(np.zeros((1, *shape), "float32"))
    layer.set_weights([normal(*w.shape, seed=seed + i) for i, w in enumerate(layer.weights)])
    return layer


def model_of(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])


# For 3x3: the real matrix of each class for k = 1 to 5, as the documentation's table gives it.
CLASSES = [(0, 0), (0, 1), (1, 0), (1, 1), (1, -1)]
REAL_MATRIX = {1: "00000", 2: "01111", 3: "01122", 4: "01233", 5: "01234"}


def sample_matrix(proxy, p, q, t, paper=False, real_only=False):
    """The orthogonalised matrix of a 3x3 layer at the frequency sample (p, q)."""
    k, mirrored = len(proxy), (p, q) not in CLASSES
    index = CLASSES.index((-p, -q) if mirrored else (p, q))
    z = proxy[int(REAL_MATRIX[min(k, 5)][index])]
    if index > 0 and 4 + index < k and not real_only:
        if paper:
            z = proxy[4 + index] if mirrored else z
        else:
            z = z + (-1j if mirrored else 1j) * proxy[4 + index]
    return oni_by_svd(z, t)


def band_conv_by_fft(x, proxy, t):
    """Orthogonal mode of a 3x3 layer as a loop over the complex FFT."""
    _, height, width, _ = x.shape
    spectrum = np.fft.fft2(x, axes=(1, 2))
    result = np.zeros((*x.shape[:3], proxy.shape[-1]), complex)
    for u, v in np.ndindex(height, width):
        # In cycles per pixel, the samples are at 0 and +-1/3, so the bands meet at +-1/6.
        fu, fv = (u / height + 0.5) % 1 - 0.5, (v / width + 0.5) % 1 - 0.5
        if fu == -0.5:
            fu = -0.5 if -0.5 < fv < 0 else 0.5
        if fv == -0.5:
            fv = -0.5 if fu < 0 else 0.5
        p, q = (int(np.sign(f)) * (abs(f) > 1 / 6 + 1e-9) for f in (fu, fv))
        own_mirror = (2 * u % height, 2 * v % width) == (0, 0)
        result[:, u, v] = spectrum[:, u, v] @ sample_matrix(proxy, p, q, t, real_only=own_mirror)
    result = np.fft.ifft2(result, axes=(1, 2))
    assert np.abs(result.imag).max() < 1e-9
    return result.real


def kernel_by_ifft(proxy, t, paper):
    """The centred 3x3 correlation kernel of compact mode or paper mode."""
    samples = np.zeros((3, 3, *proxy.shape[1:]), complex)
    for p, q in itertools.product((-1, 0, 1), repeat=2):
        samples[p, q] = sample_matrix(proxy, p, q, t, paper)
    response = np.fft.fftshift(np.fft.ifft2(samples, axes=(0, 1)).real, axes=(0, 1))
    taper = np.ones((3, 3)) if paper else np.outer([0.5, 1, 0.5], [0.5, 1, 0.5])
    return response[::-1, ::-1] * taper[..., None, None]


def conv_by_loop(x, kernel, strides=(1, 1), padding="valid", dilation=(1, 1)):
    """A convolution as a sum over taps of the placed input times the tap's matrix."""
    pads, sizes = [], []
    for n, s, stride, d in zip(x.shape[1:3], kernel.shape, strides, dilation, strict=False):
        span = (s - 1) * d + 1
        sizes.append(-(-(n - span + 1 if padding == "valid" else n) // stride))
        total = 0 if padding == "valid" else max((sizes[-1] - 1) * stride + span - n, 0)
        pads.append((total // 2, total - total // 2))
    x = np.pad(x, [(0, 0), *pads, (0, 0)], "wrap" if padding == "circular" else "constant")
    total = 0
    for i, j in np.ndindex(kernel.shape[:2]):
        placed = x[:, i * dilation[0] :: strides[0], j * dilation[1] :: strides[1]]
        total = total + placed[:, : sizes[0], : sizes[1]] @ kernel[i, j]
    return total
