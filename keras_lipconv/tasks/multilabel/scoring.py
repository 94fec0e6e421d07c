"""A model's labels against the true ones: all of a sample's together, and each alone."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.certification import Certificate
from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.rows.remarks import NO_BOX
from keras_lipconv.tasks import prediction, refining
from keras_lipconv.tasks.columns import ColumnUnits
from keras_lipconv.tasks.findings import Section
from keras_lipconv.tasks.refining import Refined, Refinement
from keras_lipconv.tasks.scores import Figures, Score, Scores
from keras_lipconv.utils import progress
from keras_lipconv.utils.tables import Table, percent

# Up to so many labels each get a column in `radii.csv`.
_LISTED = 100


class _Labels(NamedTuple):
    """Each with a row for a sample and a column for a label. A wrong label has a radius of 0."""

    true: np.ndarray
    predicted: np.ndarray
    radii: np.ndarray

    @classmethod
    def of(cls, found: Certificate) -> "_Labels":
        radii = found.radii if found.label_radii is None else found.label_radii
        parts = (np.asarray(found.labels), found.predictions, radii)
        return cls(*(part.reshape(len(radii), -1) for part in parts))

    def f1(self, is_right: np.ndarray) -> float:
        """Return F1 over all labels of all samples, if just these are right."""
        hits = 2 * int(np.sum(is_right & (self.true == 1)))
        errors = int(np.sum(~is_right))
        return hits / (hits + errors) if errors else 1.0


def scores(
    model: keras.Model,
    data: ImageData,
    epsilons: dict[str, float],
    refinement: Refinement,
    threshold: float | None,
    show_progress: bool,
) -> Scores:
    """Certify every split, and refine the test one."""
    if data.preparation and refinement.box is not None:
        raise ValueError(NO_BOX)
    certifier = refinement.certifier(model, threshold, "multilabel")
    found = {}
    with progress.bar("Certifying", sum(map(len, data.splits.values())), show_progress) as bar:
        for name, split in data.splits.items():
            found[name] = split.in_source_units(certifier.up_to(-1, split.batches())).unrefined()
            bar.update(len(split))
    test = found[data.test_name]
    refined = None
    if refinement.is_on:
        search = refining.search_in(data.test, certifier)
        refined = Refined.of(test, search, epsilons, refinement, show_progress)
        frozen = certifier.inference_model(data.image_shape)
        refined = refined.with_attack(
            model, frozen, data.test.images, threshold, "multilabel", show_progress
        )
    labels = _Labels.of(test)
    count = labels.true.shape[1]
    names = data.class_names[-count:] or tuple(map(str, range(count)))
    radii = {name: certificate.radii for name, certificate in found.items()}
    return Scores(
        data,
        epsilons,
        {name: _figures(data.splits[name], own, names, epsilons) for name, own in found.items()},
        test.lipschitz_bound,
        report=[
            refining.curve_section(radii, epsilons, data.test_name, refined),
            Section(f"Labels of the {data.test_name} split", [_table(names, labels, epsilons)]),
        ],
        refined=refined,
        column_units=ColumnUnits.of(model, certifier.column_factors),
    )


def _figures(
    split: Split, found: Certificate, names: Sequence[str], epsilons: dict[str, float]
) -> Figures:
    labels = _Labels.of(found)
    all_right = {name: found.certified_accuracy(epsilon) for name, epsilon in epsilons.items()}
    f1 = {name: labels.f1(labels.radii > epsilon) for name, epsilon in epsilons.items()}
    columns: dict[str, Sequence[object]] = {
        "label": [prediction.label_names(names, row) for row in labels.true],
        "prediction": [prediction.label_names(names, row) for row in labels.predicted],
        "radius": found.radii.tolist(),
    }
    if len(names) <= _LISTED:
        titles = map(prediction.radius_title, names)
        columns.update(zip(titles, labels.radii.T.tolist(), strict=True))
    figures = [
        Score("accuracy", "every label right", found.accuracy, all_right),
        Score("f1", "F1", labels.f1(labels.true == labels.predicted), f1),
    ]
    return Figures(split, figures, columns)


def _table(names: Sequence[str], labels: _Labels, epsilons: dict[str, float]) -> Table:
    rows = []
    for name, true, predicted, radii in zip(names, *(part.T for part in labels), strict=True):
        shares = [
            np.mean(true == predicted),
            *(np.mean(radii > each) for each in epsilons.values()),
        ]
        rows.append([name, f"{true.sum():,}", f"{predicted.sum():,}", *map(percent, shares)])
    certified = [f"certified {name}" for name in epsilons]
    return Table(["label", "samples with it", "predicted", "right", *certified], rows)
