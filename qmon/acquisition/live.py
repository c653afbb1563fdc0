"""The ring rule for a source that sets its own pace, and the bounded intake that absorbs its bursts."""

from collections import deque
from dataclasses import dataclass

from qmon.acquisition.arena import Arena
from qmon.acquisition.buffers import Block, Ring
from qmon.acquisition.instrument import Instrument
from qmon.acquisition.pace import INTAKE_NS, StreamPace
from qmon.model.stamps import Stamps
from qmon.model.trace import NEVER, NONE, Outcome, Times

_PAUSE_NS = 100_000_000  # an incomplete batch is sent once it is this much overdue
_DRAIN_NS = 3_000_000_000  # the timeout for draining the intake at the end of a run


@dataclass(slots=True, eq=False)
class Arrival:
    """Consecutive records that came in together, and lie in one piece of an arena.

    Records with no position were lost before the arena. An arrival with no records withdraws `Intake.filling`.
    """

    record: int
    arena: Arena
    position: int | None
    begin_ns: int = NONE
    complete_ns: int = NONE
    count: int = 0
    holed: tuple[int, ...] = ()
    times_ns: Times | None = None  # when each record was complete, where the source says
    lost_as: Outcome = Outcome.DROPPED
    planned: bool = False  # lost while qmon had the card stopped for a change, which is no overrun
    stamps: tuple[Stamps, ...] = ()
    padded_bytes: int = 0  # only in an arrival of one record


class Intake:
    """The state that the receiver and the scheduler share. Each field has one writer."""

    def __init__(self, arena: Arena, is_own: bool) -> None:
        # qmon's own intake drops what has waited too long. A card or a shared ring does its own dropping.
        self.is_own = is_own
        # Written by the receiver.
        self.arrivals: deque[Arrival] = deque()
        self.filling: Arrival | None = None  # the record that is coming in; cleared before it joins the arrivals
        self.arena = arena
        self.heard_ns = 0
        self.finished = False
        # Written by the scheduler.
        self.wanted_arena = arena
        self.stopping = False

    def poll(self, now_ns: int) -> None:
        """For a source with no thread of its own: add what has arrived."""


