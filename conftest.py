"""Settings for the tests and for the examples in docstrings."""

import collections
import gc
import os
import signal
import socket
import threading

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if "PYTEST_XDIST_WORKER" in os.environ:  # Each core has a worker, so more threads only spin.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
        os.environ.setdefault(name, "1")

import hypothesis
import keras
import pytest

from tests.sampling import sample

# A shell may start us with Ctrl-C ignored, which the commands under test would inherit.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Tracing makes many objects, and collecting at the usual rate takes a tenth of the time.
gc.set_threshold(50_000)

# JAX compiles anew for every shape, which makes a case cost about ten times as much.
ON_JAX = keras.backend.backend() == "jax"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=4 if ON_JAX else 25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="run at most this many cases of each test")
    parser.addoption("--all", action="store_true", help="also run the tests marked as slow")


@pytest.hookimpl(trylast=True)  # After `-k`, so that a sample is drawn from what was asked for.
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all") and not config.getoption("-m"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    by_test = collections.defaultdict(list)
    for item in items:
        by_test[item.nodeid.partition("[")[0]].append(item)
    items.clear()
    for name, cases in by_test.items():
        mark = cases[0].get_closest_marker("sampled")
        most = config.getoption("--cases")
        if most:
            items += sample(cases, most, seed=name)[:most]
        elif mark:
            items += sample(cases, mark.args[0], seed=name)
        else:
            items += cases


def pytest_collection_finish():
    gc.freeze()  # Every `clear_session` collects, and would walk all that was imported.


@pytest.fixture(autouse=True)
def _no_other_host(monkeypatch):
    resolve = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"A test tried to reach {host}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture(autouse=True)
def _same_start():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")
