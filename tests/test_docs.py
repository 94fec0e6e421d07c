"""The README, the docs' snippets and the examples, run as a reader would."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from keras_lipconv.models import catalogue
from tests import oracles
from tests.commands import call, read

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = oracles.tensorflow_only


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.slow
def test_python_snippets_run(page, monkeypatch):
    monkeypatch.setattr(catalogue, "CATALOGUE", dict(catalogue.CATALOGUE))  # A page adds to it.
    names = {"__name__": "snippet"}
    exec("\n".join(blocks(page, "python")), names)
    assert "klc" in names


@pytest.mark.slow
def test_readme_commands_run_and_reach_their_figures():
    commands = [
        shlex.split(line, comments=True)
        for block in blocks(PAGES[0], "sh")
        for line in block.splitlines()
    ]
    assert commands[:2] == [["python", "run.py", "train"], ["python", "run.py", "test"]]
    for words in commands:
        assert words[2] == "test" or call(*words[2:]) == 0
    test = read(Path("runs/digits-lipconvnet-5/metrics.json"))["test"]
    assert test["accuracy"] >= 0.95 and test["certified_accuracy"]["36/255"] >= 0.9


@pytest.mark.parametrize(
    ("name", "pattern", "low", "high"),
    [
        ("drop_in_psd", r"Test accuracy ([\d.]+)%", 90, 100),
        ("certified_classifier", r"(?s)certified ([\d.]+)%.*broke 0 of", 80, 100),
        ("search", r"test split: ([\d.]+)%", 20, 100),
        ("signals", r"LipSignalNet: .* ([\d.]+)% certified", 90, 100),
        ("wasserstein_critic", r"LipMLP: .* ([\d.]+)% of the exact", 90, 100),
        ("tabular_hkr", r"LipMLP: .* ([\d.]+)% certified.*broke 0 ", 75, 100),
        ("segmentation", r"LipUNet: .* right, ([\d.]+)% certified", 65, 100),
        ("denoiser", r"LipUNet: .*bound 0\.9995.* to ([\d.]+) dB", 27, 35),
    ],
)
@pytest.mark.slow
def test_examples(name, pattern, low, high, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert low <= float(re.search(pattern, capsys.readouterr().out)[1]) <= high


def test_the_table_of_models_is_the_catalogues():
    table = runpy.run_path(str(ROOT / "docs/hooks.py"))["catalogue_table"]()
    assert table in (ROOT / "docs/models.md").read_text("utf-8")
