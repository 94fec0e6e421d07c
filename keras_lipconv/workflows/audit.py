"""From a trained model and labelled data to an attack on its certificates."""

import keras

from keras_lipconv import tasks
from keras_lipconv.reports import plots
from keras_lipconv.tasks.base import Source
from keras_lipconv.tasks.robustness import Attack, Robustness
from keras_lipconv.utils import files
from keras_lipconv.workflows import inputs, units


def audit(
    model: keras.Model | inputs.PathLike,
    data: Source,
    attack: Attack,
    *,
    out: inputs.PathLike | None = None,
    overwrite: bool = False,
    task: str | None = None,
    input_max: float | None = None,
    verbose: bool = True,
    **reading: object,
) -> Robustness:
    """Do what `keras-lipconv attack` does. The other arguments are those of `evaluate`."""
    folder = inputs.refuse_to_replace(out, overwrite, "attack.json", "attack.png")
    network = inputs.model_of(model)
    job = tasks.of_model(network, task)
    network, labelled = units.model_and_data(job, network, data, input_max, reading, verbose)

    result = job.attack(network, labelled, attack, verbose)

    if folder:
        files.write_bytes(folder / "attack.png", plots.attack_curve(result))
        files.write_json(folder / "attack.json", result.as_json())
    return result
