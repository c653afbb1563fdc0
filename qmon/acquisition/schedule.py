"""The instrument's clock: when each record is written."""

from bisect import bisect_right

from qmon.model.trace import NEVER

_BURST_SPACING = 0.25


def _uniform(seed: int, record: int) -> float:
    """A hash of the seed and record in [0, 1), so that skipping records does not change later records' jitter."""
    mask = (1 << 64) - 1
    mixed = (record * 0x9E3779B97F4A7C15 + seed * 0xD1B54A32D192ED03) & mask
    mixed = ((mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9) & mask
    mixed = ((mixed ^ (mixed >> 27)) * 0x94D049BB133111EB) & mask
    return (mixed >> 11) / (1 << 53)


class Schedule:
    """Times in nanoseconds from the start of the run. At an infinite rate the period is 0."""

    def __init__(self, rate: float, fill: float = 1.0, jitter: float = 0.0, burst: int = 1, seed: int = 0) -> None:
        self.period_ns = 1e9 / rate
        self._fill, self._jitter, self._burst, self._seed = fill, jitter, burst, seed
        self._spacing = _BURST_SPACING if burst > 1 else 1.0
        self._steady = burst == 1 and not jitter
        self.is_plain = self._steady and fill == 1  # each record is complete just as the next one begins
        # The instrument is at this position, counted in records, at this time.
        self._anchor, self._anchor_ns = 0.0, 0

    def _edge_ns(self, record: int, ending: int) -> int:
        within, late = record % self._burst, self._jitter * _uniform(self._seed, record + ending)
        position = record - within + (within + ending + late) * self._spacing
        return self._anchor_ns + round((position - self._anchor) * self.period_ns)

    def begin_ns(self, record: int) -> int:
        if self._steady:
            return self._anchor_ns + round((record - self._anchor) * self.period_ns)
        return self._edge_ns(record, 0)

    def complete_ns(self, record: int, count: int) -> int:
        if self._steady:
            end_ns = self._anchor_ns + round((record + count - self._anchor) * self.period_ns)
        else:
            end_ns = self._edge_ns(record + count - 1, 1)
        if self._fill == 1:
            return end_ns
        return end_ns - round((1 - self._fill) * (end_ns - self.begin_ns(record)))

    def _position(self, time_ns: int) -> float:
        return self._anchor + (time_ns - self._anchor_ns) / self.period_ns

    def _near(self, time_ns: int) -> range:
        middle = int(self._position(time_ns))
        return range(max(0, middle - self._burst - 2), max(0, middle + self._burst + 2))

    def begun_by(self, time_ns: int) -> int:
        """How many records have begun. Needs a finite rate."""
        near = self._near(time_ns)
        return near.start + bisect_right(near, time_ns, key=self.begin_ns)

    def completed_by(self, time_ns: int) -> int:
        if not self.period_ns:
            return NEVER if self._anchor_ns < time_ns else 0
        if self.is_plain:  # the scheduler's fast path. The estimate is exact except for rounding near a boundary.
            position = self._anchor + (time_ns - self._anchor_ns) / self.period_ns
            if position > 0 and 2 < position % 1 * self.period_ns < self.period_ns - 2:
                return int(position)
        near = self._near(time_ns)
        return near.start + bisect_right(near, time_ns, key=lambda record: self.complete_ns(record, 1))

    def slip(self, delay_ns: int) -> None:
        self._anchor_ns += delay_ns

    def set_rate(self, rate: float, now_ns: int, next_record: int, held: bool = False) -> None:
        """Continues from the current position, so that a partly written record also finishes at the new rate."""
        self._anchor = self._position(now_ns) if self.period_ns and not held else next_record
        self._anchor_ns = now_ns
        self.period_ns = 1e9 / rate
