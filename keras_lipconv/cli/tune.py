"""Search over k, t and rank with KerasTuner, and keep the best model."""

import argparse
import sys
from pathlib import Path
from typing import Any

from keras_lipconv import arguments
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.training.config import CHOICES, TrainConfig, check_values

DEFAULT_EPOCHS = 5
_SPACES = {
    "lipconvnet": ("k", "k_per", "t", "rank_ratio", "mode", "offset", "learning_rate"),
    "resnet": ("variant", "rank_ratio", "learning_rate"),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_output(
        parser, "the search's folder; a search in it goes on (default: one under runs/)"
    )
    shared.add_epsilons(parser)
    parser.add_argument(
        "--trials",
        type=shared.count,
        default=12,
        metavar="N",
        help="in all; a larger number continues a search (default: 12)",
    )
    parser.add_argument(
        "--tuner",
        choices=("random", "hyperband", "bayesian", "grid"),
        default="random",
        help="default: random",
    )
    _, _, hardware = shared.add_training(
        parser, f"{DEFAULT_EPOCHS} per trial; Hyperband's most", 0.1
    )
    hardware.add_argument(
        "--workers",
        type=shared.count,
        metavar="N",
        help="run trials in N local processes, one per GPU in turn",
    )
    space = parser.add_argument_group(
        "search space", "Lists with commas. One value fixes a hyperparameter."
    )
    space.add_argument(
        "--k", type=shared.listed(shared.count), metavar="LIST", help="default: 1,2,3,5,9"
    )
    space.add_argument(
        "--k-per",
        choices=("stage", "layer", "model"),
        help="what has a k of its own (default: stage)",
    )
    space.add_argument(
        "--t", type=shared.listed(shared.count, "auto"), metavar="LIST", help="default: auto,5,9"
    )
    space.add_argument(
        "--rank-ratio",
        type=shared.listed(shared.ratio, "none"),
        metavar="LIST",
        help="default: none,0.5,1 (none: no PSD layers), or 1,0.5,0.25 for a resnet",
    )
    space.add_argument(
        "--mode",
        type=shared.listed(shared.one_of(CHOICES["mode"])),
        metavar="LIST",
        help="default: orthogonal,compact",
    )
    space.add_argument(
        "--offset",
        type=shared.listed(shared.radius),
        metavar="LIST",
        help="default: 72/255,36/255,108/255",
    )
    space.add_argument(
        "--variant",
        type=shared.listed(shared.one_of(CHOICES["variant"])),
        metavar="LIST",
        help="of a resnet (default: psd,linear_psd)",
    )
    space.add_argument(
        "--learning-rate",
        type=shared.listed(shared.positive),
        metavar="LIST",
        help="default: 0.003,0.001,0.01, or 0.1,0.03,0.01 for a resnet",
    )


def _space(flags: argparse.Namespace, config: TrainConfig) -> dict[str, Any]:
    family, _ = config.architecture
    if family not in _SPACES:
        raise arguments.invalid("model", "a lipconvnet or a resnet for `tune`", config.model)
    names = {name for names in _SPACES.values() for name in names}
    space = {name: getattr(flags, name) for name in sorted(names) if getattr(flags, name)}
    for name in space.keys() - _SPACES[family]:
        raise arguments.invalid(name, f"left out for {config.model}", space[name])
    for name in space.keys() - {"k_per"}:
        check_values(config.model, name, space[name])
    return space


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    config = TrainConfig(
        **{**shared.shared_settings(flags), "epochs": flags.epochs or DEFAULT_EPOCHS}
    )
    space = _space(flags, config)
    runtime = startup.start_backend(flags)

    from keras_lipconv import data as sources
    from keras_lipconv.reports import page, tables
    from keras_lipconv.training.evaluation import EPSILONS, evaluate
    from keras_lipconv.training.run_folder import RunFolder
    from keras_lipconv.tuning import leaderboard, tuners, workers
    from keras_lipconv.tuning.search import Search

    workers.exit_with_local_chief()
    data = sources.load(
        flags.data,
        image_size=flags.image_size,
        validation=flags.validation,
        pixel_max=flags.pixel_max,
    )
    startup.announce(data)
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
        outcome = search.run(
            folder,
            flags.trials,
            on_result=report,
            local_workers=flags.workers or 0,
            worker_command=[
                sys.executable,
                "-m",
                "keras_lipconv",
                *flags.argv,
                "--out",
                str(folder.path),
            ],
            verbose=int(startup.on_terminal()),
        )
        results, winner = outcome.results, outcome.results[0]
        print(
            "\nValidation accuracy, certified at "
            f"{scored_at}:\n{tables.leaderboard_table(results[:20])}"
        )
        print(f"\nThe winner, trial {winner.trial_id}:", flush=True)
        evaluation = evaluate(outcome.model, data, epsilons, startup.on_terminal())
        page.write_results(
            folder.path,
            evaluation,
            f"Search over {config.model} on {name}",
            history=outcome.history,
            settings=outcome.settings,
            search=page.write_search(folder.path, results, leaderboard.pareto_front(results)),
            extra_metrics={
                "search": {
                    "trials": len(results),
                    "winner": winner.trial_id,
                    "score": winner.score,
                    "config": outcome.settings,
                }
            },
        )
    print(f"{tables.accuracy_table(evaluation)}\n", *tables.bound_remarks(evaluation), sep="\n")
    print(f"Wrote model.keras, metrics.json, leaderboard.csv and report.html in {folder.path}.")
