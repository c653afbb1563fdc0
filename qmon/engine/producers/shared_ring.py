"""The producer for `shm:` sources. Records are uploaded directly from the writer's slots, with no host copy."""

import os
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyopencl as cl

from qmon.acquisition.arena import Arena
from qmon.acquisition.buffers import Block
from qmon.acquisition.live import Arrival, Intake
from qmon.engine.opencl.memory import CannotPin, host_blocks
from qmon.engine.pipeline.build import Build
from qmon.engine.producers.live import LiveProducer
from qmon.engine.producers.producer import Terms
from qmon.engine.producers.shared_pinning import pin
from qmon.engine.waiting import Doorbell
from qmon.model.counts import Ledger
from qmon.model.errors import BadInput
from qmon.model.messages import Setup, Totals
from qmon.model.samples import Bytes
from qmon.model.settings import AUTO, Settings
from qmon.model.trace import Times
from qmon.model.units import counted
from qmon.sources.interface.shared_ring import RingReplaced, SharedRing, Span

_MIN_BUFFERS = 4
_COPY_BYTES = 2 << 20  # per copy task
_INLINE_BYTES = 64 << 10  # copying this much takes less time than waking a thread
_MAX_THREADS = 14


class PolledIntake(Intake):
    """The scheduling thread polls the ring itself, which takes a few microseconds and needs no receiving thread."""

    receive: Callable[[], None] | None = None  # set to None on close, to break a reference cycle

    def poll(self, now_ns: int) -> None:
        if self.receive is not None and not self.finished:
            self.receive()


