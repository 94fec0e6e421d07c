"""The page of tables. A job that is not done leaves its cells without a figure."""

import csv
import json
import statistics
from collections.abc import Sequence

from benchmarks import harness
from benchmarks.gpu.jobs import CONTENDERS, RESNETS, SEEDS, Job
from benchmarks.gpu.running import Ledger

Rows = list[list[str]]
NONE = "-"
_RADII = ("36/255", "72/255", "108/255")
_CERTIFIED = {
    "taught": "CIFAR-10, the flags of `cifar10`, with the teacher",
    "large": "CIFAR-10, `smoothlipnet_large`",
    "cifar100": "CIFAR-100, `smoothlipnet_large`",
    "tiny_imagenet": "Tiny ImageNet, `smoothlipnet_large-4`",
}


class Page:
    """Reads what these jobs have left in a ledger's folder."""

    def __init__(self, jobs: Sequence[Job], ledger: Ledger):
        self._jobs = {job.name: job for job in jobs}
        self._ledger = ledger

    def text(self) -> str:
        """Return the whole page, in Markdown."""
        parts = [
            "# Results on a GPU",
            "`python -m benchmarks.gpu --all` writes this page. [GPUs](../reference/devices.md#"
            "measuring-your-gpu) says how to run it.\nA dash stands for what has not been run.",
            self._machines(),
            "## Tests",
            self._tests(),
            "## A step and inference",
            f"LipConvNet-15 on batches of {harness.BATCH}, in ms. Each is timed in turns with the "
            "same network of stock `Conv2D` layers.",
            self._speed(),
            "## Waiting for data",
            "`train --model smoothlipnet` on CIFAR-10, in seconds. The GPU's wait is the share by "
            "which an epoch gets shorter\nif one batch is ready and is repeated.",
            self._waiting(),
            "## A search over k, t and rank",
            "Twelve random trials of `lipconvnet-5` on CIFAR-10, of five epochs each.",
            self._search(),
            "## Certified models",
            "Test accuracy in %, of the float16 copies, on the CPU. The local figures have a time "
            "limit of two minutes, so they are lower\nbounds. Minutes are those of the whole "
            "`train` command. The last column counts the radii that `attack` broke.",
            self._certified(),
            "## ResNet-18 on CIFAR-10",
            "Test accuracy in %: the mean and the range over the seeds. The teacher is a baseline "
            "with crops.",
            self._resnets(),
        ]
        return "\n\n".join(parts) + "\n"

    def _result(self, name: str) -> dict:
        job = self._jobs.get(name)
        if job is None or not job.result.exists():
            return {}
        return json.loads(job.result.read_text("utf-8"))

    def _minutes(self, name: str) -> float:
        return self._ledger.record(self._jobs[name]).seconds / 60

    def _machines(self) -> str:
        records = self._ledger.records
        machines = sorted({machine for record in records.values() for machine in record.machines})
        if not machines:
            return "**No GPU has run it yet.**"
        lines = [f"- Run on: {machine}." for machine in machines]
        if self._ledger.settings.get("size") == "tiny":
            lines.append("- **Each job was cut down to a tiny size, so no figure means anything.**")
        failed = [f"`{name}`" for name, record in records.items() if record.has_failed]
        if failed:
            lines.append(f"- **Failed:** {', '.join(failed)}.")
        return "\n".join(lines)

    def _tests(self) -> str:
        summary = self._result("tests").get("summary", NONE)
        return harness.markdown(["file", "outcome"], [["`tests/test_gpu.py`", summary]])

    def _speed(self) -> str:
        rows: Rows = []
        for contender, title in CONTENDERS.items():
            times = self._result(f"speed-{contender}")
            rows.append([title])
            if not times:
                continue
            for kind in ("step", "inference"):
                own = times[f"own_{kind}"]
                rows[-1] += [f"{own:.2f}", f"{own / times[f'stock_{kind}']:.2f}"]
        return _table(["network", "training step", "over stock", "inference", "over stock"], rows)

    def _waiting(self) -> str:
        row = ["`smoothlipnet`"]
        if times := self._result("waiting"):
            row += [f"{times[name]:.2f}" for name in ("loading", "first_step", "epoch")]
            row.append(f"{max(1 - times['ready_epoch'] / times['epoch'], 0):.0%}")
        header = ["model", "reading the data", "then to the first step", "an epoch", "the wait"]
        tables = [_table(header, [row])]
        if fed := self._result("feeding"):
            tables += ["The input pipeline alone, on this machine:", fed["table"]]
        return "\n\n".join(tables)

    def _search(self) -> str:
        row = ["the winner"]
        metrics = self._result("search")
        if metrics:
            test = metrics["test"]
            row += [f"{self._minutes('search'):.1f}", _percent(test["accuracy"])]
            row.append(_percent(test["certified_accuracy"].get(_RADII[0])))
        header = ["test accuracy in %", "minutes in all", "clean", f"certified at {_RADII[0]}"]
        tables = [_table(header, [row])]
        if metrics:
            path = self._jobs["search"].result.with_name("leaderboard.csv")
            header, *trials = csv.reader(path.read_text("utf-8-sig").splitlines())
            rows = [list(map(_rounded, trial)) for trial in trials]
            tables += ["Its trials, on the validation split:", _table(header, rows)]
        return "\n\n".join(tables)

    def _certified(self) -> str:
        rows: Rows = []
        for name, title in _CERTIFIED.items():
            rows.append([title])
            metrics = self._result(f"{name}-certify")
            if not metrics:
                continue
            test = metrics["test"]
            rows[-1] += [f"{self._minutes(name):.0f}", _percent(test["accuracy"])]
            for radius in _RADII:
                figures = [each["certified_accuracy"].get(radius) for each in (test, test["local"])]
                rows[-1].append(", ".join(map(_percent, figures)))
            if attack := self._result(f"{name}-attack"):
                rows[-1].append(f"{len(attack['broken'])} of {attack['audited']}")
        radii = [f"{radius}: global, local" for radius in _RADII]
        return _table(["run", "minutes", "clean", *radii, "broken"], rows)

    def _resnets(self) -> str:
        runs = {"the teacher": ["teacher"]}
        for variant, flags in RESNETS.items():
            runs[f"`{flags}`"] = [f"resnet-{variant}-{seed}" for seed in range(SEEDS)]
        rows: Rows = []
        for title, names in runs.items():
            done = [name for name in names if self._result(name)]
            rows.append([title])
            if not done:
                continue
            found = [self._result(name)["test"]["accuracy"] for name in done]
            rows[-1] += [str(len(done)), f"{statistics.mean(map(self._minutes, done)):.0f}"]
            rows[-1].append(_percent(statistics.mean(found)))
            rows[-1].append(f"{_percent(min(found))} to {_percent(max(found))}")
        return _table(["model", "seeds", "minutes each", "clean", "range"], rows)


def _table(header: list[str], rows: Rows) -> str:
    return harness.markdown(header, [row + [NONE] * (len(header) - len(row)) for row in rows])


def _percent(share: float | None) -> str:
    return NONE if share is None else f"{100 * share:.1f}"


def _rounded(cell: str) -> str:
    try:
        return f"{float(cell):.3g}" if "." in cell else cell
    except ValueError:
        return cell
