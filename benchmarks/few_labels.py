"""Cut a data set down to a few labels and many unlabelled images, for the few-labels figures.

python -m benchmarks.few_labels --data cifar10/ --out few/

It writes three files:

- `labelled.npz`: the labelled training images, and the data's own test split.
- `choosing.npz`: the same labelled images, with other training images in place of the test split.
  Choose options on this file.
- `unlabelled.npy`: further training images.
"""

import argparse
from pathlib import Path

import numpy as np

import keras_lipconv as klc


def as_bytes(split: klc.data.Split) -> np.ndarray:
    """Return a split's images from 0 to 255."""
    return np.concatenate([np.rint(x * 255).astype("uint8") for x, _ in split.batches()])


def write(source: str, out: Path, per_class: int, unlabelled: int, held_out: int) -> None:
    """Draw the sets with a fixed seed, and write them."""
    data = klc.data.load(source)
    order = np.random.default_rng(0).permutation(len(data.train))
    labels = data.train.labels[order]
    chosen = np.concatenate([order[labels == label][:per_class] for label in np.unique(labels)])
    rest = order[~np.isin(order, chosen)]
    if len(rest) < unlabelled + held_out:
        raise ValueError(f"{source} has only {len(rest):,} training images to spare.")

    train = data.train.subset(chosen)
    held = data.train.subset(rest[unlabelled : unlabelled + held_out])
    out.mkdir(parents=True, exist_ok=True)
    for name, test in (("labelled.npz", data.test), ("choosing.npz", held)):
        np.savez(
            out / name,
            x_train=as_bytes(train),
            y_train=train.labels,
            x_test=as_bytes(test),
            y_test=test.labels,
        )
    np.save(out / "unlabelled.npy", as_bytes(data.train.subset(rest[:unlabelled])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="images with a training and a test split")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--per-class", type=int, default=30)
    parser.add_argument("--unlabelled", type=int, default=20_000)
    parser.add_argument("--held-out", type=int, default=1000)
    flags = parser.parse_args()
    write(flags.data, flags.out, flags.per_class, flags.unlabelled, flags.held_out)


if __name__ == "__main__":
    main()
