"""Run one experiment. Repeat a command to resume it; finished runs are not trained again."""

import argparse
import dataclasses
import sys
import warnings
from pathlib import Path

from benchmarks.experiments import page
from benchmarks.experiments.lab import Lab
from keras_lipconv.cli import values
from keras_lipconv.training.config import CHOICES
from keras_lipconv.training.distribution import start_runtime

_SIZES = ("epochs", "seeds", "width", "images", "depths", "precision")


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of the command line."""
    parser = argparse.ArgumentParser("python -m benchmarks.experiments", description=__doc__)
    parser.add_argument("experiment", choices=page.NAMES)
    parser.add_argument("--preset", default="small", help="paper, small, ... (default: small)")
    parser.add_argument("--data", help="as in `keras-lipconv train` (default: the preset's)")
    parser.add_argument("--data-name", help="what the results call the data (default: --data)")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/experiments"), help="where the runs are kept"
    )
    parser.add_argument("--results", type=Path, help="default: results/ in --out")
    size = parser.add_argument_group("size, in place of the preset's")
    for name in _SIZES[:4]:
        size.add_argument(f"--{name}", type=values.count, metavar="N")
    size.add_argument("--depths", type=values.listed(values.count), metavar="N,N,...")
    size.add_argument("--precision", choices=CHOICES["precision"])
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    flags = parser.parse_args(argv)
    module = page.experiment(flags.experiment)
    if flags.preset not in module.PRESETS:
        parser.error(f"--preset must be one of {', '.join(module.PRESETS)}, not {flags.preset!r}")
    given = {name: value for name in _SIZES if (value := getattr(flags, name))}
    preset = dataclasses.replace(module.PRESETS[flags.preset], **given)
    if (source := flags.data or preset.data) is None:
        parser.error(f"the {flags.preset} preset needs --data")
    warnings.filterwarnings("ignore", ".*not 1-Lipschitz")
    lab = Lab(source, flags.out, preset.images)
    results = module.measure(lab, preset)
    about = {
        "preset": flags.preset,
        "data": (flags.data_name or Path(source).name) if lab.loaded else preset.data,
        "images": len(lab.data.train) if lab.loaded else None,
    }
    folder = flags.results or flags.out / "results"
    print(page.save(folder, flags.experiment, preset, about, results))
    print(f"Wrote the JSON, the plot and index.md in {folder}.")


if __name__ == "__main__":
    try:
        start_runtime(strategy="none")
        main()
    except KeyboardInterrupt:
        print("\nInterrupted. Repeat the command to resume.", file=sys.stderr)
        sys.exit(130)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
