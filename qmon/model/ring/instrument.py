"""The ring rule: how an instrument that cannot wait puts its records into the ring."""

from abc import ABC, abstractmethod

from qmon.model.ring.buffers import Fill, Ring
from qmon.model.ring.schedule import NEVER, Schedule
from qmon.model.trace import NONE, Outcome

_CATCH_UP_NS = 500_000_000
_LAG_GROWTH_NS = 50_000_000


class Changeover:
    """While qmon itself disturbs the pipeline to change a setting, records wait for a buffer instead of overrunning.

    The excuse lasts only while the backlog shrinks, so it cannot hide an overload.
    """

    def __init__(self) -> None:
        self._until_ns = 0
        self._max_lag_ns = NEVER

    def open(self) -> None:
        self._until_ns = self._max_lag_ns = NEVER

    def close(self, now_ns: int, lag_ns: int, period_ns: float) -> None:
        self._until_ns = now_ns + _CATCH_UP_NS + 20 * lag_ns
        self._max_lag_ns = lag_ns + _LAG_GROWTH_NS + round(period_ns)

    def excuses(self, now_ns: int, lag_ns: int = 0) -> bool:
        if lag_ns > self._max_lag_ns:
            self._until_ns = 0
        return now_ns < self._until_ns


class Instrument(ABC):
    """Call `advance` before each `Ring.take`: a buffer then counts as free only for records that begin afterwards."""

    def __init__(self, ring: Ring, batch: int, policy: str) -> None:
        self.ring, self.batch, self.policy = ring, batch, policy
        self.changeover = Changeover()
        self.overran = False  # under `stop`
        self.error: Exception | None = None  # what ended the source early
        self.held_ns = 0
        self.holds: list[tuple[int, int]] = []  # when the source was held, for the caller to collect

    @abstractmethod
    def advance(self, now_ns: int) -> None:
        """Judge every record that has begun by now."""

    @abstractmethod
    def next_event_ns(self, now_ns: int) -> int:
        """When `advance` will next have something for the host to do."""

    @abstractmethod
    def lag_ns(self, now_ns: int) -> int:
        """How long the next record has been waiting for a buffer."""

    @abstractmethod
    def stop(self, now_ns: int) -> None:
        """Produce nothing that is not complete by now."""

    @abstractmethod
    def pause(self, now_ns: int) -> None:
        """Put nothing new into the ring, so that it can drain. The instrument's clock goes on."""

    @abstractmethod
    def resume(self, batch: int) -> None: ...

    @abstractmethod
    def set_rate(self, rate: float, now_ns: int) -> None: ...

    @property
    @abstractmethod
    def quiet(self) -> bool:
        """Whether a pause has taken full effect."""

    @abstractmethod
    def exhausted(self, now_ns: int) -> bool:
        """Whether the last record has been produced."""

    def intake_share(self) -> float | None:
        """How full a live source's intake is."""
        return None

    def silent_ns(self, now_ns: int) -> int:
        """How long a live source has sent nothing."""
        return 0

    def close(self) -> None:  # noqa: B027
        """Records that never reached the ring are counted as aborted."""


