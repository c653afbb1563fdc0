"""The tables of a recording, and how values become bytes. docs/recording.md describes the same for other readers."""

import os
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import numpy as np

from qmon.model.errors import BadInput, Failure
from qmon.model.histogram import Histogram
from qmon.model.messages import (
    Changed,
    ExternalTraceInfo,
    Finished,
    Note,
    Notice,
    Refused,
    Report,
    Started,
    Totals,
)
from qmon.model.preview import Preview
from qmon.model.ring.buffers import Ledger
from qmon.model.ticks import TICK
from qmon.model.trace import COMMAND, FILL, LOSS, SPAN, Rows

VERSION = 1
APPLICATION_ID = int.from_bytes(b"qmon")
MAX_BLOB_BYTES = 32 << 20  # packed or unpacked
_MAX_ROWS = 1 << 17  # of one table in one block
DETAIL = (COMMAND, FILL, SPAN, LOSS)
SERIES = {"ticks": TICK, "losses": LOSS}

SCHEMA = (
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
Event = Started | ExternalTraceInfo | Changed | Refused | Notice | Note | Finished
# The names in the file. They are part of the format, whatever the classes are called.
_EVENTS: dict[str, type[Event]] = {
    "Started": Started, "Observed": ExternalTraceInfo, "Changed": Changed, "Refused": Refused,
    "Notice": Notice, "Note": Note, "Finished": Finished,
}  # fmt: skip
EVENT_NAMES = {kind: name for name, kind in _EVENTS.items()}


@dataclass(frozen=True, slots=True)
class Head:
    """What each commit brings up to date, beside the totals."""

    written_s: float
    closed: str | None  # why nothing more will be written
    last_chunk: int
    lanes: frozenset[tuple[int, int]]
    activities: frozenset[int]


def address(path: Path) -> str:
    """For SQLite to open a file that must exist already. `as_uri` would make a network share a host."""
    return f"file:{quote(os.fsencode(path.resolve()), safe='')}?mode=rw"


def _deflate(data: bytes, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> bytes:
    packer = zlib.compressobj(1, strategy=strategy)
    return packer.compress(data) + packer.flush()


def _inflate(blob: bytes) -> bytes:
    """The checksum at the end of the stream is what finds damage."""
    unpacker = zlib.decompressobj()
    data = unpacker.decompress(blob, MAX_BLOB_BYTES)
    if not unpacker.eof:
        raise ValueError("a block is cut short or too large")
    return data


def pack(value: Any) -> bytes:
    return _deflate(msgspec.msgpack.encode(value))


def unpack(blob: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(_inflate(blob), type=kind)


def _planes(column: Rows) -> list[bytes]:
    """Differences from row to row, byte by byte. Their high bytes are zero, and are left out."""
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


def pack_rows(*parts: Rows) -> bytes:
    columns = [{name: _planes(rows[name]) for name in rows.dtype.names or ()} for rows in parts]
    return _deflate(msgspec.msgpack.encode(columns), zlib.Z_RLE)


def unpack_rows(blob: bytes, *dtypes: np.dtype[Any]) -> list[Rows]:
    parts = []
    for packed, dtype in zip(unpack(blob, list[dict[str, list[bytes]]]), dtypes, strict=True):
        columns = {name: _column(packed[name]) for name in dtype.names or ()}
        parts.append(rows := np.empty(max(map(len, columns.values())), dtype))
        for name, column in columns.items():
            rows[name] = column
    return parts


def pack_event(event: Event) -> bytes:
    if isinstance(event, Finished):
        return pack((event.ended, event.error and str(event.error), event.error.exit_status if event.error else 0))
    return pack(event)


def unpack_event(kind: str, blob: bytes) -> Event:
    if kind != "Finished":
        return unpack(blob, _EVENTS[kind])
    ended, text, status = unpack(blob, tuple[str, str | None, int])
    return Finished(ended, None if text is None else (BadInput if status == BadInput.exit_status else Failure)(text))


def pack_preview(preview: Preview) -> bytes:
    spectra = np.empty((0, 0), "<f4") if preview.spectra is None else preview.spectra.astype("<f4")
    return pack((preview.record, preview.data.tobytes(), len(spectra), spectra.tobytes()))


def unpack_preview(blob: bytes) -> Preview:
    record, data, channels, spectra = unpack(blob, tuple[int, bytes, int, bytes])
    power = np.frombuffer(spectra, "<f4").reshape(channels, -1) if channels else None
    return Preview(record, np.frombuffer(data, np.uint8), power)


@dataclass(frozen=True, slots=True)
class StoredTotals:
    time_ns: int
    settled_ns: int
    occupied: int
    silent_ns: int
    intake_share: float | None
    ledger: Ledger
    latency_ns: tuple[float, list[int]]
    deadline_used: tuple[float, list[int]]
    commands: int
    queues_used: frozenset[int]
    held_ns: int
    padded_bytes: int
    lost_upstream: int | None
    holed: int
    produced_at_ns: int
    processed_at_ns: int


_OF_REPORT = ("time_ns", "settled_ns", "occupied", "silent_ns", "intake_share")
_HISTOGRAMS = ("latency_ns", "deadline_used")
_OF_TOTALS = tuple(name for name in StoredTotals.__annotations__ if name not in _OF_REPORT + _HISTOGRAMS)


def pack_totals(report: Report) -> bytes:
    values = {name: getattr(report, name) for name in _OF_REPORT}
    values |= {name: getattr(report.totals, name) for name in _OF_TOTALS}
    for name in _HISTOGRAMS:
        histogram: Histogram = getattr(report.totals, name)
        values[name] = histogram.maximum, histogram.counts.tolist()
    return pack(values)


def unpack_totals(blob: bytes) -> Report:
    standing = unpack(blob, StoredTotals)
    totals = Totals(**{name: getattr(standing, name) for name in _OF_TOTALS})
    for name in _HISTOGRAMS:
        histogram: Histogram = getattr(totals, name)
        histogram.maximum, histogram.counts[:] = getattr(standing, name)
    return replace(Report(totals=totals), **{name: getattr(standing, name) for name in _OF_REPORT})
