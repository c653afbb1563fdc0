"""Results in a format that holds only their values, with the files beside it that say the rest."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from qmon.model.results.file_names import gaps_path
from qmon.results.formats.arrays import RawData
from qmon.results.formats.disk import DiskFile
from qmon.results.formats.file import ResultFile
from qmon.results.formats.gap_list import GapList, Line, gap_lines
from qmon.results.formats.hdf5 import H5File
from qmon.results.formats.rows import Integers, Mark, Notes, Rows, gaps_before, marks_of


class Accompanied(ResultFile):
    """Gaps are listed before the results that follow them are written, so every row's record number is known.

    `about` takes the first `about_columns` columns, and `data` the rest. A device has no file beside it.
    """

    def __init__(self, path: Path, data: RawData, about: H5File | None, about_columns: int = 0) -> None:
        self.path = path
        self._data = data
        self._about = about
        self._about_columns = about_columns
        self._due = 0
        self._gaps: GapList | None = None
        if about and data.lists_gaps:
            gaps_path(path).unlink(missing_ok=True)
            self._gaps = GapList(gaps_path(path))
            if data.disk.is_regular:  # create the list now, since a full disk would have no room for it later
                self._gaps.begin()

    @property
    def disk_files(self) -> list[DiskFile]:
        files = [self._data.disk, *(self._about.disk_files if self._about else ())]
        return [*files, self._gaps.file] if self._gaps and self._gaps.file else files

    def rows_within(self, nbytes: int) -> int:
        if self._about and self._about_columns:
            return min(self._data.rows_within(nbytes), self._about.rows_within(nbytes))
        return self._data.rows_within(nbytes)

    def _lines(self, gaps: Integers, notes: Notes, records: Integers, record: int) -> list[Line]:
        """The list numbers rows from record 0, so what came before the file's start is a gap that was left out."""
        if not (self._gaps and self._about and (len(gaps) or notes)):
            return []
        if not self.rows and (start := self._about.due(record, notes)):
            notes = notes.plus([marks_of(Mark.LEFT_OUT, 0, start)])
        return gap_lines(gaps, notes, records, self.rows, self._data.offset_of)

    def write(self, rows: Rows) -> None:
        lines = self._lines(gaps_before(rows.records, self._due), rows.notes, rows.records, int(rows.records[0]))
        if self._gaps and lines:
            self._gaps.add([text for _, text in lines])
        try:
            self._data.append(replace(rows, columns=rows.columns[self._about_columns :]))
            self._count(rows)
        except OSError:
            with suppress(OSError):
                self._undo(rows)
                if self._gaps:
                    self._gaps.take_back([text for row, text in lines if row >= self.rows])
            raise
        self._data.publish(self.rows)

    def _count(self, rows: Rows) -> None:
        if self._about:
            self._about.write(replace(rows, columns=rows.columns[: self._about_columns]))
        self.rows += len(rows)
        self._due = rows.end

    def _undo(self, rows: Rows) -> None:
        """What a pipe has taken cannot be taken back."""
        if self._data.disk.is_regular:
            self._data.cut_back(self.rows, self._due)
        elif 0 < (taken := self._data.disk.size // self._data.offset_of(1) - self.rows) < len(rows):
            self._count(rows.cut(taken)[0])

    def close(self, end: int, notes: Notes, losses: Mapping[str, int]) -> None:
        with ExitStack() as stack:
            if self._about:
                stack.callback(self._about.close, end, notes, losses)
            stack.callback(self._data.close, self.rows)
            if self._gaps:
                stack.callback(self._gaps.close)
                if end > self._due:
                    lines = self._lines(np.array([[self._due, end - self._due]]), notes, np.empty(0, np.int64), end)
                    self._gaps.add([text for _, text in sorted(lines, key=lambda line: line[1].startswith(b"lost"))])
