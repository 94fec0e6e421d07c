"""Train a model, certify it, and write model.keras, metrics.json and report.html."""

import argparse
import contextlib
from pathlib import Path

from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.training.config import CHOICES, TrainConfig

_OWN = ("conv", "mode", "variant", "rank_ratio", "recipe", "loss", "offset", "learning_rate")


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_output(
        parser, "the run's folder; an unfinished run in it resumes (default: one under runs/)"
    )
    shared.add_epsilons(parser)
    model, training, hardware = shared.add_training(
        parser, "10, or up to 100 on a small data set", 0
    )
    model.add_argument(
        "--conv", choices=CHOICES["conv"], help="of a lipconvnet or a widelipnet (default: cock)"
    )
    model.add_argument(
        "--mode", choices=CHOICES["mode"], help="of the COCK layers (default: orthogonal)"
    )
    model.add_argument(
        "--k",
        type=shared.listed(shared.count, "auto"),
        metavar="K[,K...]",
        help="matrices per COCK layer, 1 to 9: one value, or one per layer",
    )
    model.add_argument(
        "--t",
        type=shared.listed(shared.count, "auto"),
        metavar="T[,T...]",
        help="Newton steps: one value, or one per layer",
    )
    model.add_argument(
        "--variant",
        choices=CHOICES["variant"],
        help="of a resnet, vgg, mobilenet or mlp (default: psd)",
    )
    model.add_argument(
        "--rank-ratio",
        type=shared.ratio,
        metavar="X",
        help="rank of the PSD or UV layers, as a fraction (default: 1)",
    )
    training.add_argument("--recipe", choices=CHOICES["recipe"], help="default: the model's")
    training.add_argument("--loss", choices=CHOICES["loss"], help="default: the recipe's")
    training.add_argument(
        "--offset",
        type=shared.radius,
        metavar="R",
        help="the radius whose margin the loss asks for (default: "
        "72/255; 100/255 in certified_muon and certified_deep; 108/255 for epsilon_margin)",
    )
    training.add_argument(
        "--learning-rate",
        type=shared.positive,
        metavar="X",
        help="the schedule's peak (default: the recipe's)",
    )
    hardware.add_argument(
        "--strategy",
        choices=("auto", "none", "mirrored", "multi_worker"),
        default="auto",
        help="auto follows TF_CONFIG, or mirrors several GPUs",
    )


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    per_layer = {
        name: v[0] if len(v) == 1 else v for name in ("k", "t") if (v := getattr(flags, name))
    }
    config = TrainConfig(
        **shared.shared_settings(flags),
        **per_layer,
        **{name: getattr(flags, name) for name in _OWN},
    )
    runtime = startup.start_backend(flags)

    from keras_lipconv import data as sources
    from keras_lipconv.reports import page, tables
    from keras_lipconv.training import trainer
    from keras_lipconv.training.evaluation import evaluate
    from keras_lipconv.training.run_folder import RunFolder

    if runtime.workers > 1 and flags.out is None:
        raise ValueError("Several workers need an explicit --out.")
    if flags.out and not flags.overwrite:
        RunFolder(flags.out).refuse_if_finished()
    data = sources.load(
        flags.data,
        image_size=flags.image_size,
        validation=flags.validation,
        pixel_max=flags.pixel_max,
    )
    startup.announce(data)
    name, settings = startup.data_name(flags.data), trainer.run_settings(config, data)
    folder = (
        RunFolder(flags.out)
        if flags.out
        else RunFolder.under(Path("runs"), f"{name}-{config.model}", settings)
    )
    print(
        f"Training {config.model} for {settings['epochs']} epoch(s) in {folder.path}.", flush=True
    )
    with folder.lock() if runtime.is_chief else contextlib.nullcontext():
        about = {"command": flags.argv, "class_names": data.class_names}
        model = trainer.train(
            config,
            data,
            folder,
            runtime=runtime,
            overwrite=flags.overwrite,
            about=about,
            verbose=1 if startup.on_terminal() else 2,
        )
        if model is None:
            return
        print("Certifying.", flush=True)
        evaluation = evaluate(model, data, flags.epsilons, startup.on_terminal())
        page.write_results(
            folder.path,
            evaluation,
            f"{config.model} on {name}",
            history=folder.history(),
            settings=settings,
        )
    print(f"\n{tables.accuracy_table(evaluation)}\n", *tables.bound_remarks(evaluation), sep="\n")
    print(f"Wrote model.keras, metrics.json and report.html in {folder.path}.")
