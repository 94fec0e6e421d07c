"""The files that could not be decoded."""

_NAMED = 20


class Unreadable:
    """Gathers errors, so that one message names all the files.

    Args:
        noun: What a file holds, such as `"image"`.
        skips: Whether such files may be left out.
        offers_skipping: Whether the user's call has the argument `skip_corrupt`.
    """

    def __init__(self, noun: str, skips: bool, offers_skipping: bool):
        self._noun = noun
        self._skips = skips
        self._offers_skipping = offers_skipping
        self._errors: list[str] = []

    def add(self, error: Exception) -> None:
        """Remember one file's error."""
        self._errors.append(str(error))

    def left_out(self, readable: int) -> str | None:
        """Name the files, if any. Raises unless they may be left out, and some are `readable`."""
        if not self._errors:
            return None
        lines = self._errors[:_NAMED]
        if len(self._errors) > _NAMED:
            lines.append(f"... and {len(self._errors) - _NAMED:,} more.")
        if self._skips and readable:
            return "\n".join([f"Left out {len(self._errors):,} corrupt {self._noun}(s).", *lines])
        if readable and self._offers_skipping:
            lines.append(f"`skip_corrupt=True` leaves out the {self._noun}s that cannot be read.")
        raise ValueError("\n".join(lines))
