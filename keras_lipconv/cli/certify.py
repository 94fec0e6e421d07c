"""Certify a saved model on labelled images."""

import argparse

from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_model_file(parser)
    shared.add_data(parser, training=False)
    shared.add_output(
        parser, "a folder for metrics.json, report.html and radii.csv (default: only print)"
    )
    shared.add_epsilons(parser)
    shared.add_threshold(parser)
    parser.add_argument("--layers", action="store_true", help="also print each layer's bound")
    shared.add_device(parser)


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    startup.require_model_file(flags.model)
    startup.refuse_to_replace(flags, "metrics.json", "report.html", "radii.csv")
    if (
        flags.out
        and (flags.out / "config.json").exists()
        and not (flags.out / "metrics.json").exists()
    ):
        raise ValueError(f"{flags.out} holds an unfinished run. Choose another --out.")
    startup.start_backend(flags)

    from keras_lipconv.reports import page, tables
    from keras_lipconv.training.evaluation import evaluate
    from keras_lipconv.training.run_folder import history_beside

    model, data = startup.load_model_and_data(flags)
    evaluation = evaluate(model, data, flags.epsilons, startup.on_terminal(), flags.threshold)
    if flags.layers:
        print(f"\n{tables.layer_table(evaluation)}")
    print(f"\n{tables.accuracy_table(evaluation)}\n", *tables.bound_remarks(evaluation), sep="\n")
    if flags.out:
        title = f"{model.name} on {startup.data_name(flags.data)}"
        page.write_results(flags.out, evaluation, title, history=history_beside(flags.model))
        print(f"Wrote metrics.json, report.html and radii.csv in {flags.out}.")
