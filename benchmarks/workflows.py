"""What a second `predict` costs against a forward pass."""

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv.graph.inference import predictor


def predictions() -> None:
    model, x = klc.models.WideLipNet(), harness.images(128, 32, 32, 3)
    forward = predictor(klc.to_inference_model(model))
    calls = {
        "forward": lambda: forward(x),
        "second": lambda: klc.predict(model, x),
        "first": lambda: klc.certify(model, x),
    }
    times = harness.in_turns(calls, rounds=5, warmup=1)
    print("WideLipNet-3 on 128 images, in ms:", {name: round(t) for name, t in times.items()})


if __name__ == "__main__":
    print(harness.hardware())
    predictions()
