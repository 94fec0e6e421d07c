"""The README, the docs' snippets, the notebooks and the examples, run as a reader would."""

import inspect
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path
from unittest import mock

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_lipconv as klc
from keras_lipconv.certification.methods import METHODS
from keras_lipconv.models import catalogue
from tests import backbones, oracles
from tests.commands import call, read
from tests.image_files import save
from tests.sampling import exhaustive
from tests.sound_files import sound_folders

ROOT = Path(__file__).parent.parent
README, TASKS = ROOT / "README.md", sorted((ROOT / "docs/tasks").glob("*.md"))
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
pytestmark = oracles.tensorflow_only


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(block):
    return [shlex.split(line.removeprefix("$ "), comments=True) for line in block.splitlines()]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lay_out_a_readers_files():
    random = np.random.default_rng(0)
    for name, level in (("cat", 0), ("dog", 128)):
        Path("photos", name).mkdir(parents=True)
        for index in range(12):
            image = level + random.integers(128, size=(8, 8, 3), dtype="uint8")
            Image.fromarray(image).save(f"photos/{name}/{index}.png")
    shutil.copytree("photos", "new-photos")
    shutil.copytree("photos/cat", "unlabelled")
    shutil.copytree("photos/cat", "first")
    shutil.copytree("photos/dog", "second")
    sound_folders(Path("words"), 4)
    Path("words/high").rename("words/yes")
    for index in range(8):
        image = 128 * (index % 2) + random.integers(128, size=(8, 8, 3), dtype="uint8")
        save(Path("more-photos", f"{index}.png"), image)
    customers(random).to_csv("customers.csv", index=False)
    customers(random).iloc[:5, :5].to_csv("new-customers.csv", index=False)
    lay_out_other_targets(random)
    backbones.write(Path("backbone"), *backbones.resnet())
    model = oracles.model_of(
        (4, 4, 1),
        klc.COCKConv2D(4, strides=2, k=2, activation=klc.MaxMin()),
        keras.layers.Flatten(),
        klc.OrthogonalDense(2),
        klc.layers.DataInfo(["cat", "dog"]),
    )
    model.save("model.keras")


def customers(random, count=60):
    columns = {
        "id": range(count),
        "joined": pd.to_datetime(random.integers(19_000, 20_000, count), unit="D"),
        "income": random.normal(40_000, 9000, count).round(2),
        "age": random.choice([np.nan, 25, 41, 58], count),
        "plan": random.choice(["free", "paid"], count),
        "churned": random.choice(["yes", "no"], count),
        "spend": random.uniform(0, 400, count).round(2),
    }
    return pd.DataFrame(columns)


def lay_out_other_targets(random):
    houses = ["area,age,price"]
    tags = ["area,age,labels"]
    for index in range(10):
        image = random.integers(256, size=(8, 8, 3), dtype="uint8")
        save(Path(f"cells/images/{index}.png"), image)
        save(Path(f"cells/masks/{index}.png"), (image[..., 0] > 128).astype("uint8"))
        area, age = random.random(2)
        houses.append(f"{area},{age},{area - age}")
        tags.append(f"{area},{age},{'old;big' if index % 2 else 'old'}")
    Path("houses.csv").write_text("\n".join(houses))
    Path("tags.csv").write_text("\n".join(tags))


