"""Measurements. Run each from the project's root, as in `python -m benchmarks.speed`."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
