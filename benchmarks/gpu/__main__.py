"""Run the GPU's tests and timings, or with --all also a search and the long runs.

Repeat a command to go on with it. The status is 0 once all that was asked for is done, 1 after an
error, and 3 if a --part has ended and work is left.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu import running
from benchmarks.gpu.jobs import DATA_SETS, GROUPS, MEASURING, Job, Listing
from benchmarks.gpu.page import Page

WORK_IS_LEFT = 3
PART_MINUTES = 7.5
DOCS_PAGE = running.ROOT / "docs/results/gpu.md"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--all", action="store_true", help="run the whole list")
    add("--only", nargs="+", choices=GROUPS, default=GROUPS[:1], help="run these groups of it")
    for key, title in DATA_SETS.items():
        add(_flag(key), metavar="DATA", help=f"{title}, as `train --data` takes it")
    add("--out", type=Path, default=Path("runs/gpu"), help="the folder (default: runs/gpu)")
    add("--part", action="store_true", help=f"stop after {PART_MINUTES} minutes")
    add("--minutes", type=float, help="stop after so many instead")
    add("--list", action="store_true", help="only print the commands that are left")
    add("--smoke", action="store_true", help="run a tiny version on digits, with or without a GPU")
    return parser


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _data(flags: argparse.Namespace) -> dict[str, str]:
    """Return the data sets that were given, with paths that hold from any folder."""
    data = dict.fromkeys(DATA_SETS, "digits") if flags.smoke else {}
    for key in DATA_SETS:
        given = getattr(flags, key)
        if given and Path(given).exists():
            data[key] = str(Path(given).resolve())
        elif given and (given == "digits" or given.startswith("tfds:")):
            data[key] = given
        elif given:
            raise ValueError(f"{_flag(key)} names {given}, which does not exist.")
    return data


def _machine(ledger: running.Ledger, tiny: bool, execute: running.Execute) -> str:
    """Describe the machine, from another process, so that this one never holds the GPU."""
    result = ledger.out / "machine.json"
    log = ledger.out / "logs" / "machine.txt"
    log.parent.mkdir(parents=True, exist_ok=True)
    if execute([MEASURING, "machine", str(result)], log, math.inf):
        raise ValueError(f"The backend did not start. Its messages are in {log}.")
    found = json.loads(result.read_text("utf-8"))
    if not found["gpus"] and not tiny:
        raise ValueError(f"{found['backend']} sees no GPU. --smoke runs without one.")
    ledger.require(size="tiny" if tiny else "full", backend=found["backend"])
    return str(found["hardware"])


def _write_page(jobs: Sequence[Job], ledger: running.Ledger, tiny: bool) -> None:
    text = Page(jobs, ledger).text()
    paths = [ledger.out / "gpu.md"]
    if not tiny:
        paths.append(DOCS_PAGE)
    for path in paths:
        path.write_text(text, "utf-8")
    print(f"The tables are in {' and '.join(map(str, paths))}.")


def _run(flags: argparse.Namespace, execute: running.Execute) -> int:
    minutes = PART_MINUTES if flags.part else math.inf
    if flags.minutes is not None:
        minutes = flags.minutes
    deadline = time.monotonic() + 60 * minutes
    data = _data(flags)
    ledger = running.Ledger(flags.out.resolve())
    every = Listing(ledger.out, data, flags.smoke).jobs()
    asked = [job for job in every if flags.all or job.group in flags.only]
    jobs = [job for job in asked if job.data is None or job.data in data]
    for key in DATA_SETS:
        left_out = [job for job in asked if job.data == key and not ledger.is_done(job)]
        if left_out and key not in data:
            print(f"Without {_flag(key)}, {len(left_out)} job(s) are left out.")
    if flags.list:
        for job in jobs:
            if not ledger.is_done(job):
                print(f"python -m {' '.join(job.words)}")
        return 0

    machine = _machine(ledger, flags.smoke, execute)
    try:
        has_run_out = running.run(jobs, ledger, machine, deadline, execute)
    finally:
        _write_page(every, ledger, flags.smoke)
    done = sum(map(ledger.is_done, jobs))
    print(f"{done} of {len(jobs)} jobs are done.")
    if has_run_out:
        print("Repeat the command to go on.")
        return WORK_IS_LEFT
    return int(done < len(jobs))


def main(
    words: Sequence[str] | None = None, execute: running.Execute = running.in_a_process
) -> int:
    try:
        return _run(_parser().parse_args(words), execute)
    except ValueError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
