"""The list of work, as commands that a user could type."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

DATA_SETS = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "tiny_imagenet": "Tiny ImageNet"}
GROUPS = ("checks", "search", "taught", "large", "psd", "other_sets")
# The networks whose steps are timed, each with its name in the table.
CONTENDERS = {
    "orthogonal": "orthogonal",
    "eigh": "orthogonal, through eigh",
    "half": "orthogonal, mixed float16",
    "compact": "compact",
    "soc": "SOC",
    "bcop": "BCOP",
    "cayley": "Cayley",
}
RESNETS = {
    "baseline": "--variant baseline",
    "psd": "--variant psd",
    "psd-quarter": "--variant psd --rank-ratio 0.25",
}
SEEDS = 3
PRODUCT = "keras_lipconv_command"
MEASURING = "benchmarks.gpu.measuring"
# The flags of the model that ships, and of the large one.
_SMOOTH = "--batch-size 1024 --augment shift_flip_color --train-radius 64/255"
_SHIPPED = f"--model smoothlipnet --width 96 {_SMOOTH}"
_LARGE = f"--model smoothlipnet_large {_SMOOTH}"
_TINY = "--width 4 --epochs 1"
# A teacher that is no better than chance is refused.
_TINY_TEACHER = "--model mlp-3 --width 32 --epochs 2 --learning-rate 0.01 --augment none"


@dataclasses.dataclass(frozen=True)
class Job:
    """One command. It resumes, or starts again, when it is repeated.

    Attributes:
        name: Its name, which is also that of its folder.
        group: One of `GROUPS`.
        words: What follows `python -m`.
        result: The file that it writes last.
        after: The jobs whose results it reads.
        data: The key in `DATA_SETS` of what it needs.
    """

    name: str
    group: str
    words: tuple[str, ...]
    result: Path
    after: tuple[str, ...] = ()
    data: str | None = None


class Listing:
    """Makes the jobs for one folder.

    Args:
        out: The folder.
        data: By key of `DATA_SETS`, what `--data` is given.
        tiny: Whether each job is cut down to what shows that it works, on any device.
    """

    def __init__(self, out: Path, data: Mapping[str, str], tiny: bool):
        self._out = out
        self._data = data
        self._tiny = tiny

    def jobs(self) -> list[Job]:
        """Return them all, each after those that it needs."""
        jobs = [*self._checks(), self._search(), *self._taught()]
        jobs += self._certified("large", "large", "cifar10", f"{_LARGE} --epochs 200")
        for seed in range(1 if self._tiny else SEEDS):
            for variant, flags in RESNETS.items():
                flags = f"--model resnet-18 {flags} --epochs 200 --seed {seed}"
                jobs += self._kept(f"resnet-{variant}-{seed}", "psd", "cifar10", flags)
        jobs += self._certified("cifar100", "other_sets", "cifar100", f"{_LARGE} --epochs 200")
        deeper = f"--model smoothlipnet_large-4 {_SMOOTH} --epochs 100"
        jobs += self._certified("tiny_imagenet", "other_sets", "tiny_imagenet", deeper)
        return jobs

    def _checks(self) -> Iterator[Job]:
        yield self._measured("tests", "checks", "tests")
        for contender in list(CONTENDERS)[: 2 if self._tiny else None]:
            yield self._measured(f"speed-{contender}", "checks", "speed", contender)
        yield self._measured("feeding", "checks", "feeding")
        job = self._measured("waiting", "checks", "waiting", self._data.get("cifar10", ""))
        yield dataclasses.replace(job, data="cifar10")

    def _search(self) -> Job:
        space = "--k 1,2,3,5,9 --t auto,5,9 --rank-ratio none,0.5,1 --k-per model"
        fixed = "--mode orthogonal --train-radius 72/255 --learning-rate 0.003"
        flags = f"--model lipconvnet-5 {space} {fixed} --tuner random --trials 12 --epochs 5"
        if self._tiny:
            flags += " --trials 2 --k 1,2"
        return self._fitted("search", "search", "cifar10", ["tune", *flags.split()])

    def _taught(self) -> list[Job]:
        flags = "--model resnet-18 --variant baseline --augment crop_flip --epochs 100"
        jobs = self._kept("teacher", "taught", "cifar10", flags)
        # A fixed number of views, or the GPU's speed would choose it.
        flags = f"{_SHIPPED} --epochs 300 --teacher-views 64"
        return [*jobs, *self._certified("taught", "taught", "cifar10", flags, "teacher")]

    def _certified(
        self, name: str, group: str, data: str, flags: str, teacher: str | None = None
    ) -> list[Job]:
        """Train a model, and certify and attack its float16 copy on the CPU."""
        jobs = self._kept(name, group, data, flags, teacher)
        asked = {
            "certify": ("metrics.json", "--refine-seconds 120"),
            "attack": ("attack.json", "--refine-seconds 60 --count 256"),
        }
        if self._tiny:
            asked = {
                "certify": ("metrics.json", "--refine-seconds 0.01"),
                "attack": ("attack.json", "--method global --count 8 --steps 2 --restarts 1"),
            }
        for command, (result, options) in asked.items():
            folder = self._out / f"{name}-{command}"
            words = [PRODUCT, command, str(self.weights(name)), *options.split()]
            words += ["--data", self._data.get(data, ""), "--out", str(folder)]
            words += ["--device", "cpu", "--overwrite"]
            after = (f"{name}-keep",)
            jobs.append(Job(folder.name, group, tuple(words), folder / result, after, data))
        return jobs

    def _kept(
        self, name: str, group: str, data: str, flags: str, teacher: str | None = None
    ) -> list[Job]:
        """Train a model, and keep a float16 copy."""
        words = ["train", *flags.split()]
        if teacher:
            words += ["--teacher", str(self._out / teacher / "model.keras")]
        trained = self._fitted(name, group, data, words)
        if teacher:
            trained = dataclasses.replace(trained, after=(teacher,))
        copy = self.weights(name)
        keep = (MEASURING, "keep", str(copy), str(self._out / name / "model.keras"))
        return [trained, Job(f"{name}-keep", group, keep, copy, (name,), data)]

    def weights(self, name: str) -> Path:
        """Return where a run's float16 copy is kept."""
        return self._out / "weights" / f"{name}.keras"

    def _fitted(self, name: str, group: str, data: str, command: Sequence[str]) -> Job:
        folder = self._out / name
        words = [PRODUCT, *command, "--method", "global"]
        words += ["--data", self._data.get(data, ""), "--out", str(folder)]
        if self._tiny:  # The last of two flags wins.
            words += (_TINY_TEACHER if name == "teacher" else _TINY).split()
        else:
            words += ["--device", "gpu"]
        if command[0] == "train":  # So that a time is that of one GPU.
            words += ["--strategy", "none"]
        return Job(name, group, tuple(words), folder / "metrics.json", data=data)

    def _measured(self, name: str, group: str, what: str, *arguments: str) -> Job:
        result = self._out / name / "result.json"
        words = [MEASURING, what, str(result), *arguments]
        if self._tiny:
            words.append("--tiny")
        return Job(name, group, tuple(words), result)
