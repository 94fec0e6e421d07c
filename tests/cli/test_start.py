"""The start of the command, which knows the flags without importing the library."""

import subprocess
import sys

import pytest

from keras_lipconv.cli import main
from keras_lipconv_command import __main__ as start
from tests.commands import COMMAND, finished, started


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["--help"], 0),
        (["--version"], 0),
        (["tune", "--help"], 0),
        ([], 2),
        (["train", "--epoch", "1"], 2),
        (["train", "--offset", "0.1"], 2),
        (["train", "--loss", "hinge"], 2),
        (["certify", "model.keras"], 2),
    ],
)
def test_help_and_mistyped_flags_import_no_backend(words, status):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status
    assert "argparse" in done.stderr
    assert "tensorflow" not in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("name", main.COMMANDS)
def test_its_help_is_that_of_the_real_parser(name, capsys):
    """If this fails, run `python docs/generate.py`."""
    pages = []
    for parser in (start.make_parser(), main.make_parser()):
        with pytest.raises(SystemExit, match="0"):
            parser.parse_args([name, "--help"])
        _usage, _, flags = capsys.readouterr().out.partition("\n\n")
        pages.append(flags)
    assert "--debug" in pages[0]
    assert pages[0] == pages[1]


def test_it_lets_through_what_the_real_parser_takes():
    words = ["tune", "--k", "1,auto", "--retrain", "--mixed-precision", "--no-xla"]
    words += ["--batch_size", "8", "--debug"]
    assert start.make_parser().parse_args(words).debug
    flags = main.make_parser().parse_args(words)
    assert (flags.k, flags.retrain, flags.batch_size) == ([1, None], True, 8)
    assert (flags.mixed_precision, flags.xla) == ("float16", False)


@pytest.mark.parametrize(
    "words", [["--epochs", "0"], ["--image-size", "4x4x4"], ["--validation", "1/0"]]
)
def test_a_bad_value_is_named_with_its_rule(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main.parse(["keras-lipconv", "train", *words])
    assert f"argument {words[0]}: must be" in capsys.readouterr().err


@pytest.mark.slow
def test_importing_the_command_leaves_the_devices_open_to_choice():
    script = (
        "import keras_lipconv.cli.main, tensorflow as tf\n"
        # TensorFlow refuses this once anything has computed.
        "tf.config.threading.set_intra_op_parallelism_threads(3)\n"
        "import runpy; runpy.run_module('keras_lipconv', run_name='__main__')"
    )
    with started("-c", script, "models", command=[sys.executable]) as process:
        assert "lipconvnet-5" in finished(process)[0]
