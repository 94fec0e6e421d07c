"""Photo editors write more metadata into a PNG file than Pillow agrees to unpack."""

import struct
import zlib

from PIL import PngImagePlugin

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4


def without_long_texts(content: bytes) -> bytes:
    """Return a PNG file without the chunks that are past Pillow's limit. They hold no pixels."""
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
