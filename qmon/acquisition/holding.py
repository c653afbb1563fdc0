"""Tells an instrument that is made to wait, and so loses samples, from a program that can wait for ever."""

from qmon.acquisition.pace import StreamPace
from qmon.model.trace import NEVER

_SENDERS_BUFFER_BYTES = 1 << 20  # what a pipe holds while qmon does not read
_SAME_PACE = 0.1
_LEAST_MEASURED_NS = 250_000_000
_EPISODE_GAP_NS = 2_000_000_000


class Holds:
    """A sender that kept to the declared rate until it was first held is taken to follow an instrument's clock."""

    def __init__(self, rate: float, record_bytes: int) -> None:
        self._period_ns = 1e9 / rate
        self._bearable_ns = _SENDERS_BUFFER_BYTES / record_bytes * self._period_ns
        self._pace = StreamPace(None)
        self._has_clock: bool | None = None
        self._held_ns = 0  # in this episode
        self._released_ns = -NEVER

    def see(self, records: int, time_ns: int) -> None:
        """Notes that `records` have arrived in all."""
        if self._has_clock is None:
            self._pace.see(records, time_ns, None)

    def begins_loss(self, start_ns: int, end_ns: int) -> bool:
        """Notes a hold. True once in each episode, when an instrument has waited for longer than the pipe lasts."""
        if self._has_clock is None:
            is_measured = self._pace.measured_ns >= _LEAST_MEASURED_NS
            self._has_clock = is_measured and abs(self._pace.period_ns / self._period_ns - 1) <= _SAME_PACE
        if start_ns - self._released_ns > _EPISODE_GAP_NS:
            self._held_ns = 0
        self._released_ns = end_ns
        before_ns = self._held_ns
        self._held_ns += end_ns - start_ns
        return self._has_clock and before_ns <= self._bearable_ns < self._held_ns
