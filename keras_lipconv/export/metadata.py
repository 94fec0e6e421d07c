"""What a program without this library needs to know to use an export."""

from collections.abc import Sequence

import keras

from keras_lipconv.certification import head
from keras_lipconv.export.radius import ExportedRadius
from keras_lipconv.utils.aliases import Config, Tensor
from keras_lipconv.utils.formats import FORMAT

_STEPS = (
    "With Pillow: apply the EXIF rotation, put transparency on white, convert to the color, scale "
    "and crop with ImageOps.fit(image, (width, height), BICUBIC), and divide by 255 in float32."
)


def describe(
    frozen: keras.Model,
    inputs: Sequence[Tensor],
    class_names: Sequence[str] | None,
    takes_pixels: bool,
    radius: ExportedRadius | None,
) -> Config:
    """Return the metadata of an inference model that is exported with these inputs."""
    about: Config = {
        "format": FORMAT,
        "class_names": class_names,
        "outputs": [_output_name(frozen)],
        "lipschitz_bound": None,
    }
    if len(inputs) == 1:
        about["input"] = _input_rule(inputs[0], takes_pixels)
    else:
        about["inputs"] = {tensor.name: _input_rule(tensor, takes_pixels) for tensor in inputs}
    if radius:
        about["outputs"].append("radius")
        about.update(radius.metadata())
    return about


def _output_name(frozen: keras.Model) -> str:
    if len(frozen.outputs[0].shape) != 2:
        return "outputs"
    if not head.last_activation(frozen):
        return "logits"
    try:
        return "probabilities" if head.gives_probabilities(frozen) else "outputs"
    except ValueError:  # A softmax of one value.
        return "outputs"


def _input_rule(source: Tensor, takes_pixels: bool) -> Config:
    rule = {"shape": list(source.shape[1:]), "dtype": source.dtype}
    if takes_pixels:
        rule["range"] = [0, 1]
        rule["color"] = {1: "grey", 3: "RGB"}.get(source.shape[-1])
        rule["resize"] = "center_crop"
        rule["steps"] = _STEPS
    return rule
