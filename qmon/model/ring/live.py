"""The ring rule for a source that sets its own pace, and the bounded intake that absorbs its bursts."""

from collections import deque
from dataclasses import dataclass

from qmon.model.ring.buffers import Fill, Ring
from qmon.model.ring.instrument import Instrument
from qmon.model.ring.schedule import NEVER
from qmon.model.samples import Bytes
from qmon.model.trace import NONE, Outcome

GRACE_NS = 250_000_000
_LONGEST_BURST_NS = 2_000_000_000


class Pool:
    """Blocks of one size. The reading thread takes them from the left, and the scheduler returns them on the right."""

    def __init__(self, blocks: list[Bytes], batch: int, spare: int) -> None:
        self.blocks, self.batch = blocks, batch
        self.spare = spare  # blocks beyond the ring's
        self.free = deque(blocks)


@dataclass(slots=True, eq=False)
class Arrival:
    """Records that came in together. Those with no data were lost before they reached a block."""

    record: int
    pool: Pool
    data: Bytes | None
    begin_ns: int = NONE
    complete_ns: int = NONE
    count: int = 0
    holed: tuple[int, ...] = ()
    lost_as: Outcome = Outcome.DROPPED
    planned: bool = False  # lost while qmon had the card stopped for a change, which is no overrun


class Intake:
    """All that the reading thread and the scheduler share. Each field has one writer."""

    def __init__(self, pool: Pool) -> None:
        # Written by the reading thread.
        self.arrivals: deque[Arrival] = deque()
        self.filling: Arrival | None = None
        self.pool = pool
        self.heard_ns = 0
        self.finished = False
        # Written by the scheduler.
        self.wanted_pool = pool
        self.stopping = False


class LiveInstrument(Instrument):
    """A burst is spread out at the stream's period, and a record overruns only when it is late by that schedule."""

    def __init__(self, ring: Ring, policy: str, intake: Intake, rate: float | None, end_ns: int = NEVER) -> None:
        super().__init__(ring, intake.pool.batch, policy)
        self._intake, self._pool, self._end_ns = intake, intake.pool, end_ns
        self._declared = rate is not None
        self._period_ns = 1e9 / rate if rate else 0.0
        self._first: Arrival | None = None
        self._due_ns = -NEVER
        self._paused = False

    def advance(self, now_ns: int) -> None:
        if now_ns >= self._end_ns:
            self._intake.stopping = True
        ring, arrivals = self.ring, self._intake.arrivals
        # Read before the arrivals: whatever came before this one is then among them already.
        filling = self._intake.filling
        while arrivals and not self.overran and self._admit(arrivals[0], now_ns):
            arrivals.popleft()
            filling = None
        if filling is None or filling.data is None or filling.begin_ns == NONE or filling.complete_ns != NONE:
            return
        if ring.writing is None and ring.has_room and not (arrivals or self._paused or self._intake.stopping):
            ring.begin(Fill(filling.record, self.batch, filling.begin_ns, NEVER, data=filling.data), now_ns)

    def _due(self, arrival: Arrival) -> int:
        spread_ns = self._due_ns + round(arrival.count * self._period_ns)
        return min(max(arrival.complete_ns, spread_ns), arrival.complete_ns + _LONGEST_BURST_NS)

    def _admit(self, arrival: Arrival, now_ns: int) -> bool:
        """Put an arrival into the ring or lose it. False leaves it waiting."""
        ring, due_ns = self.ring, self._due(arrival)
        if arrival.pool is not self._pool or (self._paused and self._intake.wanted_pool is self._pool):
            return False
        fill = ring.writing
        if fill is not None and not arrival.count:
            ring.withdraw(fill)
        if fill is None and arrival.data is not None and not ring.has_room and arrival.count:
            if self.policy == "wait" or self.changeover.excuses(now_ns, max(0, now_ns - due_ns)):
                return False
            if now_ns < due_ns + GRACE_NS and self._pool.free:
                return False
            if self.policy != "overwrite":
                self._pool.free.append(arrival.data)
                arrival.data = None
        if not arrival.count:
            return True
        self._keep_time(arrival, due_ns)
        if arrival.data is None:
            ring.lose(
                arrival.record, arrival.count, arrival.begin_ns, arrival.complete_ns, arrival.lost_as, arrival.planned
            )
            if self.policy == "stop" and not arrival.planned:
                self.overran = self._intake.stopping = True
                self._withdraw()
            return True
        if fill is None:
            ring.begin(fill := Fill(arrival.record, 0, arrival.begin_ns, NEVER, data=arrival.data), now_ns)
        fill.record = arrival.record  # a card can report a loss after the fill has begun
        fill.count, fill.complete_ns, fill.holed = arrival.count, arrival.complete_ns, arrival.holed
        ring_ns = round((ring.buffers - 1) * self.batch * self._period_ns)
        if self._pool.spare:
            fill.deadline_ns = due_ns - arrival.complete_ns + ring_ns + GRACE_NS
        elif self._period_ns:
            fill.deadline_ns = ring_ns
        ring.complete(fill)
        return True

    def _keep_time(self, arrival: Arrival, due_ns: int) -> None:
        self._due_ns = due_ns
        if self._first is None:
            self._first = arrival
        elif not self._declared:
            records = arrival.record + arrival.count - self._first.record - self._first.count
            self._period_ns = (arrival.complete_ns - self._first.complete_ns) / records

    def next_event_ns(self, now_ns: int) -> int:
        return NEVER

    def lag_ns(self, now_ns: int) -> int:
        arrivals = self._intake.arrivals
        return max(0, now_ns - self._due(arrivals[0])) if arrivals else 0

    def _withdraw(self) -> None:
        if self.ring.writing is not None:
            self.ring.withdraw(self.ring.writing)

    def stop(self, now_ns: int) -> None:
        self._intake.stopping = True

    def pause(self, now_ns: int) -> None:
        self._paused = True
        self._withdraw()

    def resume(self, batch: int) -> None:
        self.batch, self._pool, self._paused = batch, self._intake.wanted_pool, False

    def set_rate(self, rate: float, now_ns: int) -> None:
        """The sender sets it."""

    @property
    def quiet(self) -> bool:
        intake = self._intake
        if intake.wanted_pool is self._pool or self.overran:
            return True
        switched = intake.finished or intake.pool is intake.wanted_pool
        return switched and not (intake.arrivals and intake.arrivals[0].pool is self._pool)

    def exhausted(self, now_ns: int) -> bool:
        if not self._intake.finished or (self._intake.arrivals and not self.overran):
            return False
        self._withdraw()
        while self._intake.arrivals:  # they came in after the overrun that ended the run
            arrival = self._intake.arrivals.popleft()
            if arrival.count:
                self.ring.lose(arrival.record, arrival.count, arrival.begin_ns, arrival.complete_ns, Outcome.DROPPED)
        return True

    def intake_share(self) -> float | None:
        return min(1.0, len(self._intake.arrivals) / self._pool.spare) if self._pool.spare else None

    def silent_ns(self, now_ns: int) -> int:
        return max(0, now_ns - self._intake.heard_ns)

    def close(self) -> None:
        stranded = sum(arrival.count for arrival in tuple(self._intake.arrivals))
        self.ring.ledger.produced += stranded
        self.ring.ledger.aborted += stranded
