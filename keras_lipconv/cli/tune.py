"""Search over k, t and rank with KerasTuner, and keep the best model."""

import argparse
import sys
from pathlib import Path
from typing import Any

from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.models import catalogue
from keras_lipconv.training.config import TrainConfig, check_values

DEFAULT_EPOCHS = 5


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    meaning = "the search's folder; a search in it goes on (default: one under runs/)"
    shared.add_output(parser, meaning)
    shared.add_epsilons(parser)
    shared.add(parser, "--trials N", shared.count, "in all; a larger number continues a search", 12)
    shared.add(
        parser, "--tuner", ("random", "hyperband", "bayesian", "grid"), "the method", "random"
    )
    _, _, hardware = shared.add_training(parser, f"{DEFAULT_EPOCHS} a trial; Hyperband's most", 0.1)
    shared.add(hardware, "--workers N", shared.count, "local processes, one per GPU in turn")
    meaning = "Lists with commas; one value fixes it. `keras-lipconv models` shows the defaults."
    space = parser.add_argument_group("search space", meaning)
    shared.add_options(space, searched=True)
    shared.add(space, "--k-per", ("stage", "layer", "model"), "what has a k of its own", "stage")
    shared.add_train_radius(space, shared.listed(shared.radius), "R,...", "the radius to train for")
    shared.add(
        space, "--learning-rate X,...", shared.listed(shared.positive), "the schedule's peak"
    )


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    space = {name: getattr(flags, name) for name in ("learning_rate", *catalogue.all_options())}
    space = {name: v for name, v in {**space, "offset": flags.train_radius}.items() if v}
    fixed = {
        name: space.pop(name)[0] for name in ("width", "head") if len(space.get(name, ())) == 1
    }
    config = TrainConfig.of(
        **shared.shared_settings(flags) | {"epochs": flags.epochs or DEFAULT_EPOCHS}, **fixed
    )
    for name, values in space.items():
        check_values(config.model, name, values)
    space["k_per"] = flags.k_per
    runtime = startup.start_backend(flags)

    from keras_lipconv.reports import page, tables
    from keras_lipconv.training.evaluation import EPSILONS, evaluate
    from keras_lipconv.training.run_folder import RunFolder
    from keras_lipconv.tuning import leaderboard, tuners, workers
    from keras_lipconv.tuning.search import Search

    workers.exit_with_local_chief()
    data = startup.training_data(flags)
    name, epsilons = startup.data_name(flags.data), flags.epsilons or EPSILONS
    scored_at, epsilon = next(iter(epsilons.items()))
    search = Search(config, data, space, flags.tuner, epsilon, runtime.xla)
    folder = (
        RunFolder(flags.out)
        if flags.out
        else RunFolder.under(
            Path("runs"), f"{name}-{config.model}-search", search.settings, reuse_finished=True
        )
    )
    if tuners.is_worker():
        search.work(folder)
        return

    def report(result: leaderboard.TrialResult, done: int) -> None:
        values = " ".join(
            f"{key}={tables.value_text(key, value)}" for key, value in result.values.items()
        )
        clean, certified = map(tables.percent, (result.accuracy, result.certified_accuracy))
        outcome = (
            f"failed. {result.failure}"
            if result.failure
            else f"{clean} clean, {certified} certified"
        )
        print(f"[{done}/{flags.trials}] trial {result.trial_id}: {outcome}  ({values})", flush=True)

    print(f"Searching {flags.trials} trials of {config.model} in {folder.path}.", flush=True)
    with folder.lock():
        folder.start(search.settings, {"command": flags.argv}, flags.overwrite, reuse_finished=True)
        command = [sys.executable, "-m", "keras_lipconv", *flags.argv, "--out", str(folder.path)]
        local: Any = {"local_workers": flags.workers or 0, "worker_command": command}
        outcome = search.run(
            folder, flags.trials, on_result=report, verbose=int(startup.on_terminal()), **local
        )
        results, winner = outcome.results, outcome.results[0]
        print(
            "\nValidation accuracy, certified at "
            f"{scored_at}:\n{tables.leaderboard_table(results[:20])}"
        )
        print(f"\nThe winner, trial {winner.trial_id}:", flush=True)
        evaluation = evaluate(outcome.model, data, epsilons, startup.on_terminal())
        summary = {"trials": len(results), "winner": winner.trial_id, "score": winner.score}
        page.write_results(
            folder.path,
            evaluation,
            f"Search over {config.model} on {name}",
            history=outcome.history,
            settings=outcome.settings,
            search=page.write_search(folder.path, results, leaderboard.pareto_front(results)),
            extra_metrics={"search": {**summary, "config": outcome.settings}},
        )
    print(f"{tables.accuracy_table(evaluation)}\n", *tables.bound_remarks(evaluation), sep="\n")
    print(f"Wrote model.keras, metrics.json, leaderboard.csv and report.html in {folder.path}.")
