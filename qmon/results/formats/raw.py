"""Results as raw bytes, with a list of any gaps beside them."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from qmon.results.formats.disk import DiskFile, as_bytes
from qmon.results.formats.file import PAGE_BYTES, Mark, ResultFile, side_by_side
from qmon.results.sink import ResultBlock
from qmon.storage.files import is_device

_HEADER = b"# qmon gaps, version 1\nkind,first_record,records,byte_offset\n"


def gaps_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.gaps.csv")


def gap_line(mark: Mark, byte_offset: int) -> bytes:
    return f"{mark.kind},{mark.record},{mark.count},{byte_offset}\n".encode()


class GapList:
    """The .gaps.csv file beside a raw file. It is created when first needed. A kill never leaves a partial line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.file = DiskFile(path, "r+") if path.exists() else None

    def begin(self) -> DiskFile:
        if self.file is None:
            self.file = DiskFile(self._path)
        if not self.file.size:
            self.file.append([as_bytes(_HEADER)])
        return self.file

    def add(self, lines: list[bytes]) -> None:
        """A line that crosses a page boundary is written as a comment first, and uncommented once complete."""
        file, text = self.begin(), bytearray()
        before = file.size
        try:
            for line in lines:
                start = file.size + len(text)
                if start % PAGE_BYTES + len(line) <= PAGE_BYTES:
                    text += line
                else:
                    file.append([as_bytes(text + b"#" + line[1:])])
                    file.write_at(start, [as_bytes(line[:1])])
                    text.clear()
            file.append([as_bytes(text)])
        except OSError:
            file.resize(before)
            raise

    def take_back(self, lines: list[bytes]) -> None:
        if self.file is not None and lines:
            self.file.resize(self.file.size - sum(map(len, lines)))

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
            if self.file.size <= len(_HEADER):
                with suppress(PermissionError):  # on Windows, while it is open elsewhere; an empty list is still true
                    self._path.unlink(missing_ok=True)


class BinFile(ResultFile):
    """A raw results file. Gaps are listed before the results after them, so every row's record number is known."""

    def __init__(self, path: Path, row_bytes: int, parts: int | None = None) -> None:
        """It holds the first `parts` parts of each block, or all."""
        self.path = path
        self._parts = parts
        self._row_bytes = row_bytes
        self._next_record = 0
        self._gaps: GapList | None = None  # None if the output is a device
        self._file = DiskFile(path)
        try:
            if not is_device(path):
                gaps_path(path).unlink(missing_ok=True)
                self._gaps = GapList(gaps_path(path))
                if self._file.is_regular:  # create the list now, since a full disk would have no room for it later
                    self._gaps.begin()
        except OSError:
            self._file.close()
            raise

    def _marks_with_rows(self, results: Sequence[ResultBlock], marks: Sequence[Mark]) -> list[tuple[int, Mark]]:
        """The marks for the gap list, in order, each with the row that it concerns or precedes."""
        listed, waiting = [], list(marks)
        row, due = self.rows, self._next_record
        for result in results:
            block = result.block
            if block.record > due:
                listed.append((row, Mark("lost", due, block.record - due)))
            due = block.record + block.count
            if block.holed or waiting:
                here = [Mark("holed", record, 1) for record in block.holed]
                here += [mark for mark in waiting if mark.record < due]
                waiting = [mark for mark in waiting if mark.record >= due]
                here.sort(key=lambda mark: mark.record)
                listed += [(row + max(0, mark.record - block.record), mark) for mark in here]
            row += block.count
        return listed

    def write(self, results: Sequence[ResultBlock], marks: Sequence[Mark]) -> None:
        listed = self._marks_with_rows(results, marks) if self._gaps else []
        lines = [gap_line(mark, row * self._row_bytes) for row, mark in listed]
        if self._gaps and lines:
            self._gaps.add(lines)
        try:
            self._file.append(side_by_side(results, range(self._parts or len(results[0].parts))))
        except OSError:
            self._count(results)
            with suppress(OSError):
                if self._file.is_regular:
                    self._file.resize(self.rows * self._row_bytes)
                if self._gaps:
                    self._gaps.take_back(lines[sum(row < self.rows for row, _ in listed) :])
            raise
        self.rows = self._file.size // self._row_bytes
        self._next_record = results[-1].block.record + results[-1].block.count

    def _count(self, results: Sequence[ResultBlock]) -> None:
        """After a failed write, counts the results that were written completely."""
        for result in results:
            if count := min(result.block.count, self._file.size // self._row_bytes - self.rows):
                self.rows += count
                self._next_record = result.block.record + count

    def check(self) -> None:
        self._file.check()
        if self._gaps and self._gaps.file:
            self._gaps.file.check()

    def abandon(self) -> None:
        self._file.abandoned = True

    def close(self, produced: int, marks: Sequence[Mark]) -> None:
        with ExitStack() as stack:
            stack.callback(self._file.close)
            if self._gaps:
                stack.callback(self._gaps.close)
                if produced > self._next_record:
                    last = [*marks, Mark("lost", self._next_record, produced - self._next_record)]
                    self._gaps.add([gap_line(mark, self.rows * self._row_bytes) for mark in last])
