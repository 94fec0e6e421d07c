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

from keras_lipconv.tasks import refining
from keras_lipconv.utils import cache
from tests.sampling import sample

USUAL_METHOD = refining.DEFAULT_METHOD

# A shell may start us with Ctrl-C ignored, which the commands under test would inherit.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Tracing makes many objects, and collecting at the usual rate takes a tenth of the time.
gc.set_threshold(50_000)

# JAX compiles anew for every shape, which makes a case cost about ten times as much.
ON_JAX = keras.backend.backend() == "jax"
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"

if ON_TENSORFLOW:
    import tensorflow as tf

    tf.debugging.disable_traceback_filtering()  # It wraps every op, and hides where a test failed.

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
    parser.addoption("--exhaustive", action="store_true", help="run every case of every grid")


def leave_out(marker, config, items):
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
    items[:] = [item for item in items if not item.get_closest_marker(marker)]


def cases_to_run(name, cases, config):
    most = config.getoption("--cases")
    if most:
        return sample(cases, most, seed=name)[:most]
    mark = cases[0].get_closest_marker("sampled")
    if mark and not config.getoption("--exhaustive"):
        return sample(cases, *mark.args, seed=name, **mark.kwargs)
    return cases


@pytest.hookimpl(trylast=True)  # After `-k`, so that a sample is drawn from what was asked for.
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all") and not config.getoption("-m"):
        leave_out("slow", config, items)
    if not config.getoption("--exhaustive"):
        leave_out("exhaustive", config, items)
    by_test = collections.defaultdict(list)
    for item in items:
        by_test[item.nodeid.partition("[")[0]].append(item)
    items.clear()
    for name, cases in by_test.items():
        items += cases_to_run(name, cases, config)


def pytest_collection_finish():
    gc.freeze()  # Every `clear_session` collects, and would walk all that was imported.


@pytest.fixture(autouse=True)
def _no_other_host(monkeypatch, request):
    if request.node.get_closest_marker("hub"):
        return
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


@pytest.fixture(autouse=True)
def _graph_optimizer(request):
    """Skip TensorFlow's graph optimiser, which takes longer than a test's few steps can repay."""
    if not ON_TENSORFLOW:
        return
    # A certificate must hold for the graph that users run, with its fused and reordered sums.
    certifies = request.path.parent.name == "certification"
    marked = request.node.get_closest_marker("optimized")
    optimized = certifies or marked or request.config.getoption("--exhaustive")
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not optimized})


@pytest.fixture(autouse=True, scope="session")
def _global_figures():
    """Keep `train` and `evaluate` from spending seconds on local radii that a test never reads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refining, "DEFAULT_METHOD", "global")
        yield


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """Keep the tests, and the commands that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(cache.FOLDER_VARIABLE, str(tmp_path_factory.mktemp("cache")))
        patch.delenv(cache.LIMIT_VARIABLE, raising=False)
        yield


@pytest.fixture
def usual_method(monkeypatch):
    """Give `train` and `evaluate` the default method that users get."""
    monkeypatch.setattr(refining, "DEFAULT_METHOD", USUAL_METHOD)


@pytest.fixture
def blank_plots(monkeypatch):
    """Lay out a report's figures but do not render them, which takes half of a tiny run."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr(
        "matplotlib.backends.backend_agg.FigureCanvasAgg.print_png", lambda *_, **__: None
    )
