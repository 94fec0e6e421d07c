"""The settings that the COCK paper's experiments share."""

import dataclasses
from typing import Any

from benchmarks.experiments import published
from benchmarks.experiments.presets import Preset

# The published LipConvNet divides its input by about 0.25. Plain cross-entropy on that is our
# loss, whose temperature is 0.25, without an offset.
PLAIN_LOSS: dict[str, Any] = {"train_radius": 0.0}
LABELS = {
    "soc": "SOC",
    "bcop": "BCOP",
    "cayley": "Cayley",
    "orthogonal": "COCK, orthogonal",
    "paper": "Algorithm 1",
}
PAPER = Preset("cifar10", (5, 15, 35), epochs=200, seeds=3, width=32, augment="crop_flip")


def on_each_data_set(preset: Preset) -> dict[str, Preset]:
    """Return a `paper` preset for each of the paper's three data sets."""
    return {
        "paper": preset,
        "paper_cifar100": dataclasses.replace(preset, data="cifar100", published="cifar100"),
        "paper_tiny_imagenet": dataclasses.replace(preset, data=None, published="tiny_imagenet"),
    }


def table_9_steps(preset: Preset, depth: int, ks: list[int]) -> list[int]:
    """Return each layer's t. A depth that the table lacks takes the nearest one's."""
    by_depth = published.COCK_T[preset.published]
    for_one, for_more = by_depth[min(by_depth, key=lambda listed: abs(listed - depth))]
    return [for_one if k == 1 else for_more for k in ks]
