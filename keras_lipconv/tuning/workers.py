"""KerasTuner's chief and workers: starting local ones, and noticing when one side is gone."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence

import keras_tuner

from keras_lipconv.ops import devices
from keras_lipconv.tuning import oracles

LOCAL = "KERAS_LIPCONV_LOCAL_WORKER"
_HEARTBEAT_SECONDS = 5.0
# KerasTuner's own workers wait an hour for a chief that is not there.
_CHIEF_TIMEOUT_SECONDS = 300.0


@contextlib.contextmanager
def as_local_chief() -> Iterator[None]:
    """Make this process the chief, on a free port of 127.0.0.1."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    chief = {
        "KERASTUNER_TUNER_ID": "chief",
        "KERASTUNER_ORACLE_IP": "127.0.0.1",
        "KERASTUNER_ORACLE_PORT": str(port),
    }
    before = {name: os.environ.get(name) for name in chief}
    os.environ.update(chief)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def serve(tuner: keras_tuner.Tuner, command: Sequence[str] = (), count: int = 0) -> None:
    """Hand out trials until none is left, to remote workers and to `count` runs of `command`."""
    if count and devices.holds_all_memory():
        warnings.warn(f"The workers may find no memory. {devices.ALL_MEMORY}.", stacklevel=1)
    oracle = tuner.oracle
    oracle.is_served = True
    server = threading.Thread(target=tuner.search, daemon=True)
    server.start()
    running = {index: _start(command, index, count) for index in range(count)}
    deaths = 0  # Since a trial last ended.
    ended = len(oracle.end_order)
    try:
        while not oracle.is_exhausted or oracle.tuner_ids:
            time.sleep(0.2)
            oracle.raise_any_error()
            if not server.is_alive() and not oracle.is_exhausted:
                raise ValueError(
                    f"The chief could not listen on port {os.environ['KERASTUNER_ORACLE_PORT']}."
                )
            oracle.release_silent()
            if len(oracle.end_order) > ended:
                deaths = 0
                ended = len(oracle.end_order)
            for index, process in running.items():
                if process.poll() is None or oracle.is_exhausted:
                    continue
                oracle.release(f"worker{index}")
                deaths += 1
                if deaths > (oracles.MAX_INTERRUPTIONS + 1) * count:
                    raise ValueError("The workers keep dying. Their messages are above.")
                print(_why_replaced(index, process.returncode), flush=True)
                running[index] = _start(command, index, count)
        oracle.raise_any_error()
    finally:
        for process in running.values():
            process.kill()
            process.communicate()


def _why_replaced(index: int, status: int) -> str:
    if status == 0:
        return f"Worker {index} is replaced, to free what XLA has compiled."
    return f"Worker {index} ended with status {status}. Starting it again."


def _start(command: Sequence[str], index: int, count: int) -> subprocess.Popen:
    environment = {
        **os.environ,
        "KERASTUNER_TUNER_ID": f"worker{index}",
        LOCAL: "1",
        "no_grpc_proxy": "127.0.0.1",
    }
    environment["CUDA_VISIBLE_DEVICES"] = _gpu_of(index)
    environment.pop("JAX_CUDA_VISIBLE_DEVICES", None)  # It counts among the chief's GPUs.
    threads = str(max(devices.cores() // count, 1))
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"):
        environment.setdefault(name, threads)
    return subprocess.Popen(
        command,
        env=environment,
        start_new_session=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
    )


def _gpu_of(index: int) -> str:
    """Return a worker's `CUDA_VISIBLE_DEVICES`: in turn, the GPUs that this process may use."""
    if not devices.gpu_count():
        return "-1"
    places = devices.visible_gpus()
    place = places[index % len(places)]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return str(place)
    return listed.split(",")[place].strip()


def exit_with_local_chief() -> None:
    """If the chief started this worker, end it the moment the chief is gone."""

    def wait() -> None:
        os.read(0, 1)  # The chief holds the other end of the pipe and never writes.
        os._exit(1)

    if LOCAL in os.environ:
        threading.Thread(target=wait, daemon=True).start()


def keep_in_touch(tuner: keras_tuner.Tuner) -> None:
    """Tell the chief that this worker lives, and end the process if the chief stops answering."""
    answered = time.monotonic()

    def beat() -> None:
        nonlocal answered
        while True:
            with contextlib.suppress(Exception):  # Silence is dealt with below.
                tuner.oracle.create_trial(oracles.HEARTBEAT + tuner.tuner_id)
                answered = time.monotonic()
            time.sleep(_HEARTBEAT_SECONDS)

    def watch() -> None:
        while time.monotonic() - answered < _CHIEF_TIMEOUT_SECONDS:
            time.sleep(_HEARTBEAT_SECONDS)
        print("error: The chief does not answer.", file=sys.stderr, flush=True)
        os._exit(1)

    for task in (beat, watch):
        threading.Thread(target=task, daemon=True).start()
