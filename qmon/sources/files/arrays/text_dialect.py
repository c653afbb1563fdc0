"""How a text file separates its cells and writes its numbers."""

import csv
import re
from dataclasses import dataclass

_DECIMAL_COMMA = re.compile(r'\s*"?[-+]?\d+(,\d+)?([eE][-+]?\d+)?"?\s*')
SPREADSHEET_ERROR = re.compile(r"#(N/A|NV\b|[A-Z/0]+[!?])")


@dataclass(frozen=True, slots=True)
class Dialect:
    delimiter: str | None  # None for spaces

    def tidy(self, line: str) -> str:
        line = line.replace("∞", "inf").replace("−", "-")
        return line if self.delimiter == "," else line.replace(",", ".")

    def cells(self, line: str) -> list[str]:
        return self.as_written(self.tidy(line))

    def as_written(self, line: str) -> list[str]:
        if self.delimiter is None:
            return [cell.strip('"') for cell in line.split()]
        cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]

    def is_no_row(self, line: str) -> bool:
        """Whether it is blank or a comment. A single column has a pair of quotes for a missing number."""
        text = line.strip()
        if text.startswith("#"):
            return not SPREADSHEET_ERROR.match(text)
        return text != '""' and not any(self.cells(line))


def number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".") if re.fullmatch(r"[-+]?(0,\d+|\d+,(?!\d{3}$)\d+([eE].*)?)", cell) else cell)
    except ValueError:
        return None


def numeric_columns(cells: list[str]) -> tuple[int, ...]:
    return tuple(index for index, cell in enumerate(cells) if number(cell) is not None)


def _numeric_length(line: str, delimiter: str) -> int:
    cells = Dialect(delimiter).cells(line)
    return sum(len(cells[at]) for at in numeric_columns(cells))


def _lies_within_cells(delimiter: str, lines: list[str]) -> bool:
    """Whether another mark separates the columns, and this one only the items of a list in a cell."""
    sample = lines[len(lines) // 2]
    for other in {"\t", ","} - {delimiter}:
        count = len(Dialect(other).cells(sample))
        length = _numeric_length(sample, other)
        fits_header = delimiter not in lines[0] and len(Dialect(other).cells(lines[0])) == count
        if count > 1 and length and (fits_header or length > _numeric_length(sample, delimiter)):
            return True
    return False


def find_dialect(lines: list[str]) -> Dialect:
    """Judged by the later lines, since the first are often the instrument's settings."""
    body = lines[len(lines) // 2 :]
    for delimiter in (";", "\t", "|"):
        if 2 * sum(delimiter in line for line in body) > len(body) and not _lies_within_cells(delimiter, lines):
            return Dialect(delimiter)
    if 2 * sum("," in line for line in body) <= len(body):
        return Dialect(None)
    if all(all(map(_DECIMAL_COMMA.fullmatch, line.split())) for line in body):
        # The commas may be decimal commas. Comma-separated integers would have no leading zeros, exponents or spaces
        # between numbers, and their header would contain a comma.
        has_one_name = "," not in lines[0] and _DECIMAL_COMMA.fullmatch(lines[min(1, len(lines) - 1)])
        if (has_one_name and not lines[0].startswith("#")) or any(
            re.search(r",0\d|-0,|\d[eE]|\d +[-+\d]", line) for line in lines if line.lstrip(' "+-')[:1].isdigit()
        ):
            return Dialect(None)
    return Dialect(",")
