import csv
import sys

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from tests import oracles
from tests.commands import TINY, call, finished, read, started
from tests.image_files import class_folders

pytestmark = oracles.tensorflow_only


def test_train_leaves_true_figures(run):
    metrics, model = read(run / "metrics.json"), keras.saving.load_model(run / "model.keras")
    x, y = klc.data.load("digits").test.arrays()
    logits = oracles.array(model(x))
    margins = logits[range(len(y)), y] - np.where(np.eye(10)[y] > 0, -np.inf, logits).max(1)
    assert (metrics["format"], metrics["train"]["count"], metrics["test"]["count"]) == (
        1,
        1438,
        359,
    )
    assert metrics["test"]["accuracy"] == np.mean(margins > 0) > 0.85
    assert metrics["lipschitz_lower_bound"] <= metrics["lipschitz_bound"] < 1.001
    for numerator in (36, 72, 108):
        expected = np.mean(margins / np.sqrt(2) > numerator / 255)
        assert metrics["test"]["certified_accuracy"][f"{numerator}/255"] == pytest.approx(
            expected, abs=1.5 / 359
        )
    config = read(run / "config.json")
    assert (config["settings"]["seed"], config["versions"]["keras"]) == (0, keras.__version__)
    assert len(read(run / "history.json")["epochs"]) == 12 and list(run.glob("tensorboard/events*"))


def test_arrays_keep_the_white_of_training(run):
    model = keras.saving.load_model(run / "model.keras", compile=False)
    assert klc.data.prepare(model, np.full((1, 8, 8), 4)).max() == 0.25


def test_certify_repeats_the_figures_of_train(run, tmp_path, capsys):
    assert (
        call("certify", run / "model.keras", "--data", "digits", "--out", tmp_path, "--layers") == 0
    )
    assert read(tmp_path / "metrics.json")["test"] == read(run / "metrics.json")["test"]
    assert "running bound" in capsys.readouterr().out
    with open(tmp_path / "radii.csv") as file:
        radii = [float(row["radius"]) for row in csv.DictReader(file) if row["split"] == "test"]
    assert np.mean(radii) == pytest.approx(read(run / "metrics.json")["test"]["mean_radius"])


