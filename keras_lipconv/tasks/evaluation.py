"""Certificates for every split of a data set, and the figures that sum them up."""

import dataclasses
import math
from collections.abc import Iterator

import keras
import numpy as np

from keras_lipconv.certification import Certificate, Certifier
from keras_lipconv.certification.lower_bound import lipschitz_lower_bound
from keras_lipconv.certification.spectra import layer_spectra
from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.batches import channel_statistics
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Config

EPSILONS = {f"{numerator}/255": numerator / 255 for numerator in (36, 72, 108)}


def default_epsilons(data: ImageData) -> dict[str, float]:
    """Return `EPSILONS`, or three round radii in the data's own units.

    They are multiples of 1% of a signal's norm, or of a tenth of the narrowest column's deviation.
    """
    if not data.are_signals:
        return EPSILONS
    split = next(iter(data.splits.values()))
    if data.noun == "row":
        step = 0.1 * min(filter(None, channel_statistics(split)[1]), default=0)
    else:
        x = split.sample(64).arrays()[0].astype("float64")
        step = 0.01 * math.sqrt(((x - x.mean(tuple(range(x.ndim - 1)))) ** 2).sum() / len(x))
    step = float(f"{step or 1:.0e}")
    names = [f"{times * step:g}" for times in (1, 2, 3)]
    return {name: float(name) for name in names}


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A model's certificates on a data set.

    Attributes:
        data: The data set.
        certificates: One per split. Their radii hold for the pixels of the files too.
        epsilons: The radii to report, by their names.
        lower_bound: A slope that the logits really reach.
        spectra: Singular values by layer name.
    """

    data: ImageData
    certificates: dict[str, Certificate]
    epsilons: dict[str, float]
    lower_bound: float
    spectra: dict[str, np.ndarray]

    @property
    def test(self) -> Certificate:
        """The test split's certificate."""
        return self.certificates[self.data.test_name]

    def metrics(self) -> Config:
        """Return the content of `metrics.json`."""
        content: Config = {
            "lipschitz_bound": self.test.lipschitz_bound,
            "lipschitz_lower_bound": self.lower_bound,
            "class_names": list(self.data.class_names),
        }
        for split, certificate in self.certificates.items():
            content[split] = {
                "count": len(certificate.radii),
                "accuracy": certificate.accuracy,
                "certified_accuracy": {
                    name: certificate.certified_accuracy(e) for name, e in self.epsilons.items()
                },
                "mean_radius": min(float(certificate.radii.mean()), 1e300),
                "rounding_allowance": certificate.rounding_allowance,
            }
        content["layers"] = [dataclasses.asdict(row) for row in self.test.layers]
        return content


def evaluate(
    model: keras.Model,
    data: ImageData,
    epsilons: dict[str, float] | None = None,
    show_progress: bool = False,
    threshold: float | None = None,
) -> Evaluation:
    """Certify every split.

    Example:
        >>> from keras_lipconv import data, models
        >>> model = models.LipConvNet(width=2, input_shape=(8, 8, 1))
        >>> evaluate(model, data.load("digits")).metrics()["test"]["count"]
        359
    """
    certifier = Certifier(model, threshold=threshold, task="classification")
    total = sum(map(len, data.splits.values()))

    def counted(split: Split) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for images, labels in split.batches():
            yield images, labels
            bar.update(len(labels))

    certificates = {}
    with progress.bar("Certifying", total, show_progress) as bar:
        for name, split in data.splits.items():
            certificates[name] = split.in_source_units(certifier(counted(split)))
    logits = certifier.logits_model(data.image_shape)
    lower = lipschitz_lower_bound(logits, data.test.sample(8).arrays()[0])
    radii = epsilons or default_epsilons(data)
    return Evaluation(data, certificates, radii, lower, layer_spectra(logits))
