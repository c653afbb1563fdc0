"""Tells an instrument that is made to wait, and so loses samples, from a program that can wait for ever."""

from collections import deque

import numpy as np

from qmon.acquisition.pace import StreamPace
from qmon.model.trace import NEVER

_SENDERS_BUFFER_BYTES = 1 << 20  # what a pipe holds while qmon does not read
_SAME_PACE = 0.1
_LEAST_MEASURED_NS = 250_000_000
_EPISODE_GAP_NS = 2_000_000_000

_MARK_NS = 250_000_000
_MOST_MARKS = 240
_LEAST_MARKS = 16
_CLOCK_STRAY = 0.001  # of the time measured


class _DeclaredClock:
    """A sender that kept to the declared rate until it was first held is taken to follow an instrument's clock."""

    def __init__(self, rate: float) -> None:
        self._declared_ns = 1e9 / rate
        self._pace = StreamPace(None)
        self._was_held = False

    def see(self, records: int, time_ns: int) -> None:
        if not self._was_held:
            self._pace.see(records, time_ns, None)

    def period_before_hold_ns(self) -> float | None:
        self._was_held = True
        is_measured = self._pace.measured_ns >= _LEAST_MEASURED_NS
        is_kept = abs(self._pace.period_ns / self._declared_ns - 1) <= _SAME_PACE
        return self._declared_ns if is_measured and is_kept else None


class MeasuredClock:
    """An instrument makes up for each delay, so it stays on one schedule. A program that works flat out wanders."""

    def __init__(self) -> None:
        self._marks: deque[tuple[int, int]] = deque(maxlen=_MOST_MARKS)  # times and counts, since the last hold

    def see(self, records: int, time_ns: int) -> None:
        if not self._marks or time_ns - self._marks[-1][0] >= _MARK_NS:
            self._marks.append((time_ns, records))

    def period_before_hold_ns(self) -> float | None:
        period_ns = self.period_ns()
        self._marks.clear()
        return period_ns

    def period_ns(self) -> float | None:
        """None unless the sender has kept to a schedule. Any thread may ask."""
        marks = self._marks.copy()
        if len(marks) < _LEAST_MARKS:
            return None
        times_ns, records = np.array(marks, float).T
        # Medians pass over the backlog at the start, and over the moments at which qmon itself was late.
        half = len(marks) // 2
        period_ns = float(np.median((times_ns[half:] - times_ns[:-half]) / (records[half:] - records[:-half])))
        delays_ns = times_ns - records * period_ns
        stray_ns = np.median(abs(delays_ns - np.median(delays_ns)))
        return period_ns if stray_ns <= _CLOCK_STRAY * (times_ns[-1] - times_ns[0]) else None


class Holds:
    """Counts the episodes in which a sender that follows a clock was held for too long."""

    def __init__(self, rate: float | None, record_bytes: int) -> None:
        self._clock = _DeclaredClock(rate) if rate else MeasuredClock()
        self._pipe_records = _SENDERS_BUFFER_BYTES / record_bytes
        self._period_ns: float | None = None  # once the sender is known to follow a clock
        self._held_ns = 0  # in this episode
        self._released_ns = -NEVER

    def see(self, records: int, time_ns: int) -> None:
        """Notes that `records` have arrived in all."""
        if self._period_ns is None:
            self._clock.see(records, time_ns)

    def begins_loss(self, start_ns: int, end_ns: int) -> bool:
        """Notes a hold. True once in each episode, when an instrument has waited for longer than the pipe lasts."""
        if self._period_ns is None:
            self._period_ns = self._clock.period_before_hold_ns()
        if start_ns - self._released_ns > _EPISODE_GAP_NS:
            self._held_ns = 0
        self._released_ns = end_ns
        before_ns = self._held_ns
        self._held_ns += end_ns - start_ns
        return self._period_ns is not None and before_ns <= self._pipe_records * self._period_ns < self._held_ns
