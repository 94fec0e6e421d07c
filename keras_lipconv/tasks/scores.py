"""An evaluation that a few figures sum up, each of them clean and certified."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from keras_lipconv.data import ImageData, Split
from keras_lipconv.tasks import columns, refining
from keras_lipconv.tasks import epsilons as units
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.findings import Section
from keras_lipconv.tasks.robustness import Attack, Figure, Robustness
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.messages import worded
from keras_lipconv.utils.tables import Table, bound_text, percent

# From so many epochs on, the whole training split is scored after training.
_EPOCHS_FOR_ALL = 10
_LEAST_TRAINING_SAMPLES = 5000
# Each mask is scored at its file's size, and so many show well enough what was learnt by heart.
_TRAINING_MAPS = 200
_VALUES_AT_ONCE = 2**18
_MOST_AT_ONCE = 256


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
class Figures:
    """One split's figures, and by title its columns of `radii.csv`."""

    split: Split
    scores: Sequence[Score]
    columns: Mapping[str, Sequence[object]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Scores(Evaluation):
    """A model's figures on a data set.

    Attributes:
        data: The data set.
        epsilons: The radii, by their names.
        by_split: The figures.
        lipschitz_bound: The bound that they rest on.
        report: The task's part of the report.
        refined: The local figures of the test split's first score, if there are any.
        column_units: For a table with titles, what a radius is in each column.
    """

    data: ImageData
    epsilons: dict[str, float]
    by_split: Mapping[str, Figures]
    lipschitz_bound: float
    report: Sequence[Section] = ()
    refined: refining.Refined | None = None
    column_units: columns.ColumnUnits | None = None

    def metrics(self) -> Config:
        content: Config = {"lipschitz_bound": self.lipschitz_bound}
        if self.data.class_names:
            content["class_names"] = list(self.data.class_names)
        for name, figures in self.by_split.items():
            content[name] = {"count": len(figures.split)}
            for score in figures.scores:
                content[name][score.key] = score.clean
                content[name][f"certified_{score.key}"] = dict(score.certified)
        if self.refined:
            content[self.data.test_name]["local"] = self.refined.metrics()
        if self.column_units:
            content["columns_per_radius"] = self.column_units.reach
        return content

    def table(self) -> Table:
        rows = []
        for name, figures in self.by_split.items():
            count = f"{len(figures.split):,}"
            for score in figures.scores:
                values = [score.clean, *score.certified.values()]
                rows.append([name, score.title, count, *map(score.text, values)])
        if self.refined:
            name = self.data.test_name
            first = self.by_split[name].scores[0]
            for word, shares in self.refined.rows.items():
                cells = map(first.text, [first.clean, *shares])
                rows.append([name, f"{first.title}, {word}", f"{len(self.data.test):,}", *cells])
        certified = [f"certified {name}" for name in self.epsilons]
        return Table(["", "", f"{self.data.noun}s", "clean", *certified], rows, text_columns=2)

    def remarks(self) -> list[str]:
        unit = units.unit(self.data)
        remarks = [f"Lipschitz bound from the weights: {bound_text(self.lipschitz_bound)}. {unit}"]
        if self.column_units:
            remarks.append(self.column_units.summary(self.epsilons))
        if self.refined:
            remarks.append(self.refined.remark(self.data.noun))
        return remarks

    def introduction(self) -> list[str]:
        data = self.data
        definition = (
            f"A certified figure holds however each {data.noun} changes within that radius."
        )
        if data.test.has_own_targets:
            definition += (
                " Each image is scored at the size of its file, and the radii are for that."
            )
        if self.refined:
            definition += f" {refining.explanation(data.noun)}"
        notes = [f"Note: {worded(note)}" for note in data.notes]
        if self.column_units:  # Its remark says more.
            return [definition, *self.remarks(), *notes]
        meaning = units.meaning(self.epsilons, data.image_shape, data.are_pixels)
        return [definition, meaning, *self.remarks(), *notes]

    def sections(self) -> list[Section]:
        if self.column_units:
            return [*self.report, self.column_units.section(self.epsilons)]
        return list(self.report)

    def sample_rows(self) -> Iterator[Sequence[object]]:
        titles = list(self.by_split[self.data.test_name].columns)
        yield ["sample", *titles, *(["local_radius"] if self.refined else []), "split"]
        for name, figures in self.by_split.items():
            for position in range(len(figures.split)):
                row: list[object] = [figures.split.name(position)]
                row += [figures.columns[title][position] for title in titles]
                if self.refined:
                    is_test = name == self.data.test_name
                    row.append(float(self.refined.certificate.radii[position]) if is_test else "")
                yield [*row, name]


def training_samples(total: int, epochs: int) -> int:
    """Return how many to score after so many epochs. All would add a third to a single epoch."""
    share = math.ceil(total * epochs / _EPOCHS_FOR_ALL)
    return min(max(share, _LEAST_TRAINING_SAMPLES), total)


def after_training(data: ImageData, epochs: int) -> ImageData:
    """Return the data to score after so many epochs, with a sample of a large training split."""
    count = training_samples(len(data.train), epochs)
    if count == len(data.train) or data.train.has_maps:
        return data
    drawn = dataclasses.replace(data, splits={**data.splits, "train": data.train.sample(count)})
    return drawn.with_note(
        f"After so few epochs, the training figures are from {count:,} of the "
        f"{len(data.train):,} {data.noun}s. Certify the model on these data for all of them."
    )


def splits_of(data: ImageData) -> dict[str, Split]:
    """Return the splits to score. Of many training images with masks, some are drawn."""
    splits = dict(data.splits)
    if data.test_name != "train" and "train" in splits and data.train.has_maps:
        splits["train"] = data.train.sample(_TRAINING_MAPS)
    return splits


def batches_of(split: Split) -> Iterator[Split]:
    """Yield a split in parts that fit in memory."""
    size = min(max(_VALUES_AT_ONCE // math.prod(split.image_shape), 1), _MOST_AT_ONCE)
    if split.has_own_targets:  # The files may be far larger than the model's input.
        size = min(size, 4)
    for start in range(0, len(split), size):
        yield split.subset(slice(start, start + size))


def robustness(
    score: Score,
    attacked: dict[str, float],
    data: ImageData,
    count: int,
    bound: float,
    attack: Attack,
    broken: list[str],
) -> Robustness:
    """Return what an attack on so many samples made of a score, and which certificates it broke."""
    return Robustness(
        attack=attack.name,
        count=count,
        accuracy=score.clean,
        epsilons=attack.epsilons,
        attacked=attacked,
        certified=dict(score.certified),
        lipschitz_bound=bound,
        refusal=None,
        audited=count,
        broken=broken,
        kind="certified",
        of_pixels=data.are_pixels,
        figure=Figure(score.key, score.title, score.text, f"{data.noun}s"),
    )
