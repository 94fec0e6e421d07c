"""Each class in `keras.layers` is bounded or refused by name."""

import inspect
import re

import keras
import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv.certification import NoBoundError
from keras_lipconv.certification.rules.lookup import rule_for
from tests import oracles
from tests.oracles import array, normal
from tests.random_graphs.code import Custom

CLASSES = {
    name: kind
    for name, kind in vars(layers).items()
    if inspect.isclass(kind) and issubclass(kind, keras.Layer) and kind.__name__ == name
}
# Bases, and wrappers of other frameworks' code: none is a step of a model by itself.
NOT_STEPS = ("Layer", "InputLayer", "Wrapper", "FlaxLayer", "JaxLayer", "TorchModuleWrapper")
REFUSED = (
    "AdditiveAttention Attention GroupedQueryAttention MultiHeadAttention Dot Multiply Masking "
    "Embedding ReversibleEmbedding TernaryDense TFSMLayer GroupNormalization LayerNormalization "
    "RMSNormalization UnitNormalization CategoryEncoding Discretization HashedCrossing Hashing "
    "IntegerLookup StringLookup TextVectorization AutoContrast MelSpectrogram STFTSpectrogram "
    "ContrastLimitedAdaptiveHistogramEqualization Bidirectional ConvLSTM1D ConvLSTM2D ConvLSTM3D "
    "GRU GRUCell LSTM LSTMCell RNN SimpleRNN SimpleRNNCell StackedRNNCells"
)
NEED_TENSORFLOW = ("Hash", "Lookup", "TextVectorization", "TFSMLayer")
TWO_INPUTS = ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract", "Dot")
# The value of each argument that has no default, by its name.
REQUIRED = {
    **dict.fromkeys(["filters", "units", "kernel_size", "pool_size", "output_size", "n"], 2),
    **dict.fromkeys(["num_heads", "key_dim", "head_dim", "num_query_heads", "output_dim"], 2),
    **dict.fromkeys(["rate", "stddev", "factor", "height_factor", "width_factor"], 0.5),
    **dict.fromkeys(["height", "width", "num_bins", "max_number", "input_dim"], 3),
    **{"num_key_value_heads": 1, "axes": -1, "scale": 3.0, "activation": "gelu"},
    **{"target_shape": (-1, 2), "dims": (2, 1, 3), "equation": "abcd,de->abce"},
    "output_shape": (4, 4, 2),
}
OPTIONS = {
    "Lambda": lambda: {"function": keras.ops.abs},
    "Pipeline": lambda: {"layers": [layers.RandomFlip(), layers.Rescaling(2.0)]},
    "SpectralNormalization": lambda: {"layer": layers.Dense(2)},
    "TimeDistributed": lambda: {"layer": layers.Conv1D(2, 2, activation="relu")},
    "Bidirectional": lambda: {"layer": layers.GRU(2)},
    "RNN": lambda: {"cell": layers.GRUCell(2)},
    "StackedRNNCells": lambda: {"cells": [layers.GRUCell(2)]},
    "Cropping2D": lambda: {"cropping": 1},
    "RandomCrop": lambda: {"height": 4, "width": 4},
    "Equalization": lambda: {"bins": 4},  # Keras builds a graph with steps for each bin.
    "RandomPosterization": lambda: {"factor": 4},
    "GroupNormalization": lambda: {"groups": 3},
    "Normalization": lambda: {"mean": 1.0, "variance": 0.25},
    "Discretization": lambda: {"bin_boundaries": [0.0, 1.0]},
    "CategoryEncoding": lambda: {"num_tokens": 256},
    "Embedding": lambda: {"input_dim": 256},
    "IntegerLookup": lambda: {"vocabulary": [1, 2]},
    "StringLookup": lambda: {"vocabulary": ["a"]},
    "TextVectorization": lambda: {"vocabulary": ["a"], "output_sequence_length": 2},
    "MelSpectrogram": lambda: {"fft_length": 8, "sequence_stride": 4, "num_mel_bins": 2},
    "STFTSpectrogram": lambda: {"frame_length": 4},
    "ContrastLimitedAdaptiveHistogramEqualization": lambda: {"tile_grid_size": (2, 2)},
}


def input_for(name):
    if name in ("StringLookup", "TextVectorization"):
        return keras.Input((1,), dtype="string")
    if any(part in name for part in ("Embedding", "Hash", "Lookup", "CategoryEncoding")):
        return keras.Input((1,), dtype="int32")
    if name.endswith(("Cell", "Cells", "Vector", "MelSpectrogram", "Dot", "TFSMLayer")):
        return keras.Input((16,))
    if rank := re.search(r"(\d)D", name):
        return keras.Input((4,) * (int(rank[1]) + ("LSTM" in name)) + (2,))
    sequential = name.endswith(("RNN", "GRU", "LSTM", "Attention", "Bidirectional", "gram"))
    return keras.Input((8, 2) if sequential else (4, 4, 3))


def model_with(name, folder):
    kind, x = CLASSES[name], input_for(name)
    parameters = inspect.signature(kind.__init__).parameters.values()
    options = {
        p.name: REQUIRED[p.name] for p in parameters if p.name in REQUIRED and p.default is p.empty
    }
    if name == "TFSMLayer":
        klc.export_model(keras.Model(x, layers.Dense(2)(x)), folder / "saved")
        options["filepath"] = str(folder / "saved")
    layer = kind(**{**options, **OPTIONS.get(name, dict)()}, name="it")
    if name.endswith(("Cell", "Cells")):
        state = x[:, :2]
        return keras.Model(x, layer(x, [state] * (1 + ("LSTM" in name)))[0])
    if name in ("MultiHeadAttention", "GroupedQueryAttention"):
        return keras.Model(x, layer(x, x))
    if name in (*TWO_INPUTS, "AdditiveAttention", "Attention", "HashedCrossing"):
        return keras.Model(x, layer([x, x if name == "HashedCrossing" else -2 * x]))
    if name == "Equalization":  # Keras cannot make it a node of a graph.
        layer = Custom(lambda x, part: part(x), layer)
    return keras.Model(x, layer(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in CLASSES if name not in NOT_STEPS])
def test_bounded_or_refused_by_name(name, tmp_path):
    if oracles.BACKEND != "tensorflow" and any(part in name for part in NEED_TENSORFLOW):
        pytest.skip("uses TensorFlow itself")
    model = model_with(name, tmp_path)
    frozen = klc.to_inference_model(model)
    assert not {*map(id, model.weights), *map(id, model.layers)} & {
        *map(id, frozen.weights),
        *map(id, frozen.layers),
    }
    if name in REFUSED.split():
        with pytest.raises(NoBoundError, match=rf"'it' \({name}\)"):
            klc.lipschitz_bound(model)
        return
    x = normal(2, *model.input_shape[1:])
    assert oracles.jacobian_norm(model, x[0]) <= klc.lipschitz_bound(model) * (1 + 1e-5)
    frozen.save(tmp_path / "frozen.keras")
    loaded = keras.saving.load_model(tmp_path / "frozen.keras")
    np.testing.assert_allclose(array(loaded(x)), array(model(x, training=False)), atol=1e-6)
    classifier = keras.Model(model.input, layers.Flatten()(model.output))
    assert klc.certify(classifier, x).rounding_allowance < 0.01


@pytest.mark.parametrize("name", NOT_STEPS)
def test_bases_and_foreign_code_have_no_rule(name):
    layer = object.__new__(CLASSES[name])
    keras.Layer.__init__(layer, name="it")
    with pytest.raises(NoBoundError, match=rf"'it' \({name}\)"):
        rule_for(layer, (None, 2)).check()
