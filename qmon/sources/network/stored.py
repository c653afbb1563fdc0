"""The samples of the latest packets by their numbers, to tell a true duplicate from other samples under its number."""

from bisect import bisect_right
from collections import deque
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from qmon.model.samples import Bytes
from qmon.sources.network.batch import Integers
from qmon.sources.network.packet_stream import PacketStream

_REMEMBERED_BYTES = 16 << 20  # with the largest batch, less than `LASTING_BYTES`
_REMEMBERED_RUNS = 1 << 15


class _Run(NamedTuple):
    first: int  # the number of its first packet
    end: int  # in the stream
    samples: Bytes | bytes  # a row for each packet, or one packet
    offsets: Integers | None = None  # each row's number less `first`, or negative for silence; None if they count up


class StoredPackets:
    """Packets that were stored in bulk are compared where they lie, so that remembering them costs no copy."""

    def __init__(self, stream: PacketStream) -> None:
        self._stream = stream
        self._runs: deque[_Run] = deque(maxlen=_REMEMBERED_RUNS)

    def add(self, first: int, samples: Bytes | bytes, offsets: Integers | None = None) -> None:
        """Call this once the stream's position is past them."""
        if isinstance(samples, np.ndarray) and not self._stream.memory_lasts:
            samples = samples.copy()
        self._forget_old()
        self._runs.append(_Run(first, self._stream.position, samples, offsets))

    def samples(self, number: int) -> bytes | None:
        """None if that packet never came, or is forgotten."""
        self._forget_old()
        index = bisect_right(self._runs, number, key=attrgetter("first"))
        if not index:
            return None
        run = self._runs[index - 1]
        row = number - run.first
        if isinstance(run.samples, bytes):
            return None if row else run.samples
        if run.offsets is not None:
            rows = np.flatnonzero(run.offsets == min(row, 1 << 62))
            row = int(rows[0]) if len(rows) else len(run.samples)
        if row >= len(run.samples):
            return None
        if self._stream.position - run.end + run.samples[row:].size > _REMEMBERED_BYTES:
            return None
        return bytes(run.samples[row])

    def copy_all(self) -> None:
        for index, run in enumerate(tuple(self._runs)):
            if isinstance(run.samples, np.ndarray):
                self._runs[index] = run._replace(samples=run.samples.copy())

    def clear(self) -> None:
        self._runs.clear()

    def _forget_old(self) -> None:
        while self._runs and self._runs[0].end < self._stream.position - _REMEMBERED_BYTES:
            self._runs.popleft()