class LiveInstrument(Instrument):
    """Cuts what has arrived into blocks. A record overruns only when it is late by the stream's own pace."""

    def __init__(
        self, ring: Ring, batch: int, policy: str, intake: Intake, rate: float | None, end_ns: int = NEVER
    ) -> None:
        super().__init__(ring, batch, policy)
        self.pace = StreamPace(rate)
        self._intake = intake
        self._arena = intake.arena
        self._end_ns = end_ns
        self._listened_until_ns = NEVER  # when qmon stopped receiving; later silence is not the sender's
        self._paused = False
        self._backlogged = False  # the first arrival has had to wait for a buffer
        self._rest_of_batch = 0  # records still to drop, since a batch is dropped as one

    def advance(self, now_ns: int) -> None:
        intake = self._intake
        ring = self.ring
        arrivals = intake.arrivals
        if now_ns >= self._end_ns:
            intake.stopping = True
        if intake.stopping or intake.finished:
            self._listened_until_ns = min(self._listened_until_ns, now_ns)
        intake.poll(now_ns)
        # Read this before `arrivals`, so that every earlier record is already listed there.
        filling = intake.filling
        while arrivals and not self._gives_up(now_ns) and self._admit(arrivals[0], now_ns):
            filling = None
            if not arrivals[0].count:
                arrivals.popleft()
        self._backlogged = bool(arrivals)
        if (block := ring.writing) is not None:
            if self._is_cut_short(block, now_ns):
                self._end_block()
        elif filling is not None and ring.room and not ring.chain_records:
            ending = self._paused or intake.stopping
            if filling.position is not None and filling.arena is self._arena and not (arrivals or ending):
                self._begin(filling, filling.position)

    def _gives_up(self, now_ns: int) -> bool:
        return self.overran or (self._intake.is_own and now_ns >= self._end_ns + _DRAIN_NS)

    def _is_cut_short(self, block: Block, now_ns: int) -> bool:
        """Whether to send an incomplete batch, because no more records can arrive or the sender has paused."""
        intake = self._intake
        no_more = intake.finished or intake.arena is not self._arena  # read before the arrivals
        if self._gives_up(now_ns) or (intake.arrivals and intake.arrivals[0].arena is not self._arena):
            return True
        due_ns = max(block.begin_ns + self.batch * self.pace.period_ns, intake.heard_ns)
        is_overdue = block.count > 0 and self.ring.occupied == 1 and now_ns > due_ns + _PAUSE_NS
        return not intake.arrivals and (no_more or is_overdue)

    def _admit(self, arrival: Arrival, now_ns: int) -> bool:
        """Put the first records of an arrival into the ring, or lose them. False leaves them waiting."""
        ring = self.ring
        if arrival.arena is not self._arena or (self._paused and self._intake.wanted_arena is self._arena):
            return False
        if not arrival.count:
            self._end_block()
            return True
        if arrival.record + arrival.count > self.pace.seen:
            backlog = None if self._backlogged else ring.ledger.in_flight + (ring.writing.count if ring.writing else 0)
            self.pace.see(arrival.record + arrival.count, arrival.complete_ns, backlog)
        if (position := arrival.position) is None:
            if ring.writing is not None and ring.writing.count:
                self._complete(ring.writing)
            self._lose(arrival, arrival.count)
        elif self._rest_of_batch:
            self._lose(arrival, min(arrival.count, self._rest_of_batch))
        elif ring.writing is None and not ring.room:
            return self._overrun(arrival, now_ns)
        elif ring.chain_records:
            self._append(arrival, position)
        else:
            self._fill(ring.writing or self._begin(arrival, position), arrival)
        return True

    def _overrun(self, arrival: Arrival, now_ns: int) -> bool:
        if self.policy == "wait" or not self._intake.is_own:
            return False
        lag_ns = self.lag_ns(now_ns)
        if lag_ns < (excused_ns := self.changeover.excused_ns(now_ns, lag_ns)):
            return False
        late = min(arrival.count, self.pace.late_records(arrival.complete_ns, now_ns - excused_ns))
        if self.policy == "overwrite":
            if not late and (self.intake_share() or 0) < 0.5:  # a full intake could only drop
                return False
            self.ring.overwrite_oldest(now_ns)
        elif late:
            self._rest_of_batch = self.batch if self.policy == "stop" else late + -late % self.batch
        return bool(self.ring.room or late)

    def _begin(self, arrival: Arrival, position: int) -> Block:
        data = self._arena.view(position, self.batch)
        block = Block(arrival.record, 0, arrival.begin_ns, NEVER, NONE, position, data)
        self.ring.begin(block)
        return block

    def _fill(self, block: Block, arrival: Arrival) -> None:
        if not block.count:
            block.record = arrival.record  # a card can report a loss after the block has begun
        room = min(self.batch, self._arena.left_in_piece(block.position)) - block.count
        follows = block.record + block.count == arrival.record
        if follows:
            count = min(room, arrival.count)
            block.count += count
            block.complete_ns = self._consume(arrival, count, block)
        if not follows or count == room:
            self._complete(block)

    def _complete(self, block: Block) -> None:
        block.deadline_ns = self._deadline_ns(block, self.ring.buffers * self.batch - block.count)
        self.ring.complete(block)

    def _append(self, arrival: Arrival, position: int) -> None:
        joins = position % self._arena.piece_records != 0
        block = self.ring.append(arrival.record, arrival.count, arrival.begin_ns, joins)
        if block.position == NONE:
            block.position = position
        block.complete_ns = self._consume(arrival, block.record + block.count - arrival.record, block)
        self.ring.finish_append(block, block.complete_ns, self._deadline_ns(block, self.ring.buffers - block.count))

    def _deadline_ns(self, block: Block, ring_records: int) -> int:
        """`ring_records` can follow the block before the ring is full. Then the intake holds what it can."""
        pace = self.pace
        intake_ns = self._spare_records * pace.period_ns
        if self._intake.is_own:
            patience_ns = pace.due_ns - block.complete_ns + INTAKE_NS
            intake_ns = min(intake_ns, patience_ns) if pace.period_ns else patience_ns
        elif not pace.period_ns:
            return NONE
        return round(ring_records * pace.period_ns + intake_ns)

    def _consume(self, arrival: Arrival, count: int, block: Block | None) -> int:
        """Take that many records off the front of an arrival. Returns when the last of them was complete."""
        complete_ns = arrival.complete_ns
        times_ns: Times | int = complete_ns
        if arrival.times_ns is not None:
            times_ns = arrival.times_ns[:count]
            complete_ns = arrival.times_ns.item(count - 1)
            arrival.times_ns = arrival.times_ns[count:]
        if block is not None:
            if block.arrived is None:
                block.arrived = []
            block.arrived.append((count, times_ns))
        self.pace.pass_on(count, arrival.complete_ns)
        arrival.record += count
        arrival.count -= count
        arrival.begin_ns = complete_ns
        if arrival.position is not None:
            arrival.position += count
        if block is not None:
            block.stamps += arrival.stamps
            block.padded_bytes = arrival.padded_bytes
        if arrival.holed and block is not None:
            block.holed += tuple(one for one in arrival.holed if arrival.record - count <= one < arrival.record)
        return complete_ns

    def _lose(self, arrival: Arrival, count: int) -> None:
        if arrival.position is not None:
            arrival.arena.release(arrival.position, count)
        self._rest_of_batch = max(0, self._rest_of_batch - count)
        record = arrival.record
        begin_ns = arrival.begin_ns
        end_ns = self._consume(arrival, count, None)
        self.ring.lose(record, count, begin_ns, end_ns, arrival.lost_as, arrival.planned)
        if self.policy == "stop" and not arrival.planned:
            self.overran = self._intake.stopping = True
            self._end_block()

    def _end_block(self) -> None:
        if (block := self.ring.writing) is not None:
            if block.count:
                self._complete(block)
            else:
                self.ring.withdraw(block)

    @property
    def _spare_records(self) -> int:
        return max(0, self._arena.capacity - self.ring.buffers * self.batch)

    def _waiting_records(self) -> int:
        return sum(arrival.count for arrival in tuple(self._intake.arrivals))

    def next_event_ns(self, now_ns: int) -> int:
        return NEVER

    def lag_ns(self, now_ns: int) -> int:
        arrivals = self._intake.arrivals
        return max(0, now_ns - self.pace.next_due_ns(arrivals[0].complete_ns)) if arrivals else 0

    def stop(self, now_ns: int) -> None:
        self._end_ns = min(self._end_ns, now_ns)
        self._intake.stopping = True

    def pause(self, now_ns: int) -> None:
        self._paused = True
        self._end_block()

    def resume(self, batch: int) -> None:
        self.batch = batch
        self._arena = self._intake.wanted_arena
        self._paused = False

    def set_rate(self, rate: float, now_ns: int) -> None:
        """Does nothing: the sender sets the rate."""

    def is_quiet(self, now_ns: int) -> bool:
        intake = self._intake
        if intake.wanted_arena is self._arena or self._gives_up(now_ns):
            return True
        switched = intake.finished or intake.arena is intake.wanted_arena
        return switched and not (intake.arrivals and intake.arrivals[0].arena is self._arena)

    def exhausted(self, now_ns: int) -> bool:
        intake = self._intake
        if not intake.finished or (intake.arrivals and not self._gives_up(now_ns)):
            return False
        self._end_block()
        while self.overran and intake.arrivals:  # they came in after the overrun that ended the run
            arrival = intake.arrivals.popleft()
            if arrival.count:
                self.ring.lose(arrival.record, arrival.count, arrival.begin_ns, arrival.complete_ns, Outcome.DROPPED)
        return not self.ring.waiting

    def intake_share(self) -> float | None:
        if not (spare := self._spare_records):
            return None
        if not (arrivals := self._intake.arrivals):
            return 0.0
        return min(1.0, (arrivals[-1].record + arrivals[-1].count - arrivals[0].record) / spare)

    def silent_ns(self, now_ns: int) -> int:
        return max(0, min(now_ns, self._listened_until_ns) - self._intake.heard_ns)

    def close(self) -> None:
        stranded = self._waiting_records() + (self.ring.writing.count if self.ring.writing else 0)
        self.ring.ledger.produced += stranded
        self.ring.ledger.aborted += stranded
