"""Feeds the ring from a plug-in's card. The card holds every free buffer, and drops data itself when it has none."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from time import sleep
from typing import Any, TypeVar

import pyopencl as cl

from qmon.acquisition.arena import Arena
from qmon.acquisition.live import Arrival, Intake
from qmon.engine.opencl.memory import host_blocks
from qmon.engine.opencl.waits import keep_forever
from qmon.engine.pipeline.build import Build
from qmon.engine.producers.freshness import Freshness
from qmon.engine.producers.live import ThreadedProducer
from qmon.engine.producers.producer import Terms
from qmon.engine.waiting import Watchdog
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Setup
from qmon.model.settings import AUTO, Settings
from qmon.model.trace import Outcome
from qmon.model.units import counted
from qmon.plugin import Buffer, Card, Overflow
from qmon.sources.interface.source import CardSource, card_failure

T = TypeVar("T")
_LONGEST_WAIT_S = 0.05
_SHORTEST_WAIT_S = 2e-4
_CLOCK_TOLERANCE = 1.001
_STOP_MARGIN_S = 1
_LONGEST_GAP_NS = 250_000_000  # a longer gap means that this process was suspended


class CardProducer(ThreadedProducer):
    """Each piece of the arena is one of the card's buffers.

    The receiving thread holds a reference to the arena until the card has stopped, so it cannot be freed too early.
    """

    def __init__(self, source: CardSource, settings: Settings) -> None:
        super().__init__(source, settings)
        self._card: Card = source.card
        self._name, self._notify = source.name, source.tell
        self._period_ns = 1e9 / self._declared_rate if self._declared_rate else 0.0  # of a record
        self._covered_ns = 0  # when the card finished the last record that is accounted for
        self._first: tuple[int, int] | None = None  # the time and the record count at a capture's first arrival
        self._posted: deque[Buffer] = deque()  # with the card, the oldest first
        self._taken: deque[Buffer] = deque()  # with the pipeline, the oldest first
        self._position = 0  # in the arena, of the first buffer that is posted
        self._overflows, self._hung = 0, False
        self._calling: tuple[object] | None = None  # a new tuple for each call into the card
        self._watchdog = Watchdog()  # for the card's calls
        self._engine_watchdog = Watchdog()  # for the scheduling thread
        self._heartbeat: tuple[Setup] | None = None  # a new tuple with each report
        self._checked_ns = 0
        self._freshness = Freshness()
        self._asked_ns: int | None = None  # the moment whose first record is being looked for
        self._stale_buffers = 0  # at most this many of the next buffers can have been begun before it

    def terms(self, settings: Settings) -> Terms:
        if settings.batch == AUTO:
            raise BadInput(f"{self._name} fills buffers of a fixed size. Set batch to a number.")
        return Terms(self._declared_rate, self._policy(settings), can_grow=False)

    def fit(self, setup: Setup, measured_rate: float | None) -> Setup:
        return replace(setup, input_bytes=setup.ring_records * self.record_bytes)

    def allocate(self, queue: cl.CommandQueue, setup: Setup) -> Arena:
        pieces = host_blocks(queue, setup.batch * self.record_bytes, setup.buffers, setup.settings.memory == "pinned")
        return Arena(pieces, setup.batch, self.record_bytes)

    def _open_intake(self, build: Build) -> Intake:
        self._heartbeat = (build.setup,)
        return Intake(build.arena, is_own=False)

    def _policy(self, settings: Settings) -> str:
        if settings.on_overrun in ("wait", "overwrite"):
            raise BadInput(
                f"{self._name} fills only free buffers, and cannot be told to wait. Set on-overrun to drop or stop."
            )
        return settings.on_overrun or "drop"

    def watch(self, ran_ns: int, setup: Setup) -> None:
        self._heartbeat = (setup,)
        if (stuck_s := self._watchdog.pending_s(self._calling, ran_ns)) > setup.settings.hang_timeout:
            self._hung = True
            raise Failure(
                f"The plug-in {self._name} has not returned from a call in {stuck_s:.3g} s. "
                "Make its wait() respect the timeout, or raise hang-timeout."
            )

    def first_record_after(self, asked_ns: int) -> int | None:
        record = self._freshness.ask(asked_ns)
        return self._record if record is None and self._intake.finished else record

    def _check_engine(self) -> None:
        """Raises Failure if the scheduling thread is stuck in the driver, which makes this thread stop the card.

        The station kills a silent engine process a second later, and would leave the card running.
        """
        heartbeat, now_ns = self._heartbeat, self._now_ns()
        assert heartbeat is not None
        ran_ns, self._checked_ns = min(now_ns - self._checked_ns, _LONGEST_GAP_NS), now_ns
        (setup,) = heartbeat
        if (stuck_s := self._engine_watchdog.pending_s(heartbeat, ran_ns)) > setup.patience_s + _STOP_MARGIN_S:
            raise Failure(
                f"The engine has not answered for {stuck_s:.0f} s, so {self._name} was stopped. {setup.hang_advice}"
            )

    def close(self) -> None:
        if self._hung:  # its thread keeps the arena, and stops the card should the call ever return
            self._intake.stopping = True
            self.instrument.close()
        else:
            super().close()

    def _call(self, method: Callable[..., T], *arguments: Any) -> T:
        self._calling = (method,)
        try:
            return method(*arguments)
        except (Exception, SystemExit) as error:
            if isinstance(error, Overflow) and method == self._card.wait:
                raise
            raise card_failure(self._name, error) from None
        finally:
            self._calling = None

    def _buffers(self, arena: Arena) -> list[Buffer]:
        batch = arena.piece_records
        return [Buffer(at, batch, len(piece), piece, piece.ctypes.data) for at, piece in enumerate(arena.pieces)]

    def _read(self) -> None:
        intake, cause = self._intake, None
        self._posted = deque(self._buffers(intake.arena))
        while not self._over():
            if (arena := intake.wanted_arena) is not intake.arena:
                intake.arena, self._posted, self._position = arena, deque(self._buffers(arena)), 0
            if arena is self._arena and self._drained(arena):
                cause = self._capture(arena, cause)
            else:
                sleep(_SHORTEST_WAIT_S)
        if cause == "overflow":  # the run ended before it could be restarted
            self._count_gap(intake.arena, cause)

    def _over(self) -> bool:
        return self._intake.stopping or self._record >= self._limit

    def _drained(self, arena: Arena) -> bool:
        return not self._intake.arrivals and arena.freed == self._position

    def _capture(self, arena: Arena, cause: str | None) -> str:
        """Starts the card, receives from it and stops it. Returns why it was stopped."""
        try:
            self._start()
            if cause is not None:
                self._count_gap(arena, cause)
            self._covered_ns, self._first = self._now_ns(), None
            self._collect(arena)
        except Overflow:
            if self.instrument.policy == "stop":
                self._notify(f"{self._name} overflowed, and cannot say by how much. One record is counted as dropped.")
                self._lose(arena, 1)
                self._limit = self._record
            return "overflow"
        except Exception as error:
            self.instrument.error = error
            raise
        finally:
            self._end_capture(arena)
        return "change"

    def _start(self) -> None:
        self._call(self._card.start, tuple(self._posted))

    def _stop(self) -> None:
        self._call(self._card.stop)

    def _end_capture(self, arena: Arena) -> None:
        try:
            self._stop()
        except Failure as error:
            keep_forever(arena)  # the card may still be writing
            raise self.instrument.error or error from None
        finally:
            filling, self._intake.filling = self._intake.filling, None
            if filling is not None:
                self._deliver(filling, 0)
            self._posted.extend(self._taken)
            self._taken.clear()

    def _collect(self, arena: Arena) -> None:
        intake, posted, taken = self._intake, self._posted, self._taken
        while self._record < self._limit:
            self._check_engine()
            # Before the card is stopped, it hands over what it has already filled.
            ending = intake.stopping or intake.wanted_arena is not arena
            # Buffers become free in the order in which they were filled.
            while taken and not ending and arena.freed > self._position - len(taken) * arena.piece_records:
                posted.append(taken.popleft())
                self._call(self._card.post, posted[-1])
            if not posted:
                if ending:
                    return
                sleep(_SHORTEST_WAIT_S / 2)
                continue
            # A buffer that comes free meanwhile cannot be posted until the wait is over.
            timeout_s = (
                max(_SHORTEST_WAIT_S, self._period_ns * arena.piece_records / 16e9) if taken else _LONGEST_WAIT_S
            )
            if not self._receive(arena, 0 if ending else min(timeout_s, _LONGEST_WAIT_S)) and ending:
                return

    def _expect(self, arena: Arena, buffer: Buffer) -> Arrival | None:
        return Arrival(self._record, arena, self._position, self._covered_ns)

    def _receive(self, arena: Arena, timeout_s: float) -> bool:
        intake, buffer = self._intake, self._posted[0]
        if (arrival := intake.filling or self._expect(arena, buffer)) is None:
            return False
        intake.filling = arrival
        if self._asked_ns is None and self._freshness.open_ns is not None:
            self._asked_ns = self._freshness.open_ns
            self._stale_buffers = len(arena.pieces) + 1
        is_probing = self._stale_buffers > 1  # for the buffer that the card is still filling
        try:
            if not self._call(self._card.wait, buffer, 0 if is_probing else timeout_s):
                self._stale_buffers = min(1, self._stale_buffers)
                return False
        except Overflow as overflow:
            if overflow.records is None:
                raise
            self._lose(arena, overflow.records)
            arrival.record, arrival.begin_ns = self._record, self._covered_ns
            return False
        self._taken.append(self._posted.popleft())
        intake.filling = None
        self._position += (count := min(arena.piece_records, self._limit - self._record))
        self._pass_stale_buffer(count)
        self._hand_over(arrival, count)
        return True

    def _pass_stale_buffer(self, records: int) -> None:
        """A card that is always ready may be emptying a FIFO of its own, which only its declared rate can show."""
        if self._asked_ns is None:
            return
        is_behind = self._declared_rate and self._covered_ns + records * self._period_ns < self._asked_ns
        if self._stale_buffers != 2 or not is_behind:
            self._stale_buffers -= 1
        if not self._stale_buffers:
            self._freshness.answer(self._asked_ns, self._record + records)
            self._asked_ns = None

    def _hand_over(self, arrival: Arrival, count: int) -> None:
        """Even if this thread noticed the buffer late, the card filled it one period after the previous buffer."""
        self._deliver(arrival, count)
        heard_ns = self._intake.heard_ns = arrival.complete_ns
        if self._declared_rate:
            self._covered_ns = min(heard_ns, self._covered_ns + round(count * self._period_ns * _CLOCK_TOLERANCE))
            return
        self._covered_ns = heard_ns
        if self._first is None:
            self._first = (heard_ns, self._record)
        else:
            self._period_ns = (heard_ns - self._first[0]) / (self._record - self._first[1])

    def _lose(self, arena: Arena, count: int, outcome: Outcome = Outcome.DROPPED, planned: bool = False) -> None:
        if count := min(count, self._limit - self._record):
            arrival = Arrival(self._record, arena, None, self._covered_ns, lost_as=outcome, planned=planned)
            self._hand_over(arrival, count)

    def _count_gap(self, arena: Arena, cause: str) -> None:
        """Counts as dropped the records that were due while the card was stopped."""
        if self._record >= self._limit:
            return
        gap_ns, first = self._now_ns() - self._covered_ns, self._record
        count = min(max(1, round(gap_ns / self._period_ns) if self._period_ns else 1), self._limit - first)
        self._lose(arena, count, planned=cause == "change")
        self._overflows += cause == "overflow"
        if cause == "change":
            what = "was stopped for the change of settings"
        elif self._overflows.bit_count() == 1:  # at overflows 1, 2, 4, 8..., so as not to bury other notices
            what = f"was stopped after its overflow number {self._overflows}"
        else:
            return
        basis = f"its {'declared' if self._declared_rate else 'measured'} rate" if self._period_ns else "no known rate"
        self._notify(
            f"{self._name} {what}. From record {first:,}, the ledger has {counted(count, 'record')} as dropped: "
            f"an estimate from a gap of {gap_ns / 1e6:.1f} ms at {basis}."
        )
