"""Attack a saved model, and try to break its certificates."""

import argparse
import sys

from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup, values
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.tasks.robustness import NORMS, Attack
from keras_lipconv.utils.progress import printable
from keras_lipconv.workflows.audit import audit

BROKEN_STATUS = 3
# The flags that are fields of `Attack`, under the same names.
_OF_ATTACK = ("count", "steps", "restarts", "seed", "claimed_bound", "threshold")


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_model_file(parser)
    shared.add_data(parser, training=False)
    shared.add_output(parser, "a folder for attack.json and its curve (default: only print)")
    shared.add(parser, "--attack", NORMS, "L2 PGD, or L-infinity FGSM", "pgd")
    shared.add_epsilons(parser, "as in `certify`, or for fgsm on images 1/255 to 16/255")
    shared.add_refinement(parser)
    shared.add(parser, "--count N", values.count, "test images to draw", 1000)
    shared.add(parser, "--steps N", values.count, "of each PGD run", 30)
    shared.add(parser, "--restarts N", values.count, "PGD runs per image", 3)
    meaning = "audit the radii margin / (sqrt(2) L) in place of the computed ones"
    shared.add(parser, "--claimed-bound L", values.positive, meaning)
    shared.add(parser, "--seed N", int, "seed of the draw and the restarts", 0)
    shared.add_task(parser)
    shared.add_threshold(parser)
    shared.add_device(parser)


def run(flags: argparse.Namespace) -> int:
    """Do what the flags ask. The status is `BROKEN_STATUS` if an attack got inside a radius."""
    startup.start_backend(flags)
    settings = {name: getattr(flags, name) for name in _OF_ATTACK}
    refinement = Refinement(flags.method, flags.refine_seconds)
    attack = Attack(flags.attack, flags.epsilons or {}, refinement=refinement, **settings)
    used = ("attack", "epsilons", "method", "refine_seconds", *_OF_ATTACK)
    result = audit(attack=attack, **startup.options(flags, *used))
    print(f"\n{result}")
    if flags.out:
        print(f"Wrote attack.json and attack.png in {flags.out}.")
    if not result.broken:
        return 0
    first = printable(result.broken[0])
    finding = f"{len(result.broken)} {result.kind} radii are false"
    print(f"error: {finding}, among them that of sample {first}.", file=sys.stderr)
    return BROKEN_STATUS
