"""Lipschitz bounds from real weights, and the certificates that follow from them."""

from keras_lipconv.certification.bounds import LayerBound, layer_bounds, lipschitz_bound
from keras_lipconv.certification.certificates.certificate import Certificate, radius_from_margin
from keras_lipconv.certification.certificates.certifier import Certifier, certify
from keras_lipconv.certification.certificates.intervals import Intervals, certify_regression
from keras_lipconv.certification.certificates.masks import (
    SegmentationCertificate,
    certify_segmentation,
)
from keras_lipconv.certification.certificates.sets import PredictionSets, calibrate
from keras_lipconv.certification.certificates.transport import wasserstein_lower_bound
from keras_lipconv.certification.lower_bound import lipschitz_lower_bound
from keras_lipconv.certification.rules import register_bound, time_distributed  # noqa: F401
from keras_lipconv.utils.errors import NoBoundError

__all__ = [
    "Certificate",
    "Certifier",
    "Intervals",
    "LayerBound",
    "NoBoundError",
    "PredictionSets",
    "SegmentationCertificate",
    "calibrate",
    "certify",
    "certify_regression",
    "certify_segmentation",
    "layer_bounds",
    "lipschitz_bound",
    "lipschitz_lower_bound",
    "radius_from_margin",
    "register_bound",
    "wasserstein_lower_bound",
]
