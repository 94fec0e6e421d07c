"""The sizes past which data are refused."""

from keras_lipconv.utils.aliases import Shape

MAX_FILE_PIXELS = 175_000_000
MAX_FILE_SIDE = 1_000_000
MAX_INPUT_PIXELS = 1024 * 1024
MAX_SIGNAL_VALUES = 2**25
MAX_SAMPLE_RATE = 768_000
MAX_CLASSES = 25_000
MAX_MASKED_PIXELS = 2**28
MAX_MASK_CLASSES = 200
MAX_COLUMNS = 200_000


def check_input_size(size: Shape) -> None:
    """Refuse a model input past the limit."""
    if size[0] * size[1] > MAX_INPUT_PIXELS:
        raise ValueError(
            f"A model input of {size[0]}x{size[1]} is past the limit of {MAX_INPUT_PIXELS:,} "
            "pixels. Use smaller images."
        )


def check_class_count(count: int) -> None:
    """Refuse a number of classes past the limit."""
    if count > MAX_CLASSES:
        raise ValueError(
            f"The data have {count:,} classes, past the limit of {MAX_CLASSES:,}. "
            "Are the labels really classes, and not identifiers?"
        )
