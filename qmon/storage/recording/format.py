"""The tables of a recording, and how values become bytes. README.md beside this file gives the format."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np

from qmon.model import codec
from qmon.model.timing.ticks import TICK
from qmon.model.trace import COMMAND, FILL, LOSS, SPAN, Rows
from qmon.storage.recording import schema
from qmon.storage.recording.values import from_stored, to_stored

VERSION = 3
APPLICATION_ID = int.from_bytes(b"qmon")
MAX_BLOB_BYTES = 32 << 20  # packed or unpacked
_MAX_ROWS = 1 << 17  # of one table in one block
DETAIL = (COMMAND, FILL, SPAN, LOSS)
SERIES = {"ticks": TICK, "losses": LOSS}

TABLES = (
    "CREATE TABLE state (name TEXT PRIMARY KEY, data BLOB)",
    "CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, time_ns INTEGER, kind TEXT, data BLOB)",
    "CREATE TABLE series (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, data BLOB)",
    "CREATE TABLE chunks (id INTEGER PRIMARY KEY, since_ns INTEGER, until_ns INTEGER, settled_ns INTEGER, "
    "start_ns INTEGER, end_ns INTEGER, row_count INTEGER, distance_ns INTEGER)",
    "CREATE TABLE detail (id INTEGER PRIMARY KEY, data BLOB)",
    "CREATE INDEX chunks_by_time ON chunks (end_ns)",
    "CREATE INDEX chunks_by_distance ON chunks (distance_ns DESC, id)",
    "CREATE INDEX series_by_name ON series (name)",
)

T = TypeVar("T")
COPIED_EVENTS = ("Started", "Observed")  # also copied to the state table, since no row can be read without them
EVENT_NAMES = {kind: name for name, kind in schema.EVENTS.items()}


@dataclass(frozen=True, slots=True)
class Head:
    """The recording's status, which each commit rewrites along with the totals."""

    written_s: float
    closed: str | None  # why nothing more will be written
    last_chunk: int
    lanes: frozenset[tuple[int, int]]
    activities: frozenset[int]
    locked_on: str | None = None  # the computer on which the writer holds the file's lock


def address(path: Path) -> str:
    """An SQLite URI for an existing file. `Path.as_uri` would turn a network share's server into a URI host."""
    return f"file:{quote(os.fsencode(path.resolve()), safe='')}?mode=rw"


def _deflate(data: bytes, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> bytes:
    packer = zlib.compressobj(1, strategy=strategy)
    return packer.compress(data) + packer.flush()


def _inflate(blob: bytes) -> bytes:
    """The checksum at the end of the zlib stream detects damage."""
    unpacker = zlib.decompressobj()
    data = unpacker.decompress(blob, MAX_BLOB_BYTES)
    if not unpacker.eof:
        raise ValueError("a block is cut short or too large")
    return data


def pack(value: Any) -> bytes:
    return _deflate(codec.encode(to_stored(value)))


def unpacked_bytes(value: Any) -> int:
    return len(codec.encode(to_stored(value)))


def unpack(blob: bytes, kind: type[T]) -> T:
    value: T = from_stored(codec.decode(_inflate(blob)), kind)
    return value


def _planes(column: Rows) -> list[bytes]:
    """Delta-encodes a column and splits it into byte planes. High planes that are all zero are left out."""
    steps: Rows = column.astype(np.int64)
    steps[1:] -= column[:-1]
    zigzag = ((steps << 1) ^ (steps >> 63)).astype("<u8")
    width = max(1, (int(zigzag[1:].max(initial=0)).bit_length() + 7) // 8)
    return [zigzag[:1].tobytes(), *(zigzag.view(np.uint8)[8 + byte :: 8].tobytes() for byte in range(width))]


def _column(planes: list[bytes]) -> Rows:
    first, *rest = planes
    if (count := len(rest[0]) + bool(first)) > _MAX_ROWS:
        raise ValueError("a block has too many rows")
    zigzag = np.zeros(count, "<u8")
    zigzag[:1] = np.frombuffer(first, "<u8")
    for byte, plane in enumerate(rest):
        zigzag.view(np.uint8).reshape(-1, 8)[1:, byte] = np.frombuffer(plane, np.uint8)
    return np.cumsum(((zigzag >> 1) ^ -(zigzag & 1)).view(np.int64))


def columns_of(dtype: np.dtype[Any]) -> Iterator[tuple[str, str, int | None]]:
    """The stored name of each column, its live name, and its value in recordings that lack it."""
    for entry in schema.COLUMNS[dtype].split():
        names, _, absent = entry.partition("=")
        stored, _, live = names.partition(":")
        yield stored, live or stored, int(absent) if absent else None


def pack_rows(*parts: Rows) -> bytes:
    tables = [{stored: _planes(rows[live]) for stored, live, _ in columns_of(rows.dtype)} for rows in parts]
    return _deflate(codec.encode(tables), zlib.Z_RLE)


def unpack_rows(blob: bytes, *dtypes: np.dtype[Any]) -> list[Rows]:
    parts = []
    for packed, dtype in zip(unpack(blob, list[dict[str, list[bytes]]]), dtypes, strict=True):
        columns = {
            live: _column(packed[stored]) if stored in packed or absent is None else absent
            for stored, live, absent in columns_of(dtype)
        }
        rows = np.empty(np.broadcast_shapes(*map(np.shape, columns.values())), dtype)
        for name, column in columns.items():
            rows[name] = column
        parts.append(rows)
    return parts
