"""How long calls take."""

import time
from collections.abc import Callable, Sequence

import numpy as np

# The samples in a batch whose latency is reported.
BATCH = 32
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 50
_SECONDS = 0.5


def fastest(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Return the least milliseconds that each call takes. They take turns, to be treated alike.

    Other work on the machine only ever adds time, so the least is the steadiest figure.
    """
    for call in calls:
        call()
    rounds = [_round(calls) for _ in range(_FEWEST_ROUNDS)]
    while len(rounds) < _MOST_ROUNDS and np.sum(rounds) < _SECONDS * len(calls):
        rounds.append(_round(calls))
    return (1e3 * np.min(rounds, 0)).tolist()


def _round(calls: Sequence[Callable[[], object]]) -> list[float]:
    seconds = []
    for call in calls:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds
