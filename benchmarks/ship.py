"""Store a trained model as the package ships it: `python -m benchmarks.ship MODEL OUT.keras`.

The copy has no optimiser, and its weights are rounded to float16. It still computes in float32.
"""

import io
import sys
import zipfile
from pathlib import Path

import h5py
import keras

import keras_lipconv as klc


def ship(source: Path, target: Path) -> None:
    model = klc.models.load(source)
    keras.Model(model.input, model.output, name=model.name).save(target)
    with zipfile.ZipFile(target) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    weights = io.BytesIO(parts["model.weights.h5"])
    with h5py.File(weights) as whole, h5py.File(halved := io.BytesIO(), "w") as half:

        def copy(name: str, item: h5py.HLObject) -> None:
            if isinstance(item, h5py.Group):
                half.require_group(name)
            else:
                half[name] = item[()].astype("float16")

        whole.visititems(copy)
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in (parts | {"model.weights.h5": halved.getvalue()}).items():
            archive.writestr(name, content)


if __name__ == "__main__":
    ship(*map(Path, sys.argv[1:]))
