"""A model's local radii on a whole test split: what they gain and cost, and whether any breaks.

With `--attack N`, N of the radii are attacked by our PGD, and by that of the Adversarial
Robustness Toolbox.
"""

import argparse
import time

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv.certification import Certificate, Certifier

EPSILONS = {f"{numerator}/255": numerator / 255 for numerator in (36, 72, 108)}
# Attacks go this much past the radii too, to show how near the truth they are.
_FURTHER = (1.1, 1.25)


def timed(certifier: Certifier, x: np.ndarray, y: np.ndarray) -> Certificate:
    """Certify a tenth of the samples and then all, and print the cost of each."""
    certifier(x[:8], y[:8])
    rows = []
    for count in (len(x) // 10, len(x)):
        start = time.perf_counter()
        start_cpu = time.process_time()
        certificate = certifier(x[:count], y[:count])
        seconds = time.perf_counter() - start
        cpu_ms = 1e3 * (time.process_time() - start_cpu) / count
        rows.append(
            [f"{count:,}", f"{seconds:.0f}", f"{cpu_ms:.0f}", f"{harness.peak_memory():.0f}"]
        )
    print(harness.markdown(["samples", "seconds", "CPU ms a sample", "peak MiB"], rows), end="\n\n")
    return certificate


def print_gains(certificate: Certificate) -> None:
    rows = []
    for name, radii in (("global", certificate.global_radii), ("local", certificate.radii)):
        shares = [f"{100 * np.mean(radii > epsilon):.1f}" for epsilon in EPSILONS.values()]
        rows.append([name, f"{radii.mean():.3f}", *shares])
    print(harness.markdown(["method", "mean radius", *EPSILONS], rows), end="\n\n", flush=True)


def toolbox_attack(
    model: keras.Model, x: np.ndarray, y: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    """Return the points that the toolbox's PGD finds within each radius."""
    import tensorflow as tf
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.classification import TensorFlowV2Classifier

    # A 1-Lipschitz model's logits are small, so a sharp softmax makes the stronger attack.
    sharp = tf.function(lambda x, training: 20.0 * model(x), reduce_retracing=True)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    classifier = TensorFlowV2Classifier(sharp, model.output_shape[-1], x.shape[1:], loss)
    sizes = radii.astype("float32").reshape(-1, *[1] * (x.ndim - 1))
    attack = ProjectedGradientDescent(
        classifier, 2, sizes, sizes / 8, max_iter=30, batch_size=harness.BATCH, verbose=False
    )
    return attack.generate(x, y)


def attack(model: keras.Model, x: np.ndarray, y: np.ndarray, radii: np.ndarray) -> int:
    """Attack these radii, and larger ones. Return how many of the true ones broke."""
    attacker = klc.attacks.Attacker(model)
    ours = len(attacker.audit(x, radii, clip=None).broken)
    found = toolbox_attack(attacker.model, x, y, 0.9999 * radii)
    distances = np.linalg.norm((found - x).reshape(len(x), -1), axis=1)
    theirs = int(np.sum((attacker.predict(found) != y) & (distances < radii)))
    print(f"Of {len(x):,} radii, our PGD broke {ours}, and the toolbox's {theirs}.")

    some = slice(len(x) // 4)
    for factor in _FURTHER:
        ours_further = attacker.audit(x[some], factor * radii[some], clip=None, restarts=1).broken
        found = toolbox_attack(attacker.model, x[some], y[some], factor * radii[some])
        print(
            f"At {factor} times {len(found):,} of them, ours turns {len(ours_further)} answers, "
            f"and the toolbox's {np.sum(attacker.predict(found) != y[some])}."
        )
    return ours + theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--attack", type=int, default=0)
    flags = parser.parse_args()
    model = klc.models.load(flags.model)
    x, y = klc.data.load_for_model(flags.data, model).test.sample(flags.count).arrays()
    print(harness.hardware(), end="\n\n")
    certificate = timed(Certifier(model, method="local"), x, y)
    print_gains(certificate)
    if not flags.attack:
        return 0
    chosen = np.flatnonzero(certificate.radii > 0)[: flags.attack]
    return int(attack(model, x[chosen], y[chosen], certificate.radii[chosen]) > 0)


if __name__ == "__main__":
    raise SystemExit(main())
