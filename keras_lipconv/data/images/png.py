"""The chunks of a PNG file: of one that has only pixels, and of one with too much else."""

import struct
import zlib

from PIL import Image, PngImagePlugin

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4
# The file up to its pixels: what all share, the size, the kind of pixels, a checksum, and a header.
_START = struct.Struct(">16sII5sII4s")
_SHARED = SIGNATURE + b"\0\0\0\rIHDR"
# Of 8 bits, and not interlaced.
_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}
_END = b"\0\0\0\0IEND\xaeB`\x82"
_THUMBNAIL_SIDE = 256


def bare_thumbnail(content: bytes) -> Image.Image | None:
    """Decode a small file that has one chunk of pixels and nothing else, or else return `None`.

    It takes Pillow longer to open such a file than to run its decoder, which is called here.
    """
    if len(content) < _START.size or not content.endswith(_END):
        return None
    shared, width, height, pixels, checksum, length, kind = _START.unpack_from(content)
    if shared != _SHARED or pixels not in _MODES or checksum != zlib.crc32(content[12:29]):
        return None
    end = _START.size + length
    if kind != b"IDAT" or end + _CHECKSUM_BYTES + len(_END) != len(content):
        return None
    if not (0 < width <= _THUMBNAIL_SIDE and 0 < height <= _THUMBNAIL_SIDE):
        return None
    mode = _MODES[pixels]
    try:
        return Image.frombytes(mode, (width, height), content[_START.size : end], "zip", mode)
    except ValueError:  # Opening it will tell what is wrong.
        return None


def without_long_texts(content: bytes) -> bytes:
    """Return a PNG file without the metadata past Pillow's limit, which photo editors write."""
    kept = []
    kept_from = 0
    start = len(SIGNATURE)
    while start + _HEADER.size <= len(content):
        length, kind = _HEADER.unpack_from(content, start)
        body_start = start + _HEADER.size
        end = body_start + length + _CHECKSUM_BYTES
        is_text = kind in (b"iTXt", b"zTXt", b"iCCP")
        if is_text and _is_too_long(kind, content[body_start : body_start + length]):
            kept.append(content[kept_from:start])
            kept_from = end
        start = end
    return b"".join([*kept, content[kept_from:]])


def _is_too_long(kind: bytes, body: bytes) -> bool:
    _, _, after_keyword = body.partition(b"\0")
    packed = after_keyword[1:]
    if kind == b"iTXt":  # Two flags, a language and a translated keyword come first.
        packed = after_keyword[2:].split(b"\0", 2)[-1]
    limit = PngImagePlugin.MAX_TEXT_CHUNK
    try:
        return len(zlib.decompressobj().decompress(packed, limit + 1)) > limit
    except zlib.error:  # It is not compressed, so Pillow's limit does not apply.
        return False
