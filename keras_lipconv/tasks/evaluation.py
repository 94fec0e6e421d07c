"""What a task finds when it certifies a model on labelled data."""

import abc
from collections.abc import Iterator, Sequence
from typing import ClassVar

from keras_lipconv.certification import LayerBound
from keras_lipconv.tasks.findings import Section
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.tables import Table


class Evaluation(abc.ABC):
    """A model's clean and certified figures, in each form in which a user meets them."""

    # The file that `sample_rows` go to.
    samples_file: ClassVar[str] = "radii.csv"

    @abc.abstractmethod
    def metrics(self) -> Config:
        """Return the content of `metrics.json`."""

    @abc.abstractmethod
    def table(self) -> Table:
        """Return the main figures."""

    @abc.abstractmethod
    def remarks(self) -> list[str]:
        """Return the sentences that are printed under that table."""

    @abc.abstractmethod
    def introduction(self) -> list[str]:
        """Return the paragraphs that explain the table in a report, the remarks among them."""

    @abc.abstractmethod
    def sections(self) -> list[Section]:
        """Return the task's part of the report."""

    @abc.abstractmethod
    def sample_rows(self) -> Iterator[Sequence[object]]:
        """Yield the header of `radii.csv`, and then a row for each sample."""

    def layer_bounds(self) -> Sequence[LayerBound]:
        """Return each layer's bound, where the task's certificate lists them."""
        return ()

    def __str__(self) -> str:
        return "\n".join([str(self.table()), "", *self.remarks()])
