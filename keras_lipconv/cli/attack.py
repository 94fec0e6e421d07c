"""Attack a saved model, and try to break its certificates."""

import argparse
import sys

from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.utils import files

BROKEN_STATUS = 3
_EPSILONS = {"pgd": "36/255,72/255,108/255", "fgsm": "1/255,2/255,4/255,8/255,16/255"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_model_file(parser)
    shared.add_data(parser, training=False)
    shared.add_output(parser, "a folder for attack.json and its curve (default: only print)")
    shared.add(parser, "--attack", tuple(_EPSILONS), "L2 PGD, or L-infinity FGSM", "pgd")
    shared.add_epsilons(parser, f"{_EPSILONS['pgd']}, or 1/255 to 16/255 for fgsm")
    shared.add(parser, "--count N", shared.count, "test images to draw", 1000)
    shared.add(parser, "--steps N", shared.count, "of each PGD run", 30)
    shared.add(parser, "--restarts N", shared.count, "PGD runs per image", 3)
    meaning = "audit the radii margin / (sqrt(2) L) in place of the computed ones"
    shared.add(parser, "--claimed-bound L", shared.positive, meaning)
    shared.add(parser, "--seed N", int, "seed of the draw and the restarts", 0)
    shared.add_threshold(parser)
    shared.add_device(parser)


def run(flags: argparse.Namespace) -> int:
    """Do what the flags ask. The status is `BROKEN_STATUS` if an attack got inside a radius."""
    startup.require_model_file(flags.model)
    startup.refuse_to_replace(flags, "attack.json", "attack.png")
    startup.start_backend(flags)

    from keras_lipconv.reports import plots, tables
    from keras_lipconv.training.robustness import measure_robustness

    model, data = startup.load_model_and_data(flags)
    split = data.test.sample(flags.count, flags.seed)
    norm = "L2" if flags.attack == "pgd" else "L-infinity"
    print(f"Attacking {len(split):,} test images with {norm} {flags.attack.upper()}.", flush=True)
    names = ("claimed_bound", "threshold", "steps", "restarts", "seed")
    options = {name: getattr(flags, name) for name in names}
    options["show_progress"] = startup.on_terminal()
    epsilons = flags.epsilons or shared.named_radii(_EPSILONS[flags.attack])
    result = measure_robustness(model, split, flags.attack, epsilons, **options)
    kind = "claimed" if flags.claimed_bound else "certified"
    print(
        f"\n{tables.attack_table(result, norm, kind)}\n",
        *tables.attack_remarks(result, kind),
        sep="\n",
    )
    if flags.out:
        files.write_bytes(flags.out / "attack.png", plots.attack_curve(result, norm, kind))
        files.write_json(flags.out / "attack.json", result.as_json())
        print(f"Wrote attack.json and attack.png in {flags.out}.")
    if result.broken:
        first = tables.printable(result.broken[0])
        print(
            f"error: {len(result.broken)} {kind} radii are false, among them that of "
            f"image {first}.",
            file=sys.stderr,
        )
    return BROKEN_STATUS if result.broken else 0
