"""`PSDConv2D` against stock `Conv2D` at the four shapes of a CIFAR ResNet."""

import keras

import keras_lipconv as klc
from benchmarks import harness


def main() -> None:
    rows = []
    for side, channels in ((32, 64), (16, 128), (8, 256), (4, 512)):
        x = harness.images(harness.BATCH, side, side, channels)
        layers = {
            "stock": keras.layers.Conv2D(channels, 3, padding="same", use_bias=False),
            "full": klc.PSDConv2D(),
            "quarter": klc.PSDConv2D(rank_ratio=0.25),
        }
        training = harness.in_turns(
            {name: harness.forward_and_backward(layer, x) for name, layer in layers.items()}, 25
        )
        frozen = {
            name: klc.to_inference_model(keras.Sequential([keras.Input(x.shape[1:]), layers[name]]))
            for name in ("stock", "quarter")
        }
        inference = harness.in_turns(
            {name: harness.forward(model, x) for name, model in frozen.items()}, 25
        )
        ratios = [
            training["full"] / training["stock"],
            training["quarter"] / training["stock"],
            inference["stock"] / inference["quarter"],
        ]
        rows.append(
            [
                f"{side} x {channels}",
                f"{training['stock']:.0f}",
                *(f"{ratio:.2f}" for ratio in ratios),
            ]
        )
    header = [
        "side x channels",
        "Conv2D training, ms",
        "full-rank training cost",
        "rank N/4 training cost",
        "rank N/4 inference speed-up",
    ]
    print(harness.hardware(), harness.markdown(header, rows), sep="\n\n")


if __name__ == "__main__":
    main()
