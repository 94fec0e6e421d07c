"""The list of work for a GPU: its commands, its parts and its page."""

import json
import sys
import time
import types
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from benchmarks.gpu import __main__ as command
from benchmarks.gpu import measuring, running
from benchmarks.gpu.jobs import DATA_SETS, GROUPS, MEASURING, PRODUCT, Job, Listing
from benchmarks.gpu.page import Page
from keras_lipconv.cli import main
from tests.commands import call, read, weights


def in_this_process(words, log, seconds):
    module, *rest = words
    if module == PRODUCT:
        return call(*rest)
    measuring.main(rest)
    return 0


class Scripted:
    """Gives each job its next status, by default 0, and with 0 writes its result."""

    def __init__(self, folder, **statuses):
        self.folder = folder
        self.statuses = statuses
        self.started = []

    def job(self, name, *after):
        return Job(name, "checks", (name,), self.folder / name / "result", after)

    def __call__(self, words, log, seconds):
        (name,) = words
        self.started.append(name)
        status = (self.statuses.get(name) or [0]).pop(0)
        (self.folder / name).mkdir(exist_ok=True)
        if status == 0:
            (self.folder / name / "result").touch()
        return status


@pytest.mark.parametrize("tiny", [False, True])
def test_the_product_takes_every_command_and_each_follows_what_it_needs(tmp_path, tiny):
    jobs = Listing(tmp_path, dict.fromkeys(DATA_SETS, "data.npz"), tiny).jobs()
    names = [job.name for job in jobs]
    assert len(set(names)) == len(names) and {job.group for job in jobs} == set(GROUPS)
    for place, job in enumerate(jobs):
        assert set(job.after) <= {each.name for each in jobs[:place] if each.group == job.group}
    for job in jobs:
        if job.words[0] == PRODUCT and (tiny or not job.name.endswith(("-1", "-2"))):
            assert main.parse(["keras-lipconv", *job.words[1:]]).data == "data.npz"


def test_a_later_call_goes_on_and_tries_what_failed_last(tmp_path):
    execute = Scripted(tmp_path, broken=[1], long=[None])
    jobs = [execute.job("broken"), execute.job("needy", "broken"), *map(execute.job, ("a", "long"))]
    assert running.run(jobs, running.Ledger(tmp_path), "one", execute=execute)
    assert execute.started == ["broken", "a", "long"]
    assert not running.run(jobs, running.Ledger(tmp_path), "two", execute=execute)
    assert execute.started[3:] == ["long", "broken", "needy"]
    ledger = running.Ledger(tmp_path)
    assert all(map(ledger.is_done, jobs)) and ledger.records["long"].machines == ["one", "two"]


def test_a_job_that_no_part_can_finish_is_named(tmp_path):
    execute = Scripted(tmp_path, long=[None])
    with pytest.raises(ValueError, match=r"long got no further.*--minutes"):
        running.run([execute.job("long")], running.Ledger(tmp_path), "", execute=execute)
    assert running.run([execute.job("a")], running.Ledger(tmp_path), "", time.monotonic(), execute)
    assert execute.started == ["long"]


def test_a_process_is_ended_at_the_limit(tmp_path):
    log = tmp_path / "log"
    assert running.in_a_process(["timeit", "import time; time.sleep(600)"], log, 0.1) is None
    assert running.in_a_process(["no_such_module"], log, float("inf")) == 1
    assert "no_such_module" in log.read_text()


def test_the_docs_get_no_figure_without_a_gpu(tmp_path, monkeypatch, capsys):
    def machine(words, log, seconds):
        assert words[:2] == [MEASURING, "machine"]
        Path(words[2]).write_text(json.dumps({"gpus": 0, "backend": "jax", "hardware": "a CPU"}))
        return 0

    monkeypatch.setattr(command, "DOCS_PAGE", tmp_path / "docs.md")
    assert command.main(["--all", "--out", str(tmp_path)], machine) == 1
    assert "sees no GPU" in capsys.readouterr().err
    status = command.main(["--smoke", "--minutes", "0", "--out", str(tmp_path)], machine)
    assert status == command.WORK_IS_LEFT
    assert (tmp_path / "gpu.md").exists() and not command.DOCS_PAGE.exists()
    assert command.main(["--cifar10", str(tmp_path / "none.npz")], machine) == 1


def test_the_docs_page_is_blank_or_names_its_machine(tmp_path):
    blank = Page(Listing(tmp_path, {}, False).jobs(), running.Ledger(tmp_path)).text()
    written = command.DOCS_PAGE.read_text("utf-8")
    assert written == blank or ("- Run on: " in written and "tiny size" not in written)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_whole_list_runs_at_a_tiny_size(tmp_path, blank_plots, usual_method):
    words = ["--all", "--smoke", "--out", str(tmp_path)]
    assert command.main(words, in_this_process) == 0
    page = (tmp_path / "gpu.md").read_text()
    unfilled = [line.split("|")[1].strip() for line in page.splitlines() if "| - |" in line]
    assert unfilled == ["orthogonal, mixed float16", "compact", "SOC", "BCOP", "Cayley"]
    accuracy = read(tmp_path / "taught-certify/metrics.json")["test"]["accuracy"]
    assert f"| {100 * accuracy:.1f} |" in page
    assert len(list((tmp_path / "weights").iterdir())) == 8
    for name in ("large", "resnet-psd-0"):
        kept = klc.models.load(tmp_path / "weights" / f"{name}.keras").get_weights()
        for half, whole in zip(kept, weights(tmp_path / name), strict=True):
            np.testing.assert_array_equal(half, whole.astype("float16"))

    def only_the_machine(words, log, seconds):
        assert words[1] == "machine"
        return 0

    assert command.main(words, only_the_machine) == 0


def test_the_notebook_saves_the_data_and_gives_a_command_that_is_taken(tmp_path, monkeypatch):
    shown = []
    display = types.SimpleNamespace(Markdown=str, display=shown.append)
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 3), "uint8")
    y = np.arange(8)[:, None] % 2
    for name in ("cifar10", "cifar100"):
        loaded = ((x[:6], y[:6]), (x[6:], y[6:]))
        monkeypatch.setattr(getattr(keras.datasets, name), "load_data", lambda given=loaded: given)

    def python(flag, what, *words):
        words = list(map(str, words))
        if flag == "-c":
            monkeypatch.setattr(sys, "argv", [flag, *words])
            exec(what, {})
        elif what == "benchmarks.gpu":
            assert command.main([*words, "--list"]) == 0
            Path(words[-1], "gpu.md").write_text("tables")

    cells = read(running.ROOT / "examples/gpu.ipynb")["cells"]
    names = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
            names["python"] = python
    assert shown == ["tables"]
    assert len(klc.data.load(tmp_path / "gpu-runs/cifar100.npz").test) == 2
