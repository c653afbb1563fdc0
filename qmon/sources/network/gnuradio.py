"""The header that GNU Radio's ZeroMQ sinks put before the samples when they pass tags."""

import struct

MAGIC = b"\xf0\x5f\x01"  # with the version
_HEADER = struct.Struct("<3sQQ")
_MAX_VALUES = 1 << 18  # in one message's tags

# Serialised PMT values have no common length field, so each must be understood to be skipped.
_SYMBOL, _UNIFORM_VECTOR = 0x02, 0x0A
_PAIRS, _LISTS = (0x07, 0x09), (0x08, 0x0C)
_FIXED_BYTES = {0x00: 0, 0x01: 0, 0x03: 4, 0x04: 8, 0x05: 16, 0x06: 0, 0x0B: 8, 0x0D: 8}
_ELEMENT_BYTES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)


def read_header(message: bytes | memoryview) -> tuple[int, int]:
    """The number of the message's first item, and where its samples start. Raises ValueError if it has no header."""
    try:
        magic, offset, tags = _HEADER.unpack_from(message)
        if magic != MAGIC:
            raise ValueError("no magic number")
        at = _skip_tags(message, tags) if tags else _HEADER.size
    except (struct.error, LookupError) as error:
        raise ValueError("a damaged header") from error
    if at > len(message):
        raise ValueError("a tag runs past the end")
    return offset, at


def _skip_tags(message: bytes | memoryview, tags: int) -> int:
    at, values = _HEADER.size, 0
    for _ in range(_MAX_VALUES):
        if not values:
            if not tags:
                return at
            at, tags, values = at + 8, tags - 1, 3  # its offset; then key, value and source
        kind, at, values = message[at], at + 1, values - 1
        if kind == _SYMBOL:
            at += 2 + struct.unpack_from(">H", message, at)[0]
        elif kind in _PAIRS:
            values += 2
        elif kind in _LISTS:
            at, values = at + 4, values + struct.unpack_from(">I", message, at)[0]
        elif kind == _UNIFORM_VECTOR:
            element, count, padding = struct.unpack_from(">BIB", message, at)
            at += 6 + padding + count * _ELEMENT_BYTES[element & 0x7F]
        else:
            at += _FIXED_BYTES[kind]
    raise ValueError("too many tags")
