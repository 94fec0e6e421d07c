"""An evaluation that a few figures sum up, each of them clean and certified."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from keras_lipconv.tasks import epsilons as units
from keras_lipconv.tasks import refining
from keras_lipconv.tasks.arrays import Arrays
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.findings import Section
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.tables import Table, bound_text, percent


@dataclasses.dataclass(frozen=True)
class Score:
    """One figure.

    Attributes:
        key: Its name in `metrics.json`. The certified one has `certified_` before that.
        title: Its name for a reader.
        clean: Its value on the samples as they are.
        certified: By the name of a radius, the worst that changes within it can make of the figure.
        text: Formats a value.
    """

    key: str
    title: str
    clean: float
    certified: Mapping[str, float]
    text: Callable[[float], str] = percent


@dataclasses.dataclass(frozen=True, eq=False)
class Scores(Evaluation):
    """A model's figures on a pair of arrays.

    Attributes:
        data: The arrays.
        epsilons: The radii, by their names.
        scores: The figures.
        lipschitz_bound: The bound that they rest on.
        certificates: By the name of a radius, what the task's `certify` function returned.
        columns: By title, the columns of `radii.csv`, with a value for each sample.
        report: The task's part of the report.
        refined: The local figures of the first score, if there are any.
    """

    data: Arrays
    epsilons: dict[str, float]
    scores: Sequence[Score]
    lipschitz_bound: float
    certificates: Mapping[str, object]
    columns: Mapping[str, Iterable[object]] = dataclasses.field(default_factory=dict)
    report: Sequence[Section] = ()
    refined: refining.Refined | None = None

    def metrics(self) -> Config:
        test: Config = {"count": len(self.data.x)}
        for score in self.scores:
            test[score.key] = score.clean
            test[f"certified_{score.key}"] = dict(score.certified)
        if self.refined:
            test["local"] = self.refined.metrics()
        return {"lipschitz_bound": self.lipschitz_bound, "test": test}

    def table(self) -> Table:
        rows = []
        for score in self.scores:
            values = [score.clean, *score.certified.values()]
            rows.append([score.title, *map(score.text, values)])
        if self.refined:
            first = self.scores[0]
            for word, shares in self.refined.rows.items():
                rows.append([f"{first.title}, {word}", *map(first.text, [first.clean, *shares])])
        certified = [f"certified {name}" for name in self.epsilons]
        return Table(["", "clean", *certified], rows)

    def remarks(self) -> list[str]:
        bound = bound_text(self.lipschitz_bound)
        remarks = [f"Lipschitz bound from the weights: {bound}. {units.unit(self.data.are_pixels)}"]
        if self.refined:
            remarks.append(self.refined.remark("sample"))
        return remarks

    def introduction(self) -> list[str]:
        definition = (
            f"The figures are of {len(self.data.x):,} samples. A certified one holds however each "
            "sample is changed within that L2 radius."
        )
        meaning = units.meaning(self.epsilons, self.data.x.shape[1:], self.data.are_pixels)
        if self.refined:
            definition += f" {refining.explanation('sample')}"
        return [definition, meaning, *self.remarks()]

    def sections(self) -> list[Section]:
        return list(self.report)

    def sample_rows(self) -> Iterator[Sequence[object]]:
        columns = dict(self.columns)
        if self.refined:
            columns["local_radius"] = self.refined.certificate.radii.tolist()
        yield ["sample", *columns]
        yield from zip(self.data.names, *columns.values(), strict=True)
