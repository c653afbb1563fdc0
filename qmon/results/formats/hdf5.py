"""Results in HDF5, with record numbers, times, gaps and settings."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qmon.acquisition.buffers import Block
from qmon.results.formats.disk import DiskFile, as_bytes, create_whole
from qmon.results.formats.file import Mark, ResultFile, side_by_side
from qmon.results.formats.growing import GrowingFile
from qmon.results.formats.hdf5_layout import CHANGE, EmptyFile
from qmon.results.sink import ResultBlock
from qmon.storage.files import DISK_FULL


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5")


def _spread(firsts: ArrayLike, steps: ArrayLike, blocks: list[Block]) -> NDArray[Any]:
    """One value per record, given each block's first value and step."""
    counts = np.array([block.count for block in blocks])
    within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    values: NDArray[Any] = np.repeat(firsts, counts) + np.broadcast_to(steps, counts.shape).repeat(counts) * within
    return values


def _times_s(blocks: list[Block], rows: int) -> NDArray[Any]:
    if rows == len(blocks):
        return np.array([block.complete_ns / 1e9 for block in blocks])
    return np.concatenate([block.times_ns() for block in blocks]) / 1e9


def _gaps(due: int, blocks: list[Block]) -> NDArray[Any]:
    gaps = []
    for block in blocks:
        if block.record > due:
            gaps.append((due, block.record - due))
        due = block.record + block.count
    return np.array(gaps, "<i8")


class H5File(ResultFile):
    """An .h5 results file. All datasets grow in one write, so their lengths agree for a reader and after a kill.

    If `first_record` is None, the file starts at the first record that is written or marked unwritten.
    """

    def __init__(self, path: Path, empty: EmptyFile, first_record: int | None = 0) -> None:
        self.path = path
        self._next_record = first_record
        self._datasets, self._arrays, self._produced_at = empty.datasets, empty.arrays, empty.produced_at
        create_whole(path, empty.layout.image)
        self._disk = DiskFile(path, "r+")
        self._disk.block_readers_locks()
        self._file = GrowingFile(self._disk, empty.layout)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            yield
            self._file.commit()
        except OSError:
            with suppress(OSError):
                self._file.roll_back()
            raise

    def _add(self, name: str, rows: NDArray[Any]) -> None:
        if len(rows):
            self._file.add(self._datasets[name], [as_bytes(rows)], len(rows))

    def _add_marks(self, marks: Sequence[Mark]) -> None:
        self._add("unwritten", np.array([(one.record, one.count) for one in marks if one.kind == "unwritten"], "<i8"))
        self._add("restarted", np.array([one.record for one in marks if one.kind == "restarted"], "<i8"))
        most = CHANGE["reason"].itemsize
        changes = [
            (one.record, one.reason.encode(errors="replace")[:most].decode(errors="ignore").encode())
            for one in marks
            if one.kind == "changed"
        ]
        self._add("changes", np.array(changes, CHANGE))

    def _expected_record(self, record: int, marks: Sequence[Mark]) -> int:
        if self._next_record is None:
            return min([record, *(mark.record for mark in marks if mark.kind == "unwritten")])
        return self._next_record

    def _append(self, results: Sequence[ResultBlock], marks: Sequence[Mark]) -> None:
        """Computation alternates with writes, so the interpreter lock is never held for long."""
        blocks = [result.block for result in results]
        rows = sum([block.count for block in blocks])
        with self._transaction():
            for dataset, parts in self._arrays:
                self._file.add(dataset, side_by_side(results, parts), rows)
            start, end = self._expected_record(blocks[0].record, marks), blocks[-1].record + blocks[-1].count
            if end - start == rows:
                self._add("record", np.arange(start, end))
            else:
                self._add("record", _spread([block.record for block in blocks], 1, blocks))
                self._add("gaps", _gaps(start, blocks))
            self._add("time_s", _times_s(blocks, rows))
            self._add("holed", np.array([record for block in blocks for record in block.holed], "<i8"))
            if marks:
                self._add_marks(marks)
        self.rows += rows
        self._next_record = end

    def write(self, results: Sequence[ResultBlock], marks: Sequence[Mark]) -> None:
        try:
            self._append(results, marks)
        except OSError as error:
            if len(results) == 1 or error.errno not in DISK_FULL:
                raise
            # The disk is full: keep what fits.
            first, second = results[: len(results) // 2], results[len(results) // 2 :]
            end = first[-1].block.record + first[-1].block.count
            self.write(first, [mark for mark in marks if mark.record < end])
            self.write(second, [mark for mark in marks if mark.record >= end])

    def check(self) -> None:
        self._disk.check()

    def close(self, produced: int, marks: Sequence[Mark]) -> None:
        with closing(self._disk):
            self._file.use_spare()
            if produced > (due := self._expected_record(produced, marks)):
                with self._transaction():
                    self._add("gaps", np.array([[due, produced - due]], "<i8"))
            self._disk.write_at(self._produced_at, [as_bytes(np.array([produced], "<i8"))])
            with self._transaction():
                self._add_marks(marks)
