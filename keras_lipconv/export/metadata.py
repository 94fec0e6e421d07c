"""What a program without this library needs to know to use an export."""

from collections.abc import Sequence

import keras

from keras_lipconv.certification import head
from keras_lipconv.export.radius import ExportedCertificate
from keras_lipconv.utils.aliases import Config, Tensor
from keras_lipconv.utils.formats import FORMAT

_STEPS = (
    "With Pillow: apply the EXIF rotation, put transparency on white, convert to the color, {}, "
    "and divide by 255 in float32."
)
_CROP = "scale and crop with ImageOps.fit(image, (width, height), BICUBIC)"
_STRETCH = "scale with image.resize((width, height), BICUBIC)"
_SOUND_STEPS = (
    "Decode to floats with full scale as 1, average the channels, resample with "
    "scipy.signal.resample_poly(x, sample_rate, file_rate), and cut the end off or add zeros to "
    "it, to reach the input's length. A radius is for this input. It also holds for the file's "
    "own samples, once divided by max(1, 1.01 * sqrt(sample_rate / file_rate / channels))."
)
_TABLE_STEPS = (
    "Join the values of each entry of preparation, in order. A number, less its unit and with 12% "
    "as 0.12, or a date, as days since 1970-01-01 UTC, gives (x - mean) * factor, where a missing "
    "x is fill. With marks_missing a second value follows: mark if x is missing, and else 0. A "
    "category gives a value for each of its categories: mark for its own, and else 0. Write its "
    "text in NFKC, without outer spaces or final full stops, and in lower case unless it is one "
    "letter; 3.0 as 3; true and false as 1 and 0; and a missing cell as the empty text. A radius r "
    "lets one number or date move by r / factor."
)


def describe(
    frozen: keras.Model,
    inputs: Sequence[Tensor],
    class_names: Sequence[str] | None,
    takes_pixels: bool,
    of_task: Config,
    certificate: ExportedCertificate | None,
) -> Config:
    """Return the metadata of an inference model that is exported with these inputs."""
    about: Config = {
        "format": FORMAT,
        "class_names": class_names,
        "outputs": [_output_name(frozen)],
        "lipschitz_bound": None,
        **of_task,
    }
    keeps_whole = len(frozen.outputs[0].shape) == 4
    if len(inputs) == 1:
        about["input"] = _input_rule(inputs[0], takes_pixels, keeps_whole)
    else:
        about["inputs"] = {
            tensor.name: _input_rule(tensor, takes_pixels, keeps_whole) for tensor in inputs
        }
    if certificate:
        about["outputs"] += certificate.names
        about.update(certificate.metadata())
    return about


def for_table(columns: Sequence[str], preparation: Sequence[Config] | None, mark: float) -> Config:
    """Return what a model of a table adds to the rule for its input."""
    rule: Config = {"columns": list(columns)}
    if preparation:
        rule.update(preparation=preparation, mark=mark, steps=_TABLE_STEPS)
    return rule


def for_sounds(sample_rate: int) -> Config:
    """Return what a model of sounds adds to the rule for its input."""
    return {"sample_rate": sample_rate, "steps": _SOUND_STEPS}


def _output_name(frozen: keras.Model) -> str:
    if len(frozen.outputs[0].shape) != 2:
        return "outputs"
    if not head.last_activation(frozen):
        return "logits"
    try:
        return "probabilities" if head.gives_probabilities(frozen) else "outputs"
    except ValueError:  # A softmax of one value.
        return "outputs"


def _input_rule(source: Tensor, takes_pixels: bool, keeps_whole: bool) -> Config:
    rule = {"shape": list(source.shape[1:]), "dtype": source.dtype}
    if takes_pixels:
        rule["range"] = [0, 1]
        rule["color"] = {1: "grey", 3: "RGB"}.get(source.shape[-1])
        rule["resize"] = "whole" if keeps_whole else "center_crop"
        rule["steps"] = _STEPS.format(_STRETCH if keeps_whole else _CROP)
    return rule
