"""Attack a saved model, and try to break its certificates."""

import argparse
import sys

from keras_lipconv import files
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup

BROKEN_STATUS = 3
_EPSILONS = {"pgd": "36/255,72/255,108/255", "fgsm": "1/255,2/255,4/255,8/255,16/255"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_model_file(parser)
    shared.add_data(parser, training=False)
    shared.add_output(
        parser, "a folder for attack.json and the curve, attack.png (default: only print)"
    )
    parser.add_argument(
        "--attack",
        choices=tuple(_EPSILONS),
        default="pgd",
        help="L2 PGD, or L-infinity FGSM (default: pgd)",
    )
    shared.add_epsilons(parser, f"{_EPSILONS['pgd']}, or 1/255 to 16/255 for fgsm")
    parser.add_argument(
        "--count",
        type=shared.count,
        default=1000,
        metavar="N",
        help="test images to draw (default: 1000)",
    )
    parser.add_argument(
        "--steps", type=shared.count, default=30, metavar="N", help="of each PGD run (default: 30)"
    )
    parser.add_argument(
        "--restarts",
        type=shared.count,
        default=3,
        metavar="N",
        help="PGD runs per image (default: 3)",
    )
    parser.add_argument(
        "--claimed-bound",
        type=shared.positive,
        metavar="L",
        help="audit the radii margin / (sqrt(2) L) in place of the computed ones",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="seed of the draw and the restarts (default: 0)",
    )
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
    result = measure_robustness(
        model,
        split,
        flags.attack,
        flags.epsilons or shared.named_radii(_EPSILONS[flags.attack]),
        claimed_bound=flags.claimed_bound,
        show_progress=startup.on_terminal(),
        threshold=flags.threshold,
        steps=flags.steps,
        restarts=flags.restarts,
        seed=flags.seed,
    )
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
