"""From the arguments `teacher` and `unlabeled` of `train` and `tune` to a plan's course."""

from keras_lipconv.data import ImageData, Reading
from keras_lipconv.data.preparing import paths_in
from keras_lipconv.data.teaching import extra
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.training.teaching import learners, summary, teachers
from keras_lipconv.training.teaching.course import Course
from keras_lipconv.training.teaching.options import TeacherOptions
from keras_lipconv.utils import arguments, progress
from keras_lipconv.utils.aliases import Config


class Teaching:
    """What the user asks for, checked before any data are read.

    Args:
        teacher: As in `train`.
        unlabeled: As in `train`.
        options: The fields of `TeacherOptions` that are set.
        seed: That of the run, like `xla`.
    """

    def __init__(
        self,
        teacher: teachers.Given | None,
        unlabeled: extra.Samples | None,
        options: Config,
        seed: int,
        xla: bool | None,
    ):
        if options and teacher is None and unlabeled is None:
            name, value = next(iter(options.items()))
            raise arguments.invalid(name, "left out without `teacher` or `unlabeled`", value)
        for path in paths_in(unlabeled):
            if not path.exists():
                raise ValueError(f"There is no file or folder {path}, which `unlabeled` names.")
        self._options = TeacherOptions(**options)
        self._unlabeled = unlabeled
        self._learning = learners.Learning(self._options.teacher_epochs, seed, xla)
        self._teacher = None
        if teacher is not None:
            self._teacher = teachers.find(teacher, self._learning)

    def refuse_to_lose(self, folder: RunFolder | None) -> None:
        """Raise if the run would replace its own teacher."""
        if folder and isinstance(self._teacher, teachers.StoredModel):
            folder.refuse_to_lose(self._teacher.path)

    def course(self, data: ImageData, reading: Config, verbose: bool) -> Course | None:
        """Read the unlabelled samples. `reading` holds the options that `data` were read with."""
        if self._teacher is None and self._unlabeled is None:
            return None
        if not data.has_classes:
            raise ValueError(f"`teacher` and `unlabeled` are for classification, not {data.task}.")
        samples = None
        if self._unlabeled is not None:
            _refuse_as_class(self._unlabeled, data)
            fields = {name: value for name, value in reading.items() if name != "image_size"}
            show_progress = verbose and progress.is_watched()
            samples = extra.read(self._unlabeled, data, Reading(**fields), show_progress)
        teacher = self._teacher or teachers.default_for(data, self._learning)
        return Course(teacher, samples, self._options)


def describe(course: Course | None, data: ImageData, verbose: bool) -> None:
    """Say which unlabelled samples were read."""
    if course and course.extra:
        progress.say("\n".join(summary.of_extra(course.extra, data.noun)), verbose)


def _refuse_as_class(unlabeled: extra.Samples, data: ImageData) -> None:
    """A folder of unlabelled images beside the classes' folders is read as one more class."""
    for path in paths_in(unlabeled):
        siblings = [(path.parent / name).is_dir() for name in data.class_names]
        if path.name in data.class_names and all(siblings):
            raise ValueError(
                f"{path} lies among the folders of the classes, so it was read as the class "
                f"{path.name!r}. Move it out of {path.parent}."
            )
