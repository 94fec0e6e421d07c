import pytest

from tests.commands import call


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A finished run on the digits."""
    out = tmp_path_factory.mktemp("run")
    assert call("train", "--width", 4, "--epochs", 12, "--learning-rate", 0.01, "--out", out) == 0
    return out
