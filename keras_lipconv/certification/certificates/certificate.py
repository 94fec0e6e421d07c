"""What `certify` returns."""

import dataclasses
import math

import numpy as np

from keras_lipconv.certification.answers import agree
from keras_lipconv.certification.bounds import LayerBound
from keras_lipconv.certification.box import Limits
from keras_lipconv.certification.methods import method_named
from keras_lipconv.utils import arguments


@dataclasses.dataclass(frozen=True, eq=False)
class Certificate:
    """Per-sample radii within which a model's prediction cannot change.

    Attributes:
        radii: L2 radii in the units of the model's input; 0 for a wrong prediction or a tie.
        predictions: The predicted classes. For a multi-label model, a row of 0 and 1 per sample.
        labels: The true classes, or `None` if `certify` was given none.
        lipschitz_bound: The bound from the input to the logits.
        rounding_allowance: The most that was taken off a margin to allow for rounding.
        input_size: The number of values in one sample.
        layers: The rows of `layer_bounds`, up to the logits.
        runners_up: The classes with the second highest logits, or the labels nearest to turning.
        feature_bound: For a head that is certified by its curvature, the bound from the input to
            the features that it reads. Otherwise `None`.
        method: The way in which the radii were certified.
        global_radii: The radii before they were refined. They hold outside `box` too.
        box: If it is not `None`, `radii` cover only the changed inputs within these limits.
        label_radii: For a multi-label model, a global radius for each label of each sample alone.

    Example:
        >>> certificate = Certificate(np.array([0.5, 0.0]), np.array([1, 0]), np.array([1, 1]), 1.0)
        >>> certificate.accuracy, certificate.certified_accuracy(0.6)
        (0.5, 0.0)
    """

    radii: np.ndarray = dataclasses.field(repr=False)
    predictions: np.ndarray = dataclasses.field(repr=False)
    labels: np.ndarray | None = dataclasses.field(repr=False)
    lipschitz_bound: float
    rounding_allowance: float = 0.0
    input_size: int = 1
    layers: tuple[LayerBound, ...] = dataclasses.field(default=(), repr=False)
    runners_up: np.ndarray | None = dataclasses.field(default=None, repr=False)
    feature_bound: float | None = dataclasses.field(default=None, repr=False)
    method: str = "global"
    global_radii: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0), repr=False)
    box: Limits | None = dataclasses.field(default=None, repr=False)
    label_radii: np.ndarray | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not len(self.global_radii):
            object.__setattr__(self, "global_radii", self.radii)

    @property
    def are_right(self) -> np.ndarray:
        """Whether each sample is predicted correctly, in every label."""
        return agree(self.predictions, self._require_labels())

    @property
    def accuracy(self) -> float:
        """The fraction of samples predicted correctly, in every label."""
        return float(np.mean(self.are_right))

    def certified_accuracy(self, epsilon: float, p: float = 2) -> float:
        """Return the fraction that is correct with an l_p radius strictly above `epsilon`."""
        self._require_labels()
        return float(np.mean(self.radii_in(p) > arguments.number("epsilon", epsilon)))

    def radii_in(self, p: float) -> np.ndarray:
        """Return the radii in the l_p norm, for p from 1 to `math.inf`."""
        _check_order("p", p)
        # A ball of l_p radius r lies in the L2 ball of radius r * size^max(1/2 - 1/p, 0).
        return self.radii / self.input_size ** max(0.5 - 1 / p, 0)

    def unrefined(self) -> "Certificate":
        """Return the certificate of the `global_radii`, to compare its figures with these."""
        if not method_named(self.method).refines():
            return self
        return dataclasses.replace(self, radii=self.global_radii, method="global", box=None)

    def _require_labels(self) -> np.ndarray:
        if self.labels is None:
            raise ValueError("Accuracy needs labels: call `certify(model, x, y)`.")
        return self.labels


def radius_from_margin(margin: np.ndarray | float, bound: float, q: float = 2) -> np.ndarray:
    """Return the l_p radius of a model whose Lipschitz bound from l_p to l_q is `bound`.

    This is Theorem A.3.1.1 of the COCK paper: margin / (2^(1 - 1/q) * bound), for any p.

    Raises:
        ValueError: `bound` is not above 0.

    Example:
        >>> float(radius_from_margin(3.0, bound=1.5, q=math.inf))
        1.0
    """
    _check_order("q", q)
    return np.maximum(margin, 0) / (
        2 ** (1 - 1 / q) * arguments.number("bound", bound, positive=True)
    )


def _check_order(name: str, value: float) -> None:
    if not 1 <= value <= math.inf:
        raise arguments.invalid(name, "from 1 to infinity", value)
