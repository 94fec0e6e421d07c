"""A run's teacher and unlabelled samples, and the way from them to labels."""

import dataclasses
import functools
import math
from pathlib import Path

from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.teaching.extra import Extra
from keras_lipconv.data.teaching.soft_batches import Lessons
from keras_lipconv.data.teaching.views import Pool, Views
from keras_lipconv.training.teaching import exam, labels, summary
from keras_lipconv.training.teaching.base import Ready, Teacher
from keras_lipconv.training.teaching.options import TeacherOptions
from keras_lipconv.utils import files, progress
from keras_lipconv.utils.aliases import Config

# The views are as many as the teacher labels in this time, within these limits.
_LABELLING_SECONDS = 120
_MOST_VIEWS = 32
_MOST_BYTES = 2**30
# With fewer fixed views, fresh moves with the label of the unmoved sample teach more.
_FEWEST_VIEWS = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Taught:
    """A teacher's labels, and its part of `metrics.json`."""

    lessons: Lessons
    record: Config


@dataclasses.dataclass(frozen=True, eq=False)
class Course:
    """Who teaches, on which unlabelled samples, and how."""

    teacher: Teacher
    extra: Extra | None
    options: TeacherOptions

    @property
    def unlabelled(self) -> Split | None:
        """The unlabelled samples, if there are any."""
        return self.extra.split if self.extra else None

    @functools.cached_property
    def settings(self) -> Config:
        """What must stay the same for a run to resume."""
        settings = {"teacher": self.teacher.identity, **dataclasses.asdict(self.options)}
        if self.extra:
            settings["unlabeled"] = self.extra.fingerprint
        return settings

    def pool(self, data: ImageData) -> Pool:
        """Return all that the student trains on."""
        return Pool(data.train, len(data.class_names), self.unlabelled)

    def teach(
        self, data: ImageData, augment: str, epochs: int, seed: int, folder: Path, verbose: bool
    ) -> Taught:
        """Return the labels in `folder`, after making those that it lacks."""
        for_teacher = dataclasses.replace(data, splits={"train": data.train})

        @functools.cache
        def ready() -> Ready:
            return self.teacher.open(for_teacher, folder / "model", verbose)

        state_path = folder / "teacher.json"
        if not state_path.exists():
            files.write_json(state_path, self._examined(ready(), data, augment, epochs))
        state = files.read_json(state_path)
        record = state["record"]
        progress.say("\n".join(summary.of_teacher(record)), verbose)

        views = Views(self.pool(data), record["views"], augment, self.options.teacher_mix, seed)
        label_file = labels.LabelFile(folder / "logits.f16", views)
        if label_file.missing:
            logits_of = functools.partial(exam.Matching(**state["matching"]).logits, ready())
            time = progress.in_words(label_file.missing * state["seconds"])
            what = f"{views.count} view(s) of {len(views.pool):,} {data.noun}s"
            progress.say(f"Labelling {what}: {time} left.", verbose)
            label_file.fill(logits_of, exam.batch_size(data), verbose and progress.is_watched())
        else:
            progress.say("Its labels are stored already.", verbose)
        temperature = self.options.teacher_temperature
        lessons = Lessons(views, label_file.mapped(), temperature, self.options.teacher_share)
        return Taught(lessons, record)

    def _examined(self, teacher: Ready, data: ImageData, augment: str, epochs: int) -> Config:
        """Return all that is decided once: how to ask the teacher, and how often."""
        result = exam.sit(teacher, data)
        record: Config = {
            "name": self.teacher.name,
            "accuracy": result.scores.get("validation", result.scores["train"])["accuracy"],
            "scores": result.scores,
            "noun": data.noun,
            "labelled": len(data.train),
            "model_labelled": len(self.unlabelled or ()),
            "left_out": self.extra.held_out if self.extra else 0,
            "views": self._view_count(result.seconds, data, augment, epochs),
            "temperature": self.options.teacher_temperature,
            "share": self.options.teacher_share,
            "mix": self.options.teacher_mix,
            "notes": result.notes,
        }
        matching = dataclasses.asdict(result.matching)
        return {"record": record, "matching": matching, "seconds": result.seconds}

    def _view_count(self, seconds: float, data: ImageData, augment: str, epochs: int) -> int:
        if augment == "none" and not self.options.teacher_mix:
            return 1
        if self.options.teacher_views:
            return min(self.options.teacher_views, epochs)
        samples = len(self.pool(data))
        in_time = _LABELLING_SECONDS / max(seconds * samples, 1e-9)
        in_room = _MOST_BYTES / labels.size_of_view(samples, len(data.class_names))
        affordable = min(in_time, in_room, _MOST_VIEWS)
        if affordable >= epochs:
            return epochs
        if affordable < _FEWEST_VIEWS:
            return 1
        # A power of two, so that a busier machine seldom changes the run.
        return int(2 ** math.floor(math.log2(affordable)))
