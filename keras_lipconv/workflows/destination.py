"""The folder that a run or a search goes to, and whether earlier work there goes on."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.data.targets.jobs import CLASSIFICATION
from keras_lipconv.training import migrations
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.utils import files
from keras_lipconv.utils.aliases import Config
from keras_lipconv.workflows.inputs import PathLike, TrainingSource


@dataclasses.dataclass(frozen=True)
class Command:
    """What the command line adds to a call of `train` or `tune`.

    Attributes:
        words: The command, which is recorded and with which a search starts its workers.
        runtime: The devices, which it has set up.
        runs: Where to choose a folder if there is no `out`.
    """

    words: list[str]
    runtime: Runtime
    runs: Path = Path("runs")


class Job(Protocol):
    """A run or a search that is ready to start."""

    @property
    def folder_name(self) -> str:
        """The name of its folder, if the user gives none. It starts with the data's name."""

    @property
    def settings(self) -> Config:
        """What must stay the same for it to resume."""


SomeJob = TypeVar("SomeJob", bound=Job)


@dataclasses.dataclass(frozen=True)
class Destination:
    """Where the user wants the results: in `out`, under the command's `runs`, or nowhere.

    Attributes:
        is_search: A search goes on even when it is finished, with more trials.
    """

    out: PathLike | None
    overwrite: bool
    command: Command | None
    is_search: bool = False

    @property
    def given(self) -> RunFolder | None:
        """The folder that the user has named."""
        if self.out is None:
            return None
        return RunFolder(Path(self.out).expanduser())

    @property
    def about(self) -> Config:
        """What `config.json` records beside the settings."""
        return {"command": self.command.words if self.command else None}

    def choose(
        self, source: TrainingSource, make_job: Callable[[ImageData, Config], SomeJob]
    ) -> tuple[SomeJob, RunFolder | None]:
        """Return the job on these data and its folder.

        Earlier work keeps the split and the defaults that it had. For those, `make_job` gets its
        `config.json` after the data, and for new work an empty one.
        """
        for config in self._old_configs(source.name):
            data = source.as_begun(config) if migrations.is_old(config) else source.for_new_run()
            if data is None:
                continue
            job = make_job(data, config)
            folder = self._folder_for(job)
            if self.given and self.given.is_begun() and not self.overwrite:
                return job, folder  # If a flag differs, the folder will name it.
            if folder and folder.continues(job.settings, self.overwrite, self.is_search):
                return job, folder
        job = make_job(source.for_new_run(), {})
        return job, self._folder_for(job)

    def _folder_for(self, job: Job) -> RunFolder | None:
        if self.given or not self.command:
            return self.given
        return RunFolder.under(self.command.runs, job.folder_name, job.settings, self.is_search)

    def interrupted(self) -> list[Config]:
        """Return the `config.json` of the unfinished work in `out`, or of this very command."""
        configs = self._unfinished("*")
        if self.given:
            return configs
        return [config for config in configs if config.get("command") == self.about["command"]]

    def begun_task(self) -> tasks.Task | None:
        """Return the task of the unfinished work that is to go on, if there is any."""
        if self.overwrite:
            return None
        for config in self.interrupted():
            return tasks.TASKS.get(config.get("settings", {}).get("task", CLASSIFICATION))
        return None

    def _old_configs(self, data_name: str) -> list[Config]:
        """Return the `config.json` of all old work that the job could go on with."""
        configs = self._unfinished(f"{data_name}-*")
        old = [
            each for each in configs if migrations.is_old(each) or migrations.former_default(each)
        ]
        return [config for config in old if ("tuner" in config["settings"]) == self.is_search]

    def _unfinished(self, pattern: str) -> list[Config]:
        """Return the `config.json` of unfinished work: in `out`, or in folders with such names."""
        folders = []
        if self.given:
            folders = [self.given]
        elif self.command:
            folders = [RunFolder(path) for path in self.command.runs.glob(pattern)]
        configs = []
        for folder in folders:
            if folder.metrics.exists() and not self.is_search:
                continue
            # The folder's own check will name the fault.
            with contextlib.suppress(ValueError, OSError):
                configs.append(files.read_json(folder.path / "config.json"))
        return configs
