"""A stretch of records, given as a time, a count or a size."""

import re
from dataclasses import dataclass
from typing import Literal

from qmon.model import units

MAX_SECONDS = 10**8
MAX_RECORDS = 10**15
MIN_FILE_BYTES = 1 << 10


@dataclass(frozen=True, slots=True)
class Span:
    amount: float = 0
    unit: Literal["s", "records", "B"] = "records"
    slack_s: float = 0  # by which a time may be exceeded, so that whole records cover all of it

    @classmethod
    def parse(cls, text: str) -> "Span":
        """`2s`, `5records` or `4GiB`. Only zero may go without a unit. Raises ValueError."""
        text = text.strip()
        if text == "0":
            return cls()
        if found := re.fullmatch(r"(.*?)\s*(?:records?|frames?)", text, re.IGNORECASE):
            span = cls(units.parse_count(found[1]), "records")
        elif text.endswith(("B", "b")):
            span = cls(units.parse_bytes(text), "B")
        elif text[-1:].isalpha() and not text.endswith("M"):  # 4M is more often a size than four minutes
            span = cls(units.parse_seconds(text), "s")
        else:
            raise ValueError(text)
        if not 0 <= span.amount <= (MAX_SECONDS if span.unit == "s" else MAX_RECORDS):
            raise ValueError(text)
        return span

    def __bool__(self) -> bool:
        return self.amount > 0

    def __str__(self) -> str:
        if not self:
            return "0"
        if self.unit == "s":
            return units.exact_seconds(self.amount).replace(" ", "").replace("µ", "u")
        if self.unit == "B":
            return units.exact_bytes(int(self.amount)).replace(" ", "")
        return f"{int(self.amount)}records"


def margin_text(text: str) -> str:
    """The usual spelling of the time or count around a kept record."""
    if (span := Span.parse(text)).unit == "B":
        raise ValueError(text)
    return str(span)


def split_text(text: str) -> str:
    """The usual spelling of the limit of one file of a series."""
    span = Span.parse(text)
    if span.unit == "B" and 0 < span.amount < MIN_FILE_BYTES:
        raise ValueError(text)
    return str(span)
