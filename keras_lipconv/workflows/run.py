"""What a job returns, and how it is written to a folder."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import keras

from keras_lipconv.reports import page
from keras_lipconv.tasks import radius_guide
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.findings import Section
from keras_lipconv.tasks.radii import Radii
from keras_lipconv.training.teaching import summary
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.formats import FORMAT

if TYPE_CHECKING:  # `train` and `evaluate` do without KerasTuner.
    from keras_lipconv.tuning.leaderboard import TrialResult


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What `train`, `tune`, `evaluate` and `compress` return. Print it for its table.

    Attributes:
        model: The model. It takes pixels in [0, 1], or after `compress` what the original took.
        evaluation: The certificates of each split, with a radius per image. Its `refined` holds
            the local ones of the test split. After fewer than 10 epochs, its `data` may hold only a
            part of the training split. After `compress`, the models side by side.
        folder: Where the model and the report are, or `None` without `out`.
        history: The logs of each epoch.
        trials: After `tune`, every trial, best first.
        search: After `tune`, the winner and its configuration.
        teacher: If there was one, its name, its accuracy and how many samples it labelled.
        radii: Those that are reported. Its `l2` has the L2 value of each, by its name.

    Example:
        >>> from keras_lipconv import evaluate, models
        >>> run = evaluate(models.MLP(3, width=2, input_shape=(8, 8, 1)), "digits", verbose=False)
        >>> run.metrics["test"]["count"]
        359
    """

    model: keras.Model = dataclasses.field(repr=False)
    evaluation: Evaluation = dataclasses.field(repr=False)
    folder: Path | None = None
    history: Sequence[Config] = dataclasses.field(default=(), repr=False)
    trials: Sequence["TrialResult"] = dataclasses.field(default=(), repr=False)
    search: Config | None = dataclasses.field(default=None, repr=False)
    teacher: Config | None = dataclasses.field(default=None, repr=False)
    radii: Radii | None = dataclasses.field(default=None, repr=False)

    @property
    def metrics(self) -> Config:
        """The content of `metrics.json`."""
        content = {"format": FORMAT, **self.evaluation.metrics(), **self._extra()}
        return dict(json.loads(json.dumps(content)))

    def _extra(self) -> Config:
        parts = {"search": self.search, "teacher": self.teacher}
        if self.radii and self.radii.remarks:  # Their names do not say their values.
            parts["l2_radii"] = self.radii.l2
        return {name: part for name, part in parts.items() if part}

    def write(
        self, title: str, *, settings: Config | None = None, search: Config | None = None
    ) -> "Run":
        """Write the report, the radii and the metrics, if there is a folder.

        Args:
            title: The report's heading.
            settings: What its table of settings lists.
            search: Its section on a search.
        """
        if self.folder:
            page.write_results(
                self.folder,
                self.evaluation,
                title,
                history=self.history,
                settings=settings,
                search=search,
                sections=self._sections(),
                extra_metrics=self._extra(),
            )
        return self

    def _sections(self) -> list[Section]:
        sections = [summary.section(self.teacher)] if self.teacher else []
        if self.radii:
            sections.append(radius_guide.section(self.radii))
        return sections

    def __str__(self) -> str:
        remarks = list(self.radii.remarks) if self.radii else []
        if self.teacher:
            remarks += summary.remarks(self.teacher)
        return "\n".join([str(self.evaluation), *remarks])
