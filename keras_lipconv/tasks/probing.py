"""A short attack on the samples that no radius decides, to show what a proof could still gain."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from keras_lipconv.attacks import Attacker
from keras_lipconv.certification import Certificate
from keras_lipconv.certification.answers import agree
from keras_lipconv.utils import progress

STEPS = 20
_CHUNK = 64

# Takes positions, and returns those samples as the model takes them.
Reader: TypeAlias = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Probe:
    """What the attack left. No certificate can count more.

    Attributes:
        accuracy: By the name of a radius, the share that is right and was not turned within it.
        undecided: How many samples are right, and not certified at some radius.
        attacked: How many of those there was time for. The others count as standing.
    """

    accuracy: dict[str, float]
    undecided: int
    attacked: int

    def remark(self, noun: str) -> str:
        """Say what the attack was."""
        tried = f"{self.attacked:,} of the {self.undecided:,}"
        if self.attacked == self.undecided:
            tried = f"the {self.undecided:,}"
        return f"Attacked: {STEPS} steps of PGD on {tried} {noun}(s) still undecided."


def probe(
    attacker: Callable[[], Attacker],
    read: Reader,
    certificate: Certificate,
    epsilons: Mapping[str, float],
    seconds: float,
    show_progress: bool,
) -> Probe:
    """Attack each right sample at the radii that it is not certified at, within any box.

    Args:
        attacker: Makes the attacker, which is only done if there is work for it.
        read: Gives the samples.
        certificate: Of labelled samples.
        epsilons: The radii, by their names.
        seconds: After this time, no more samples are begun.
        show_progress: Whether to show a bar.
    """
    right = certificate.are_right
    undecided = np.flatnonzero(right & (certificate.radii <= max(epsilons.values())))
    turned_at = np.full(len(right), np.inf)
    done = 0
    if len(undecided):
        made = attacker()
        start = time.monotonic()
        with progress.bar("Attacking", len(undecided), show_progress, delay=progress.LONG) as bar:
            while done < len(undecided) and time.monotonic() - start < seconds:
                chunk = undecided[done : done + _CHUNK]
                turned_at[chunk] = _turned_at(made, read(chunk), certificate, chunk, epsilons)
                done += len(chunk)
                bar.update(len(chunk))
    accuracy = {name: float(np.mean(right & (turned_at > each))) for name, each in epsilons.items()}
    return Probe(accuracy, len(undecided), done)


def _turned_at(
    attacker: Attacker,
    x: np.ndarray,
    certificate: Certificate,
    positions: np.ndarray,
    epsilons: Mapping[str, float],
) -> np.ndarray:
    """Return the least of the radii at which each of these samples' answers changes."""
    answers = certificate.predictions[positions]
    clip = None
    if certificate.box is not None:
        low, high = np.asarray(certificate.box, "float64")
        # A value at a limit may have been rounded past it.
        clip = (min(float(low), float(x.min())), max(float(high), float(x.max())))
    turned_at = np.full(len(x), np.inf)
    for epsilon in sorted(epsilons.values()):
        rows = np.flatnonzero(np.isinf(turned_at) & (certificate.radii[positions] <= epsilon))
        if len(rows):
            found = attacker.pgd_l2(
                x[rows], answers[rows], epsilon, steps=STEPS, restarts=1, clip=clip
            )
            turned_at[rows[~agree(attacker.predict(found), answers[rows])]] = epsilon
    return turned_at
