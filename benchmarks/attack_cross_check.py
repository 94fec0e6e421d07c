"""Our PGD beside the Adversarial Robustness Toolbox's. Fails if that one breaks a certificate."""

import argparse
import sys

import keras
import numpy as np
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import TensorFlowV2Classifier

import keras_lipconv as klc
from benchmarks import harness


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", default="digits")
    parser.add_argument("--count", type=int, default=500)
    flags = parser.parse_args()
    model = keras.saving.load_model(flags.model, compile=False)
    data = klc.data.load_for_model(flags.data, model)
    x, y = data.test.sample(flags.count).arrays()
    certificate, ours = klc.certify(model, x, y), klc.attacks.Attacker(model)
    # A 1-Lipschitz model's logits are small, so a sharp softmax makes the stronger attack.
    sharp = keras.Sequential([ours.model, keras.layers.Rescaling(20.0)])
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    classifier = TensorFlowV2Classifier(
        sharp, len(data.class_names), x.shape[1:], loss, clip_values=(0, 1)
    )
    rows, broken = [], 0
    for numerator in (36, 72, 108):
        epsilon = numerator / 255
        theirs = ProjectedGradientDescent(
            classifier,
            norm=2,
            eps=epsilon,
            eps_step=epsilon / 8,
            max_iter=30,
            batch_size=harness.BATCH,
            verbose=False,
        ).generate(x, y)
        standing = [ours.predict(found) == y for found in (theirs, ours.pgd_l2(x, y, epsilon))]
        distances = np.linalg.norm((theirs - x).reshape(len(x), -1), axis=1)
        broken += int(np.sum(~standing[0] & (distances < certificate.radii)))
        figures = [certificate.certified_accuracy(epsilon), *map(np.mean, standing)]
        rows.append([f"{numerator}/255", *(f"{figure:.1%}" for figure in figures)])
    print(harness.markdown(["radius", "certified", "under the toolbox's PGD", "under ours"], rows))
    print(f"\nThe toolbox broke {broken} certificates on {len(x)} images.")
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
