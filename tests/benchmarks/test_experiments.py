import dataclasses
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import stats

from benchmarks.experiments import cock_figure_2, cock_setup, equal_time, findings, page
from benchmarks.experiments.__main__ import main
from benchmarks.experiments.lab import Lab
from keras_lipconv.training import trainer
from keras_lipconv.training.config import TrainConfig
from tests import oracles
from tests.commands import read
from tests.sampling import exhaustive

pytestmark = [oracles.tensorflow_only, pytest.mark.filterwarnings("ignore:Even though the")]
STORED = Path(__file__).parents[2] / "docs/results/experiments"


@pytest.fixture(autouse=True)
def eagerly():
    import tensorflow as tf

    # Tracing would cost many times the one step that each model takes.
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


QUICK = ("cock_table_2", "cock_figure_1", "psd_figure_5")
SHARING_RUNS = ["psd_tables", "psd_figure_4"]


@pytest.mark.parametrize(
    "names",
    [
        *([name] for name in QUICK),
        *(exhaustive([name]) for name in page.NAMES if name not in (*QUICK, *SHARING_RUNS)),
        exhaustive(SHARING_RUNS),
    ],
    ids="+".join,
)
@pytest.mark.slow
def test_each_command_writes_its_results_and_trains_nothing_twice(names, tmp_path, monkeypatch):
    for name in [names[0], *names]:
        main([name, "--preset", "smoke", "--out", str(tmp_path)])
        monkeypatch.setattr(trainer, "train", None)
        assert read(tmp_path / f"results/{name}-smoke.json")["results"]
        assert np.asarray(Image.open(tmp_path / f"results/{name}-smoke.png")).std() > 10
    text = (tmp_path / "results/index.md").read_text("utf-8")
    assert text.count("\n## ") == len(names) and "1 seed" in text
    assert f"**{findings.UNTOLD}**" in text and f"**{findings.HOLDS}**" not in text


@pytest.mark.slow
def test_a_runs_figures_are_those_of_its_saved_model(tmp_path):
    lab = Lab("digits", tmp_path, images=256)
    (run,) = lab.runs([TrainConfig("widelipnet-3", width=4, epochs=3, head="orthogonal")])
    figures, (x, y) = run.certified("test"), lab.data.test.arrays()
    logits = keras.saving.load_model(run.folder.model).predict_on_batch(x)
    own = logits[np.arange(len(y)), y]
    logits[np.arange(len(y)), y] = -np.inf
    radii = (own - logits.max(1)) / np.sqrt(2)
    expected = [100 * np.mean(radii > n / 255) for n in (0, 36, 72, 108)]
    assert expected[1] > 5
    np.testing.assert_allclose(figures["claimed"]["test"], expected, atol=0.3)
    np.testing.assert_allclose(figures["test"], expected, atol=0.3)
    assert run.accuracy()["test"] == pytest.approx(expected[0])
    assert run.folder.path != Lab("digits", tmp_path, 128).runs([run.config])[0].folder.path


@pytest.mark.parametrize(
    ("high", "low", "expected"),
    [
        ([53, 54, 55], [50, 51, 52], findings.HOLDS),
        ([50, 51, 52], [53, 54, 55], findings.FAILS),
        ([52, 62, 72], [50, 60, 70], findings.HOLDS),
        ([55, 54, 53], [50, 51, 52], findings.UNTOLD),
        ([90, 90], [10, 10], findings.UNTOLD),
        ([0, 0, 0], [0, 0, 0], findings.UNTOLD),
        ([93, 94, 92], 90, findings.HOLDS),
        ([91, 92, 90], 90, findings.UNTOLD),
    ],
)
def test_a_difference_inside_its_interval_is_no_finding(high, low, expected):
    assert findings.verdict(high, low) == expected


def test_the_interval_is_that_of_a_paired_t_test():
    high, low = [39.5, 39.3, 37.8], [37.0, 36.4, 38.1]
    mean, half_width = findings.lead(high, low)
    expected = stats.ttest_rel(high, low).confidence_interval(0.95)
    assert (mean - half_width, mean + half_width) == pytest.approx(tuple(expected))
    assert findings.below("", low, high).evidence == "-1.7 (-6.0 to +2.6)"


@pytest.mark.parametrize(("cost", "epochs"), [(1, 100), (0.5, 190), (2.5, 38), (90, 2), (500, 1)])
def test_a_baseline_gets_about_as_much_time_or_more(cost, epochs):
    assert equal_time.matching_epochs(100, cost) == epochs


def test_per_layer_settings():
    assert cock_figure_2.per_layer((9, 5, 3, 2), 10) == [9, 9, 5, 5, 3, 3, 2, 2, 2, 1]
    preset = dataclasses.replace(cock_setup.PAPER, published="cifar100")
    assert cock_setup.table_9_steps(preset, 35, [5, 2, 1]) == [5, 5, 6]


@pytest.mark.parametrize("name", page.NAMES)
def test_every_preset_asks_only_for_valid_runs(name):
    class Asked(Exception):
        pass

    class DryLab:
        def runs(self, configs):
            raise Asked(configs)

        def remembered(self, name, key, compute):
            return dict.fromkeys(key, 1.0)

    module = page.experiment(name)
    assert {"paper", "small", "smoke"} <= set(module.PRESETS)
    for preset in module.PRESETS.values() if name != "cock_figure_1" else ():
        for depth in preset.depths:
            with pytest.raises(Asked) as asked:
                module.measure(DryLab(), dataclasses.replace(preset, depths=(depth,)))
            assert [config.seed for config in asked.value.args[0]] == list(range(preset.seeds))


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--preset", "huge"], "one of paper, small, smoke"), ([], "needs --data")],
)
def test_bad_flags_are_named(words, message, capsys):
    with pytest.raises(SystemExit):
        main(["cock_table_2", *words])
    assert message in capsys.readouterr().err


def test_the_docs_page_is_that_of_the_stored_results():
    assert (STORED / "index.md").read_text("utf-8") == page.page(STORED)
