import dataclasses
import itertools
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.models import CATALOGUE
from keras_lipconv.training.config import TrainConfig
from tests import oracles
from tests.commands import call, read, weights

FAMILIES = pytest.mark.parametrize("family", CATALOGUE.values(), ids=list(CATALOGUE))


def smallest(family):
    return family.name + "".join(f"-{depth}" for depth in family.depths[:1])


def shape_for(family):
    return (500, 1) if family.name == "lipsoundnet" else (8, 8, 1)


@pytest.fixture
def slab():
    runpy.run_path(str(Path(__file__).with_name("slab.py")))
    yield
    del CATALOGUE["slab"]


@oracles.tensorflow_only
@pytest.mark.exhaustive
def test_a_family_from_one_file_trains_tunes_and_exports(slab, tmp_path, capsys):
    assert call("models") == 0 and "--units 4,6" in capsys.readouterr().out
    assert call("train", "--model", "slab-2", "--units", 12, "--epochs", 2, "--out", tmp_path) == 0
    assert [w.shape for w in weights(tmp_path)[::2]] == [(64, 12), (12, 12), (12, 10)]
    assert call("export", tmp_path / "model.keras", "--radius", "--out", tmp_path / "saved") == 0
    run = klc.tune("slab", "digits", trials=3, tuner="grid", epochs=1, retrain=1)
    assert sorted(trial.values["units"] for trial in run.trials) == [4, 6, 8]
    assert run.model.weights[0].shape == (64, run.trials[0].values["units"])
    x = np.full((1, 8, 8), 16, "uint8")  # White in the digits.
    assert klc.predict(run.model, x).radii == klc.certify(run.model, np.ones((1, 8, 8, 1))).radii
    stored = {"slab_digits": tmp_path / "model.keras"}
    CATALOGUE["slab"] = dataclasses.replace(CATALOGUE["slab"], weights=stored)
    assert klc.evaluate("slab_digits", "digits").metrics == read(tmp_path / "metrics.json")
    with pytest.raises(ValueError, match="`units` must be left out"):
        klc.train("mlp-3", "digits", units=4)


@pytest.mark.parametrize("name", ["slab", "lipconvnet-7", "mobilenet-1", "resnet-50", "net", ""])
def test_an_unlisted_model_is_refused(name):
    with pytest.raises(ValueError, match="`model` must be one of"):
        TrainConfig(name)


@oracles.tensorflow_only
@pytest.mark.filterwarnings("ignore:.*not 1-Lipschitz")
@FAMILIES
def test_the_catalogue_refuses_just_what_a_builder_does(family):
    tried = {"conv": "soc bcop cock_psd shift", "variant": "uv baseline"}
    parents = [{}] + [{n: v} for n in tried.keys() & family.options for v in tried[n].split()]
    sized = {"input_shape": shape_for(family)}
    children = [{}, {"k": 2}, {"t": 2}, {"mode": "compact"}, {"rank_ratio": 0.5}, {"width": 3}]
    for parent, child in itertools.product(parents, children):
        if not child.keys() <= family.options.keys():
            continue
        options, outcomes = {"width": 2, **parent, **child}, []
        with pytest.MonkeyPatch.context() as patch:  # Builders check before they make a layer.
            patch.setattr(keras, "Input", lambda *_, **__: 1 / 0)
            for attempt, given in (
                (lambda **o: TrainConfig(smallest(family)).updated(o), {}),
                (lambda **o: family.builder(*family.depths[:1], **o), sized),
            ):
                try:
                    attempt(**given, **options)
                    outcomes.append(True)
                except (ValueError, ZeroDivisionError) as error:
                    outcomes.append(isinstance(error, ZeroDivisionError))
        assert outcomes[0] == outcomes[1], options


@FAMILIES
def test_without_its_top_a_model_is_its_body(family):
    options = {"width": 2, "input_shape": shape_for(family)}
    whole, body = (family.builder(*family.depths[:1], include_top=top, **options) for top in (1, 0))
    names = [layer.name for layer in body.layers]
    assert names == [layer.name for layer in whole.layers[: len(names)]] and "logits" not in names
    is_flat = family.name in ("mlp", "lipmlp")
    assert len(body.output_shape) == (2 if is_flat else len(whole.input_shape))


@oracles.tensorflow_only
@FAMILIES
def test_every_family_is_searched_over_k_t_and_rank_as_they_apply(family):
    import keras_tuner

    hypermodel = klc.tuning.FamilyHyperModel(smallest(family), shape_for(family), width=2)
    hp = keras_tuner.HyperParameters()
    hypermodel.config(hp)
    hp.values.update({entry.name: entry.values[-1] for entry in hp.space})
    config = hypermodel.config(hp)
    for name in {"k", "t", "rank_ratio"} & family.options.keys():
        assert np.ravel(getattr(config, name))[0] == family.space[name][-1]
    assert hypermodel.build(hp).output_shape == ((None, 8, 8, 10) if family.maps else (None, 10))


def test_an_option_takes_numpys_numbers():
    config = TrainConfig("resnet-18", width=np.int64(4), rank_ratio=np.float32(0.5))
    assert config.model_options == {"width": 4, "rank_ratio": 0.5}
