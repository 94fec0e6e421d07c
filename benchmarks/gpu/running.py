"""Running jobs, each in a process of its own, and remembering how each went."""

import dataclasses
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from benchmarks.gpu.jobs import Job

ROOT = Path(__file__).parents[2]
# From the words after `python -m`, a log and a time limit, to an exit status or `None` for none.
Execute: TypeAlias = Callable[[Sequence[str], Path, float], int | None]


@dataclasses.dataclass
class Record:
    """What is known of a job.

    Attributes:
        seconds: The wall time of all its attempts.
        machines: Where they ran.
        has_failed: Whether the last one ended with an error.
    """

    seconds: float = 0.0
    machines: list[str] = dataclasses.field(default_factory=list)
    has_failed: bool = False


class Ledger:
    """The records of a folder's jobs, and the settings that all of them share."""

    def __init__(self, out: Path):
        self.out = out
        self._path = out / "jobs.json"
        stored = json.loads(self._path.read_text("utf-8")) if self._path.exists() else {}
        self.settings: dict[str, str] = stored.get("settings", {})
        self.records = {name: Record(**each) for name, each in stored.get("jobs", {}).items()}

    def require(self, **settings: str) -> None:
        """Note these settings, or raise if the folder was begun with others."""
        for name, value in settings.items():
            if self.settings.setdefault(name, value) != value:
                raise ValueError(
                    f"{self.out} was begun with the {name} {self.settings[name]}, and not {value}. "
                    "Give another --out."
                )

    def record(self, job: Job) -> Record:
        """Return a job's record, which is blank until it has run."""
        return self.records.get(job.name, Record())

    def is_done(self, job: Job) -> bool:
        """Whether a job has its result, and ended well."""
        return job.result.exists() and not self.record(job).has_failed

    def log(self, job: Job) -> Path:
        """Return the file of all that a job has printed."""
        return self.out / "logs" / f"{job.name}.txt"

    def note(self, job: Job, seconds: float, machine: str, has_failed: bool) -> None:
        """Add an attempt, and save."""
        record = self.records.setdefault(job.name, Record())
        record.seconds += seconds
        record.has_failed = has_failed
        if machine not in record.machines:
            record.machines.append(machine)
        jobs = {name: dataclasses.asdict(each) for name, each in self.records.items()}
        partial = self._path.with_suffix(".partial")
        partial.write_text(json.dumps({"settings": self.settings, "jobs": jobs}, indent=2), "utf-8")
        os.replace(partial, self._path)


def in_a_process(words: Sequence[str], log: Path, seconds: float) -> int | None:
    """Run a module, and end it after so many seconds. The product's commands survive that."""
    limit = seconds if math.isfinite(seconds) else None
    with open(log, "ab") as file:
        command = [sys.executable, "-u", "-m", *words]
        environment = dict(os.environ)
        environment.pop("JAX_PLATFORMS", None)  # Certificates need the CPU beside the GPU.
        try:
            done = subprocess.run(
                command, stdout=file, stderr=file, cwd=ROOT, env=environment, timeout=limit
            )
        except subprocess.TimeoutExpired:
            return None
    return done.returncode


def run(
    jobs: Sequence[Job],
    ledger: Ledger,
    machine: str,
    deadline: float = math.inf,
    execute: Execute = in_a_process,
) -> bool:
    """Do what is left of these jobs until a time of `time.monotonic`. Return whether time ran out.

    A job that fails holds up only those that need it, and the next call tries it after the others.
    """
    by_name = {job.name: job for job in jobs}
    tried: set[str] = set()

    def is_ready(job: Job) -> bool:
        if job.name in tried or ledger.is_done(job):
            return False
        return all(ledger.is_done(by_name[name]) for name in job.after)

    while ready := list(filter(is_ready, jobs)):
        job = min(ready, key=lambda job: ledger.record(job).has_failed)
        if time.monotonic() >= deadline:
            return True
        before = _progress(ledger.out / job.name)
        if _attempt(job, ledger, machine, deadline, execute) is None:
            if not tried and _progress(ledger.out / job.name) == before:
                raise ValueError(f"{job.name} got no further in a whole part. Raise --minutes.")
            return True
        tried.add(job.name)
    return False


def _attempt(
    job: Job, ledger: Ledger, machine: str, deadline: float, execute: Execute
) -> int | None:
    log = ledger.log(job)
    log.parent.mkdir(parents=True, exist_ok=True)
    print(f"{job.name}: python -m {' '.join(job.words)}", flush=True)
    start = time.monotonic()
    status = None
    try:
        status = execute(job.words, log, deadline - start)
    finally:
        # An earlier failure stands until an attempt ends well.
        has_failed = ledger.record(job).has_failed if status is None else status != 0
        ledger.note(job, time.monotonic() - start, machine, has_failed)
    if status:
        print(f"{job.name} failed. Its messages are in {log}.", flush=True)
    return status


def _progress(folder: Path) -> dict[Path, int]:
    """Return the sizes of the files from which a command resumes."""
    sizes = {}
    for part in ("checkpoints", "teaching", "trials"):
        for path in (folder / part).rglob("[!.]*"):
            sizes[path] = path.stat().st_size
    return sizes