class PacedInstrument(Instrument):
    """Writes on a schedule, as a digitiser does."""

    def __init__(
        self, ring: Ring, batch: int, policy: str, schedule: Schedule, records: int = NEVER, end_ns: int = NEVER
    ) -> None:
        super().__init__(ring, batch, policy)
        self._schedule, self._records, self._end_ns = schedule, records, end_ns
        self._next = 0
        self._held = self._paused = False
        self._reschedule()

    def _reschedule(self) -> None:
        self._begin_ns = self._schedule.begin_ns(self._next)
        self._limit = self._records
        if self._end_ns != NEVER:
            self._limit = min(self._records, self._schedule.completed_by(self._end_ns))

    def advance(self, now_ns: int) -> None:
        ring = self.ring
        if not self._schedule.period_ns and ring.writing is None:
            # At full speed a record begins, and is complete, as soon as there is a buffer for it.
            self._begin_ns = now_ns
            if now_ns >= self._end_ns:
                self._limit = self._next
            while ring.occupied < ring.buffers and ring.has_room and self._next < self._limit and not self._paused:
                ring.begin(fill := Fill(self._next, min(self.batch, self._limit - self._next), now_ns, now_ns), now_ns)
                ring.complete(fill)
                self._next += fill.count
            return
        while True:
            if (writing := ring.writing) is not None:
                if writing.complete_ns > now_ns:
                    return
                ring.complete(writing)
            if self._begin_ns > now_ns or self._next >= self._limit or self._paused:
                return
            if ring.has_room:
                if self._held:
                    self._let_go(now_ns)
                    continue
            elif self.policy == "wait":
                self._held = True
                return
            elif self.changeover.excuses(now_ns, now_ns - self._begin_ns):
                return
            elif self._overrun(now_ns):
                continue
            self._begin()

    def _let_go(self, now_ns: int) -> None:
        self._held = False
        self.held_ns += now_ns - self._begin_ns
        self.holds.append((self._begin_ns, now_ns))
        self._schedule.slip(now_ns - self._begin_ns)
        self._reschedule()

    def _overrun(self, now_ns: int) -> bool:
        """Lose the records that are due, all at once however many they are. False leaves the next one to overwrite."""
        due = -((self._next - min(self._schedule.begun_by(now_ns), self._limit)) // self.batch)
        outcome = Outcome.DROPPED
        if self.policy == "overwrite":
            # Whole laps that later records have overwritten in their turn.
            due = max(0, (due - 1) // self.ring.buffers - 1) * self.ring.buffers
            outcome = Outcome.OVERWRITTEN
        elif self.policy == "stop":
            due = 1
        if count := min(due * self.batch, self._limit - self._next):
            self.ring.lose(
                self._next, count, self._begin_ns, self._schedule.complete_ns(self._next + count - 1, 1), outcome
            )
            self._next += count
            if self.policy == "stop":
                self.overran, self._records = True, self._next
            self._reschedule()
        return count > 0

    def _begin(self) -> None:
        schedule, record = self._schedule, self._next
        count = min(self.batch, self._limit - record)
        fill = Fill(record, count, self._begin_ns, schedule.complete_ns(record, count))
        self._set_deadline(fill)
        self.ring.begin(fill, self._begin_ns)
        self._next += count
        self._begin_ns = schedule.begin_ns(self._next)

    def _set_deadline(self, fill: Fill) -> None:
        fill.deadline_ns = NONE
        if self._schedule.period_ns:
            fill.deadline_ns = self._schedule.begin_ns(fill.record + self.ring.buffers * self.batch) - fill.complete_ns

    def _cut_short(self, now_ns: int, limit: int) -> None:
        """End the fill being written at that record. Those after it have not been produced."""
        if (fill := self.ring.writing) is not None:
            self._next = min(self._next, max(fill.record, limit))
            if self._next == fill.record:
                self.ring.withdraw(fill)
            else:
                fill.count = self._next - fill.record
                fill.complete_ns = max(
                    min(fill.complete_ns, now_ns), self._schedule.complete_ns(fill.record, fill.count)
                )
                self._set_deadline(fill)
        self._reschedule()

    def next_event_ns(self, now_ns: int) -> int:
        if self.ring.writing is not None:
            return self.ring.writing.complete_ns
        return self._begin_ns if self._begin_ns > now_ns else NEVER

    def lag_ns(self, now_ns: int) -> int:
        return max(0, now_ns - self._begin_ns) if self._next < self._limit else 0

    def stop(self, now_ns: int) -> None:
        self.advance(now_ns)
        self._end_ns = min(self._end_ns, now_ns)
        if self._held or not self._schedule.period_ns:
            self._records = self._next
        self._cut_short(now_ns, self._schedule.completed_by(now_ns))

    def pause(self, now_ns: int) -> None:
        self.advance(now_ns)
        self._cut_short(now_ns, self._schedule.completed_by(now_ns))
        self._paused = True

    def resume(self, batch: int) -> None:
        self.batch, self._paused = batch, False

    def set_rate(self, rate: float, now_ns: int) -> None:
        self.advance(now_ns)
        self._schedule.set_rate(rate, now_ns, self._next, self._held)
        self._held = False
        self._reschedule()
        if (fill := self.ring.writing) is not None:
            fill.complete_ns = now_ns
            self._cut_short(now_ns, self._limit)

    @property
    def quiet(self) -> bool:
        return self.ring.writing is None

    def exhausted(self, now_ns: int) -> bool:
        if self._next < self._limit or self.ring.writing is not None:
            return False
        return self._next >= self._records or now_ns >= self._end_ns
