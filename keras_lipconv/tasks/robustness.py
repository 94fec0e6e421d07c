"""Clean, attacked and certified accuracy side by side, with an audit of every radius."""

import dataclasses
import math
from collections.abc import Callable

import keras
import numpy as np

from keras_lipconv.attacks import Attacker
from keras_lipconv.certification import Certifier, NoBoundError, radius_from_margin
from keras_lipconv.certification.answers import TaskName, agree
from keras_lipconv.data import Split
from keras_lipconv.data.images import units
from keras_lipconv.tasks import refining
from keras_lipconv.tasks.refining import Effort, Refinement
from keras_lipconv.utils import arguments, progress
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.tables import Table, bound_text, percent

NORMS = {"pgd": "L2", "fgsm": "L-infinity"}

_CHUNK = 256
# A constant model has an infinite radius, and any large one tests that as well.
LARGEST_RADIUS = 1e6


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
        refinement: Whether, and for how long, to refine the radii that the attack leaves undecided.
    """

    name: str = "pgd"
    epsilons: dict[str, float] = dataclasses.field(default_factory=dict)
    count: int = 1000
    steps: int = 30
    restarts: int = 3
    seed: int = 0
    claimed_bound: float | None = None
    threshold: float | None = None
    refinement: Refinement = refining.GLOBAL

    def __post_init__(self) -> None:
        arguments.choice("attack", self.name, NORMS)
        if self.refinement.box is not None:
            raise ValueError("An audit leaves the range of the inputs, so it takes no `box`.")
        if self.claimed_bound is not None and self.refinement.is_asked_for:
            raise ValueError(
                "The radii of `claimed_bound` are not refined. Leave out `method` and "
                "`refine_seconds`."
            )

    def require_computed_bound(self, task: str) -> None:
        """Raise if a bound is claimed, which gives radii for classes alone."""
        if self.claimed_bound is not None:
            raise arguments.invalid("claimed_bound", f"left out for {task}", self.claimed_bound)

    def require_plain(self, task: str) -> None:
        """Raise unless it is PGD on the computed certificates."""
        self.require_computed_bound(task)
        if self.name != "pgd":
            raise arguments.invalid("attack", f"'pgd' for {task}", self.name)


@dataclasses.dataclass(frozen=True)
class Figure:
    """What an attack goes for.

    Attributes:
        key: Its name in `attack.json`.
        title: Its name for a reader.
        text: Formats a value.
        audited: What the audit counts.
    """

    key: str = "accuracy"
    title: str = "accuracy"
    text: Callable[[float], str] = percent
    audited: str = "radii"

    @property
    def is_share(self) -> bool:
        """Whether it runs from 0 to 1, and an attack lowers it."""
        return self.text is percent


@dataclasses.dataclass(frozen=True)
class Robustness:
    """What an attack found.

    Attributes:
        attack: `"pgd"` or `"fgsm"`.
        count: The number of samples.
        accuracy: Clean accuracy.
        epsilons: The radii, by their names.
        attacked: By radius, the fraction that stayed correct under every attack up to it.
        certified: By radius, the fraction that is certified globally. Empty without a bound.
        lipschitz_bound: The computed or claimed bound, if there is one.
        refusal: Why there is none.
        audited: How many samples have a radius above 0, each of which was attacked inside it.
        broken: The names of the samples whose prediction changed inside their radius,
            which is the local one where that was refined.
        kind: Whether the radii are `"certified"`, or only `"claimed"`.
        of_pixels: Whether the radii are for pixels in [0, 1], and not in the data's own units.
        local: By radius, the fraction that is certified after refining. Empty if that was off.
        effort: How much was refined.
        figure: What `accuracy`, `attacked` and `certified` hold, if it is not an accuracy.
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
    local: dict[str, float] = dataclasses.field(default_factory=dict)
    effort: Effort | None = None
    figure: Figure = dataclasses.field(default_factory=Figure)

    @property
    def norm(self) -> str:
        """The name of the norm that the radii are in."""
        return NORMS[self.attack]

    def as_json(self) -> Config:
        """Return the content of `attack.json`."""
        content = dataclasses.asdict(self)
        del content["local"], content["effort"], content["figure"]
        content[self.figure.key] = content.pop("accuracy")
        if self.effort:
            content["local"] = {"certified": self.local, **self.effort.counts()}
        return content

    def __str__(self) -> str:
        columns = {self.kind: self.certified}
        if self.local:
            columns["certified, local"] = self.local
        columns["attacked"] = self.attacked
        rows = []
        for name in self.epsilons:
            figures = [*(column.get(name) for column in columns.values()), self.accuracy]
            rows.append(
                [name, *("-" if each is None else self.figure.text(each) for each in figures)]
            )
        clean = "clean" if self.figure.key == "accuracy" else f"clean {self.figure.title}"
        table = Table([f"{self.norm} radius", *columns, clean], rows)
        return "\n".join([str(table), "", *self._remarks()])

    def _remarks(self) -> list[str]:
        if self.lipschitz_bound is None:
            return [f"Nothing is certified. {progress.printable(str(self.refusal))}"]
        audited = f"{self.audited:,} {self.kind} {self.figure.audited}"
        remarks = [f"Audit: {len(self.broken)} of {audited} were broken."]
        if self.effort:
            remarks.append(self.effort.remark("sample"))
        if not any((self.local or self.certified).values()):
            bound = bound_text(self.lipschitz_bound)
            remarks.append(
                f"This model has no useful bound at these radii: its Lipschitz bound is {bound}."
            )
        return remarks


