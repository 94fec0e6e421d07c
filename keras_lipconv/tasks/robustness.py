"""Clean, attacked and certified accuracy side by side, with an audit of every radius."""

import dataclasses
import math

import keras
import numpy as np

from keras_lipconv.attacks import Attacker
from keras_lipconv.certification import NoBoundError, certify, radius_from_margin
from keras_lipconv.data import Split
from keras_lipconv.data.images import units
from keras_lipconv.utils import arguments, progress
from keras_lipconv.utils.aliases import Config

_CHUNK = 256


@dataclasses.dataclass(frozen=True)
class Robustness:
    """What `measure_robustness` found.

    Attributes:
        attack: `"pgd"` or `"fgsm"`.
        count: The number of images.
        accuracy: Clean accuracy.
        epsilons: The radii, by their names.
        attacked: By radius, the fraction that stayed correct under every attack up to it.
        certified: By radius, the fraction that is certified. Empty if the model has no bound.
        lipschitz_bound: The computed or claimed bound, if there is one.
        refusal: Why there is none.
        audited: How many images have a radius above 0, each of which was attacked inside it.
        broken: The names of the images whose prediction changed inside their radius.
    """

    attack: str
    count: int
    accuracy: float
    epsilons: dict[str, float]
    attacked: dict[str, float]
    certified: dict[str, float]
    lipschitz_bound: float | None
    refusal: str | None
    audited: int
    broken: list[str]

    def as_json(self) -> Config:
        """Return the content of `attack.json`."""
        return dataclasses.asdict(self)


def measure_robustness(
    model: keras.Model,
    split: Split,
    attack: str,
    epsilons: dict[str, float],
    *,
    claimed_bound: float | None = None,
    show_progress: bool = False,
    threshold: float | None = None,
    **pgd_options: int,
) -> Robustness:
    """Attack every image at each radius, and again inside its own certified radius.

    The attacks change the model's input. The certified figures hold for the files as well.
    """
    is_pgd = arguments.choice("attack", attack, ("pgd", "fgsm")) == "pgd"
    attacker = Attacker(model, split.image_shape, threshold=threshold, task="classification")
    if claimed_bound is None:
        radii, bound, refusal = _certified_radii(model, split, threshold)
    else:
        radii, bound, refusal = _claimed_radii(attacker, split, claimed_bound), claimed_bound, None
    file_radii = units.source_radii(radii, split.stretches)
    if not is_pgd:
        size = math.prod(split.image_shape)
        radii = radii / math.sqrt(size)
        file_radii = file_radii / math.sqrt(units.source_size(size, split.stretches))
    epsilons = dict(sorted(epsilons.items(), key=lambda item: item[1]))

    correct = np.zeros(len(split), bool)
    broken = np.zeros(len(split), bool)

    def flips(
        positions: np.ndarray, radius: float | np.ndarray, stays_in_range: bool
    ) -> np.ndarray:
        """Attack these images' predictions, and note any change inside a radius."""
        x = split.images(positions)
        before = attacker.predict(x)
        clip = None
        if stays_in_range and x.ndim == 4:  # Only pixels have a range, which floats may overshoot.
            clip = min(float(x.min()), 0.0), max(float(x.max()), 1.0)
        if is_pgd:
            found = attacker.pgd_l2(x, before, radius, clip=clip, **pgd_options)
        else:
            found = attacker.fgsm(x, before, radius, clip=clip)
        order = 2 if is_pgd else np.inf
        flipped, inside = attacker.judge(x, found, before, radii[positions], order)
        broken[positions] |= inside
        return flipped

    survivors = dict.fromkeys(epsilons, 0)
    with progress.bar("Attacking", len(split), show_progress) as bar:
        for start in range(0, len(split), _CHUNK):
            chunk = np.arange(start, min(start + _CHUNK, len(split)))
            correct[chunk] = attacker.predict(split.images(chunk)) == split.labels[chunk]
            standing = chunk[correct[chunk]]
            for name, epsilon in epsilons.items():
                if len(standing):
                    standing = standing[~flips(standing, epsilon, stays_in_range=True)]
                survivors[name] += len(standing)
            audited = chunk[radii[chunk] > 0]
            if len(audited):
                # A radius holds outside the pixel range too.
                flips(audited, np.minimum(radii[audited], 1e6) * (1 - 1e-5), stays_in_range=False)
            bar.update(len(chunk))
    certified = {}
    if refusal is None:
        for name, epsilon in epsilons.items():
            certified[name] = float(np.mean(correct & (file_radii > epsilon)))
    return Robustness(
        attack=attack,
        count=len(split),
        accuracy=float(correct.mean()),
        epsilons=epsilons,
        attacked={name: count / len(split) for name, count in survivors.items()},
        certified=certified,
        lipschitz_bound=bound,
        refusal=refusal,
        audited=int(np.sum(radii > 0)),
        broken=[split.name(position) for position in np.flatnonzero(broken).tolist()],
    )


def _certified_radii(
    model: keras.Model, split: Split, threshold: float | None
) -> tuple[np.ndarray, float | None, str | None]:
    """Return the L2 radius of each prediction, right or wrong, the bound, and any refusal."""
    images = (x for x, _ in split.batches())
    try:
        certificate = certify(model, images, threshold=threshold, task="classification")
    except NoBoundError as error:
        return np.zeros(len(split)), None, str(error)
    return certificate.radii, certificate.lipschitz_bound, None


def _claimed_radii(attacker: Attacker, split: Split, bound: float) -> np.ndarray:
    top = np.concatenate([np.sort(attacker.logits(x), 1)[:, -2:] for x, _ in split.batches()])
    order = 1 if attacker.model.output_shape[-1] == 1 else 2
    return radius_from_margin(top[:, 1] - top[:, 0], bound, order)
