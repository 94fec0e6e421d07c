"""Clean, attacked and certified accuracy side by side, with an audit of every radius."""

import dataclasses
import math

import keras
import numpy as np

from keras_lipconv.attacks import Attacker
from keras_lipconv.certification import Certifier, NoBoundError, radius_from_margin
from keras_lipconv.data import Split
from keras_lipconv.data.images import units
from keras_lipconv.utils import arguments, progress
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.tables import Table, bound_text, percent

NORMS = {"pgd": "L2", "fgsm": "L-infinity"}

_CHUNK = 256
# A constant model has an infinite radius, and any large one tests that as well.
_LARGEST_RADIUS = 1e6


@dataclasses.dataclass(frozen=True)
class Attack:
    """How to attack a model.

    Attributes:
        name: A key of `NORMS`.
        epsilons: The radii, by their names. If it is empty, the task chooses them.
        count: How many test samples to draw.
        steps: Of each PGD run.
        restarts: PGD runs per sample.
        seed: Of the draw and the restarts.
        claimed_bound: A Lipschitz bound whose radii to audit, in place of the computed ones.
        threshold: As in `certify`.
    """

    name: str = "pgd"
    epsilons: dict[str, float] = dataclasses.field(default_factory=dict)
    count: int = 1000
    steps: int = 30
    restarts: int = 3
    seed: int = 0
    claimed_bound: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        arguments.choice("attack", self.name, NORMS)


@dataclasses.dataclass(frozen=True)
class Robustness:
    """What an attack found.

    Attributes:
        attack: `"pgd"` or `"fgsm"`.
        count: The number of samples.
        accuracy: Clean accuracy.
        epsilons: The radii, by their names.
        attacked: By radius, the fraction that stayed correct under every attack up to it.
        certified: By radius, the fraction that is certified. Empty if the model has no bound.
        lipschitz_bound: The computed or claimed bound, if there is one.
        refusal: Why there is none.
        audited: How many samples have a radius above 0, each of which was attacked inside it.
        broken: The names of the samples whose prediction changed inside their radius.
        kind: Whether the radii are `"certified"`, or only `"claimed"`.
        of_pixels: Whether the radii are for pixels in [0, 1], and not in the data's own units.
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
    kind: str
    of_pixels: bool

    @property
    def norm(self) -> str:
        """The name of the norm that the radii are in."""
        return NORMS[self.attack]

    def as_json(self) -> Config:
        """Return the content of `attack.json`."""
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        rows = []
        for name in self.epsilons:
            figures = (self.certified.get(name), self.attacked[name], self.accuracy)
            rows.append([name, *map(percent, figures)])
        table = Table([f"{self.norm} radius", self.kind, "attacked", "clean"], rows)
        return "\n".join([str(table), "", *self._remarks()])

    def _remarks(self) -> list[str]:
        if self.lipschitz_bound is None:
            return [f"Nothing is certified. {progress.printable(str(self.refusal))}"]
        remarks = [f"Audit: {len(self.broken)} of {self.audited:,} {self.kind} radii were broken."]
        if not any(self.certified.values()):
            bound = bound_text(self.lipschitz_bound)
            remarks.append(
                f"This model has no useful bound at these radii: its Lipschitz bound is {bound}."
            )
        return remarks


def measure_robustness(
    model: keras.Model, split: Split, attack: Attack, show_progress: bool = False
) -> Robustness:
    """Attack every sample at each radius, and again inside its own certified radius.

    The attacks change the model's input. The certified figures hold for the files as well.
    """
    attacker, claim = _attacker_and_claim(model, split, attack)
    radii, file_radii = _in_the_attacks_norm(claim.radii, split, attack)
    epsilons = dict(sorted(attack.epsilons.items(), key=lambda item: item[1]))

    tally = _Tally(attacker, attack, split, radii)
    with progress.bar("Attacking", len(split), show_progress) as bar:
        for start in range(0, len(split), _CHUNK):
            positions = np.arange(start, min(start + _CHUNK, len(split)))
            tally.attack_at(epsilons, positions)
            tally.audit(positions)
            bar.update(len(positions))

    certified = {}
    if claim.refusal is None:
        for name, epsilon in epsilons.items():
            certified[name] = float(np.mean(tally.correct & (file_radii > epsilon)))
    return Robustness(
        attack=attack.name,
        count=len(split),
        accuracy=float(tally.correct.mean()),
        epsilons=epsilons,
        attacked={name: tally.survivors[name] / len(split) for name in epsilons},
        certified=certified,
        lipschitz_bound=claim.bound,
        refusal=claim.refusal,
        audited=int(np.sum(radii > 0)),
        broken=[split.name(position) for position in np.flatnonzero(tally.broken).tolist()],
        kind="certified" if attack.claimed_bound is None else "claimed",
        of_pixels=tally.has_pixels,
    )


@dataclasses.dataclass(frozen=True)
class _Claim:
    """The L2 radius of each prediction, right or wrong, with its bound or why there is none."""

    radii: np.ndarray
    bound: float | None
    refusal: str | None = None


def _attacker_and_claim(
    model: keras.Model, split: Split, attack: Attack
) -> tuple[Attacker, _Claim]:
    shape = split.image_shape

    def attacker_of(frozen: keras.Model | None) -> Attacker:
        threshold = attack.threshold
        return Attacker(model, shape, threshold=threshold, task="classification", _frozen=frozen)

    if attack.claimed_bound is not None:
        attacker = attacker_of(None)
        radii = _claimed_radii(attacker, split, attack.claimed_bound)
        return attacker, _Claim(radii, attack.claimed_bound)
    certifier = Certifier(model, threshold=attack.threshold, task="classification")
    try:
        certificate = certifier(x for x, _ in split.batches())
    except NoBoundError as error:
        return attacker_of(None), _Claim(np.zeros(len(split)), None, str(error))
    claim = _Claim(certificate.radii, certificate.lipschitz_bound)
    return attacker_of(certifier.inference_model(shape)), claim


def _claimed_radii(attacker: Attacker, split: Split, bound: float) -> np.ndarray:
    top = np.concatenate([np.sort(attacker.logits(x), 1)[:, -2:] for x, _ in split.batches()])
    order = 1 if attacker.model.output_shape[-1] == 1 else 2
    return radius_from_margin(top[:, 1] - top[:, 0], bound, order)


def _in_the_attacks_norm(
    radii: np.ndarray, split: Split, attack: Attack
) -> tuple[np.ndarray, np.ndarray]:
    """Convert L2 radii. Returns those around the model's inputs, and those around the files."""
    stretches = split.stretches
    file_radii = units.source_radii(radii, stretches)
    if attack.name == "pgd":
        return radii, file_radii
    size = math.prod(split.image_shape)
    return radii / math.sqrt(size), file_radii / math.sqrt(units.source_size(size, stretches))