class Mirror:
    """A pinned copy of the ring, for a driver that cannot pin the ring itself. Threads copy each new record into it."""

    def __init__(self, queue: cl.CommandQueue, shared: Bytes, doorbell: Doorbell) -> None:
        self.threads = max(2, min(_MAX_THREADS, (os.cpu_count() or 1) - 2))
        [self.memory] = host_blocks(queue, len(shared), 1, pinned=True)
        self._shared = shared
        self._doorbell = doorbell
        self._pool = ThreadPoolExecutor(self.threads, "qmon copy")

    def copy(self, start: int, end: int) -> list[Future[None]]:
        """Start copying this byte range. The copy is complete when all the returned futures are done."""
        if end - start <= _INLINE_BYTES:
            self._copy(start, end)
            return []
        copies = [
            self._pool.submit(self._copy, at, min(end, at + _COPY_BYTES)) for at in range(start, end, _COPY_BYTES)
        ]
        for copy in copies:
            copy.add_done_callback(lambda _: self._doorbell.ring())
        return copies

    def _copy(self, start: int, end: int) -> None:
        self.memory[start:end] = self._shared[start:end]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class SharedRingProducer(LiveProducer):
    """Uses the writer's slots as the arena. The writer drops records when the ring is full; the ledger counts them."""

    source: SharedRing

    def __init__(self, source: SharedRing, settings: Settings) -> None:
        super().__init__(source, settings)
        self._memory_kind = settings.memory
        self._slots: Arena | None = None
        self._mirror: Mirror | None = None
        self._pending: deque[tuple[Arrival, list[Future[None]]]] = deque()  # each with the copies that it waits for
        self._position: int | None = None  # of the next record, once the ring has been started
        self._first_position = 0
        self._reported: Ledger | None = None  # of the last report
        self._last_ns = 0  # when the last record was published or dropped
        self._taken = 0  # records received, not counting dropped ones
        self._before_excused_gaps: list[int] = []  # the value of `_taken` at each excused gap
        self._ended = False
        self._pre_armed = False
        self._asked: list[int] = []  # moments after which no record is known to have been claimed yet
        self._first_after: dict[int, int] = {}  # the answers, until they are fetched

    def terms(self, settings: Settings) -> Terms:
        name = self.source.info.name
        slots = self.source.slots
        if settings.on_overrun in ("wait", "overwrite"):
            raise BadInput(
                f"The writer of {name} never waits, and fills only free slots. Set on-overrun to drop or stop."
            )
        if settings.batch > slots:
            raise BadInput(f"{name} has {counted(slots, 'slot')}, too few for one batch. Lower batch.")
        if settings.memory != self._memory_kind:
            raise BadInput("The memory setting cannot change while qmon reads a shared ring. Start a new run.")
        if settings.batch != AUTO:  # each buffer takes device memory; records in the other slots wait for one
            slots = min(slots, max(_MIN_BUFFERS * settings.batch, settings.memory_limit // self.record_bytes))
        return Terms(self._declared_rate, settings.on_overrun or "drop", ring_records=slots, can_grow=False)

    def fit(self, setup: Setup, measured_rate: float | None) -> Setup:
        return replace(setup, intake_records=self.source.slots - setup.ring_records)

    def allocate(self, queue: cl.CommandQueue, setup: Setup) -> Arena:
        if self._slots is None:
            memory = self._pinned(queue) if self._memory_kind == "pinned" else self.source.records
            self._slots = Arena([memory[: self.source.slots * self.record_bytes]], self.source.slots, self.record_bytes)
        return self._slots

    def _pinned(self, queue: cl.CommandQueue) -> Bytes:
        ring = self.source
        try:
            return pin(queue, ring.records)
        except CannotPin as error:
            refusal = f"The driver cannot pin {ring.info.name} ({error})"
        try:
            self._mirror = Mirror(queue, ring.records, self.doorbell)
        except cl.Error:
            ring.tell(f"{refusal} or allocate a pinned copy of it, so uploads are slow. Give the ring fewer slots.")
            return ring.records
        ring.tell(f"{refusal}, so {self._mirror.threads} threads copy each record into pinned memory.")
        return self._mirror.memory

    def _open_intake(self, build: Build) -> Intake:
        self._polled = PolledIntake(build.arena, is_own=False)
        self._polled.receive = self._receive
        return self._polled

    def resume(self, build: Build) -> None:
        self._pre_armed = build.setup.settings.submit == "pre-armed"
        super().resume(build)

    def _receive(self) -> None:
        intake = self._intake
        pending = self._pending
        if self._position is None:
            self._start_reading()
        elif not self._ended:
            self._take()
        while pending and all(copy.done() for copy in pending[0][1]):
            intake.arrivals.append(pending.popleft()[0])
        intake.finished = self._ended and not pending
        intake.filling = None
        if self._pre_armed and not (self._ended or pending):
            intake.filling = Arrival(self._record, self._arena, self._position, self._last_ns)

    def _start_reading(self) -> None:
        """Starts the ring only now that the scheduler can process records. Its backlog has negative times."""
        self._first_position = self.source.start()
        self._position = self._arena.freed = self._first_position
        self._last_ns = -self._epoch_ns
        self._take()
        self._last_ns = max(self._last_ns, 0)

    def _take(self) -> None:
        try:
            spans = self.source.take()
        except EOFError:
            spans = []
            self._ended = True
        except RingReplaced as error:  # the records received so far are valid
            spans = []
            self._ended = True
            self.instrument.error = error
        for span in spans:
            if not self._ended:
                self._add(span)
        self._ended |= self._intake.stopping
        if self._ended:  # cancel any chain that is pre-armed for a record that will never arrive
            self._pending.append((Arrival(self._record, self._arena, None), []))

    def first_record_after(self, asked_ns: int) -> int | None:
        if asked_ns in self._first_after:
            return self._first_after.pop(asked_ns)
        if self._ended:
            return self._record
        if asked_ns not in self._asked:
            self._asked.append(asked_ns)
        return None

    def _look_for_fresh_claims(self, span: Span) -> None:
        """A drop that shows only now is a claim that failed after the moment."""
        for asked_ns in list(self._asked):
            stale = 0 if span.dropped else int(np.searchsorted(span.claimed_ns, self._epoch_ns + asked_ns))
            if span.dropped or stale < span.count:
                self._asked.remove(asked_ns)
                self._first_after[asked_ns] = self._record + stale

    def _add(self, span: Span) -> None:
        if self._asked:
            self._look_for_fresh_claims(span)
        now_ns = self._intake.heard_ns = self._now_ns()
        begin_ns = self._on_run_clock(span.claimed_ns.item(0), now_ns) if span.count else now_ns
        if dropped := min(span.dropped, self._limit - self._record):
            since_ns = self._last_ns if self._record else min(0, begin_ns)
            self._queue(Arrival(self._record, self._arena, None, since_ns, begin_ns, dropped), [])
            self._ended = self.instrument.policy == "stop"
        if not self._ended and (count := min(span.count, self._limit - self._record)):
            complete_ns = max(begin_ns, self._on_run_clock(span.published_ns.item(count - 1), now_ns))
            arrival = Arrival(self._record, self._arena, span.position, begin_ns, complete_ns, count)
            if count > 1:
                arrival.times_ns = self._times_ns(span.published_ns, begin_ns, complete_ns)
            if span.after_gap:
                arrival.holed = (self._record,)
                self.instrument.pace.restart()
            if span.gap_is_excused:
                self._before_excused_gaps.append(self._taken)
            self._taken += count
            start = span.position % self.source.slots * self.record_bytes
            self._queue(arrival, self._mirror.copy(start, start + count * self.record_bytes) if self._mirror else [])
            self._position = span.position + count
        self._ended |= self._record >= self._limit

    def _on_run_clock(self, writer_ns: int, now_ns: int) -> int:
        """Converts a writer's timestamp, which is not trusted to rise or to lie in the past."""
        return min(max(writer_ns - self._epoch_ns, self._last_ns), now_ns)

    def _times_ns(self, writer_ns: Times, begin_ns: int, complete_ns: int) -> Times:
        times_ns = np.maximum(writer_ns - self._epoch_ns, begin_ns)
        return np.minimum(times_ns, complete_ns, out=times_ns)

    def _queue(self, arrival: Arrival, copies: list[Future[None]]) -> None:
        self._pending.append((arrival, copies))
        self._record += arrival.count
        self._last_ns = arrival.complete_ns

    def release(self, block: Block) -> None:
        super().release(block)
        self.source.release(self._arena.freed)

    def watch(self, ran_ns: int, setup: Setup) -> None:
        """The last report has left this process by the time that the next one begins."""
        if self._reported is not None:
            self.source.mark_reported(self._first_position + self._reported.processed, self._reported.dropped)

    def add_to(self, totals: Totals) -> Totals:
        """A results file marks every gap, but the totals leave out gaps caused by drops before qmon attached."""
        self._reported = totals.ledger
        excused = bisect_left(self._before_excused_gaps, totals.ledger.processed)
        return replace(totals, holed=totals.holed - excused) if excused else totals

    def close(self) -> None:
        self._polled.receive = None
        if self._mirror is not None:
            self._mirror.close()
        self._intake.arrivals.extend(arrival for arrival, _ in self._pending)
        super().close()
