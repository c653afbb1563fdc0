"""Scalar results as a table in text."""

import csv
import io
from collections.abc import Iterable

from qmon.model.results.columns import Columns
from qmon.model.text import as_cell
from qmon.results.formats.arrays import RawData
from qmon.results.formats.disk import as_bytes
from qmon.results.formats.rows import Rows, joined

_MAX_CELL_BYTES = 25  # a float64 and its comma
_LINES_AT_ONCE = 256  # formatting holds the interpreter lock
_SEARCH_BYTES = 1 << 20


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _headings(columns: Columns) -> list[str]:
    headings = ["record", "time_s"]
    for array in (column.array for column in columns):
        name = as_cell(array.name)
        headings += [name] if array.size == 1 else [f"{name}[{index}]" for index in range(array.size)]
    return headings


class CsvData(RawData):
    """A line for each record. It begins with the record's number, so the table shows its own gaps."""

    lists_gaps = False

    def _header(self, rows: int) -> bytes:
        return _lines([_headings(self._columns)])

    def rows_within(self, nbytes: int) -> int:
        return (nbytes - self.disk.size) // (_MAX_CELL_BYTES * len(_headings(self._columns)))

    def append(self, rows: Rows) -> None:
        cells = [rows.records, rows.times_s.round(9)]
        for column, buffers in zip(self._columns, rows.columns, strict=True):
            cells += list(joined(buffers, column.array.dtype, (column.array.size,)).T)
        for at in range(0, len(rows), _LINES_AT_ONCE):
            texts = [values[at : at + _LINES_AT_ONCE].astype(str).tolist() for values in cells]
            self.disk.append([as_bytes(_lines(zip(*texts, strict=True)))])

    def publish(self, rows: int) -> None:
        pass

    def cut_back(self, rows: int, end: int) -> None:
        size = self.disk.size
        with self.disk.path.open("rb") as file:
            while size > self._header_bytes:
                start = file.seek(max(self._header_bytes - 1, size - _SEARCH_BYTES))
                lines = file.read(size - start).splitlines(keepends=True)[1:]  # the first began earlier
                while lines and not (lines[-1].endswith(b"\n") and int(lines[-1].split(b",")[0]) < end):
                    size -= len(lines.pop())
                if lines:
                    break
        self.disk.resize(size)