def test_a_users_model_of_bytes_gets_the_same_radii(run, tmp_path):
    layers = keras.saving.load_model(run / "model.keras").layers[1:-1]
    oracles.model_of(
        (8, 8, 1), keras.layers.Rescaling(1 / 255), *layers, keras.layers.Softmax()
    ).save(tmp_path / "bytes.keras")
    assert (
        call(
            "certify",
            tmp_path / "bytes.keras",
            "--data",
            "digits",
            "--input-max",
            255,
            "--out",
            tmp_path,
        )
        == 0
    )
    ours, theirs = (read(out / "metrics.json")["test"] for out in (run, tmp_path))
    assert theirs["mean_radius"] == pytest.approx(ours["mean_radius"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_saved_model_resumes_fit_in_a_new_process(run):
    script = (
        "import sys, keras_lipconv as klc, keras\n"
        "assert not {'keras_tuner', 'tensorflow_datasets'} & set(sys.modules)\n"
        "model = keras.saving.load_model(sys.argv[1])\n"
        "history = model.fit(*klc.data.load().train.arrays(), batch_size=128, verbose=0).history\n"
        "print(int(model.optimizer.iterations), history['accuracy'][0] > 0.85)"
    )
    with started("-c", script, run / "model.keras", command=[sys.executable]) as process:
        assert finished(process)[0].split() == [str(13 * 12), "True"]


@pytest.fixture(scope="module")
def nearest_mean(tmp_path_factory):
    """A linear classifier of the digits. An attack on it is traced in a moment."""
    x, y = klc.data.load("digits").train.arrays()
    means = np.stack([x[y == digit].mean(0).ravel() for digit in range(10)])
    model = oracles.model_of((8, 8, 1), keras.layers.Flatten(), keras.layers.Dense(10))
    model.set_weights([means.T, -(means**2).sum(1) / 2])
    path = tmp_path_factory.mktemp("nearest_mean") / "model.keras"
    model.save(path)
    return path


@pytest.mark.parametrize("attack", ["pgd", "fgsm"])
def test_attack_lies_between_certified_and_clean(run, nearest_mean, tmp_path, attack):
    model = run / "model.keras" if attack == "pgd" else nearest_mean
    flags = ("--attack", attack, "--count", 64, "--steps", 8, "--out", tmp_path)
    assert call("attack", model, "--data", "digits", *flags) == 0
    result = read(tmp_path / "attack.json")
    assert all(
        result["certified"][name] <= value <= result["accuracy"]
        for name, value in result["attacked"].items()
    )
    assert min(result["attacked"].values()) < result["accuracy"]
    assert (result["broken"], result["audited"]) == ([], 64)
    assert (tmp_path / "attack.png").read_bytes().startswith(b"\x89PNG")


def test_attack_fails_on_a_false_claim(nearest_mean, capsys):
    flags = ("--count", 32, "--steps", 8, "--claimed-bound", 0.2)
    assert call("attack", nearest_mean, "--data", "digits", *flags) == 3
    assert "claimed radii are false" in capsys.readouterr().err


@pytest.mark.slow
def test_a_model_without_a_useful_bound_says_so(tmp_path, capsys, blank_plots):
    words = ["--model", "mlp-12", "--variant", "baseline", "--validation", "0.1"]
    assert call("train", *words, "--width", 4, "--epochs", 1, "--out", tmp_path) == 0
    assert "no useful bound" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options",
    [
        "--loss cross_entropy --conv cock_psd --rank-ratio 1/2 --mixed-precision",
        "--loss epsilon_margin --mode compact --head unit_row --mixed-precision bfloat16 --xla",
    ],
)
@pytest.mark.slow
@pytest.mark.sampled(1, cover=[])
def test_options_train_on_a_folder(tmp_path, options, blank_plots):
    words = ["--data", class_folders(tmp_path / "data"), *TINY, "--t", 2, *options.split()]
    assert call("train", *words, "--epochs", 2, "--out", tmp_path / "run") == 0
    assert read(tmp_path / "run/metrics.json")["lipschitz_bound"] < 1.5


@pytest.mark.slow
@pytest.mark.exhaustive
def test_linear_psd_learns_under_its_default_recipe(tmp_path, capsys, blank_plots):
    words = ["--model", "resnet-18", "--variant", "linear_psd", "--width", 16, "--epochs", 4]
    assert call("train", *words, "--out", tmp_path) == 0
    assert read(tmp_path / "metrics.json")["test"]["accuracy"] > 0.8
    assert "no useful bound" in capsys.readouterr().out


def saved(path, *layers):
    oracles.model_of(
        (8, 8, 1), *layers, keras.layers.Flatten(), keras.layers.Dense(10, name="head")
    ).save(path)
    return path


def test_user_errors_are_one_line(run, tmp_path, capsys):
    broken = keras.saving.load_model(saved(tmp_path / "nan.keras"))
    broken.layers[-1].bias.assign(np.full(10, np.nan))
    broken.save(tmp_path / "nan.keras")
    np.savez(tmp_path / "labels.npz", x=np.random.rand(4, 8, 8), y=[0, 1, 2, 11])
    np.savez(tmp_path / "shape.npz", x=np.random.rand(4, 9, 9), y=[0, 1, 2, 3])
    (tmp_path / "old.h5").write_bytes(b"")
    digits, model = ["--data", "digits"], run / "model.keras"
    cases = {
        "--k must be": ["train", "--k", 10],
        "--t must be": ["train", "--t", 500],
        "no model file gone.keras": ["certify", "gone.keras", *digits],
        "each of the 5 layers": ["train", "--k", "1,2", "--out", tmp_path / "a"],
        "--width must be even": ["train", "--width", 3, "--out", tmp_path / "a"],
        "--model must be": ["train", "--model", "lipconvnet-7"],
        "--mode must be left out": ["train", "--model", "resnet-18", "--mode", "paper"],
        "no file or folder": ["train", "--data", tmp_path / "missing"],
        "sees no GPU": ["train", "--device", "gpu"],
        "finished results": ["train", "--out", run],
        "diverged in epoch 1": [
            "train",
            "--model",
            "mlp-3",
            "--width",
            2,
            "--learning-rate",
            "1e38",
            "--out",
            tmp_path / "b",
        ],
        "Did you mean": ["certify", run, *digits],
        "--overwrite": ["certify", model, *digits, "--out", run],
        "not a .keras file": ["certify", tmp_path / "old.h5", *digits],
        "'head' hold NaN": ["certify", tmp_path / "nan.keras", *digits],
        "label '11'": ["certify", model, "--data", tmp_path / "labels.npz"],
        "shape (9, 9, 1)": ["certify", model, "--data", tmp_path / "shape.npz"],
        "safe mode": [
            "certify",
            saved(tmp_path / "code.keras", keras.layers.Lambda(lambda x: x)),
            *digits,
        ],
        "(LayerNormalization)": [
            "certify",
            saved(tmp_path / "norm.keras", keras.layers.LayerNormalization()),
            *digits,
        ],
    }
    if klc.ops.devices.gpu_count():
        del cases["sees no GPU"]
    for message, words in cases.items():
        assert call(*words) == 1, words
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith("error: ") and message in line


def test_a_probability_needs_its_threshold(tmp_path, capsys):
    x = np.repeat([0.2, 0.9], 4 * 4).reshape(8, 2, 2, 1)
    np.savez(tmp_path / "grey.npz", x=x, y=[0] * 4 + [1] * 4)
    parts = [keras.layers.ReLU(), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential([keras.Input((2, 2, 1)), *parts]).save(tmp_path / "mean.keras")
    words = (tmp_path / "mean.keras", "--data", tmp_path / "grey.npz", "--out", tmp_path / "out")
    assert call("certify", *words) != 0 and "threshold" in capsys.readouterr().err
    assert call("certify", *words, "--threshold", 0.5) == 0
    assert read(tmp_path / "out/metrics.json")["test"]["mean_radius"] == pytest.approx(0.7, 0.01)
    assert call("attack", *words, "--threshold", 0.5, "--steps", 2) == 0
    assert read(tmp_path / "out/attack.json")["audited"] == 8
