"""What the timestamps of a VITA 49 stream say about the distance between its packets."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from qmon.sources.network.batch import Integers, leading
from qmon.sources.network.vita49_packet import COUNTER, PICOSECONDS, SAMPLE_COUNT, Prologue

_STEPS_TO_LEARN = 3
_LEARNING_PACKETS = 64
_LARGEST_TOLERANCE = 0.1  # of a packet's length
_MICROSECOND = 10**6  # in picoseconds
_LONGEST_BULK_GAP = 1 << 20

Ticks = TypeVar("Ticks", float, NDArray[np.float64])


class _Step(NamedTuple):
    before: Prologue
    after: Prologue
    distance: int  # as the counter gave it


class PacketClock:
    """Timestamps from a sample clock are steady to a nanosecond. Software timestamps jitter too much to use."""

    def __init__(self, sample_rate: float | None, frame_bytes: int) -> None:
        self._sample_rate = sample_rate or 0.0
        self._frame_bytes = frame_bytes
        self._ticks_per_byte = 0.0  # once it has proved steady
        self._error = 0.0  # as a fraction of that
        self._steps: list[_Step] = []  # while it learns
        self._sizes_vary = False
        self._rate_is_right = False  # a count of samples has started again where the rate says that it should

    @property
    def is_steady(self) -> bool:
        return self._ticks_per_byte > 0

    @property
    def is_learning(self) -> bool:
        return not self.is_steady and len(self._steps) < _LEARNING_PACKETS

    def ticks_per_second(self, prologue: Prologue) -> float:
        if prologue.fraction_kind == SAMPLE_COUNT:
            return self._sample_rate
        return 1e12 if prologue.fraction_kind == PICOSECONDS else 0.0

    def ticks(self, last: Prologue, this: Prologue) -> float:
        return this.fraction - last.fraction + (this.seconds - last.seconds) * self.ticks_per_second(this)

    def learn(self, last: Prologue, this: Prologue, distance: int) -> bool:
        """Returns whether the timestamps have now proved steady, and show that the counter was wrong before."""
        self._sizes_vary |= this.payload_bytes != last.payload_bytes
        self._steps.append(_Step(last, this, distance))
        neighbours = [step for step in self._steps if step.distance == 1][-_STEPS_TO_LEARN:]
        rates = [self.ticks(step.before, step.after) / step.before.payload_bytes for step in neighbours]
        if len(rates) < _STEPS_TO_LEARN or min(rates) <= 0:
            return False
        is_time = this.fraction_kind == PICOSECONDS
        shortest_bytes = min(step.before.payload_bytes for step in neighbours)
        spread = (max(rates) - min(rates)) * shortest_bytes
        if round(spread, 3) > (1000 if is_time else 1):
            return False
        self._ticks_per_byte = sum(rates) / len(rates)
        self._error = (spread + is_time) / (self._ticks_per_byte * shortest_bytes)
        return any(self.distance(*step) != step.distance for step in self._steps)

    def distance(self, last: Prologue, this: Prologue, by_counter: int) -> int | None:
        """In packets, once the timestamps are steady. None if the time has jumped by no whole number of them."""
        self._sizes_vary |= this.payload_bytes != last.payload_bytes
        timed = self._packets(self.ticks(last, this), last)
        tolerance = self._tolerance(last, last.fraction % _MICROSECOND == this.fraction % _MICROSECOND == 0)
        tolerance += abs(timed) * self._error
        lapped = by_counter + COUNTER * round((timed - by_counter) / COUNTER)
        if abs(timed - lapped) <= tolerance < 1:
            self._rate_is_right |= this.seconds != last.seconds and lapped == 1
            return lapped
        nearest = round(timed)
        is_whole = abs(timed - nearest) <= tolerance < 0.5
        if self._may_span_a_second(last, this, by_counter) and not (is_whole and 0 < nearest < COUNTER):
            return by_counter
        if self._sizes_vary and by_counter != 1:  # the lengths of the packets between them are unknown
            return by_counter
        if not is_whole:
            return None
        if nearest <= 0:
            return None if by_counter == 1 else nearest
        return max(nearest, by_counter)

    def _may_span_a_second(self, last: Prologue, this: Prologue, by_counter: int) -> bool:
        """A count of samples starts again each second, and the rate that spans this may be unknown or wrong."""
        if this.fraction_kind != SAMPLE_COUNT or self._rate_is_right or abs(this.seconds - last.seconds) != 1:
            return False
        later = max(last, this, key=lambda prologue: prologue.seconds)
        return self._packets(later.fraction, last) < abs(by_counter)

    def distances(self, last: Prologue, ticks: Integers, seconds: Integers, by_counter: Integers) -> Integers:
        """`distance` for packets of one size, up to the first whose timestamp and counter do not plainly agree."""
        timed = self._packets(ticks + seconds * self.ticks_per_second(last), last)
        timed = np.clip(timed, -_LONGEST_BULK_GAP, _LONGEST_BULK_GAP)
        lapped = by_counter + COUNTER * np.rint((timed - by_counter) / COUNTER).astype(np.int64)
        tolerance = self._tolerance(last, False) + np.abs(timed) * self._error
        agrees = (np.abs(timed - lapped) <= tolerance) & (tolerance < 1) & (np.abs(timed) < _LONGEST_BULK_GAP)
        if last.fraction_kind == SAMPLE_COUNT and not self._rate_is_right:
            agrees &= seconds == 0
        distances: Integers = lapped[: leading(agrees)]
        return distances

    def _packets(self, ticks: Ticks, last: Prologue) -> Ticks:
        return ticks / (self._ticks_per_byte * last.payload_bytes)

    def _tolerance(self, last: Prologue, in_microseconds: bool) -> float:
        """In packets: half a frame, or what rounding the timestamps can explain."""
        rounding = 1.5
        if last.fraction_kind == PICOSECONDS:
            rounding *= _MICROSECOND if in_microseconds else 1000
        elif last.fraction_kind == SAMPLE_COUNT:
            rounding = 0
        half_frame = self._frame_bytes / 2 / last.payload_bytes
        return min(_LARGEST_TOLERANCE, max(half_frame, self._packets(rounding, last)))
