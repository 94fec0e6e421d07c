"""Local radii for just the samples that are undecided at a reported radius, within a time limit."""

import dataclasses
import math
import numbers
import time
from collections.abc import Callable, Mapping
from typing import TypeAlias

import keras
import numpy as np

from keras_lipconv.attacks import Attacker
from keras_lipconv.certification import Certificate, Certifier, box
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.certificates import sharing
from keras_lipconv.certification.methods import method_named
from keras_lipconv.data import Split
from keras_lipconv.data.images import units
from keras_lipconv.tasks import findings
from keras_lipconv.tasks.probing import Probe, Reader, probe
from keras_lipconv.utils import arguments, progress
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.messages import worded

DEFAULT_METHOD = "local"
DEFAULT_SECONDS = 360.0
# After training, the limit is this share of its time, but no less than the floor.
FITTING_SHARE = 0.2
FLOOR_SECONDS = 3.0
# The attack on what is still undecided gets this share of the limit on top.
ATTACK_SHARE = 0.25

# A chunk cannot be stopped, so the first is small, and shows how many more there is time for.
_LEAST_CHUNK = 8
_MOST_CHUNK = 64

# Takes positions, and for each a radius that is enough. Returns their radii.
Search: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Refinement:
    """The arguments `method`, `refine_seconds` and `box`, with `None` for those left out.

    Attributes:
        default_seconds: The limit if the user sets none.
    """

    method: str | None = None
    seconds: float | None = None
    box: tuple[float, float] | None = None
    default_seconds: float = DEFAULT_SECONDS

    def __post_init__(self) -> None:
        if not self.is_on and self.seconds is not None:
            raise ValueError('`refine_seconds` needs `method="local"`.')
        if not self.is_on and self.box is not None:
            raise ValueError('`box` needs `method="local"`.')
        is_time = isinstance(self.seconds, numbers.Real) and self.seconds > 0
        if self.seconds is not None and not is_time:
            raise arguments.invalid("refine_seconds", "above 0, or inf for no limit", self.seconds)
        if self.box is not None:
            box.two_numbers(self.box, "labelled data")

    @property
    def chosen_method(self) -> str:
        """The method to certify with, for a task that has them all."""
        return DEFAULT_METHOD if self.method is None else self.method

    @property
    def is_on(self) -> bool:
        """Whether that method refines its radii."""
        return method_named(self.chosen_method).refines()

    @property
    def is_asked_for(self) -> bool:
        """Whether the user said anything that the global method cannot do."""
        has_options = self.seconds is not None or self.box is not None
        return has_options or self.method not in (None, "global")

    def certifier(self, model: keras.Model, threshold: float | None, task: TaskName) -> Certifier:
        """Return the one certifier from which the global and the local figures both come."""
        return sharing.certifier(model, threshold, task, self.chosen_method, self.box)

    def after_fitting(self, seconds: float) -> "Refinement":
        """Return it with the default limit for a model that took so long to train."""
        share = max(FITTING_SHARE * seconds, FLOOR_SECONDS)
        return dataclasses.replace(self, default_seconds=share)

    @property
    def limit(self) -> float:
        """The seconds after which no more samples are begun."""
        return self.default_seconds if self.seconds is None else self.seconds


GLOBAL = Refinement("global")


@dataclasses.dataclass(frozen=True)
class Effort:
    """How much was refined.

    Attributes:
        undecided: How many samples were undecided at some reported radius.
        refined: How many of those there was time for.
        seconds: The time limit, which may be infinite.
    """

    undecided: int
    refined: int
    seconds: float

    def counts(self) -> Config:
        """Return its part of a JSON file."""
        return {"undecided": self.undecided, "refined": self.refined}

    def remark(self, noun: str) -> str:
        """Say how many samples were refined, and whether time ran out."""
        if not self.undecided:
            return f"Local radii: no {noun} was left undecided by its global radius."
        if self.refined == self.undecided:
            return f"Local radii: refined all {self.undecided:,} undecided {noun}(s)."
        return worded(
            f"Local radii: refined {self.refined:,} of {self.undecided:,} undecided {noun}s, and "
            f"then the limit of {self.seconds:.3g} s ran out. `refine_seconds` sets it."
        )


def refine(
    search: Search, radii: np.ndarray, goals: np.ndarray, seconds: float, show_progress: bool
) -> tuple[np.ndarray, Effort]:
    """Search for larger radii, first for the samples that are nearest to their next goal.

    Args:
        search: Does the work.
        radii: Each sample's global radius.
        goals: Of shape (samples, reported radii): what each radius must exceed to count there, or
            a negative number where it cannot, as for a wrong prediction.
        seconds: After this time, no more samples are begun.
        show_progress: Whether to show a bar.
    """
    is_undecided = radii[:, None] <= goals
    positions = np.flatnonzero(is_undecided.any(1))
    next_goals = np.where(is_undecided, goals, np.inf).min(1)[positions]
    nearness = radii[positions] / np.maximum(next_goals, np.finfo("float64").tiny)
    queue = positions[np.argsort(-nearness, kind="stable")]
    enough = goals.max(1)

    larger = radii.copy()
    done = 0
    size = _LEAST_CHUNK
    spent = 0.0
    with progress.bar("Refining", 1, show_progress, delay=progress.LONG) as bar:
        while done < len(queue) and spent < seconds:
            chunk = queue[done : done + size]
            start = time.monotonic()
            larger[chunk] = np.fmax(radii[chunk], search(chunk, enough[chunk]))
            took = time.monotonic() - start
            spent += took
            done += len(chunk)
            affordable = (seconds - spent) * len(chunk) / max(took, 1e-9)
            size = int(np.clip(affordable, _LEAST_CHUNK, _MOST_CHUNK))
            bar.update(min(max(done / len(queue), spent / seconds), 1) - bar.n)
    return larger, Effort(len(queue), done, seconds)


