"""Scalar results that the operator adds to any workload: measures of whole arrays, and sums of image regions."""

import re
from typing import NamedTuple

# Each costs one download for each chain.
MAX_REGIONS = 16
MAX_MEASURES = 8
INPUT = "input"  # stands for the uploaded record in a measure
NONFINITE = "nonfinite"  # the result that counts the values which averages have left out of a record

_MEASURE = re.compile(r"(max|min|mean|sum)\s*\(\s*([^(),]*[^(),\s])\s*\)")
_BOX = re.compile(r"(\d{1,9})\s*,\s*(\d{1,9})\s*,\s*(\d{1,9})\s*[x×]\s*(\d{1,9})", re.ASCII)
_REGION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,39}")


class Measure(NamedTuple):
    """`max`, `min`, `mean` or `sum` of a whole array. Its text is the name of its result."""

    operation: str
    array: str

    @classmethod
    def parse(cls, text: str) -> "Measure":
        if not (found := _MEASURE.fullmatch(text.strip())):
            raise ValueError(text)
        return cls(found[1], found[2])

    def __str__(self) -> str:
        return f"{self.operation}({self.array})"


class Box(NamedTuple):
    """A rectangle of an image. Its text is `ROW,COLUMN,ROWSxCOLUMNS`, counted from 0."""

    row: int
    column: int
    rows: int
    columns: int

    @classmethod
    def parse(cls, text: str) -> "Box":
        if not (found := _BOX.fullmatch(text.strip().lower())):
            raise ValueError(text)
        box = cls(*map(int, found.groups()))
        if not (box.rows and box.columns):
            raise ValueError(text)
        return box

    def __str__(self) -> str:
        return f"{self.row},{self.column},{self.rows}x{self.columns}"


def parse_measures(text: str) -> tuple[str, ...]:
    """The measures of a list with commas, in their usual spelling and each once."""
    return tuple(dict.fromkeys(str(Measure.parse(one)) for one in text.split(",") if one.strip()))


def checked_region(name: str, box: str) -> tuple[str, str]:
    """A region in its usual spelling. An empty box stays empty, and removes the region."""
    if not _REGION_NAME.fullmatch(name):
        raise ValueError(name)
    return name, box and str(Box.parse(box))