class _Tally:
    """Runs the attacks on a split, a chunk at a time, and counts what they achieve."""

    def __init__(self, attacker: Attacker, attack: Attack, split: Split, radii: np.ndarray):
        self._attacker = attacker
        self._attack = attack
        self._split = split
        self._radii = radii
        self.has_pixels = len(split.image_shape) == 3
        self.correct = np.zeros(len(split), bool)
        self.broken = np.zeros(len(split), bool)
        self.survivors = dict.fromkeys(attack.epsilons, 0)

    def attack_at(self, epsilons: dict[str, float], positions: np.ndarray) -> None:
        """Attack at each of these rising radii the samples that are still correct."""
        predictions = self._attacker.predict(self._split.images(positions))
        self.correct[positions] = predictions == self._split.labels[positions]
        standing = positions[self.correct[positions]]
        for name, epsilon in epsilons.items():
            if len(standing):
                standing = standing[~self._flips(standing, epsilon, clips=self.has_pixels)]
            self.survivors[name] += len(standing)

    def audit(self, positions: np.ndarray) -> None:
        """Attack each sample just inside its radius, which holds outside the pixel range too."""
        audited = positions[self._radii[positions] > 0]
        if len(audited):
            inside = np.minimum(self._radii[audited], _LARGEST_RADIUS) * (1 - 1e-5)
            self._flips(audited, inside, clips=False)

    def _flips(self, positions: np.ndarray, radius: float | np.ndarray, clips: bool) -> np.ndarray:
        """Return which predictions the attack changes, and note any change inside a radius."""
        attacker = self._attacker
        attack = self._attack
        x = self._split.images(positions)
        before = attacker.predict(x)
        clip = None
        if clips:  # Floats may overshoot the range a little.
            clip = (min(float(x.min()), 0.0), max(float(x.max()), 1.0))
        if attack.name == "pgd":
            found = attacker.pgd_l2(
                x,
                before,
                radius,
                steps=attack.steps,
                restarts=attack.restarts,
                clip=clip,
                seed=attack.seed,
            )
            order = 2.0
        else:
            found = attacker.fgsm(x, before, radius, clip=clip)
            order = math.inf
        flipped, inside = attacker.judge(x, found, before, self._radii[positions], order)
        self.broken[positions] |= inside
        return flipped
