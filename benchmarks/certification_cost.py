"""What `certify` costs against `predict`, and whether its memory grows with the data."""

import numpy as np

import keras_lipconv as klc
from benchmarks import harness


def memory_after(counts: list[int]) -> list[float]:
    """Return the peak memory after certifying streams of these lengths in turn."""
    model, peaks = klc.models.LipConvNet(5, width=8), []
    for count in counts:
        klc.certify(
            model, ((harness.images(100, 32, 32, 3), np.zeros(100)) for _ in range(count // 100))
        )
        peaks.append(harness.peak_memory())
    return peaks


def main() -> None:
    model, x = klc.models.LipConvNet(15), harness.images(10_000, 32, 32, 3)
    y, frozen = np.arange(len(x)) % 10, klc.to_inference_model(model)
    frozen.predict(x[:256], harness.BATCH, verbose=0)
    times = harness.in_turns(
        {
            "predict": lambda: frozen.predict(x, harness.BATCH, verbose=0),
            "certify": lambda: klc.certify(model, x, y),
        },
        rounds=3,
        warmup=0,
    )
    print(harness.hardware())
    print(
        f"LipConvNet-15, 10,000 images: predict {times['predict'] / 1e3:.1f} s, certify "
        f"{times['certify'] / 1e3:.1f} s, ratio {times['certify'] / times['predict']:.2f}"
    )
    small, large = harness.in_fresh_process("certification_cost", "memory_after", [10_000, 100_000])
    print(f"Peak memory: {small:.0f} MiB at 10,000 images, {large:.0f} MiB at 100,000")


if __name__ == "__main__":
    main()