@dataclasses.dataclass(frozen=True)
class Refined:
    """The local figures of the test samples.

    Attributes:
        certificate: Its radii were refined only as far as the `epsilons` need.
        epsilons: The reported radii, by their names.
        effort: How much was refined.
        box: The limits within which the radii hold, if there are any.
        attack: What an attack leaves, or `None` if the model takes integers.
    """

    certificate: Certificate
    epsilons: Mapping[str, float]
    effort: Effort
    box: tuple[float, float] | None
    attack: Probe | None = None

    @classmethod
    def of(
        cls,
        found: Certificate,
        search: Search,
        epsilons: Mapping[str, float],
        refinement: Refinement,
        show_progress: bool,
    ) -> "Refined":
        """Refine a global certificate of labelled samples."""
        goals = np.where(found.are_right[:, None], np.array(list(epsilons.values())), -1.0)
        radii, effort = refine(search, found.radii, goals, refinement.limit, show_progress)
        certificate = dataclasses.replace(
            found, radii=radii, method=refinement.chosen_method, box=refinement.box
        )
        return cls(certificate, epsilons, effort, refinement.box)

    def with_attack(
        self,
        model: keras.Model,
        frozen: keras.Model,
        read: Reader,
        threshold: float | None,
        task: TaskName,
        show_progress: bool,
    ) -> "Refined":
        """Add what an attack leaves of the samples that are still undecided."""
        if "float" not in frozen.inputs[0].dtype:
            return self

        def attacker() -> Attacker:
            return Attacker(model, threshold=threshold, task=task, _frozen=frozen)

        seconds = ATTACK_SHARE * self.effort.seconds
        attack = probe(attacker, read, self.certificate, self.epsilons, seconds, show_progress)
        return dataclasses.replace(self, attack=attack)

    @property
    def rows(self) -> dict[str, list[float]]:
        """The figures at each reported radius, by the word that marks their row of a table."""
        rows = {"local": list(self.certified.values())}
        if self.attack is not None:
            rows["attacked (no proof)"] = list(self.attack.accuracy.values())
        return rows

    @property
    def certified(self) -> dict[str, float]:
        """The certified accuracy at each reported radius."""
        accuracy_at = self.certificate.certified_accuracy
        return {name: accuracy_at(epsilon) for name, epsilon in self.epsilons.items()}

    def metrics(self) -> Config:
        """Return its part of `metrics.json`, which cannot hold an infinite limit."""
        limits = None
        if self.box is not None:
            limits = [float(limit) if math.isfinite(limit) else None for limit in self.box]
        return {
            "certified_accuracy": self.certified,
            "attacked_accuracy": self.attack.accuracy if self.attack else None,
            **self.effort.counts(),
            "box": limits,
        }

    def remark(self, noun: str) -> str:
        """Say how many samples were refined, and what the radii cover."""
        remark = self.effort.remark(noun)
        if self.box is not None:
            low, high = self.box
            remark += f" They cover only changed {noun}s with all values in [{low:g}, {high:g}]."
        if self.attack is not None and self.attack.undecided:
            remark += f" {self.attack.remark(noun)}"
        return remark


def search_in(split: Split, certifier: Certifier) -> Search:
    """Return the search for a split's radii, which are in the units of its files."""

    def search(positions: np.ndarray, enough: np.ndarray) -> np.ndarray:
        chunk = split.subset(positions)
        found = certifier.up_to(units.input_radii(enough, chunk.stretches), *chunk.arrays())
        return chunk.in_source_units(found).radii

    return search


def explanation(noun: str) -> str:
    """Return the report's paragraph on the two kinds of figure."""
    return (
        f"A global radius rests on bounds that hold for every {noun}. A local one looks at where "
        f"the {noun} lies, and is never smaller. Both are proved. Only the undecided test {noun}s "
        "get a local radius: those that are right, but not certified at every reported radius. "
        "Figures that are not marked as local are global. The row marked as attacked is no proof: "
        "it is what an attack left, and no certificate can count more."
    )


def curve_section(
    radii: Mapping[str, np.ndarray],
    epsilons: Mapping[str, float],
    test_name: str,
    refined: Refined | None,
) -> findings.Section:
    """Return certified accuracy against the radius: of each split, and locally of the test one."""
    heading = "Certified accuracy against radius"
    if refined is None:
        return findings.Section(heading, [findings.RadiusCurves(radii, epsilons)])
    curves = findings.RadiusCurves(radii, epsilons, {test_name: refined.certificate.radii})
    note = (
        "The local curve is a lower bound on what the method can certify. A radius is refined only "
        "until it passes the largest reported one, and only while there is time."
    )
    return findings.Section(heading, [curves, note])
