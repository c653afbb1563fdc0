"""Streams of bytes, received straight into the memory that is uploaded."""

import math
from dataclasses import replace

import numpy as np

from qmon.acquisition.buffers import Block
from qmon.acquisition.holding import Holds, MeasuredClock
from qmon.acquisition.live import Arrival, Intake
from qmon.acquisition.pace import INTAKE_NS
from qmon.engine.pipeline.build import Build
from qmon.engine.producers.freshness import Freshness
from qmon.engine.producers.live import ThreadedProducer
from qmon.engine.producers.producer import Terms
from qmon.engine.waiting import Doorbell
from qmon.model.errors import BadInput, QmonError
from qmon.model.messages import Setup, Totals
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.stamps import Stamps
from qmon.model.units import counted
from qmon.plugin import Overflow
from qmon.sources.interface.stream import LASTING_BYTES, Stream

_BURST_BYTES = 32 << 20  # the smallest intake
_BURST_BLOCKS = 16384
_SCRATCH_BYTES = 4 << 20
_MOST_HOLE_BYTES = 8 << 20
_HOLE_NS = 1_000_000_000  # the longest gap to fill with silence, which the intake absorbs as a burst
_HOLD_NS = 20_000_000
_CLOCK_SEARCH_NS = 60_000_000_000
_CLOCK_LOOK_NS = 1_000_000_000


