import pytest

from keras_lipconv.certification.outputs import Outputs


@pytest.fixture
def false_bounds(monkeypatch):
    """Return a function after which every bound is too small, so that an audit must fail."""
    start = Outputs.__init__

    def too_small(self, *arguments, **options):
        start(self, *arguments, **options)
        self.bound /= 4

    return lambda: monkeypatch.setattr(Outputs, "__init__", too_small)
