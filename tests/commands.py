"""Running the command line, in this process or as a real one."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import keras

from keras_lipconv.cli import main

COMMAND = [sys.executable, "-m", "keras_lipconv_command"]
# A model that traces in a moment, and figures that take no search.
TINY = ["--width", "2", "--k", "2", "--t", "4", "--method", "global"]


def call(*words):
    """Run a command in this process and return its exit status."""
    return main.main(main.parse(["keras-lipconv", *map(str, words)]))


@contextlib.contextmanager
def started(*words, command=COMMAND, **environment):
    """Start a command as a process, and end it on the way out."""
    inherited = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*command, *map(str, words)], env={**inherited, **environment}, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finished(process):
    """Wait for a process that must succeed, and return its (stdout, stderr)."""
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, out + err
    return out, err


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def read(path):
    return json.loads(path.read_text())


def stored_command(folder):
    """The command that resumes a stored run, whose `--offset` is today's `--train-radius`."""
    words = read(folder / "config.json")["command"]
    return [word.replace("--offset", "--train-radius") for word in words]


def weights(folder):
    return keras.saving.load_model(folder / "model.keras", compile=False).get_weights()
