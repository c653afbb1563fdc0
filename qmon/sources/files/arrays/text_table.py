"""Finding and reading the table of numbers in a text file, below whatever an instrument wrote above it."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.units import counted
from qmon.sources.files.arrays.stored import listing
from qmon.sources.files.arrays.text_dialect import SPREADSHEET_ERROR, find_dialect, number, numeric_columns
from qmon.sources.files.clock import clock_seconds, past_midnight
from qmon.sources.files.units import seconds_in, time_label

MAX_TEXT_BYTES = 1 << 30
_HEAD_LINES = 2000
_MARK_LINES = 50
_BLOCK_LINES = 1 << 14
_ALIKE_LINES = 20  # this many numbers of equal length indicate a fixed-width format
_UNIT_CELL = re.compile(r"(?i)[(\[].*[)\]]|.?[sva]|seconds?|volts?|amps?|ampere|sequence|counter|")
_SPOILT_NUMBER = re.compile(rf"(?i)n/?a|null|{SPREADSHEET_ERROR.pattern}|[^\w#]*\d+([.,\uff0e]\d+)?(e[-+]?\d+)?\W*")
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\s]\d{3})+([.,]\d+)?")
# By a decimal mark: a number in which the other mark, if it is one, lies between thousands.
_THOUSANDS = {
    mark: re.compile(rf"(?<![\w.,:])[-+]?[1-9]\d{{0,2}}[{other}]\d{{3}}(?![\w.,])") for mark, other in (".,", ",.")
}


@dataclass(frozen=True, slots=True)
class TextTable:
    values: NDArray[np.float64]  # rows by columns
    labels: list[list[str]]  # of each column: the cells just above it, such as its name and its unit
    remarks: list[list[str]]  # the cells of the first lines, among which an instrument notes its settings
    notices: tuple[str, ...]
    is_cut: bool
    flaw: str  # in words, the first line or column that is left out though it may be meant as numbers; or empty
    clock_s: NDArray[np.float64] | None  # of each row, if a column holds clock times


class _Reader:
    def __init__(self, name: str, head: list[str]) -> None:
        self._name = name
        filled = [line for line in head if line.strip(' \t\n,;"')]
        self._dialect = find_dialect(filled)
        self.rows = [self._dialect.cells(line) for line in head]
        later = [numeric_columns(self._dialect.cells(line)) for line in filled[len(filled) // 2 :]]
        if not (patterns := Counter(filter(None, later))):
            raise BadInput(f"{name} is text with no table of numbers. Check that it is the right file.")
        self.columns = max(patterns, key=lambda columns: (patterns[columns] * len(columns), len(columns)))
        self._last = next(cells for cells in reversed(self.rows) if self._values(cells))
        start = self._settings_end()
        self.first = next(index for index in range(start, len(head)) if self._starts_table(index))
        self._header, self._incomplete = self._split_above(start)
        self.clocks = self._clock_columns()[:1]  # read as one more column, after the others
        self._above = [(at, line.strip()) for at, line in enumerate(head[start : self.first], start + 1)]
        self._decimal_mark = self._sure_decimal_mark(head[self.first :])
        self._broken_line = ""
        self.left_out: list[tuple[int, str]] = []  # the number and text of each line since the last row of numbers

    def _values(self, cells: list[str]) -> list[float] | None:
        found = [number(cells[column]) if column < len(cells) else None for column in self.columns]
        return None if None in found else [value for value in found if value is not None]

    def _written_numbers(self, line: str) -> list[str]:
        cells = self._dialect.as_written(line)
        return [cells[at] for at in self.columns if at < len(cells)]

    def _sure_decimal_mark(self, lines: list[str]) -> str:
        """Where either mark is read as decimal: the only one that the numbers show to be so, or else empty."""
        if self._dialect.delimiter == ",":
            return ""
        numbers = chain.from_iterable(map(self._written_numbers, lines[:_MARK_LINES]))
        sure = "".join(cell for cell in numbers if number(cell) is not None and not _GROUPED_DIGITS.fullmatch(cell))
        marks = [mark for mark in _THOUSANDS if mark in sure]
        return marks[0] if len(marks) == 1 else ""

    def _refuse_thousands(self, lines: list[str], first_line: int) -> None:
        """1.053 beside 20,84 would be read as a thousandth of itself."""
        mark = self._decimal_mark
        other = ".,".replace(mark, "")
        if not mark or other not in "".join(lines):
            return
        for line_number, line in enumerate(lines, first_line):
            if not _THOUSANDS[mark].search(line) or self._values(self._dialect.cells(line)) is None:
                continue
            if cell := next(filter(_THOUSANDS[mark].fullmatch, self._written_numbers(line)), None):
                raise BadInput(
                    f"Line {line_number:,} of {self._name} has {cell}, where other numbers have {mark!r} before their "
                    "decimals. Save it with one decimal mark, and none between thousands."
                )

    def _clock_columns(self) -> tuple[int, ...]:
        """Those with a clock time in every row but the last, which may hold totals."""
        rows = [cells for cells in self.rows[self.first :] if self._values(cells)]
        first = [at for at, cell in enumerate(rows[0]) if ":" in cell]
        return tuple(
            at
            for at in first
            if not any(math.isnan(clock_seconds("".join(cells[at : at + 1]))) for cells in rows[:-1] or rows)
        )

    def _settings_end(self) -> int:
        """LabVIEW leaves the table's first column empty, and writes the names of its settings there. Their values are
        in the table's columns, and a line of text follows the last setting. Returns that line's index."""
        end = 0
        for index, cells in enumerate(self.rows if self.columns[0] == 1 and not self._last[0] else []):
            if self._values(cells) is not None:
                if not cells[0]:
                    break
            elif cells and cells[0] and not self.is_partial(cells):
                end = index
        return end

    def _starts_table(self, index: int) -> bool:
        cells, later = self.rows[index], self.rows[index + 1 : index + 2]
        # pandas names columns 0, 1, 2 and so on, unless it is told otherwise.
        is_numbered = index == 0 and len(cells) > 1 and cells == [str(column) for column in range(len(cells))]
        return self._values(cells) is not None and not (is_numbered and later and "." in "".join(later[0]))

    def _split_above(self, start: int) -> tuple[list[list[str]], int]:
        """The rows of the header, and how many rows of samples lie between it and the first that is complete."""
        rows = [cells for cells in self.rows[start : self.first] if any(cells) and self._values(cells) is None]
        above = [cells[1:] if cells[0] in ("#", "%") else cells for cells in rows]
        header = [cells for cells in above if not self.is_partial(cells)]
        worded = [at for at, cells in enumerate(header) if not set(self.columns) & set(numeric_columns(cells))]
        if worded and len(header[worded[-1]]) > self.columns[-1] and len(self.columns) > 1:
            header = header[: worded[-1] + 1]
        return header, len(above) - len(header)

    def labels(self, column: int) -> list[str]:
        """The cell above a column, after the one above that if the last row holds units."""
        above = self._header
        last = [cell for at, cell in enumerate(above[-1] if above else []) if at in self.columns]
        has_units = bool(above) and all(map(_UNIT_CELL.fullmatch, last))
        if last and len(above) > 1 and len(above[-2]) == len(above[-1]) and not time_label(last[0]):
            name = time_label(above[-2][self.columns[0]])
            has_units |= name is not None and name.is_named
        has_units |= bool(last and seconds_in(last[0].strip("()[]")))
        return [
            cells[column].lstrip("#% ") for cells in above[-2 if has_units else -1 :] if len(cells) > self.columns[-1]
        ]

    def _block(self, lines: list[str], first_line: int) -> NDArray[np.float64]:
        self._refuse_thousands(lines, first_line)
        columns = (*self.columns, *self.clocks)
        if not self.left_out and any(map(str.strip, lines)):
            try:
                block = np.loadtxt(
                    self._dialect.tidy("".join(lines)).split("\n"),
                    delimiter=self._dialect.delimiter,
                    usecols=columns,
                    converters=dict.fromkeys(self.clocks, clock_seconds),
                    quotechar='"',
                    comments=None,
                    ndmin=2,
                )
                if not np.isnan(block[:, len(self.columns) :]).any():
                    return block
            except ValueError:
                pass  # line by line, to see which is wrong
        rows = []
        for line_number, line in enumerate(lines, first_line):
            if self._dialect.is_no_row(line):
                continue
            cells = self._dialect.cells(line)
            values = self._values(cells)
            clock_s = [clock_seconds("".join(cells[at : at + 1])) for at in self.clocks]
            if values is None or any(map(math.isnan, clock_s)):
                self.left_out.append((line_number, line.strip()))
            elif self.left_out:
                line_number, line = self.left_out[0]
                raise BadInput(
                    f"Line {line_number:,} of {self._name} lacks a number: {line[:80]!r}. Correct or delete that line."
                )
            else:
                rows.append(values + clock_s)
        return np.array(rows).reshape(-1, len(columns))

    def blocks(self, lines: Iterable[str]) -> Iterator[NDArray[np.float64]]:
        rest, first_line = islice(lines, self.first, None), self.first + 1
        while block := list(islice(rest, _BLOCK_LINES)):
            yield self._block(block, first_line)
            first_line += len(block)

    def whole_lines(self, lines: Iterable[str]) -> Iterator[str]:
        """Leaves out a last line that breaks off inside a number, which would read as another number."""
        before: deque[str] = deque(maxlen=_ALIKE_LINES)
        for line in lines:
            if not line.endswith("\n") and len(before) == _ALIKE_LINES:
                lengths = {self._last_fraction(one) for one in before}
                if (
                    self._values(self._dialect.cells(line))
                    and len(lengths) == 1
                    and self._last_fraction(line) < lengths.pop()
                ):
                    self._broken_line = line
                    return
            before.append(line)
            yield line

    def _last_fraction(self, line: str) -> int:
        """How many characters the row's last number has after its decimal point."""
        return len("".join(self._dialect.cells(line)[self.columns[-1] :][:1]).partition(".")[2])

    def is_partial(self, cells: list[str]) -> bool:
        first = "".join(cells[self.columns[0] :][:1])
        return number(first) is not None or bool(_SPOILT_NUMBER.fullmatch(first))

    def _may_be_row(self, line: str) -> bool:
        cells = self._dialect.cells(line)
        if self._values(cells) is not None:  # a header of numbers
            return False
        has_numbers = len(cells) > self.columns[-1] and bool(set(self.columns) & set(numeric_columns(cells)))
        return has_numbers or self.is_partial(cells) or not any(cells)

    def flaw(self) -> str:
        above = [(at, line) for at, line in self._above if not self._dialect.is_no_row(line)]
        for line_number, line in (*above[-1:], *self.left_out[:1]):
            if self._may_be_row(line):
                return f"Line {line_number:,} of {self._name} lacks a number: {line[:80]!r}"
        grouped = [at for at, cell in enumerate(self._last) if _GROUPED_DIGITS.fullmatch(cell)]
        if unread := sorted({*self._partly_filled, *grouped} - set(self.columns)):
            return f"Column {unread[0] + 1} of {self._name} does not have a plain number in every row"
        return ""

    def remarks(self) -> list[list[str]]:
        """Where spaces separate the columns, they also lie within a setting, so its line is one cell."""
        rows = self.rows[: self.first + 20]
        return rows if self._dialect.delimiter else [[" ".join(cells)] for cells in rows]

    def notices(self) -> tuple[str, ...]:
        notices: tuple[str, ...] = ()
        if partial := self._incomplete:
            notices += (f"{self._name} has {counted(partial, 'incomplete row')} above its table. Those are left out.",)
        if self.left_out:
            line_number, line = self.left_out[0]
            notices += (f"The table in {self._name} ends before line {line_number:,}: {line[:80]!r}.",)
        if self._broken_line:
            notices += (
                f"{self._name} is cut short inside a number. Its last line is left out: {self._broken_line[:80]!r}.",
            )
        if other := [
            f"{at + 1} ({cell[:30]!r})"
            for at, cell in enumerate(self._last)
            if cell and at not in (*self.columns, *self.clocks)
        ]:
            notices += (f"{self._name} has columns that are not numbers, which are left out: {listing(other)}.",)
        if partly := [str(column + 1) for column in self._partly_filled]:
            notices += (
                f"{self._name} has columns with numbers in only some rows, which are left out: {listing(partly)}.",
            )
        return notices

    @cached_property
    def _partly_filled(self) -> list[int]:
        """Columns with numbers in only some rows, such as a short channel. A number after a name is a setting."""
        found: set[int] = set()
        for cells in self.rows[self.first :]:
            numeric = numeric_columns(cells) if self._values(cells) else ()
            found.update(at for at in numeric if at == 0 or not cells[at - 1] or at - 1 in numeric)
        return sorted(found - set(self.columns))

    @property
    def is_cut(self) -> bool:
        return bool(self._incomplete or self._broken_line) or any(
            self.is_partial(self._dialect.cells(line)) for _, line in self.left_out
        )


def read_table(path: Path) -> TextTable:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise BadInput(f"{path.name} is over the limit of 1 GiB for text. Save it in a binary format.")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = list(islice(file, _HEAD_LINES))
        reader = _Reader(path.name, head)
        values: NDArray[Any] = np.concatenate(list(reader.blocks(reader.whole_lines(chain(head, file)))))
    labels = [reader.labels(column) for column in reader.columns]
    clock_s = past_midnight(values[:, -1]) if reader.clocks else None
    values = values[:, : len(labels)]
    return TextTable(values, labels, reader.remarks(), reader.notices(), reader.is_cut, reader.flaw(), clock_s)