def measure_robustness(
    model: keras.Model,
    split: Split,
    attack: Attack,
    show_progress: bool = False,
    task: TaskName = "classification",
) -> Robustness:
    """Attack every sample at each radius, and again inside its own certified radius.

    In between, the samples that are neither certified nor broken at a radius are refined. The
    attacks change the model's input. The certified figures hold for the files as well.
    """
    attacker, claim = _attacker_and_claim(model, split, attack, task)
    epsilons = dict(sorted(attack.epsilons.items(), key=lambda item: item[1]))
    goals = np.array(list(epsilons.values()))
    chunks = np.split(np.arange(len(split)), range(_CHUNK, len(split), _CHUNK))
    input_scale, file_scale = _l2_per_unit(split, attack)

    tally = _Tally(attacker, attack, split)
    with progress.bar("Attacking", len(split), show_progress) as bar:
        for positions in chunks:
            tally.attack_at(goals, positions)
            bar.update(len(positions))

    def certified_by(radii: np.ndarray) -> dict[str, float]:
        file_radii = units.source_radii(radii, split.stretches) / file_scale
        return _shares(epsilons, tally.correct[:, None] & (file_radii[:, None] > goals))

    radii = claim.radii
    effort = None
    if claim.certifier and attack.refinement.is_on:
        radii, effort = _refined(
            claim.certifier, radii, split, file_scale * goals, tally.stood, attack, show_progress
        )

    audited = radii / input_scale
    with progress.bar("Auditing", len(split), show_progress) as bar:
        for positions in chunks:
            tally.audit(audited[positions], positions)
            bar.update(len(positions))

    broken = np.flatnonzero(tally.nearest < audited)
    return Robustness(
        attack=attack.name,
        count=len(split),
        accuracy=float(tally.correct.mean()),
        epsilons=epsilons,
        attacked=_shares(epsilons, tally.stood),
        certified=certified_by(claim.radii) if claim.refusal is None else {},
        lipschitz_bound=claim.bound,
        refusal=claim.refusal,
        audited=int(np.sum(audited > 0)),
        broken=[split.name(position) for position in broken.tolist()],
        kind="certified" if attack.claimed_bound is None else "claimed",
        of_pixels=tally.has_pixels,
        local=certified_by(radii) if effort else {},
        effort=effort,
    )


def _shares(epsilons: dict[str, float], flags: np.ndarray) -> dict[str, float]:
    """Return, by radius, the share of the samples whose flag is set in its column."""
    return dict(zip(epsilons, flags.mean(0).tolist(), strict=True))


def _refined(
    certifier: Certifier,
    radii: np.ndarray,
    split: Split,
    file_goals: np.ndarray,
    stood: np.ndarray,
    attack: Attack,
    show_progress: bool,
) -> tuple[np.ndarray, Effort]:
    """Refine L2 radii around the model's inputs, for the goals at which each sample `stood`."""

    def search(positions: np.ndarray, enough: np.ndarray) -> np.ndarray:
        return certifier.up_to(enough, split.images(positions), split.targets(positions)).radii

    stretches = split.stretches
    goals = np.stack([units.input_radii(goal, stretches) for goal in file_goals], 1)
    open_goals = np.where(stood, goals, -1)
    return refining.refine(search, radii, open_goals, attack.refinement.limit, show_progress)


