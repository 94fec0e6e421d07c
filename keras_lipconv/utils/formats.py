"""The version written into everything that the library stores."""

FORMAT = 1


def check_format(found: object, what: str) -> None:
    """Refuse something stored by a later release, whose meaning this one cannot know."""
    if not isinstance(found, int) or not 1 <= found <= FORMAT:
        raise ValueError(
            f"{what} has format {found!r}, but this release reads formats up to {FORMAT}. "
            "Upgrade keras-lipconv."
        )
