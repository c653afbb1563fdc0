"""Reading the file through which the layer reports one process's calls. layer/channel.h has the same layout."""

import mmap
from contextlib import suppress
from pathlib import Path
from threading import Lock

import numpy as np

from qmon.model.trace import Rows, join

IS_COMMAND = 1 << 0
IS_BLOCKING = 1 << 1
IS_PAGEABLE = 1 << 2
IS_LINK = 1 << 3
IS_UNTIMED = 1 << 4
IS_KERNEL = 1 << 5
IS_UPLOAD = 1 << 6
IS_DOWNLOAD = 1 << 7
IS_BETWEEN = 1 << 8
IS_COUNTED = 1 << 9
IS_UNSEEN = 1 << 10
MAKES_GATE = 1 << 11
OPENS_GATE = 1 << 12
IS_UNDESCRIBED = 1 << 13
_RING_ENTRIES = 1 << 18

ENTRY = np.dtype(
    [(name, "i2") for name in ("call", "kernel", "lane", "flags")]
    + [(name, "i4") for name in ("place", "asleep_us")]
    + [(name, "i8") for name in ("thread", "call_start", "call_end", "queued", "submitted", "start", "end")]
    + [(name, "i8") for name in ("size", "groups", "event")]
)
_LANE = np.dtype(
    [("device_name", "S128"), ("device", "u8"), ("compute_units", "i2"), ("role", "u1")]
    + [(name, "?") for name in ("uses_host_clock", "out_of_order", "is_cpu", "shares_memory", "in_use")]
)
_COUNTERS = {"process": 0, "written": 1, "settled_ns": 2, "read": 8, "seen": 16, "dropped": 17}  # in 8-byte words
_FILE = np.dtype(
    [
        ("counters", "i8", 24),
        ("lanes", _LANE, 256),
        ("names", "S128", 16384),
        ("places", "S512", 1024),
        ("ring", ENTRY, _RING_ENTRIES),
    ]
)


class CallChannel:
    """The reading side of one process's memory-mapped ring of calls."""

    def __init__(self, path: Path, memory: mmap.mmap) -> None:
        self.path = path
        file = np.frombuffer(memory, _FILE, 1)
        self._counters, self._names, self._ring = file["counters"][0], file["names"][0], file["ring"][0]
        self.lanes = file["lanes"][0]
        self.places = file["places"][0]
        self.received = 0  # calls

    @classmethod
    def open(cls, path: Path) -> "CallChannel | None":
        """None while the layer is still setting the file up."""
        with path.open("r+b") as file:
            if path.stat().st_size < _FILE.itemsize:
                return None
            channel = cls(path, mmap.mmap(file.fileno(), _FILE.itemsize))
        return channel if channel.counter("process") else None

    def counter(self, name: str) -> int:
        return int(self._counters[_COUNTERS[name]])

    def name(self, number: int) -> str:
        """A name that fills its slot runs on into the next."""
        parts = [self._names[number]]
        while len(parts[-1]) == self._names.itemsize:
            parts.append(self._names[number + len(parts)])
        return b"".join(parts).decode(errors="replace")

    def read(self) -> tuple[Rows, int]:
        """The new entries, and the time before which every call has now been reported."""
        settled_ns = self.counter("settled_ns")
        _memory_barrier()
        first, end = self.counter("read"), self.counter("written")
        _memory_barrier()
        at, count = first % _RING_ENTRIES, end - first
        entries = join([self._ring[at : at + count], self._ring[: max(0, at + count - _RING_ENTRIES)]])
        _memory_barrier()
        self._counters[_COUNTERS["read"]] = end
        self.received += int(np.count_nonzero(~entries["flags"] & IS_LINK))
        return entries, settled_ns

    def remove(self) -> None:
        """Deletes the file, which stays mapped."""
        with suppress(OSError):  # Windows keeps a file that is mapped; it then goes with its folder
            self.path.unlink()


def _memory_barrier() -> None:
    """Releasing a lock and taking it again is a memory barrier, which ARM needs and NumPy does not offer."""
    lock = Lock()
    for _ in range(2):
        with lock:
            pass
