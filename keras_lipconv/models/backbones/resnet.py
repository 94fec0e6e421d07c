"""The plain ResNets of timm, as in "Deep Residual Learning for Image Recognition"."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from keras_lipconv.models.backbones.architecture import Architecture
from keras_lipconv.utils.aliases import Config, Pair, Tensor

# The blocks in each of the four stages, and the convolutions in each block.
LAYOUTS = {
    "resnet18": ((2, 2, 2, 2), 2),
    "resnet34": ((3, 4, 6, 3), 2),
    "resnet50": ((3, 4, 6, 3), 3),
    "resnet101": ((3, 4, 23, 3), 3),
    "resnet152": ((3, 8, 36, 3), 3),
}
_EPSILON = 1e-5


class ResNet(Architecture):
    """Its features are the mean of the last map."""

    stride = 32

    def __init__(self, config: Config):
        self._blocks, self._convolutions = LAYOUTS[config["architecture"]]
        self.mean = config["pretrained_cfg"]["mean"]
        self.deviation = config["pretrained_cfg"]["std"]

    @staticmethod
    def matches(config: Config) -> bool:
        return config.get("architecture") in list(LAYOUTS)

    def arranged(self, stored: Mapping[str, np.ndarray], size: Pair) -> dict[str, np.ndarray]:
        """Fold each batch normalisation into the convolution before it."""
        weights = {}
        for key, kernel in stored.items():
            if kernel.ndim != 4:
                continue
            name = key.removesuffix(".weight")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + _EPSILON)
            shift = stored[f"{norm}.running_mean"] * scale
            weights[f"{name}.weight"] = kernel.transpose(2, 3, 1, 0) * scale
            weights[f"{name}.bias"] = stored[f"{norm}.bias"] - shift
        return weights

    def features(self, weights: Mapping[str, Tensor], images: Tensor) -> Tensor:
        x = ops.relu(_convolved(weights, "conv1", images, 2))
        # After a ReLU, a border of zeros never changes a maximum.
        x = ops.max_pool(_padded(x, 1), 3, 2, data_format="channels_last")
        for stage, blocks in enumerate(self._blocks):
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                x = self._block(weights, f"layer{stage + 1}.{block}", x, stride)
        return ops.mean(x, axis=(1, 2))

    def _block(self, weights: Mapping[str, Tensor], name: str, x: Tensor, stride: int) -> Tensor:
        shortcut = x
        if f"{name}.downsample.0.weight" in weights:
            shortcut = _convolved(weights, f"{name}.downsample.0", x, stride)
        last = self._convolutions
        for number in range(1, last):
            step = stride if number == last - 1 else 1
            x = ops.relu(_convolved(weights, f"{name}.conv{number}", x, step))
        return ops.relu(_convolved(weights, f"{name}.conv{last}", x, 1) + shortcut)


def _convolved(weights: Mapping[str, Tensor], name: str, x: Tensor, stride: int) -> Tensor:
    kernel = weights[f"{name}.weight"]
    if stride == 1:
        x = ops.conv(x, kernel, padding="same", data_format="channels_last")
    else:
        # PyTorch pads both sides alike, which "same" with a stride does not.
        x = ops.conv(_padded(x, kernel.shape[0] // 2), kernel, stride, data_format="channels_last")
    return x + weights[f"{name}.bias"]


def _padded(x: Tensor, width: int) -> Tensor:
    return ops.pad(x, ((0, 0), (width, width), (width, width), (0, 0)))
