"""The ring rule: how an instrument that cannot wait puts its records into the ring."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from qmon.acquisition.buffers import Block, Ring
from qmon.acquisition.schedule import Schedule
from qmon.model.trace import NEVER, NONE, Outcome

_CATCH_UP_NS = 500_000_000
_LAG_GROWTH_NS = 50_000_000


class Changeover:
    """While qmon itself disturbs the pipeline to change a setting, records wait for a buffer instead of overrunning.

    If the backlog grows afterwards, the growth counts as overruns at once, so this cannot hide an overload. The
    backlog that qmon caused then has only a short time left to clear.
    """

    def __init__(self) -> None:
        self._until_ns = 0
        self._max_lag_ns = NEVER
        self._grace_ns = 0

    def open(self) -> None:
        self._until_ns = self._max_lag_ns = NEVER

    def close(self, now_ns: int, lag_ns: int, period_ns: float) -> None:
        self._until_ns = now_ns + _CATCH_UP_NS + 20 * lag_ns
        self._max_lag_ns = lag_ns + _LAG_GROWTH_NS + round(period_ns)
        self._grace_ns = 3 * lag_ns

    def excused_ns(self, now_ns: int, lag_ns: int = 0) -> int:
        """How long a record may wait for a buffer without being an overrun. `lag_ns` is the longest wait now."""
        if lag_ns > self._max_lag_ns:
            self._until_ns = min(self._until_ns, now_ns + self._grace_ns)
        return self._max_lag_ns if now_ns < self._until_ns else 0


class Instrument(ABC):
    """Puts a source's records into the ring, or counts them as lost, by the ring rule.

    Call `advance` before each `Ring.take`: a buffer then counts as free only for records that begin afterwards.
    """

    def __init__(self, ring: Ring, batch: int, policy: str) -> None:
        self.ring = ring
        self.batch = batch
        self.policy = policy
        self.changeover = Changeover()
        self.overran = False  # an overrun has ended the run under the `stop` policy
        self.error: Exception | None = None  # what ended the source early
        self.held_ns = 0
        self.holds: list[tuple[int, int]] = []  # when the source was held, for the caller to collect

    @abstractmethod
    def advance(self, now_ns: int) -> None:
        """Puts every record that has begun by now into the ring, or counts it as lost."""

    @abstractmethod
    def next_event_ns(self, now_ns: int) -> int:
        """When `advance` will next have something for the host to do."""

    @abstractmethod
    def lag_ns(self, now_ns: int) -> int:
        """How long the next record has been waiting for a buffer."""

    @abstractmethod
    def stop(self, now_ns: int) -> None:
        """Ends the source. Records that are not complete by now are not produced."""

    @abstractmethod
    def pause(self, now_ns: int) -> None:
        """Put nothing new into the ring, so that it can drain. The instrument's clock goes on."""

    @abstractmethod
    def resume(self, batch: int) -> None: ...

    @abstractmethod
    def set_rate(self, rate: float, now_ns: int) -> None: ...

    @abstractmethod
    def is_quiet(self, now_ns: int) -> bool:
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
        self.next_record = 0
        self.piece_records = NEVER  # no block crosses a multiple of this, where its producer's memory wraps
        self.next_break: Callable[[int], int] | None = None  # the first record after this one that must begin a block
        self._schedule = schedule
        self._records = records
        self._end_ns = end_ns
        self._rate_changed_ns = 0
        self._held = self._paused = False
        self._length_ns: int | None = None  # of the run, while it waits to play
        self._reschedule()

    def _reschedule(self) -> None:
        self._begin_ns = self._schedule.begin_ns(self.next_record)
        self._limit = self._records
        if self._end_ns != NEVER:
            self._limit = min(self._records, self._schedule.completed_by(self._end_ns))
        if self._length_ns is not None:
            self._limit = 0

    def wait_to_play(self) -> None:
        """No record begins, and the time limit does not run, until `play`."""
        self._length_ns = self._end_ns
        self._end_ns = NEVER
        self._reschedule()

    def play(self, start_ns: int) -> None:
        if self._length_ns is not None:
            self._schedule.slip(start_ns - self._schedule.begin_ns(0))
            self._end_ns = min(self._end_ns, start_ns + self._length_ns)
            self._length_ns = None
            self._reschedule()

    def first_after(self, time_ns: int) -> int:
        """The first record that has not begun by then. Under `wait`, none begins until it has a buffer."""
        if self._schedule.period_ns and not self._held and self._length_ns is None:
            return max(self.next_record, self._schedule.begun_by(time_ns))
        return self.next_record

    def advance(self, now_ns: int) -> None:
        ring = self.ring
        if not self._schedule.period_ns and ring.writing is None:
            self._fill_at_once(now_ns)
            return
        while True:
            if (writing := ring.writing) is not None:
                if writing.complete_ns > now_ns:
                    return
                ring.complete(writing)
            if self._begin_ns > now_ns or self.next_record >= self._limit or self._paused:
                return
            if ring.room:
                if self._held:
                    self._end_hold(now_ns)
                elif not ring.chain_records:
                    self._begin()
                elif not self._append(now_ns):
                    return
            elif self.policy == "wait":
                self._held = True
                return
            elif (late_ns := now_ns - self.changeover.excused_ns(now_ns, now_ns - self._begin_ns)) < self._begin_ns:
                return
            elif not self._overrun(late_ns):
                ring.overwrite_oldest(self._begin_ns)

    def _fill_at_once(self, now_ns: int) -> None:
        """At full speed a record begins, and is complete, as soon as there is a buffer for it."""
        ring = self.ring
        self._begin_ns = now_ns
        if now_ns >= self._end_ns:
            self._limit = self.next_record
        while ring.room and self.next_record < self._limit and not self._paused:
            if ring.chain_records:
                block = ring.append(self.next_record, self._most(NEVER), now_ns, self._joins())
                ring.finish_append(block, now_ns, NONE)
                if block.arrived:  # it began under a finite rate
                    block.arrived.append((block.record + block.count - self.next_record, now_ns))
            else:
                count = 1 if self.batch == 1 else self._most(self.batch)
                block = Block(self.next_record, count, now_ns, now_ns)
                ring.begin(block)
                ring.complete(block)
            self.next_record = block.record + block.count

    def _joins(self) -> bool:
        """Whether the next record may be in one block with the one before it."""
        record = self.next_record
        return record % self.piece_records != 0 and not (self.next_break and self.next_break(record - 1) == record)

    def _most(self, count: int) -> int:
        if self.next_break:
            count = min(count, self.next_break(self.next_record) - self.next_record)
        return min(count, self._limit - self.next_record, self.piece_records - self.next_record % self.piece_records)

    def _append(self, now_ns: int) -> bool:
        """A record that is still being written keeps its free buffer, since only the instrument takes buffers.

        Returns whether more records may be due.
        """
        ring = self.ring
        schedule = self._schedule
        record = self.next_record
        due = schedule.completed_by(now_ns) - record
        if due < 1:
            return False
        block = ring.append(record, self._most(due), self._begin_ns, self._joins())
        end = self.next_record = block.record + block.count
        self._begin_ns = schedule.begin_ns(end)
        complete_ns = self._begin_ns if schedule.is_plain else schedule.complete_ns(end - 1, 1)
        ring.finish_append(block, complete_ns, schedule.begin_ns(block.record + ring.buffers) - complete_ns)
        if block.arrived or block.begin_ns < self._rate_changed_ns:
            self._list_times(block, record)
        return end - record < due or not ring.room or not schedule.is_plain

    def _end_hold(self, now_ns: int) -> None:
        self._held = False
        self.held_ns += now_ns - self._begin_ns
        self.holds.append((self._begin_ns, now_ns))
        self._schedule.slip(now_ns - self._begin_ns)
        self._reschedule()

    def _overrun(self, now_ns: int) -> bool:
        """Counts all due records as lost in one step. Returns False if the next one must overwrite a buffer."""
        due = -((self.next_record - min(self._schedule.begun_by(now_ns), self._limit)) // self.batch)
        outcome = Outcome.DROPPED
        if self.policy == "overwrite":
            # Whole laps of the ring that later records have already overwritten.
            due = max(0, (due - 1) // self.ring.buffers - 1) * self.ring.buffers
            outcome = Outcome.OVERWRITTEN
        elif self.policy == "stop":
            due = 1
        if count := min(due * self.batch, self._limit - self.next_record):
            self.ring.lose(
                self.next_record,
                count,
                self._begin_ns,
                self._schedule.complete_ns(self.next_record + count - 1, 1),
                outcome,
            )
            self.next_record += count
            if self.policy == "stop":
                self.overran = True
                self._records = self.next_record
            self._reschedule()
        return count > 0

    def _begin(self) -> None:
        schedule = self._schedule
        record = self.next_record
        begin_ns = self._begin_ns
        count = self.batch if self.batch == 1 else self._most(self.batch)
        self.next_record = record + count
        self._begin_ns = schedule.begin_ns(record + count)
        complete_ns = self._begin_ns if schedule.is_plain else schedule.complete_ns(record, count)
        deadline_ns = schedule.begin_ns(record + self.ring.buffers * self.batch) - complete_ns
        block = Block(record, count, begin_ns, complete_ns, deadline_ns)
        self.ring.begin(block)
        if begin_ns < self._rate_changed_ns:
            self._list_times(block, record)

    def _list_times(self, block: Block, first: int) -> None:
        """For a block whose records are not evenly spaced. Those before `first` keep the times that they had."""
        added = block.record + block.count - first
        times_ns = self._schedule.times_ns(first, added)
        block.arrived = [*(block.arrived or ()), (added, times_ns)]

    def _set_deadline(self, block: Block) -> None:
        block.deadline_ns = NONE
        if self._schedule.period_ns:
            block.deadline_ns = (
                self._schedule.begin_ns(block.record + self.ring.buffers * self.batch) - block.complete_ns
            )

    def _cut_short(self, now_ns: int, limit: int) -> None:
        """Ends the block being written before record `limit`. Later records do not count as produced."""
        if (block := self.ring.writing) is not None:
            self.next_record = min(self.next_record, max(block.record, limit))
            if self.next_record == block.record:
                self.ring.withdraw(block)
            else:
                block.count = self.next_record - block.record
                block.complete_ns = max(
                    min(block.complete_ns, now_ns), self._schedule.complete_ns(block.record, block.count)
                )
                self._set_deadline(block)
                block.arrived = None
                self._list_times(block, block.record)
        self._reschedule()

    def next_event_ns(self, now_ns: int) -> int:
        if self.ring.writing is not None:
            return self.ring.writing.complete_ns
        if self._is_writing_a_slot:
            return self._schedule.complete_ns(self.next_record, 1)
        return self._begin_ns if self._begin_ns > now_ns else NEVER

    @property
    def _is_writing_a_slot(self) -> bool:
        return bool(self.ring.chain_records and self.ring.room) and self.next_record < self._limit and not self._paused

    def lag_ns(self, now_ns: int) -> int:
        if self._is_writing_a_slot:
            return max(0, now_ns - self.next_event_ns(now_ns))
        return max(0, now_ns - self._begin_ns) if self.next_record < self._limit else 0

    def stop(self, now_ns: int) -> None:
        self.advance(now_ns)
        self._end_ns = min(self._end_ns, now_ns)
        if self._held or not self._schedule.period_ns:
            self._records = self.next_record
        self._cut_short(now_ns, self._schedule.completed_by(now_ns))

    def pause(self, now_ns: int) -> None:
        self.advance(now_ns)
        self._cut_short(now_ns, self._schedule.completed_by(now_ns))
        self._paused = True

    def resume(self, batch: int) -> None:
        self.batch = batch
        self._paused = False

    def set_rate(self, rate: float, now_ns: int) -> None:
        self.advance(now_ns)
        self._schedule.set_rate(rate, now_ns, self.next_record, self._held)
        self._held = False
        self._rate_changed_ns = now_ns
        if self.ring.waiting:  # later records may join the last block
            last = self.ring.waiting[-1]
            last.arrived = [(last.count, last.times_ns())]
        self._reschedule()
        if (block := self.ring.writing) is not None:
            block.complete_ns = now_ns
            self._cut_short(now_ns, self._limit)

    def is_quiet(self, now_ns: int) -> bool:
        return self.ring.writing is None

    def exhausted(self, now_ns: int) -> bool:
        if self.next_record < self._limit or self.ring.writing is not None:
            return False
        return self.next_record >= self._records or now_ns >= self._end_ns