class StreamProducer(ThreadedProducer):
    """The arena holds the ring and the intake. What arrives while it is full is read and dropped, or left waiting."""

    source: Stream

    def __init__(self, source: Stream, settings: Settings) -> None:
        super().__init__(source, settings)
        self._position = 0  # in the arena, of the record that is coming in
        self._partial = 0  # how many of its bytes have come
        self._begin_ns = 0  # when the first of those came
        self._kept = True  # whether they are in the arena
        self._pending: Bytes = np.empty(0, np.uint8)  # received, and not yet in its place
        self._padded_bytes = 0
        self._room_made = Doorbell()
        self._is_held = False
        waits_by_default = source.can_be_held and settings.on_overrun is None
        self._holds = Holds(self._declared_rate, self.record_bytes) if waits_by_default else None
        self._early_clock = MeasuredClock() if settings.on_overrun != "wait" else None  # until it is found
        self._clock_look_ns = 0
        self._freshness = Freshness()
        self._marked_ns: int | None = None  # the moment for which the source has been marked
        self._scratch = np.empty(_SCRATCH_BYTES, np.uint8)

    def terms(self, settings: Settings) -> Terms:
        if settings.on_overrun == "wait" and not self.source.can_be_held:
            raise BadInput(
                f"{self.source.info.name} cannot be told to wait. Set on-overrun to drop, overwrite or stop."
            )
        return Terms(self._declared_rate, settings.on_overrun or ("wait" if self.source.can_be_held else "drop"))

    def fit(self, setup: Setup, measured_rate: float | None) -> Setup:
        block_records = setup.block_records
        records = max(2 * block_records, min(_BURST_BLOCKS * block_records, _BURST_BYTES // self.record_bytes))
        if rate := setup.rate or measured_rate:
            room = setup.settings.memory_limit // self.record_bytes - setup.ring_records
            records = max(records, min(room, math.ceil(1.25 * rate * INTAKE_NS / 1e9)))
        input_bytes = (setup.ring_records + records) * self.record_bytes
        return replace(setup, intake_records=records, intake_ns=INTAKE_NS, input_bytes=input_bytes)

    def _open_intake(self, build: Build) -> Intake:
        self.source.record_bytes = self.record_bytes
        self._limit_holes(1e9 / build.setup.rate if build.setup.rate else 0)
        return Intake(build.arena, is_own=True)

    def release(self, block: Block) -> None:
        self._arena.release(block.position, block.count)
        if self._is_held:
            self._room_made.ring()

    def watch(self, ran_ns: int, setup: Setup) -> None:
        self._limit_holes(self.instrument.pace.period_ns)
        if self.source.stale_bytes and self._clock_look_ns <= self._now_ns() < _CLOCK_SEARCH_NS:
            self._clock_look_ns += _CLOCK_LOOK_NS
            self._count_stale_start()

    def _count_stale_start(self) -> None:
        """Only once the sender is known for an instrument, since a program that can wait has left no gap."""
        is_paced_by_qmon = self.instrument.held_ns > 0
        if is_paced_by_qmon or self._early_clock is None or self._early_clock.period_ns() is None:
            return
        self._early_clock = None
        self.source.losses["held"] += 1
        records = math.ceil(self.source.stale_bytes / self.record_bytes)
        self.source.tell(
            "The sender began before qmon was ready, so expect old samples and a gap in about the first "
            f"{counted(records, 'record')}. To avoid that, let qmon start it, with --source cmd:COMMAND."
        )

    def _limit_holes(self, period_ns: float) -> None:
        records = max(1, int(_HOLE_NS / period_ns)) if period_ns else _MOST_HOLE_BYTES
        self.source.max_hole_bytes = min(_MOST_HOLE_BYTES, records * self.record_bytes)

    def first_record_after(self, asked_ns: int) -> int | None:
        record = self._freshness.ask(asked_ns)
        if record is None and self._intake.finished:
            return self._record
        self.source.is_wanted = self._freshness.open_ns is not None
        return record

    def add_to(self, totals: Totals) -> Totals:
        stream = self.source
        return replace(
            totals, padded_bytes=self._padded_bytes, lost_upstream=stream.lost_upstream, packets=stream.packets
        )

    def _read(self) -> None:
        try:
            while self._record < self._limit and not self._intake.stopping:
                self._look_for_fresh_record()
                if not self._step():
                    self._hold()
            if not self.instrument.overran:
                self._read_the_rest()
        except (EOFError, QmonError) as end:
            self._pad()
            if not isinstance(end, EOFError):
                raise
        finally:
            self.source.finish()

    def _step(self) -> bool:
        """Receives once. Returns False instead if there is no room, and the sender can wait."""
        intake = self._intake
        if intake.wanted_arena is not intake.arena:
            self._move()
        room = self._room()
        if room and (self._kept or not self._partial):
            self.source.memory_lasts = intake.arena.capacity * self.record_bytes >= LASTING_BYTES
            into = intake.arena.view(self._position, room)[self._partial :]
            self._stored(self._receive(into), kept=True)
        elif self.instrument.policy == "wait" and not self._partial:
            return False
        else:
            self.source.memory_lasts = False
            self._drop(1 if room else self._limit - self._record)
        return True

    def _read_the_rest(self) -> None:
        """After a stop, takes what had reached this computer, and pads it. A sender that is held keeps its rest."""
        self.source.mark()
        self.source.is_wanted = True
        end = None
        while self._record < self._limit:
            if end is None:
                end = self.source.position_after_mark()
            has_all = end is not None and self._record * self.record_bytes + self._partial >= end
            if (has_all and not len(self._pending)) or not self._step():
                break
        self._pad()

    def _look_for_fresh_record(self) -> None:
        if self._marked_ns is None:
            asked_ns = self._freshness.open_ns
            if asked_ns is None or self._now_ns() < asked_ns + self.source.latency_ns:
                return
            self._marked_ns = asked_ns
            self.source.mark()
        position = self.source.position_after_mark()
        if position is not None:
            self._freshness.answer(self._marked_ns, -(-position // self.record_bytes))
            self._marked_ns = None
            self.source.is_wanted = False

    def _room(self) -> int:
        """How many consecutive records fit into the arena now."""
        arena, position = self._intake.arena, self._position
        return min(arena.freed + arena.capacity - position, arena.left_in_piece(position), self._limit - self._record)

    def _receive(self, into: Bytes) -> int:
        if nbytes := min(len(into), len(self._pending)):
            into[:nbytes], self._pending = self._pending[:nbytes], self._pending[nbytes:]
            return nbytes
        try:
            return self.source.receive(into)
        except Overflow as overflow:  # a camera's library has dropped whole records
            lost = Arrival(self._record, self._intake.arena, None, self._begin_ns)
            self._deliver(lost, min(overflow.records or 1, self._limit - self._record))
            self._intake.heard_ns = lost.complete_ns
            return 0

    def _drop(self, records: int) -> None:
        received = self._scratch[: records * self.record_bytes - self._partial]
        received = received[: self._receive(received)]
        if self._partial or len(self._pending) or not self._room():
            self._stored(len(received), kept=False)
        else:  # room became free while the call waited for data
            self._pending = received

    def _stored(self, nbytes: int, kept: bool) -> None:
        if not nbytes:
            return
        intake = self._intake
        now_ns = intake.heard_ns = self._now_ns()
        if not self._partial:
            self._begin_ns, self._kept = now_ns, kept
        count, self._partial = divmod(self._partial + nbytes, self.record_bytes)
        if count:
            if kept and self.source.info.is_big_endian:
                self.source.swap_bytes(intake.arena.view(self._position, count))
            arrival = self._arrival()
            if self.source.holes:
                arrival.holed = self._holed(self._record, self._record + count)
            if self.source.stamps:
                arrival.stamps = self._stamps((self._record + count) * self.record_bytes)
            arrival.padded_bytes = self._padded_bytes
            intake.filling, self._begin_ns = None, now_ns
            self._position += count * kept
            self._deliver(arrival, count)
            if self._holds:
                self._holds.see(self._record, now_ns)
            if self.source.stale_bytes and (clock := self._early_clock):
                clock.see(self._record, now_ns)
        if self._partial and intake.filling is None:
            intake.filling = self._arrival()

    def _arrival(self) -> Arrival:
        return Arrival(self._record, self._intake.arena, self._position if self._kept else None, self._begin_ns)

    def _move(self) -> None:
        """Switches to the new arena, carrying over any partly received record."""
        intake = self._intake
        if self._kept and self._partial:
            begun = intake.arena.view(self._position, 1)[: self._partial]
            self._pending, self._partial = np.concatenate([begun, self._pending]), 0
        self.source.leave_memory()
        intake.filling, self._position = None, 0
        intake.arena = intake.wanted_arena

    def _hold(self) -> None:
        intake, start_ns = self._intake, self._now_ns()
        self._is_held = True
        while not (self._room() or intake.stopping) and intake.wanted_arena is intake.arena:
            if self._now_ns() - start_ns > _HOLD_NS:
                break
            self._room_made.wait(_HOLD_NS // 10)
        self._is_held = False
        intake.heard_ns = end_ns = self._now_ns()
        self.instrument.held_ns += end_ns - start_ns
        self.instrument.holds.append((start_ns, end_ns))
        if self._holds and self._holds.begins_loss(start_ns, end_ns):
            self.source.losses["held"] += 1

    def _pad(self) -> None:
        """Pads a partial last record with silence."""
        if self._partial:
            form = self.source.info.format
            whole_frames = self._partial - self._partial % form.group_bytes
            if self._kept:
                self.source.pad(self._intake.arena.view(self._position, 1)[whole_frames:])
            self._padded_bytes = self.record_bytes - whole_frames
            self._stored(self.record_bytes - self._partial, self._kept)

    def _stamps(self, end: int) -> tuple[Stamps, ...]:
        """Those that begin before this stream offset. One that reaches past it also serves the next arrival."""
        waiting = self.source.stamps
        taken = []
        while waiting and waiting[0].position < end:
            taken.append(waiting[0])
            if waiting[0].end > end:
                break
            waiting.popleft()
        return tuple(taken)

    def _holed(self, first: int, end: int) -> tuple[int, ...]:
        holes, holed = self.source.holes, set[int]()
        while holes and holes[0][0] < end * self.record_bytes:
            start, stop = holes[0]
            last = max(start, stop - 1) // self.record_bytes
            holed.update(range(max(first, start // self.record_bytes), min(end, last + 1)))
            if last >= end:
                break
            holes.popleft()
        return tuple(sorted(holed))
