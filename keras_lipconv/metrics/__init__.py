"""Keras metrics from the radius margin / (sqrt(2) L).

They report a number only with the L of the weights that are being evaluated. Pass
`lipschitz_bound(model)`, or use `callbacks.TrackBound`: either way, each `evaluate` measures L
anew. With neither, and on training batches, they report NaN. They make no allowance for rounding.
"""

from keras_lipconv.metrics.radius_metrics import CertifiedAccuracy, MeanRadius

__all__ = ["CertifiedAccuracy", "MeanRadius"]
