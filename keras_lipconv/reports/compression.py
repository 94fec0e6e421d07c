"""What `compress` found: the models side by side, and what became of each layer."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_lipconv.conversion.original import FittedLayer
from keras_lipconv.reports import plots
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.findings import Picture, Section
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.tables import Table, percent

ORIGINAL = "original"
COMPRESSED = "compressed"


@dataclasses.dataclass(frozen=True)
class Scores:
    """One model on each test sample.

    Attributes:
        distances: The squared distance of its outputs from the original's.
        right: Whether it gave the label, if there are labels.
    """

    distances: np.ndarray
    right: np.ndarray | None

    @property
    def output_error(self) -> float:
        """The root of the mean distance."""
        return math.sqrt(self.distances.mean())

    @property
    def accuracy(self) -> float | None:
        """The share that is right."""
        return None if self.right is None else float(self.right.mean())

    @property
    def merits(self) -> np.ndarray:
        """What models are ranked by, for each sample."""
        return -self.distances if self.right is None else self.right.astype(float)


@dataclasses.dataclass(frozen=True)
class Entry:
    """One model in the report.

    Attributes:
        multiplications: For one sample, in convolutions and dense layers.
        file_bytes: The size of its `.keras` file, without an optimiser.
        latency_ms: For a batch, in Keras on the CPU.
        fitted: Its scores before distilling.
        history: The logs of each epoch of distilling.
        start_error: The output error on validation before the first of them.
        is_distilled: False if there was none, or if it was undone because it did harm.
    """

    weights: int
    multiplications: int
    file_bytes: int
    scores: Scores
    latency_ms: float = math.nan
    fitted: Scores | None = None
    layers: Sequence[FittedLayer] = ()
    history: Sequence[Config] = ()
    start_error: float = math.nan
    is_distilled: bool = False

    def metrics(self) -> Config:
        """Return its part of `metrics.json`."""
        sizes = ("weights", "multiplications", "file_bytes", "latency_ms")
        content = {name: getattr(self, name) for name in sizes}
        content.update(accuracy=self.scores.accuracy, output_error=self.scores.output_error)
        if self.fitted:
            content["fitted_accuracy"] = self.fitted.accuracy
            content["fitted_output_error"] = self.fitted.output_error
            content["distilled"] = self.is_distilled
            content["layers"] = [dataclasses.asdict(layer) for layer in self.layers]
        return content


@dataclasses.dataclass(frozen=True)
class Compression(Evaluation):
    """The `evaluation` of a run of `compress`.

    Attributes:
        entries: By name: the original, the compressed model, and any that were compared with it.
        out_of_reach: For each rival that cannot meet the budget, the fewest weights that it can.
        limit: The budget, as a count.
        names: Those of the test samples.
        latency_batch: The samples in the batch that was timed.
        notes: What the user should know about the data.
    """

    entries: Mapping[str, Entry]
    out_of_reach: Mapping[str, int]
    limit: int
    names: Sequence[str]
    latency_batch: int
    notes: Sequence[str] = ()

    samples_file = "samples.csv"

    @property
    def _has_labels(self) -> bool:
        return self.entries[ORIGINAL].scores.right is not None

    def _ranking(self) -> list[str]:
        """Return the names of the smaller models, best first."""
        names = [name for name in self.entries if name != ORIGINAL]
        return sorted(names, key=lambda name: -self.entries[name].scores.merits.mean())

    def metrics(self) -> Config:
        content: Config = {"max_weights": self.limit, "test": {"count": len(self.names)}}
        by_name = {name: entry.metrics() for name, entry in self.entries.items()}
        content[ORIGINAL] = by_name.pop(ORIGINAL)
        content[COMPRESSED] = by_name.pop(COMPRESSED)
        if by_name or self.out_of_reach:
            content.update(rivals=by_name, out_of_reach=self.out_of_reach)
            content["winner"] = self._ranking()[0]
        return content

    def table(self) -> Table:
        figure = "accuracy" if self._has_labels else "output error"
        header = ["model", "weights", "multiplications", "latency", "file"]
        header += ["before distilling", figure]
        if self._has_labels:
            header.append("output error")
        rows = []
        for name, entry in self.entries.items():
            row = [name, f"{entry.weights:,}", f"{entry.multiplications:,}"]
            row += [f"{entry.latency_ms:.3g} ms", f"{entry.file_bytes / 1e6:.2f} MB"]
            row += [self._figure(entry.fitted), self._figure(entry.scores)]
            if self._has_labels:
                row.append(percent(entry.scores.output_error))
            rows.append(row)
        return Table(header, rows)

    def _figure(self, scores: Scores | None) -> str:
        if scores is None:
            return "-"
        return percent(scores.accuracy if self._has_labels else scores.output_error)

    def remarks(self) -> list[str]:
        original = self.entries[ORIGINAL]
        compressed = self.entries[COMPRESSED]
        lines = [
            f"The compressed model has {compressed.weights / original.weights:.1%} of the weights, "
            f"and takes {compressed.latency_ms / original.latency_ms:.2f} times as long in Keras.",
            _forms_in_words(compressed.layers),
        ]
        for name, entry in self.entries.items():
            if entry.history and not entry.is_distilled:
                lines.append(
                    f"Distilling made the {name} model worse on validation, so it was undone. "
                    "Try a lower `learning_rate`, or more epochs."
                )
        if len(self._ranking()) > 1:
            lines.append(self._verdict())
        for name, fewest in self.out_of_reach.items():
            lines.append(f"The {name} model cannot meet the budget: it needs {fewest:,} weights.")
        return lines

    def _verdict(self) -> str:
        first, second, *_ = self._ranking()
        leads = self.entries[first].scores.merits - self.entries[second].scores.merits
        text = f"The {first} model won, ahead of the {second} one"
        if self._has_labels:
            text += f" by {100 * leads.mean():.1f} points"
        if leads.mean() <= 2 * leads.std() / math.sqrt(len(leads)):
            return f"{text}, which on {len(leads):,} test samples may be chance."
        return f"{text}."

    def introduction(self) -> list[str]:
        method = (
            f"The figures are on {len(self.names):,} test samples, which nothing was fitted to or "
            "chosen on. Output error is the distance from the original's outputs, as a share of "
            "how far those vary between samples. Multiplications are for one sample, in "
            f"convolutions and dense layers. Latency is for a batch of {self.latency_batch} in "
            "Keras on this CPU. An export gains more, since its runtime joins layers."
        )
        return [*self.remarks(), method, *self.notes]

    def sections(self) -> list[Section]:
        layers = self.entries[COMPRESSED].layers
        about = (
            "A layer's error is that of its outputs on held-out samples, before distilling. It "
            "includes what is left of the errors of the layers before it."
        )
        sections = [Section("Layers", [about, _layer_table(layers)])]
        contested = [layer for layer in layers if len(layer.tried) > 1]
        if contested:
            about = (
                "Each form got the same short fit, with at most the same weights. The one with the "
                "least squared error times estimated time took the layer."
            )
            sections.append(Section("The error of each form", [about, _form_table(contested)]))
        if self.entries[COMPRESSED].history:
            curves = Picture("Output error on validation, by epoch", self._draw_curves)
            sections.append(Section("Distilling", [curves]))
        return sections

    def _draw_curves(self, path: Path) -> None:
        figure, (panel,) = plots.make_panels(1, 1, (9, 3.2))
        for name, entry in self.entries.items():
            if entry.history:
                errors = [entry.start_error, *(logs["val_output_error"] for logs in entry.history)]
                panel.plot(errors, marker="o", ms=4, label=name)
        panel.set(xlabel="epoch", ylabel="output error on validation")
        panel.set_ylim(0, 1.1 * panel.get_ylim()[1])
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.legend(frameon=False)
        path.write_bytes(plots.png(figure))

    def sample_rows(self) -> Iterator[Sequence[object]]:
        columns: dict[str, Sequence[object]] = {"sample": self.names}
        for name, entry in self.entries.items():
            if entry.scores.right is not None:
                columns[f"{name} is right"] = entry.scores.right.astype(int).tolist()
            if name != ORIGINAL:
                columns[f"{name} output error"] = np.sqrt(entry.scores.distances).round(4).tolist()
        yield list(columns)
        yield from zip(*columns.values(), strict=True)


def _forms_in_words(layers: Sequence[FittedLayer]) -> str:
    counts = collections.Counter(layer.form for layer in layers)
    counts.setdefault("PSD", 0)
    listed = ", ".join(f"{form} ({count})" for form, count in counts.most_common())
    return f"Its layers by form: {listed}."


def _layer_table(layers: Sequence[FittedLayer]) -> Table:
    rows = []
    for layer in layers:
        weights = [f"{layer.weights_before:,}", f"{layer.weights_after:,}"]
        rows.append(
            [layer.name, layer.form, str(layer.rank or "-"), *weights, percent(layer.error)]
        )
    header = ["layer", "form", "rank", "weights before", "weights after", "error"]
    return Table(header, rows, text_columns=2)


def _form_table(layers: Sequence[FittedLayer]) -> Table:
    forms = sorted({form for layer in layers for form in layer.tried})
    rows = [[layer.name, *(percent(layer.tried.get(form)) for form in forms)] for layer in layers]
    return Table(["layer", *forms], rows)
