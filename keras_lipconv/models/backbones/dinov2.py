"""The transformer of "DINOv2: Learning Robust Visual Features without Supervision"."""

import math
from collections.abc import Mapping

import numpy as np
from keras import ops

from keras_lipconv.models.backbones.architecture import Architecture
from keras_lipconv.utils.aliases import Config, Pair, Tensor

_PATCHES = "embeddings.patch_embeddings.projection"
_POSITIONS = "embeddings.position_embeddings"
# The slope of PyTorch's cubic kernel at a distance of 1. Keras's has -0.5.
_CUBIC_SLOPE = -0.75


class DINOv2(Architecture):
    """Its features are the class token."""

    def __init__(self, config: Config):
        self.stride = config["patch_size"]
        self.mean = [0.485, 0.456, 0.406]
        self.deviation = [0.229, 0.224, 0.225]
        self._depth = config["num_hidden_layers"]
        self._heads = config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]

    @staticmethod
    def matches(config: Config) -> bool:
        is_plain = config.get("hidden_act") == "gelu" and not config.get("use_swiglu_ffn")
        return config.get("architectures") == ["Dinov2Model"] and is_plain

    def arranged(self, stored: Mapping[str, np.ndarray], size: Pair) -> dict[str, np.ndarray]:
        weights = {name: value.T if value.ndim == 2 else value for name, value in stored.items()}
        weights[f"{_PATCHES}.weight"] = stored[f"{_PATCHES}.weight"].transpose(2, 3, 1, 0)
        grid = (size[0] // self.stride, size[1] // self.stride)
        weights[_POSITIONS] = _positions_on(grid, stored[_POSITIONS][0])
        return weights

    def features(self, weights: Mapping[str, Tensor], images: Tensor) -> Tensor:
        kernel = weights[f"{_PATCHES}.weight"]
        patches = ops.conv(images, kernel, self.stride, data_format="channels_last")
        patches = patches + weights[f"{_PATCHES}.bias"]
        _, rows, columns, width = patches.shape
        patches = ops.reshape(patches, (-1, rows * columns, width))
        class_token = ops.zeros_like(patches[:, :1]) + weights["embeddings.cls_token"]
        x = ops.concatenate([class_token, patches], axis=1) + weights[_POSITIONS]
        for index in range(self._depth):
            x = self._block(weights, f"encoder.layer.{index}", x)
        return self._normalised(weights, "layernorm", x[:, 0])

    def _block(self, weights: Mapping[str, Tensor], name: str, x: Tensor) -> Tensor:
        change = self._normalised(weights, f"{name}.norm1", x)
        change = self._attended(weights, f"{name}.attention", change)
        x = x + change * weights[f"{name}.layer_scale1.lambda1"]

        change = self._normalised(weights, f"{name}.norm2", x)
        change = ops.gelu(_dense(weights, f"{name}.mlp.fc1", change), approximate=False)
        change = _dense(weights, f"{name}.mlp.fc2", change)
        return x + change * weights[f"{name}.layer_scale2.lambda1"]

    def _attended(self, weights: Mapping[str, Tensor], name: str, x: Tensor) -> Tensor:
        _, tokens, width = x.shape
        head_width = width // self._heads

        def by_head(part: str) -> Tensor:
            projected = _dense(weights, f"{name}.attention.{part}", x)
            return ops.reshape(projected, (-1, tokens, self._heads, head_width))

        scores = ops.einsum("bqhc,bkhc->bhqk", by_head("query"), by_head("key"))
        shares = ops.softmax(scores / math.sqrt(head_width))
        mixed = ops.einsum("bhqk,bkhc->bqhc", shares, by_head("value"))
        return _dense(weights, f"{name}.output.dense", ops.reshape(mixed, (-1, tokens, width)))

    def _normalised(self, weights: Mapping[str, Tensor], name: str, x: Tensor) -> Tensor:
        centred = x - ops.mean(x, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
        scaled = centred * ops.rsqrt(variance + self._epsilon)
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _dense(weights: Mapping[str, Tensor], name: str, x: Tensor) -> Tensor:
    return ops.matmul(x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]


def _positions_on(grid: Pair, stored: np.ndarray) -> np.ndarray:
    """Return the embeddings of the class token and of these patches, from a square grid's."""
    side = math.isqrt(len(stored) - 1)
    square = stored[1:].reshape(side, side, -1)
    rows = _cubic_matrix(side, grid[0])
    columns = _cubic_matrix(side, grid[1])
    resized = np.einsum("ia,jb,abc->ijc", rows, columns, square, optimize=True)
    return np.concatenate([stored[:1], resized.reshape(math.prod(grid), -1)])


def _cubic_matrix(old: int, new: int) -> np.ndarray:
    """Return the matrix that resizes an axis as the model saw it done in training."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(taps - centres)
    near = (_CUBIC_SLOPE + 2) * distance**3 - (_CUBIC_SLOPE + 3) * distance**2 + 1
    far = _CUBIC_SLOPE * (distance - 1) * (distance - 2) ** 2
    shares = np.where(distance <= 1, near, far)
    return np.einsum("nt,nto->no", shares, np.eye(old)[taps.clip(0, old - 1)])
