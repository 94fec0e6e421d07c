"""A classifier's certificates on every split of a data set, and its part of the report."""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import keras
import numpy as np

from keras_lipconv.certification import Certificate, LayerBound
from keras_lipconv.certification.certificates import sharing
from keras_lipconv.certification.lower_bound import steepest_slope
from keras_lipconv.certification.spectra import layer_spectra
from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.rows.remarks import NO_BOX
from keras_lipconv.tasks import columns, findings, refining
from keras_lipconv.tasks import epsilons as units
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.findings import Block, Example, Gallery, Section
from keras_lipconv.tasks.refining import Refined, Refinement
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.messages import worded
from keras_lipconv.utils.tables import Table, bound_text, percent, radius_text

_EXAMPLES = 8
_MISTAKES = 24
# Past this many classes, a list of the commonest mistakes stands for the confusion matrix.
_MATRIX_CLASSES = 30
# A constant model has infinite radii, which JSON cannot hold.
_LARGEST_RADIUS = 1e300


@dataclasses.dataclass(frozen=True)
class ClassEvaluation(Evaluation):
    """A classifier's certificates on a data set.

    Attributes:
        data: The data set.
        certificates: The global one of each split. Their radii hold for the files too.
        epsilons: The radii to report, by their names.
        lower_bound: A slope that the logits really reach.
        spectra: Singular values by layer name.
        refined: The local figures of the test split, or `None` under the global method.
        column_units: For a table with titles, what a radius is in each column.
    """

    data: ImageData
    certificates: dict[str, Certificate]
    epsilons: dict[str, float]
    lower_bound: float
    spectra: dict[str, np.ndarray]
    refined: Refined | None = None
    column_units: columns.ColumnUnits | None = None

    @classmethod
    def of(
        cls,
        model: keras.Model,
        data: ImageData,
        epsilons: dict[str, float],
        refinement: Refinement,
        threshold: float | None,
        show_progress: bool,
    ) -> "ClassEvaluation":
        """Certify every split, and refine the test one. The model is frozen and bounded once."""
        if data.preparation and refinement.box is not None:
            raise ValueError(NO_BOX)
        certifier = refinement.certifier(model, threshold, "classification")

        def counted(split: Split) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for images, labels in split.batches():
                yield images, labels
                bar.update(len(labels))

        certificates = {}
        total = sum(map(len, data.splits.values()))
        with progress.bar("Certifying", total, show_progress) as bar:
            for name, split in data.splits.items():
                certify = functools.partial(certifier.up_to, -1, counted(split))
                found = sharing.once(certifier, split, certify)
                certificates[name] = split.in_source_units(found).unrefined()
        refined = None
        if refinement.is_on:
            search = refining.search_in(data.test, certifier)
            test = certificates[data.test_name]
            refined = Refined.of(test, search, epsilons, refinement, show_progress)
            frozen = certifier.inference_model(data.image_shape)
            refined = refined.with_attack(
                model, frozen, data.test.images, threshold, "classification", show_progress
            )
        logits = certifier.logits_model(data.image_shape)
        some_samples, _ = data.test.sample(8).arrays()
        lower_bound = steepest_slope(logits, some_samples)
        spectra = layer_spectra(logits)
        by_column = columns.ColumnUnits.of(model, certifier.column_factors)
        return cls(data, certificates, epsilons, lower_bound, spectra, refined, by_column)

    @property
    def test(self) -> Certificate:
        """The test split's certificate."""
        return self.certificates[self.data.test_name]

    def layer_bounds(self) -> Sequence[LayerBound]:
        return self.test.layers

    def metrics(self) -> Config:
        content: Config = {
            "lipschitz_bound": self.test.lipschitz_bound,
            "lipschitz_lower_bound": self.lower_bound,
            "class_names": list(self.data.class_names),
        }
        for split, certificate in self.certificates.items():
            content[split] = {
                "count": len(certificate.radii),
                "accuracy": certificate.accuracy,
                "certified_accuracy": self._certified(certificate),
                "mean_radius": min(float(certificate.radii.mean()), _LARGEST_RADIUS),
                "rounding_allowance": certificate.rounding_allowance,
            }
        if self.refined:
            content[self.data.test_name]["local"] = self.refined.metrics()
        if self.column_units:
            content["columns_per_radius"] = self.column_units.reach
        content["layers"] = [dataclasses.asdict(row) for row in self.test.layers]
        return content

    def table(self) -> Table:
        figures = {}
        rows = []
        for split, certificate in self.certificates.items():
            figures[split] = [certificate.accuracy, *self._certified(certificate).values()]
            rows.append([split, f"{len(certificate.radii):,}", *map(percent, figures[split])])
        if "train" in figures and "test" in figures:
            gaps = np.subtract(figures["train"], figures["test"])
            rows.append(["gap", "", *(f"{100 * gap:+.1f} " for gap in gaps)])
        if self.refined:
            for word, shares in self.refined.rows.items():
                title = f"{self.data.test_name}, {word}"
                cells = map(percent, [self.test.accuracy, *shares])
                rows.append([title, f"{len(self.data.test):,}", *cells])
        return Table(["", *self._figure_titles()], rows)

    def remarks(self) -> list[str]:
        test = self.test
        unit = units.unit(self.data)
        remarks = [
            f"Lipschitz bound from the weights: {bound_text(test.lipschitz_bound)} (steepest slope "
            f"found: {self.lower_bound:.4g}). {unit}"
        ]
        if self.column_units:
            remarks.append(self.column_units.summary(self.epsilons))
        if test.feature_bound is not None:
            remarks.append(
                f"Up to the smooth head it is {bound_text(test.feature_bound)}. The radii rest on "
                "that and on the head's curvature."
            )
        if self.refined:
            remarks.append(self.refined.remark(self.data.noun))
        smallest = min(self.epsilons, key=self.epsilons.__getitem__)
        if self._best.certified_accuracy(self.epsilons[smallest]) < 0.001:
            remarks.append(self._why_nothing_is_certified(smallest))
        return remarks

    def introduction(self) -> list[str]:
        data = self.data
        definition = (
            f"{data.noun.capitalize()}s count as certified at a radius if they are classified "
            "correctly and no change of that L2 size can alter the prediction."
        )
        if self.refined:
            definition += f" {refining.explanation(data.noun)}"
        meaning = units.meaning(self.epsilons, data.image_shape, not data.are_signals)
        if data.original_size and data.original_size != data.image_shape[:2]:
            height, width = data.original_size
            meaning += f" The same L2 radius holds for the files, of about {height}x{width} pixels."
        notes = [f"Note: {worded(note)}" for note in data.notes]
        if self.column_units:  # Its remark says more.
            return [definition, *self.remarks(), *notes]
        return [definition, meaning, *self.remarks(), *notes]

    def sections(self) -> list[Section]:
        radii = {split: certificate.radii for split, certificate in self.certificates.items()}
        sections = [
            refining.curve_section(radii, self.epsilons, self.data.test_name, self.refined),
            Section(f"Classes of the {self.data.test_name} split", [self._class_table()]),
        ]
        if self.column_units:
            median = float(np.median(self.test.radii))
            radii_shown = {**self.epsilons, f"the median, {radius_text(median, 3)}": median}
            sections.insert(1, self.column_units.section(radii_shown))
        if self._has_matrix:
            sections.append(Section("Confusion matrix", [self._confusions()]))
        sections.append(Section("Mistakes", self._mistakes()))
        sections.append(Section(f"{self.data.noun.capitalize()}s by radius", self._extremes()))
        sections.append(Section("Layers", [findings.Layers(self.test.layers, self.spectra)]))
        return sections

    def sample_rows(self) -> Iterator[Sequence[object]]:
        header = ["split", "image", "label", "prediction", "radius"]
        yield [*header, "local_radius"] if self.refined else header
        names = self.data.class_names
        for split_name, certificate in self.certificates.items():
            split = self.data.splits[split_name]
            for position in range(len(split)):
                label = names[split.labels[position]]
                prediction = names[certificate.predictions[position]]
                radius = float(certificate.radii[position])
                row = [split_name, split.name(position), label, prediction, radius]
                if self.refined:
                    is_test = split_name == self.data.test_name
                    row.append(float(self._best.radii[position]) if is_test else "")
                yield row

    @property
    def _best(self) -> Certificate:
        """The test split's local certificate, or else its global one."""
        return self.refined.certificate if self.refined else self.test

    def _certified(self, certificate: Certificate) -> dict[str, float]:
        return {
            name: certificate.certified_accuracy(epsilon) for name, epsilon in self.epsilons.items()
        }

    def _figure_titles(self) -> list[str]:
        certified = [f"certified {name}" for name in self.epsilons]
        return [f"{self.data.noun}s", "clean", *certified]

    def _why_nothing_is_certified(self, radius_name: str) -> str:
        test = self._best
        largest = radius_text(float(test.radii.max()), 2)
        finding = (
            f"almost no {self.data.noun} is certified at {radius_name}; "
            f"the largest radius is {largest}"
        )
        bound = test.feature_bound or test.lipschitz_bound
        if self.data.are_signals:  # The scale of their units says nothing of the model.
            bound /= next((row.bound for row in test.layers if row.name == "normalize"), 1.0)
        if bound <= 2:
            return f"The bound is small, but so are the margins: {finding}. Train for longer."
        worst = max(test.layers, key=lambda row: row.bound)
        return (
            f"This model has no useful bound: {finding}. That does not show that it can be "
            f"attacked. Its layers' norms multiply, and the largest is {bound_text(worst.bound)}, "
            f"in {worst.name}. For certificates, train a lipconvnet in orthogonal or compact mode."
        )

    @property
    def _has_matrix(self) -> bool:
        return len(self.data.class_names) <= _MATRIX_CLASSES

    @property
    def _is_correct(self) -> np.ndarray:
        return self.test.predictions == self.data.test.labels

    def _class_table(self) -> Table:
        labels = self.data.test.labels
        is_correct = self._is_correct
        rows = []
        for label in np.unique(labels):
            radii = self.test.radii[labels == label]
            clean = percent(np.mean(is_correct[labels == label]))
            certified = [percent(np.mean(radii > epsilon)) for epsilon in self.epsilons.values()]
            name = self.data.class_names[label]
            rows.append([name, f"{len(radii):,}", clean, *certified, f"{radii.mean():.3g}"])
        return Table(["class", *self._figure_titles(), "mean radius"], rows)

    def _confusions(self) -> findings.Confusions:
        names = self.data.class_names
        counts = np.zeros((len(names), len(names)), int)
        np.add.at(counts, (self.data.test.labels, self.test.predictions), 1)
        return findings.Confusions(names, counts)

    def _mistakes(self) -> list[Block]:
        noun = self.data.noun
        wrong = np.flatnonzero(~self._is_correct)
        if not len(wrong):
            return [f"Every {noun} is classified correctly."]
        spacing = math.ceil(len(wrong) / _MISTAKES)  # Those shown are spread over them all.
        examples = []
        for position in wrong[::spacing]:
            prediction = self.data.class_names[self.test.predictions[position]]
            examples.append(self._example(position, f"taken for {prediction}"))
        caption = f"{len(examples)} of the {len(wrong):,} {noun}s that are classified wrongly."
        if self._has_matrix:
            return [caption, Gallery(examples)]
        return [self._commonest_mistakes(wrong), caption, Gallery(examples)]

    def _commonest_mistakes(self, wrong: np.ndarray) -> Table:
        names = self.data.class_names
        pairs = zip(self.data.test.labels[wrong], self.test.predictions[wrong], strict=True)
        rows = [
            [names[label], names[prediction], f"{count:,}"]
            for (label, prediction), count in collections.Counter(pairs).most_common(_MISTAKES)
        ]
        return Table(["class", "taken for", f"{self.data.noun}s"], rows, text_columns=2)

    def _extremes(self) -> list[Block]:
        correct = np.flatnonzero(self._is_correct)
        if not len(correct):
            return [f"No {self.data.noun} is classified correctly."]
        rising = correct[np.argsort(self.test.radii[correct], kind="stable")]
        return [
            self._by_radius("Most robust", rising[::-1]),
            self._by_radius("Least robust, of those classified correctly", rising),
        ]

    def _by_radius(self, heading: str, positions: np.ndarray) -> Gallery:
        examples = []
        for position in positions[:_EXAMPLES]:
            radius = radius_text(float(self.test.radii[position]))
            examples.append(self._example(position, f"radius {radius}"))
        return Gallery(examples, heading)

    def _example(self, position: int, caption: str) -> Example:
        split = self.data.test
        values = None
        if self.data.noun != "row":
            values = split.images([position])[0]
        label = self.data.class_names[split.labels[position]]
        return Example(values, label, caption, split.name(position))
