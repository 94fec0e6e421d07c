"""The options of `train` and `tune` that say how a teacher's labels are made and used."""

import dataclasses

from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config

TEMPERATURE = 1.0
SHARE = 0.5
MIX = 0.5


@dataclasses.dataclass(frozen=True)
class TeacherOptions:
    """Each field is a flag, and a keyword of `train` and `tune`.

    Attributes:
        teacher_temperature: Divides the teacher's logits.
        teacher_share: The teacher's part in the target of a labelled sample.
        teacher_mix: The share of the views that are mixtures of two samples.
        teacher_views: How many views of each sample it labels. `None` leaves that to its speed.
        teacher_epochs: How long a teacher from the catalogue trains.
    """

    teacher_temperature: float = TEMPERATURE
    teacher_share: float = SHARE
    teacher_mix: float = MIX
    teacher_views: int | None = None
    teacher_epochs: int | None = None

    def __post_init__(self) -> None:
        arguments.number("teacher_temperature", self.teacher_temperature, positive=True)
        for name in ("teacher_share", "teacher_mix"):
            if arguments.number(name, getattr(self, name)) > 1:
                raise arguments.invalid(name, "from 0 to 1", getattr(self, name))
        arguments.optional_integer("teacher_views", self.teacher_views)
        arguments.optional_integer("teacher_epochs", self.teacher_epochs)


NAMES = tuple(field.name for field in dataclasses.fields(TeacherOptions))


def take(options: Config) -> Config:
    """Remove the teacher's options from a job's, and return those that are set."""
    taken = {name: options.pop(name, None) for name in NAMES}
    return {name: value for name, value in taken.items() if value is not None}
