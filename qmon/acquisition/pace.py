"""Estimates a live stream's period, and the times at which its records would have arrived without bursts."""

from qmon.model.trace import NEVER

INTAKE_NS = 250_000_000  # how long a stream's record may wait for a buffer
_LONGEST_BURST_NS = 2_000_000_000
_WINDOW_NS = 4_000_000_000  # the mean period is taken over one to two such windows


class StreamPace:
    """The period comes from the declared rate, or else from the mean of the last few seconds."""

    def __init__(self, rate: float | None) -> None:
        self.period_ns = 1e9 / rate if rate else 0.0  # of a record; 0 until it is known
        self.measured_ns = 0  # the time over which it was measured
        self.seen = 0  # records that have arrived
        self.due_ns = -NEVER  # of the last record that was passed on
        self._declared = rate is not None
        self._marks: list[tuple[int, int]] = []  # a time and the records seen by then, the older first
        self._last_ns = 0

    def see(self, records: int, time_ns: int, backlog: int | None) -> None:
        """Notes that `records` have arrived in all. `backlog` is how many earlier ones were unfinished, if known."""
        if backlog is not None:  # a burst earns extra time only while its records are still waiting
            self.due_ns = min(self.due_ns, time_ns + round((backlog - 1) * self.period_ns))
        if not self._declared:
            self._measure(records, time_ns)
        self.seen = records
        self._last_ns = time_ns

    def restart(self) -> None:
        """Called when the sender restarts, so that the pause does not count towards its period."""
        self._marks.clear()

    def _measure(self, records: int, time_ns: int) -> None:
        marks = self._marks
        pause_ns = time_ns - self._last_ns - round((records - self.seen) * self.period_ns)
        if self.measured_ns > _LONGEST_BURST_NS and pause_ns > _LONGEST_BURST_NS + 4 * self.period_ns:
            marks.clear()  # a silent sender has not become slower
        if self._last_ns < 0 <= time_ns:
            marks.clear()  # a backlog from before the run may be of any age
        if not marks or time_ns - marks[-1][0] > _WINDOW_NS:
            marks[:] = *marks[-1:], (time_ns, records)
        since_ns, before = marks[0]
        if records > before:
            self.measured_ns = time_ns - since_ns
            self.period_ns = self.measured_ns / (records - before)
        else:
            self.measured_ns = 0

    def next_due_ns(self, arrived_ns: int) -> int:
        return min(max(arrived_ns, self.due_ns + round(self.period_ns)), arrived_ns + _LONGEST_BURST_NS)

    def pass_on(self, count: int, arrived_ns: int) -> None:
        spread_ns = self.next_due_ns(arrived_ns) + round((count - 1) * self.period_ns)
        self.due_ns = min(spread_ns, arrived_ns + _LONGEST_BURST_NS)

    def late_records(self, arrived_ns: int, now_ns: int) -> int:
        """How many of the next records, which arrived together, began longer ago than the intake allows."""
        latest_due_ns = now_ns - INTAKE_NS + self.period_ns
        late_ns = latest_due_ns - self.next_due_ns(arrived_ns)
        if late_ns < 0:
            return 0
        if not self.period_ns or latest_due_ns >= arrived_ns + _LONGEST_BURST_NS:
            return NEVER
        return int(late_ns / self.period_ns) + 1
