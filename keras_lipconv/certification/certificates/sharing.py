"""Within one job, the work of the last validation also serves the final evaluation.

It does so only if the model's `Fingerprint` shows that no weight and no setting has changed.
Outside a job, every certifier starts from nothing.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Hashable, Iterator

import keras

from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.box import Limits
from keras_lipconv.certification.certificates.certificate import Certificate
from keras_lipconv.certification.certificates.certifier import Certifier, Copies
from keras_lipconv.certification.certificates.reuse import Fingerprint


@dataclasses.dataclass
class _Work:
    """What was found for a model in one state."""

    model: keras.Model
    state: Fingerprint
    reading: tuple[float | None, TaskName | None]
    copies: Copies = dataclasses.field(default_factory=dict)
    certifiers: list[Certifier] = dataclasses.field(default_factory=list)
    certificates: dict[Hashable, Certificate] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class _Job:
    method: str
    work: _Work | None = None


_JOB: contextvars.ContextVar[_Job | None] = contextvars.ContextVar("job", default=None)


@contextlib.contextmanager
def job(method: str) -> Iterator[None]:
    """Share work within this block, which will end with an evaluation by this method."""
    token = _JOB.set(_Job(method))
    try:
        yield
    finally:
        _JOB.reset(token)


def certifier(
    model: keras.Model,
    threshold: float | None,
    task: TaskName | None,
    method: str | None = None,
    box: Limits | None = None,
) -> Certifier:
    """Return a certifier of the model as it is now. For global radii, any `method` will do."""
    running = _JOB.get()
    if running is None:
        return Certifier(model, threshold=threshold, task=task, method=method or "global", box=box)
    work = _Work(model, Fingerprint(model), (threshold, task))
    if running.work and _is_same(running.work, work):
        work = running.work
    running.work = work
    method = method or running.method
    made = Certifier(
        model, threshold=threshold, task=task, method=method, box=box, _copies=work.copies
    )
    work.certifiers.append(made)
    return made


def _is_same(before: _Work, now: _Work) -> bool:
    is_same_question = before.model is now.model and before.reading == now.reading
    return is_same_question and now.state.matches(before.state)


def once(made: Certifier, split: Hashable, certify: Callable[[], Certificate]) -> Certificate:
    """Return a split's global certificate: from `certify`, unless this very work has it already."""
    running = _JOB.get()
    if running is None or running.work is None or made not in running.work.certifiers:
        return certify()
    found = running.work.certificates
    if split not in found:
        found[split] = certify()
    return found[split]


def forget() -> None:
    """Free the work's memory, since the weights are about to change."""
    running = _JOB.get()
    if running:
        running.work = None
