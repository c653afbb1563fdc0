"""The instrument's clock: when each record is written."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from qmon.model.settings import MAX_BATCH
from qmon.model.trace import NEVER, Times

_BURST_SPACING = 0.25


def _uniform(seed: int, record: int) -> float:
    """A hash of the seed and record in [0, 1), so that skipping records does not change later records' jitter."""
    mask = (1 << 64) - 1
    mixed = (record * 0x9E3779B97F4A7C15 + seed * 0xD1B54A32D192ED03) & mask
    mixed = ((mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9) & mask
    mixed = ((mixed ^ (mixed >> 27)) * 0x94D049BB133111EB) & mask
    return (mixed >> 11) / (1 << 53)


@dataclass(slots=True)
class _Stretch:
    """A stretch of constant rate. At `start_ns` the instrument is at `start`, a position counted in records."""

    start: float
    start_ns: int
    period_ns: float

    def time_ns(self, position: float) -> int:
        return self.start_ns + round((position - self.start) * self.period_ns)

    def position(self, time_ns: int) -> float:
        return self.start + (time_ns - self.start_ns) / self.period_ns


class Schedule:
    """Times in nanoseconds from the start of the run. At an infinite rate the period is 0."""

    def __init__(self, rate: float, fill: float = 1.0, jitter: float = 0.0, burst: int = 1, seed: int = 0) -> None:
        self.period_ns = 1e9 / rate
        self._fill = fill
        self._jitter = jitter
        self._burst = burst
        self._seed = seed
        self._spacing = _BURST_SPACING if burst > 1 else 1.0
        self._steady = burst == 1 and not jitter
        self.is_plain = self._steady and fill == 1  # each record is complete just as the next one begins
        self._present = _Stretch(0.0, 0, self.period_ns)
        # Records that began under an earlier rate may still wait for a buffer, and they keep their times.
        self._earlier: list[_Stretch] = []

    def _time_ns(self, position: float) -> int:
        stretch = self._present
        if position < stretch.start:
            for stretch in reversed(self._earlier):
                if position >= stretch.start:
                    break
        return stretch.time_ns(position)

    def _position(self, time_ns: int) -> float:
        stretch = self._present
        if time_ns < stretch.start_ns:
            for stretch in reversed(self._earlier):
                if time_ns >= stretch.start_ns:
                    break
        return stretch.position(time_ns)

    def _edge(self, record: int, ending: int) -> float:
        """The position at which a record begins, or with an `ending` of 1, is complete."""
        if self._steady:
            return record + ending
        within = record % self._burst
        late = self._jitter * _uniform(self._seed, record + ending)
        return record - within + (within + ending + late) * self._spacing

    def begin_ns(self, record: int) -> int:
        stretch = self._present
        if self._steady and record >= stretch.start:  # the scheduler's fast path
            return stretch.start_ns + round((record - stretch.start) * stretch.period_ns)
        return self._time_ns(self._edge(record, 0))

    def complete_ns(self, record: int, count: int) -> int:
        end_ns = self._time_ns(self._edge(record + count - 1, 1))
        if self._fill == 1:
            return end_ns
        return end_ns - round((1 - self._fill) * (end_ns - self.begin_ns(record)))

    def times_ns(self, record: int, count: int) -> Times:
        """When each of these records was complete, also where the rate changed among them."""
        first = self._edge(record, 0)
        last = self._edge(record + count - 1, 1)
        changes = [one.start for one in (*self._earlier, self._present) if first < one.start < last]
        corners = [first, *changes, last]
        positions = np.linspace(first, last, count + 1)[1:]
        times_ns = np.interp(positions, corners, [self._time_ns(corner) for corner in corners])
        return np.minimum(times_ns.round().astype(np.int64), self.complete_ns(record, count))

    def _near(self, time_ns: int) -> range:
        middle = int(self._position(time_ns))
        return range(max(0, middle - self._burst - 2), max(0, middle + self._burst + 2))

    def begun_by(self, time_ns: int) -> int:
        """How many records have begun. Needs a finite rate."""
        near = self._near(time_ns)
        return near.start + bisect_right(near, time_ns, key=self.begin_ns)

    def completed_by(self, time_ns: int) -> int:
        stretch = self._present
        if not self.period_ns:
            return NEVER if stretch.start_ns < time_ns else 0
        if self.is_plain and time_ns >= stretch.start_ns:
            # The scheduler's fast path. The estimate is exact except for rounding near a boundary.
            position = stretch.start + (time_ns - stretch.start_ns) / self.period_ns
            if position > 0 and 2 < position % 1 * self.period_ns < self.period_ns - 2:
                return int(position)
        near = self._near(time_ns)
        return near.start + bisect_right(near, time_ns, key=lambda record: self.complete_ns(record, 1))

    def slip(self, delay_ns: int) -> None:
        for stretch in (*self._earlier, self._present):
            stretch.start_ns += delay_ns

    def set_rate(self, rate: float, now_ns: int, next_record: int, held: bool = False) -> None:
        """Continues from the current position, so that a partly written record also finishes at the new rate."""
        if self.period_ns and not held:
            position = self._position(now_ns)
            self._earlier.append(self._present)
            # The block that is being written began at most one batch before the next record.
            while len(self._earlier) > 1 and self._earlier[1].start < next_record - MAX_BATCH - self._burst:
                del self._earlier[0]
        else:
            position = self._edge(next_record, 0)
            self._earlier.clear()
        self.period_ns = 1e9 / rate
        self._present = _Stretch(position, now_ns, self.period_ns)
