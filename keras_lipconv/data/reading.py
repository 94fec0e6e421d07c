"""The options that settle what a source leaves open."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from keras_lipconv.data.limits import MAX_SAMPLE_RATE
from keras_lipconv.data.targets.jobs import CLASSIFICATION
from keras_lipconv.models.preparation import Preparation
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape

ORDERS = ("number", "text")
# The value of a field of `Reading`, as a keyword. Each field has a type of its own.
Option: TypeAlias = Any
# What stands for a class in a mask's file: a number or an (R, G, B).
MaskValue: TypeAlias = int | tuple[int, ...]
MaskValues: TypeAlias = str | Sequence[MaskValue | str] | Mapping[str, MaskValue | str]
_Value = TypeVar("_Value")


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read a source. Each field is a flag, and a keyword of `load` and of the jobs.

    Attributes:
        pixel_max: The value of white in arrays and in images of more than 8 bits.
        label_column: A table's column of labels, by its title or its number from 1. Several labels
            or numbers to predict are a list, or a span like `"5-9"`. For a folder, `"none"` leaves
            its tables unread.
        file_column: The column of file names or ids.
        split_column: The column that says train, validation or test, or `"none"`.
        image_dir: The folder of the images that a table names.
        encoding: Of a table's text, and of the names in a zip file.
        class_order: The class names in order, or how to sort them: `"number"` or `"text"`.
        data_format: Of arrays: `"channels_last"` or `"channels_first"`.
        skip_corrupt: Whether to leave out the files that cannot be read.
        keep_copies: Whether equal samples count as different ones, as rows of a few categories
            may. They can then be on both sides of a split.
        dims: The spatial axes of a sample in arrays: 1 for sequences, 2 for images, 3 for volumes.
            With 0, arrays and tables hold rows of numbers.
        feature_columns: The columns that make a row, by title, by number or as a span of numbers
            like `"2-30"`. The default is every column but the labels, the splits, the ids and
            free text.
        ignore_columns: Columns that are no features, named likewise.
        category_columns: Columns that hold categories, though they look like numbers or free text.
        date_order: `"dmy"` or `"mdy"`, for dates like 01/02/2024.
        standardize: Whether to prepare a table of bare numbers like any other. Radii then count
            standard deviations, and the model can fill in missing cells.
        sample_rate: In hertz, for sound files. The default is their commonest one, up to 16,000.
            With arrays, it says that they are sounds of this rate.
        duration: The seconds to which sound files are cut or padded. The default holds 99% of
            them whole, and is at most 10.
        target_dir: The folder of the masks, or of the images to predict.
        mask_values: What stands for each class in the masks, in order: numbers, or colours like
            `"#ff0000"` or (R, G, B). A dict, or `"sky=0,road=128"`, names the classes too.
        void_value: What stands there for a pixel of no class. Among class numbers, 255 does anyway.

    Example:
        >>> Reading(class_order="cat, dog").listed_classes
        ['cat', 'dog']
    """

    pixel_max: float | None = None
    label_column: str | int | Sequence[str | int] | None = None
    file_column: str | int | None = None
    split_column: str | int | None = None
    image_dir: str | os.PathLike | None = None
    encoding: str | None = None
    class_order: str | Sequence[str | int] | None = None
    data_format: str | None = None
    skip_corrupt: bool = False
    dims: int | None = None
    feature_columns: str | Sequence[str | int] | None = None
    keep_copies: bool = False
    ignore_columns: str | Sequence[str | int] | None = None
    category_columns: str | Sequence[str | int] | None = None
    date_order: str | None = None
    standardize: bool = False
    sample_rate: int | None = None
    duration: float | None = None
    target_dir: str | os.PathLike | None = None
    mask_values: MaskValues | None = None
    void_value: MaskValue | str | None = None
    # What a trained model says of its data.
    _white: float | None = None
    _takes_pixels: bool = False
    _shape: Shape | None = None
    _columns: Sequence[str] = ()
    _preparation: Preparation | None = None
    _classes: Sequence[str] = ()
    _legend: Config | None = None
    _rate: int | None = None
    # The job to read the targets for, or `None` to tell it by them.
    _task: str | None = None
    # Whether an image of another shape is stretched to the model's, and not cropped.
    _keeps_whole: bool = False
    # What a family of models is made for: sequences or volumes, or rows of numbers.
    _signals: bool = False
    _rows: bool = False

    def __post_init__(self) -> None:
        if self.pixel_max is not None:
            arguments.number("pixel_max", self.pixel_max, positive=True)
        arguments.optional_integer("dims", self.dims, 0, 3)
        if self.data_format is not None:
            arguments.choice("data_format", self.data_format, ("channels_last", "channels_first"))
        if self.date_order is not None:
            arguments.choice("date_order", self.date_order, ("dmy", "mdy"))
        if self.encoding:
            _require_encoding(self.encoding)
        if len(set(self.listed_classes)) < len(self.listed_classes):
            raise arguments.invalid("class_order", "free of repeats", self.class_order)
        self._settle_sound()

    def _settle_sound(self) -> None:
        """Check the options of sounds, which say that the samples are sequences."""
        arguments.optional_integer("sample_rate", self.sample_rate, 1, MAX_SAMPLE_RATE)
        if self._rate and self.sample_rate not in (None, self._rate):
            rule = f"left out for a model that hears {self._rate:,} Hz"
            raise arguments.invalid("sample_rate", rule, self.sample_rate)
        if self.duration is not None:
            arguments.number("duration", self.duration, positive=True)
        if self.sample_rate or self.duration:
            if self.dims not in (None, 1):
                raise arguments.invalid("dims", "1 or left out for sounds", self.dims)
            object.__setattr__(self, "dims", 1)

    def settled(self) -> "Reading":
        """Return it for what follows a split, whose targets have left no doubt of the job."""
        return dataclasses.replace(self, _task=self._task or CLASSIFICATION)

    @property
    def asks_for_table(self) -> bool:
        """Whether an option names a table's column, or the folder of its images."""
        given = (self.label_column, self.file_column, self.image_dir)
        return given != (None, None, None) or self.split_column not in (None, "none")

    @property
    def expects_signals(self) -> bool:
        """Whether the user or the model says that arrays are not images."""
        if self.dims is not None:
            return self.dims != 2
        if self._shape and len(self._shape) != 3:
            return True
        return self._signals or self._rows or self.expects_rows

    @property
    def expects_sequences(self) -> bool:
        """Whether the user or the model says that a table's row is a sequence."""
        if self.dims is not None:
            return self.dims == 1
        if self._shape:
            return len(self._shape) == 2
        return self._signals and not self._rows

    @property
    def expects_images(self) -> bool:
        """Whether an option is set that only images have."""
        given = self.pixel_max, self.file_column, self.image_dir, self.data_format
        return any(given) or self.dims == 2

    @property
    def expects_rows(self) -> bool:
        """Whether the user or the model says that a sample is a row of numbers."""
        if self.listed_features or self.category_columns or self.standardize:
            return True
        return self.dims == 0 or len(self._shape or ()) == 1

    @property
    def may_prepare(self) -> bool:
        """Whether it is still open how a table's cells become numbers."""
        return not (self._preparation or self._columns or self.expects_sequences)

    @property
    def listed_features(self) -> list[str]:
        """The titles or numbers in `feature_columns`."""
        return listed(self.feature_columns)

    @property
    def listed_classes(self) -> list[str]:
        """The names in `class_order`, if it gives any."""
        if isinstance(self.class_order, str) and self.class_order in ORDERS:
            return []
        return listed(self.class_order)


def _require_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError:
        rule = "the name of one, like cp1251 or shift_jis"
        raise arguments.invalid("encoding", rule, name) from None


def listed(given: str | Sequence[str | int] | None) -> list[str]:
    """Return the names in an option, which may part them by commas."""
    if given is None:
        return []
    if isinstance(given, str):
        given = given.split(",")
    return [str(name).strip() for name in given]


OPTIONS = tuple(field.name for field in dataclasses.fields(Reading) if field.name[0] != "_")


def take(options: dict[str, _Value]) -> dict[str, _Value]:
    """Remove the options of `Reading` from a job's, and return those that are set."""
    taken = {}
    for name in OPTIONS:
        value = options.pop(name, None)
        if value is not None and value is not False:
            taken[name] = value
    return taken