@dataclasses.dataclass(frozen=True)
class _Claim:
    """The L2 radius of each prediction, right or wrong, with its bound or why there is none."""

    radii: np.ndarray
    bound: float | None
    refusal: str | None = None
    certifier: Certifier | None = None


def _attacker_and_claim(
    model: keras.Model, split: Split, attack: Attack, task: TaskName
) -> tuple[Attacker, _Claim]:
    shape = split.image_shape

    def attacker_of(frozen: keras.Model | None) -> Attacker:
        threshold = attack.threshold
        return Attacker(model, shape, threshold=threshold, task=task, _frozen=frozen)

    if attack.claimed_bound is not None:
        attacker = attacker_of(None)
        radii = _claimed_radii(attacker, split, attack.claimed_bound)
        return attacker, _Claim(radii, attack.claimed_bound)
    certifier = attack.refinement.certifier(model, attack.threshold, task)
    try:
        certificate = certifier.up_to(-1, (x for x, _ in split.batches()))
    except NoBoundError as error:
        return attacker_of(None), _Claim(np.zeros(len(split)), None, str(error))
    claim = _Claim(certificate.radii, certificate.lipschitz_bound, certifier=certifier)
    return attacker_of(certifier.inference_model(shape)), claim


def _claimed_radii(attacker: Attacker, split: Split, bound: float) -> np.ndarray:
    top = np.concatenate([np.sort(attacker.logits(x), 1)[:, -2:] for x, _ in split.batches()])
    order = 1 if attacker.model.output_shape[-1] == 1 else 2
    return radius_from_margin(top[:, 1] - top[:, 0], bound, order)


def _l2_per_unit(split: Split, attack: Attack) -> tuple[float, float]:
    """Return the L2 radius that covers 1 in the attack's norm: of an input, and of a file."""
    if attack.name == "pgd":
        return 1.0, 1.0
    size = math.prod(split.image_shape)
    return math.sqrt(size), math.sqrt(units.source_size(size, split.stretches))


class _Tally:
    """Runs the attacks on a split, a chunk at a time, and keeps what they achieve.

    Attributes:
        correct: Whether each sample is classified correctly.
        stood: For each sample and rising radius, whether it stayed so under every attack up to it.
        nearest: For each sample, the least change that any attack found to alter its prediction.
    """

    def __init__(self, attacker: Attacker, attack: Attack, split: Split):
        self._attacker = attacker
        self._attack = attack
        self._split = split
        self.has_pixels = len(split.image_shape) == 3
        self.correct = np.zeros(len(split), bool)
        self.stood = np.zeros((len(split), len(attack.epsilons)), bool)
        self.nearest = np.full(len(split), np.inf)

    def attack_at(self, epsilons: np.ndarray, positions: np.ndarray) -> None:
        """Attack at each of these rising radii the samples that are still correct."""
        predictions = self._attacker.predict(self._split.images(positions))
        true = np.maximum(self._split.targets(positions), 0)  # A label that is off may be -1.
        self.correct[positions] = agree(predictions, true.reshape(predictions.shape))
        standing = positions[self.correct[positions]]
        for column, epsilon in enumerate(epsilons):
            if len(standing):
                standing = standing[~self._flips(standing, epsilon, clips=self.has_pixels)]
            self.stood[standing, column] = True

    def audit(self, radii: np.ndarray, positions: np.ndarray) -> None:
        """Attack each sample just inside its radius, which holds outside the pixel range too."""
        has_radius = radii > 0
        if has_radius.any():
            inside = np.minimum(radii[has_radius], LARGEST_RADIUS) * (1 - 1e-5)
            self._flips(positions[has_radius], inside, clips=False)

    def _flips(self, positions: np.ndarray, radius: float | np.ndarray, clips: bool) -> np.ndarray:
        """Return which predictions the attack changes, and note how large those changes are."""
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
        flipped = ~agree(attacker.predict(found), before)
        changes = (found.astype("float64") - x).reshape(len(x), -1)
        sizes = np.where(flipped, np.linalg.norm(changes, order, axis=1), np.inf)
        self.nearest[positions] = np.fmin(self.nearest[positions], sizes)
        return flipped
