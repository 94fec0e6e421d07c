"""bfloat16 where oneDNN may not use the AVX-512 that TensorFlow sees."""

import os
import subprocess
import sys

import pytest

import keras_lipconv as klc
from keras_lipconv.ops import onednn
from keras_lipconv.training import distribution
from tests.oracles import tensorflow_only

pytestmark = tensorflow_only

PROGRAM = """
import numpy as np
import keras_lipconv as klc

try:
    layer = klc.COCKConv2D(4, dtype="mixed_bfloat16")
except ValueError as error:
    print(error)
else:  # On a processor without AVX-512, TensorFlow uses its own kernels.
    print(layer(np.ones((2, 12, 12, 4))).shape)
"""


@pytest.mark.slow
def test_a_capped_onednn_is_refused_or_works_but_never_crashes():
    capped = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2", "TF_ENABLE_ONEDNN_OPTS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=capped, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "TF_ENABLE_ONEDNN_OPTS=0" in done.stdout or "(2, 12, 12, 4)" in done.stdout


@pytest.mark.parametrize(
    "start",
    [
        lambda dtype: klc.OrthogonalDense(2, dtype=dtype),
        lambda dtype: distribution.ONE_DEVICE.check_precision(dtype),
        lambda dtype: klc.optimizers.StackedMuon(
            direction_dtype="bfloat16" if "bfloat16" in dtype else "float32"
        ),
    ],
)
def test_only_bfloat16_is_refused(start, monkeypatch):
    monkeypatch.setattr(onednn, "is_tensorflow_cpu", lambda: True)
    monkeypatch.setattr(onednn, "_has_bfloat16_kernels", lambda: False)
    start("float32")
    start("mixed_float16")
    with pytest.raises(ValueError, match="ONEDNN_MAX_CPU_ISA"):
        start("mixed_bfloat16")
