"""Which cases of a large grid run."""

import random

import pytest


def exhaustive(*values):
    """Return a case that runs only with `--exhaustive`."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def sample(cases, count, seed, cover=None):
    """Return `count` of a test's cases, or more if needed to try each value of each parameter.

    The cases that bring the most new values come first. `cover` names the parameters whose
    values must all be tried, if that does not hold for every one.
    """
    if count >= len(cases):
        return list(cases)
    remaining = random.Random(seed).sample(cases, len(cases))
    settings = {case: settings_of(case) for case in cases}
    untried = set().union(*settings.values())
    required = {(name, value) for name, value in untried if cover is None or name in cover}
    chosen = []
    while untried & required or len(chosen) < count:
        best = max(remaining, key=lambda case: gain(settings[case] & untried, required))
        remaining.remove(best)
        chosen.append(best)
        untried -= settings[best]
    return chosen


def gain(new, required):
    """Rank a case by the new settings that it brings, the required ones first."""
    return len(new & required), len(new)


def settings_of(case):
    """Return a case's pairs of parameter and value."""
    return {(name, key_of(value)) for name, value in case.callspec.params.items()}


def key_of(value):
    if isinstance(value, tuple | list):
        return tuple(key_of(item) for item in value)
    try:
        hash(value)
    except TypeError:  # A frozen dataclass counts as `Hashable` even if it holds a dict.
        return id(value)
    return value
