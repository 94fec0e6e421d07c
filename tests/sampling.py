"""Which cases of a large grid run."""

import random


def sample(cases, count, seed):
    """Return `count` of a test's cases, or more if needed to try each value of each parameter.

    The cases that bring the most new values come first.
    """
    if count >= len(cases):
        return list(cases)
    remaining = random.Random(seed).sample(cases, len(cases))
    settings = {case: settings_of(case) for case in cases}
    untried = set().union(*settings.values())
    chosen = []
    while untried or len(chosen) < count:
        best = max(remaining, key=lambda case: len(settings[case] & untried))
        remaining.remove(best)
        chosen.append(best)
        untried -= settings[best]
    return chosen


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
