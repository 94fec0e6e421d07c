import csv
import html.parser
import os
import re
import shutil
import subprocess

import pytest

from keras_lipconv.tasks import epsilons
from keras_lipconv.utils import tables
from tests import oracles
from tests.commands import call
from tests.image_files import class_folders

pytestmark = oracles.tensorflow_only
CLASSES = ('<img src=x onerror="document.title=1">', "=SUM(1,2)", "$\\frac{ 猫")


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.sources, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    data = class_folders(root / "data", CLASSES, count=10)
    assert (
        call(
            "train",
            "--data",
            data,
            "--model",
            "mlp-3",
            "--width",
            8,
            "--epochs",
            3,
            "--out",
            root / "run",
        )
        == 0
    )
    return root / "run"


def check(page):
    assert len(page.sources) > 3 and all(
        source.startswith("data:image/png") for source in page.sources
    )
    assert {*CLASSES, "mlp-3 on data", "Learning curves", "Most robust"} <= set(page.texts)
    assert any("3 grey levels" in text for text in page.texts)


def test_page_is_self_contained_and_names_stay_text(out):
    check(Page((out / "report.html").read_text()))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_in_a_browser(out, tmp_path):
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking "
        "disable-component-update disable-sync dump-dom"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        *as_root,
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}",
    ]
    dom = subprocess.run(
        [*command, (out / "report.html").as_uri()],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    check(Page(dom.stdout))


def test_the_confusion_matrix_and_the_mistakes_are_those_of_the_csv(out):
    with open(out / "radii.csv", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    pairs = [(row["label"].lstrip("'"), row["prediction"].lstrip("'")) for row in rows]
    text = (out / "report.html").read_text()
    cells = re.findall(r'<td style="background[^>]*>(\d+)<', text)
    assert list(map(int, cells)) == [
        pairs.count((a, b)) for a in sorted(CLASSES) for b in sorted(CLASSES)
    ]
    assert text.count("<br>taken for") == sum(a != b for a, b in pairs)


def test_csv_holds_no_formula(out):
    with open(out / "radii.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 30 and {row["label"] for row in rows} == {
        CLASSES[0],
        "'=SUM(1,2)",
        CLASSES[2],
    }
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_a_printed_bound_is_never_rounded_down():
    assert [tables.bound_text(value) for value in (1.0, 1.00000001, 2.00001, 2.5e12)] == [
        "1",
        "1.0000001",
        "2.0001",
        "2.5e+12",
    ]


@pytest.mark.parametrize(("epsilon", "levels"), [(36 / 255, "36"), (0.5, "127"), (0.01, "2.55")])
def test_a_radius_in_grey_levels_is_never_rounded_up(epsilon, levels):
    meaning = epsilons.meaning({"r": epsilon}, (8, 8, 1), of_pixels=True)
    assert f"or of {levels} in a single one" in meaning
