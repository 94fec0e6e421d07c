"""From a trained model and labelled images to an attack on its certificates."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_lipconv.data.reading import take
from keras_lipconv.reports import plots
from keras_lipconv.tasks.evaluation import EPSILONS, default_epsilons
from keras_lipconv.tasks.robustness import Robustness, measure_robustness
from keras_lipconv.utils import arguments, files, progress
from keras_lipconv.workflows import inputs, units

NORMS = {"pgd": "L2", "fgsm": "L-infinity"}
_EPSILONS = {"pgd": EPSILONS, "fgsm": {f"{n}/255": n / 255 for n in (1, 2, 4, 8, 16)}}


def audit(
    model: keras.Model | inputs.PathLike,
    data: object,
    *,
    out: inputs.PathLike | None = None,
    overwrite: bool = False,
    attack: str = "pgd",
    count: int = 1000,
    epsilons: float | Sequence[float] | Mapping[str, float] | None = None,
    pixel_max: float | None = None,
    input_max: float | None = None,
    verbose: bool = True,
    **options: Any,
) -> Robustness:
    """Do what `keras-lipconv attack` does. `options` go to `measure_robustness`."""
    folder = inputs.refuse_to_replace(out, overwrite, "attack.json", "attack.png")
    norm = NORMS[arguments.choice("attack", attack, NORMS)]
    reading = take(options)
    network, images = units.model_and_data(model, data, pixel_max, input_max, verbose, **reading)
    split = images.test.sample(count, options.get("seed", 0))
    progress.say(f"Attacking {len(split):,} {images.noun}s with {norm} {attack.upper()}.", verbose)
    default = default_epsilons(images) if images.are_signals else _EPSILONS[attack]
    radii = inputs.named_radii(epsilons, default)
    watched = verbose and progress.is_watched()
    result = measure_robustness(network, split, attack, radii, show_progress=watched, **options)
    if folder:
        kind = "claimed" if options.get("claimed_bound") else "certified"
        files.write_bytes(
            folder / "attack.png", plots.attack_curve(result, norm, kind, not images.are_signals)
        )
        files.write_json(folder / "attack.json", result.as_json())
    return result
