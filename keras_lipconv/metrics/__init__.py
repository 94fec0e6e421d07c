"""Keras metrics from each sample's certified radius.

They report a number only with the bound L of the weights that are being evaluated. Pass
`lipschitz_bound(model)`, or use `callbacks.TrackBound`: either way, each `evaluate` measures L
anew. With neither, and on training batches, they report NaN.

When a classifier is evaluated on arrays or a data set, the radii are those of `certify`. Where only
the outputs can be seen, a radius is margin / (sqrt(2) L), with no allowance for rounding.
"""

from keras_lipconv.metrics.radius_metrics import CertifiedAccuracy, MeanRadius

__all__ = ["CertifiedAccuracy", "MeanRadius"]
