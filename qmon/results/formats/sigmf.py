"""Samples as a SigMF recording."""

import json
import math
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

import qmon
from qmon.model.messages import Setup
from qmon.model.results.columns import Column
from qmon.model.results.file_names import sigmf_paths
from qmon.results.formats.arrays import RawData
from qmon.results.formats.disk import PAGE_BYTES, DiskFile, as_bytes, create_whole
from qmon.results.formats.rows import Rows, joined
from qmon.results.formats.sampling import sampling_of

_END = b"\n]}\n"


def _datatype(column: Column) -> str:
    dtype = np.dtype(column.array.dtype)
    if dtype.kind == "c":
        return f"cf{4 * dtype.itemsize}_le"
    is_iq = column.array.axes[-1].name == "component"
    return f"{'c' if is_iq else 'r'}{dtype.kind}{8 * dtype.itemsize}{'_le' * (dtype.itemsize > 1)}"


def cut_captures(path: Path, samples: int) -> None:
    """Removes the captures that begin at or after this sample."""
    meta_path = sigmf_paths(path)[1]
    meta = json.loads(meta_path.read_bytes())
    kept = [one for one in meta["captures"] if one["core:sample_start"] < samples]
    if len(kept) < len(meta["captures"]):
        create_whole(meta_path, json.dumps(meta | {"captures": kept}, indent=1).encode())


class SigmfData(RawData):
    """A capture begins after each gap. It is listed in the metadata before its samples are written."""

    lists_gaps = False

    def __init__(self, path: Path, column: Column, setup: Setup, wall_time_s: float, is_new: bool = True) -> None:
        data_path, self._meta_path = sigmf_paths(path)
        self._array = column.array
        self._channels = next((axis.size for axis in column.array.axes if axis.name == "channel"), 1)
        self._frames = math.prod(axis.size for axis in column.array.axes if axis.name not in ("channel", "component"))
        self._rate, self._centre = sampling_of(setup, column)
        self._wall_time_s = wall_time_s if setup.source.kind == "LIVE" else None
        self._captures: list[tuple[int, bytes]] = []  # each with its first row
        self._due = -1  # the record that would continue the last capture
        about = {
            "core:version": "1.2.0",
            "core:datatype": _datatype(column),
            "core:num_channels": self._channels,
            "core:sample_rate": self._rate,
            "core:recorder": f"qmon {qmon.__version__}",
            "core:description": f"The {column.array.name} of the workload {setup.plan.name}.",
        }
        known = json.dumps({name: value for name, value in about.items() if value is not None}, indent=2)
        self._opening = f'{{"global": {known},\n"annotations": [],\n"captures": ['.encode()
        if is_new:
            self._rewrite_meta()
        super().__init__(data_path, (column,), is_new)

    def _rewrite_meta(self) -> None:
        text = b"".join([self._opening, *(text for _, text in self._captures), _END])
        create_whole(self._meta_path, text)
        self._meta_bytes = len(text)

    def _capture(self, row: int, record: int, complete_s: float) -> tuple[int, bytes]:
        capture: dict[str, Any] = {"core:sample_start": row * self._frames, "core:global_index": record * self._frames}
        if self._centre is not None:
            capture["core:frequency"] = self._centre
        if self._wall_time_s is not None:
            began_s = self._wall_time_s + complete_s - (self._frames / self._rate if self._rate else 0)
            capture["core:datetime"] = datetime.fromtimestamp(began_s, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return row, f"{',' * bool(row)}\n  {json.dumps(capture)}".encode()

    def _list(self, captures: list[tuple[int, bytes]]) -> None:
        """Adds captures in place if one write within a page suffices, so that the file is always valid JSON."""
        self._captures += captures
        at = self._meta_bytes - len(_END)
        text = b"".join([text for _, text in captures]) + _END
        if at % PAGE_BYTES + len(text) > PAGE_BYTES:
            self._rewrite_meta()
            return
        with closing(DiskFile(self._meta_path, "r+")) as meta:
            meta.write_at(at, [as_bytes(text)])
        self._meta_bytes = at + len(text)

    def append(self, rows: Rows) -> None:
        first_row = self.disk.size // self._row_bytes
        starts = np.flatnonzero(rows.records != np.r_[self._due, rows.records[:-1] + 1]).tolist()
        if starts:
            self._list([self._capture(first_row + at, int(rows.records[at]), rows.times_s[at]) for at in starts])
        if self._channels > 1 and self._array.axes[0].name == "channel":  # SigMF interleaves the channels
            values = joined(rows.columns[0], self._array.dtype, self._array.shape)
            rows = replace(rows, columns=[[as_bytes(np.ascontiguousarray(values.swapaxes(1, 2)))]])
        super().append(rows)
        self._due = rows.end

    def cut_back(self, rows: int, end: int) -> None:
        super().cut_back(rows, end)
        self._due = end if rows else -1
        if not self._captures:  # another process wrote the file
            cut_captures(self._meta_path, rows * self._frames)
        elif self._captures[-1][0] >= rows:
            self._captures = [one for one in self._captures if one[0] < rows]
            self._rewrite_meta()
