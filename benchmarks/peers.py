"""The PyTorch contenders: orthogonium's AOC layer, and PyTorch's own convolution beside it."""

import copy

import numpy as np
import torch
from orthogonium.layers.conv.AOC import AdaptiveOrthoConv2d
from orthogonium.layers.custom_activations import MaxMin

from benchmarks import harness

CONVOLUTIONS = {"torch": torch.nn.Conv2d, "aoc": AdaptiveOrthoConv2d}


def _tensor(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images.transpose(0, 3, 1, 2).copy())


def _inference(module: torch.nn.Module, images: np.ndarray) -> harness.Pass:
    """Return a forward pass in which every kernel has been computed beforehand."""

    def plain(part: torch.nn.Module) -> torch.nn.Module:
        if not isinstance(part, torch.nn.Conv2d):
            return copy.deepcopy(part)
        twin = torch.nn.Conv2d(
            part.in_channels,
            part.out_channels,
            part.kernel_size,
            padding=part.padding,
            padding_mode=part.padding_mode,
        )
        twin.weight.data = part.weight.detach().clone()
        return twin

    frozen, x = torch.nn.Sequential(*map(plain, module)), _tensor(images)
    return torch.no_grad()(lambda: frozen(x))


def layer_passes(name: str, images: np.ndarray) -> tuple[harness.Pass, harness.Pass]:
    """Return a layer's training pass and its inference pass."""
    channels = images.shape[-1]
    layer = torch.nn.Sequential(CONVOLUTIONS[name](channels, channels, 3, padding="same"))
    x = _tensor(images).requires_grad_()
    upstream = torch.randn_like(x)
    sources = [x, *(weight for weight in layer.parameters() if weight.requires_grad)]
    return lambda: torch.autograd.grad(layer(x), sources, upstream), _inference(layer, images)


def network_passes(name: str, batches: dict[str, np.ndarray]) -> dict[str, harness.Pass]:
    """Return LipConvNet-15's training step, and an inference pass for each batch."""
    parts, channels = [], 3
    for index in range(15):
        stage, reduces = index // 3, index % 3 == 2
        if reduces:
            parts.append(torch.nn.PixelUnshuffle(2))
        inputs, channels = channels * (4 if reduces else 1), 32 * 2 ** (stage + reduces)
        parts += [
            CONVOLUTIONS[name](inputs, channels, 1 if index == 14 else 3, padding="same"),
            MaxMin(),
        ]
    model = torch.nn.Sequential(*parts, torch.nn.Flatten(), torch.nn.Linear(channels, 10))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    x, y = _tensor(harness.images(harness.BATCH, 32, 32, 3)), torch.arange(harness.BATCH) % 10

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    return {
        "training": step,
        **{kind: _inference(model, images) for kind, images in batches.items()},
    }
