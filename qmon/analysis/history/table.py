"""Trace rows in the order of their start, searchable by time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.analysis.history.intervals import Track
from qmon.model.trace import NEVER, Rows, Times, join

Where = tuple[tuple[str, int | tuple[int, ...]], ...]  # each column's value, or its possible values
_MAX_TRACKS = 512
# A large table gets room for a full history at once: unused pages cost nothing, and copying it would pause the window.
_SMALL_ROWS, _LARGE_ROWS = 50_000, 1_200_000


def pick(rows: Rows, which: NDArray[Any]) -> Rows:
    return rows.take(np.flatnonzero(which) if which.dtype == bool else which)


class Table:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype, self._count = dtype, 0
        self._blocks = np.empty(0, f"V{dtype.itemsize}")
        self._keys = np.empty((2, 0), np.int64)  # each row's start, and the latest end up to it
        self._tracks: dict[tuple[Where, str, str], Track] = {}
        self._stale_ns: dict[tuple[Where, str, str], int] = {}

    def __len__(self) -> int:
        return self._count

    @property
    def rows(self) -> Rows:
        return self._blocks[: self._count].view(self._dtype)

    def index(self, time_ns: int) -> int:
        """The index of the first row that starts at or after that time."""
        return int(np.searchsorted(self._keys[0, : self._count], time_ns))

    def add(self, rows: Rows) -> None:
        if not len(rows):
            return
        first_ns = int(rows["start"].min())
        kept = self.index(first_ns + 1)
        tail = join([self.rows[kept:], rows])
        self._store(kept, tail.take(np.argsort(tail["start"], kind="stable")))
        for key, stale_ns in self._stale_ns.items():
            self._stale_ns[key] = min(stale_ns, first_ns)

    def _store(self, kept: int, rows: Rows) -> None:
        self._count = kept + len(rows)
        if self._count > len(self._blocks):
            blocks, keys = self._blocks, self._keys
            size = max(self._count * 3 // 2, _LARGE_ROWS if self._count > _SMALL_ROWS else 0)
            self._blocks, self._keys = np.empty(size, blocks.dtype), np.empty((2, size), np.int64)
            self._blocks[:kept], self._keys[:, :kept] = blocks[:kept], keys[:, :kept]
        self._blocks[kept : self._count] = rows.view(self._blocks.dtype)
        self._keys[:, kept : self._count] = rows["start"], rows["end"]
        reach = self._keys[1, max(0, kept - 1) : self._count]
        np.maximum.accumulate(reach, out=reach)

    def forget(self, start_ns: int, end_ns: int) -> None:
        first, last = self.index(start_ns), self.index(end_ns)
        if first < last:
            count = self._count - (last - first)
            self._blocks[first:count] = self._blocks[last : self._count]
            self._keys[:, first:count] = self._keys[:, last : self._count]
            self._count = count
            for track in self._tracks.values():
                track.forget(start_ns, end_ns)

    def near(self, start_ns: int, end_ns: int) -> Rows:
        """Every row that touches the window, and perhaps some that end before it. Returns a view, not a copy."""
        return self.rows[np.searchsorted(self._keys[1, : self._count], start_ns) : self.index(end_ns + 1)]

    def between(self, start_ns: int, end_ns: int) -> Rows:
        rows = self.near(start_ns, end_ns)
        return pick(rows, rows["end"] >= start_ns)

    def track(self, where: Where = (), start: str = "start", end: str = "end") -> Track:
        """The time covered by the rows with these values. Only rows added since the last call cost anything."""
        key = (where, start, end)
        if key not in self._tracks:
            if len(self._tracks) >= _MAX_TRACKS:
                self._tracks.clear()
                self._stale_ns.clear()
            self._tracks[key], self._stale_ns[key] = Track(), -NEVER
        if self._stale_ns[key] != NEVER:
            rows = self.rows[self.index(self._stale_ns[key]) :]
            wanted = rows[end] > rows[start]
            for name, value in where:
                wanted &= np.isin(rows[name], value) if isinstance(value, tuple) else rows[name] == value
            self._tracks[key].add(rows[start][wanted], rows[end][wanted])
            self._stale_ns[key] = NEVER
        return self._tracks[key]

    def occupancy(
        self, edges_ns: Times, where: Where = (), start: str = "start", end: str = "end"
    ) -> NDArray[np.float64]:
        """The share of each pixel that such rows cover."""
        covered = np.diff(self.track(where, start, end).covered_until(edges_ns))
        shares: NDArray[np.float64] = covered / np.maximum(np.diff(edges_ns), 1)
        return shares