def shortened(words):
    """Return a command with flags that make it brief. The last of two flags wins."""
    flags = []
    if words[0] in ("train", "tune"):
        flags += ["--epochs", "1"]
    if words[0] == "tune":
        flags += ["--trials", "1", "--width", "2"]
    if "--minutes" in words:
        flags += ["--minutes", "0.001"]
    if words[0] in ("train", "tune") and "--model" not in words:
        flags += ["--model", "widelipnet-3", "--width", "2"]
    if words[:3] == ["train", "--data", "cells"]:
        flags += ["--model", "lipunet-1"]
    if words[0] == "train" and words[2] in ("houses.csv", "tags.csv"):
        flags += ["--model", "lipmlp-1", "--method", "global"]
    if "--unlabeled" in words:  # The default teacher would be downloaded.
        flags += ["--teacher", "pretrained:backbone"]
    if "words" in words:
        flags += ["--model", "lipsoundnet-1", "--k", "1", "--method", "global"]
    if "customers.csv" in words:
        flags += ["--model", "lipmlp-1", "--method", "global"]
    if "resnet-18" in words or "--minutes" in words or "--objective" in words:
        flags += ["--model", "mlp-3"]
    if words[0] == "tune" and "--max-weights" in words:  # Its PSD layers must hold most weights.
        flags += ["--model", "mlp-5", "--width", "512"]
    return [*words, *flags]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page in TASKS or "python" in dict(blocks(page))],
    ids=lambda page: page.name,
)
@pytest.mark.slow
@mock.patch.dict(METHODS)  # A page adds to it, as to the catalogue.
def test_code_blocks_run(page, monkeypatch):
    monkeypatch.setattr(catalogue, "CATALOGUE", dict(catalogue.CATALOGUE))  # A page adds to it.
    lay_out_a_readers_files()
    names = {"__name__": "snippet"}
    for language, block in blocks(page):
        if language == "python":  # Each program of the README stands alone.
            exec(block, dict(names) if page == README else names)
        elif page in TASKS:
            for program, *words in commands(block):
                assert program == "keras-lipconv"
                assert call(*shortened(words)) == 0


@pytest.mark.slow
@pytest.mark.optimized
def test_readme_commands_run_and_reach_their_figures():
    (block,) = (block for language, block in blocks(README) if language != "python")
    assert commands(block) == [["python", "run.py", "train"], ["python", "run.py", "test"]]
    assert call("train") == 0
    test = read(Path("runs/digits-lipconvnet-5/metrics.json"))["test"]
    assert test["accuracy"] >= 0.95 and test["certified_accuracy"]["36/255"] >= 0.9


@pytest.mark.parametrize(
    ("name", "pattern", "low", "high"),
    [
        ("drop_in_psd.ipynb", r"rank 8: .* accuracy ([\d.]+)%", 90, 100),
        ("certified_classifier.ipynb", r"(?s)certified ([\d.]+)%.*broke 0 of", 80, 100),
        exhaustive("search.ipynb", r"test split: ([\d.]+)%", 20, 100),
        exhaustive("wasserstein_critic.py", r"LipMLP: .* ([\d.]+)% of the exact", 90, 100),
        exhaustive("tabular_hkr.py", r"LipMLP: .* ([\d.]+)% certified.*broke 0 ", 75, 100),
        exhaustive("denoiser.py", r"LipUNet: .*bound 0\.9995.* to ([\d.]+) dB", 27, 35),
    ],
)
@pytest.mark.slow
def test_examples(name, pattern, low, high, capsys, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: (plt.gcf().canvas.draw(), plt.close()))
    code = (ROOT / "examples" / name).read_text("utf-8")
    if name.endswith(".ipynb"):
        cells = [cell for cell in json.loads(code)["cells"] if cell["cell_type"] == "code"]
        code = "\n".join("".join(cell["source"]) for cell in cells)
    exec(compile(code, name, "exec"), {"__name__": "example"})
    assert low <= float(re.search(pattern, capsys.readouterr().out)[1]) <= high


def test_the_generated_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert not stale, "Run `python docs/generate.py`."


def test_public_functions_say_what_they_return():
    modules = [klc, *filter(inspect.ismodule, (getattr(klc, name) for name in klc.__all__))]
    public = {
        getattr(module, name)
        for module in modules
        for name in module.__all__
        if name.lower() == name
    }
    for function in filter(inspect.isfunction, public):
        if inspect.signature(function).return_annotation is not None:
            assert re.search(r"\b[Rr]eturns?\b", function.__doc__), function.__name__


def test_the_readmes_links_lead_somewhere():  # MkDocs checks those of the other pages.
    for path, anchor in re.findall(r"]\(([^)#]+)#?([^)]*)\)", README.read_text("utf-8")):
        assert (ROOT / path).exists(), path
        titles = re.findall(r"^#+ (.*)", (ROOT / path).read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
