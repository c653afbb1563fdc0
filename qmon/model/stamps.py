"""The instrument's own numbers and timestamps, which travel with a block of records and are read only on demand."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

UNKNOWN = -1
LARGEST = (1 << 63) - 1  # a larger number or time keeps only these bits

# One row for each record, about the image, packet, message or heap in which the record begins. `offset_bytes` says
# how far into its samples that is. `time_ns` is on the instrument's clock.
STAMP = np.dtype([("number", "<i8"), ("time_ns", "<i8"), ("offset_bytes", "<i8")])

Values = Sequence[int] | NDArray[np.int64]


class Stamps(NamedTuple):
    """What the instrument said of consecutive images, packets, messages or heaps of one size."""

    position: int  # of the first one's first byte, in the stream
    unit_bytes: int
    numbers: Values
    times_ns: Values | None = None

    @property
    def end(self) -> int:
        return self.position + len(self.numbers) * self.unit_bytes


def stamps_by_record(stamps: Sequence[Stamps], record: int, count: int, record_bytes: int) -> NDArray[np.void]:
    """Rows of `STAMP` for `count` records from `record` on. What the instrument did not give is `UNKNOWN`."""
    rows = np.full(count, UNKNOWN, STAMP)
    start = record * record_bytes
    earliest = max(0, bisect_right(stamps, start, key=attrgetter("position")) - 1)
    for index in range(earliest, len(stamps)):
        run = stamps[index]
        first = max(0, -((start - run.position) // record_bytes))
        if first >= count:
            break
        end = min(count, -((start - run.end) // record_bytes))
        if end <= first:
            continue
        units, offsets = np.divmod(start - run.position + np.arange(first, end) * record_bytes, run.unit_bytes)
        numbers = np.asarray(run.numbers)[units]
        rows["number"][first:end] = numbers
        rows["offset_bytes"][first:end] = np.where(numbers == UNKNOWN, UNKNOWN, offsets)
        if run.times_ns is not None:
            rows["time_ns"][first:end] = np.asarray(run.times_ns)[units]
    return rows
