"""The options that a family can take, and those that the zoo's families share."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from keras_lipconv.utils import arguments

# One value of an option. `None` leaves it to the builder.
OptionValue: TypeAlias = str | int | float | None


@dataclasses.dataclass(frozen=True)
class Option:
    """An argument of a family's builder. It becomes a flag, and can be searched.

    Attributes:
        help: What it does, for `--help`.
        values: The words allowed, the builder's default first; a `range` of integers; or, for a
            number above 0, the largest.
        per_layer: Whether it also takes a list of one value per layer.
        only_with: By another option's name, the values of that one with which this one applies.
        rule: What the error says that it must be, in place of a list of `values`.

    Example:
        >>> Option("channels", range(1, 65)).check("width", 100)
        Traceback (most recent call last):
        ValueError: `width` must be an integer from 1 to 64. Received: width=100
    """

    help: str
    values: Sequence[str] | range | float
    per_layer: bool = False
    only_with: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    rule: str | None = None

    @property
    def words(self) -> Sequence[str]:
        """The words allowed, or none for a number."""
        if isinstance(self.values, range | float | int):
            return ()
        return self.values

    def check(self, name: str, value: object) -> None:
        """Raise unless one value is allowed. `None` leaves it to the builder."""
        if value is None:
            return
        if isinstance(self.values, range):
            fits = isinstance(value, numbers.Integral) and int(value) in self.values
            rule = f"an integer from {self.values[0]} to {self.values[-1]}"
        elif isinstance(self.values, float | int):
            fits = isinstance(value, numbers.Real) and 0 < float(value) <= self.values
            rule = f"a number above 0 and at most {self.values:g}"
        else:
            fits = value in self.values
            rule = "one of " + ", ".join(map(repr, self.values))
        if not fits or isinstance(value, bool):
            raise arguments.invalid(name, self.rule or rule, value)


# What a search tries, unless a family or the user says otherwise.
K_VALUES = (1, 2, 3, 5, 9)
T_VALUES = (None, 5, 9)
RANK_RATIOS = (1.0, 0.5, 0.25)

_COCK = ("cock", "cock_psd")
WIDTH = Option("channels of the first stage", range(1, 10**6))
CONV = Option("the kind of convolution", (*_COCK, "shift", "soc", "bcop", "cayley"))
COCK_OR_SHIFT = Option(CONV.help, ("cock", "shift"))
RANK_RATIO = Option(
    "rank of the PSD or UV layers, as a fraction",
    1.0,
    per_layer=True,
    only_with={"conv": ["cock_psd"], "variant": ["psd", "linear_psd", "uv"]},
)
ORTHOGONAL = {
    "width": Option(WIDTH.help, range(2, 10**6, 2), rule="even, because MaxMin pairs the channels"),
    "k": Option("matrices per COCK layer", range(1, 10), per_layer=True, only_with={"conv": _COCK}),
    "t": Option(
        "Newton steps", range(1, 101), per_layer=True, only_with={"conv": (*_COCK, "shift", "bcop")}
    ),
    "mode": Option(
        "of the COCK layers", ("orthogonal", "compact", "paper"), only_with={"conv": _COCK}
    ),
    "head": Option("the last layer", ("unit_row", "orthogonal")),
    "pooling": Option(
        "before the head; `grid` fixes its size, and is the default for photographs",
        ("flatten", "grid"),
    ),
}
FOR_SIGNALS = {name: option for name, option in ORTHOGONAL.items() if name != "pooling"}
FOR_SIGNALS["conv"] = COCK_OR_SHIFT
