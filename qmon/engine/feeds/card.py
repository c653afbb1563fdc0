"""A plug-in's card, which holds every free buffer of the ring and loses data itself when it has none."""

from collections import deque
from collections.abc import Callable
from time import sleep
from typing import Any, TypeVar

from qmon.engine.feeds.live import LiveFeed
from qmon.engine.opencl.devices import keep_forever
from qmon.model.errors import BadInput, Failure
from qmon.model.ring.live import Arrival, Pool
from qmon.model.settings import Settings
from qmon.model.source import CardSource, card_failure
from qmon.model.trace import Outcome
from qmon.model.units import counted
from qmon.plugin import Buffer, Card, Overflow

T = TypeVar("T")
_LONGEST_WAIT_S = 0.05
_SHORTEST_WAIT_S = 2e-4
_CLOCK_TOLERANCE = 1.001


class CardFeed(LiveFeed):
    """The reading thread refers to the blocks until the card has stopped, so no one else can free them earlier."""

    def __init__(self, source: CardSource, frames: int) -> None:
        super().__init__(source, frames)
        self._card: Card = source.card
        self._name, self._tell = source.name, source.notices.append
        self._declared_rate = source.info.sample_rate / frames if source.info.sample_rate else None
        self._period_ns = 1e9 / self._declared_rate if self._declared_rate else 0.0  # of a record
        self._covered_ns = 0  # when the card finished the last record that is accounted for
        self._first: tuple[int, int] | None = None  # the time and the record count at a capture's first arrival
        self._posted: deque[Buffer] = deque()  # with the card, the oldest first
        self._taken: deque[Buffer] = deque()  # with the pipeline, the oldest first
        self._overflows, self._hung = 0, False
        self._calling: tuple[object] | None = None  # a new one for each call
        self._stuck: tuple[object, int] = (None, 0)

    def policy(self, settings: Settings) -> str:
        if settings.on_overrun in ("wait", "overwrite"):
            raise BadInput(
                f"{self._name} fills only free buffers, and cannot be told to wait. Set on-overrun to drop or stop."
            )
        return settings.on_overrun or "drop"

    def watch(self, ran_ns: int, patience_s: float) -> None:
        calling = self._calling
        stuck_ns = self._stuck[1] + ran_ns if calling and calling is self._stuck[0] else 0
        self._stuck = (calling, stuck_ns)
        if stuck_ns > patience_s * 1e9:
            self._hung = True
            raise Failure(
                f"The plug-in {self._name} has not returned from a call in {stuck_ns / 1e9:.3g} s. "
                "Make its wait keep to the timeout, or raise hang-timeout."
            )

    def close(self) -> None:
        if self._hung:  # its thread keeps the blocks, and stops the card should the call ever return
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

    def _buffers(self, pool: Pool) -> list[Buffer]:
        return [Buffer(at, pool.batch, len(block), block, block.ctypes.data) for at, block in enumerate(pool.blocks)]

    def _read(self) -> None:
        intake, cause = self._intake, None
        self._posted = deque(self._buffers(intake.pool))
        while not self._over():
            if (pool := intake.wanted_pool) is not intake.pool:
                intake.pool, self._posted = pool, deque(self._buffers(pool))
            if pool is self._pool and self._drained(pool):
                cause = self._capture(pool, cause)
            else:
                sleep(_SHORTEST_WAIT_S)
        if cause == "overflow":  # the run ended before it could be restarted
            self._bridge(intake.pool, cause)

    def _over(self) -> bool:
        return self._intake.stopping or self._record >= self._limit

    def _drained(self, pool: Pool) -> bool:
        return not self._intake.arrivals and len(pool.free) == len(pool.blocks)

    def _capture(self, pool: Pool, cause: str | None) -> str:
        """From the card's start to its stop. Returns why it stopped."""
        pool.free.clear()
        try:
            self._start()
            if cause is not None:
                self._bridge(pool, cause)
            self._covered_ns, self._first = self._now_ns(), None
            self._collect(pool)
        except Overflow:
            if self.instrument.policy == "stop":
                self._tell(f"{self._name} overflowed, and cannot say by how much. One record is counted as dropped.")
                self._lose(pool, 1)
                self._limit = self._record
            return "overflow"
        except Exception as error:
            self.instrument.error = error
            raise
        finally:
            self._end_capture(pool)
        return "change"

    def _start(self) -> None:
        self._call(self._card.start, tuple(self._posted))

    def _stop(self) -> None:
        self._call(self._card.stop)

    def _end_capture(self, pool: Pool) -> None:
        try:
            self._stop()
        except Failure as error:
            keep_forever(pool)  # the card may still be writing
            raise self.instrument.error or error from None
        finally:
            filling, self._intake.filling = self._intake.filling, None
            if filling is not None:
                self._deliver(filling, 0)
            pool.free.extend(pool.blocks[buffer.index] for buffer in self._posted)
            self._posted.extend(self._taken)
            self._taken.clear()

    def _collect(self, pool: Pool) -> None:
        intake, posted, taken = self._intake, self._posted, self._taken
        while self._record < self._limit:
            # Before the card is stopped, it hands over what it has already filled.
            ending = intake.stopping or intake.wanted_pool is not pool
            while pool.free and not ending:  # they come back in the order in which they were taken
                pool.free.popleft()
                posted.append(taken.popleft())
                self._call(self._card.post, posted[-1])
            if not posted:
                if ending:
                    return
                sleep(_SHORTEST_WAIT_S / 2)
                continue
            # A buffer that comes free meanwhile cannot be posted until the wait is over.
            timeout_s = max(_SHORTEST_WAIT_S, self._period_ns * pool.batch / 16e9) if taken else _LONGEST_WAIT_S
            if not self._receive(pool, 0 if ending else min(timeout_s, _LONGEST_WAIT_S)) and ending:
                return

    def _expect(self, pool: Pool, buffer: Buffer) -> Arrival | None:
        return Arrival(self._record, pool, pool.blocks[buffer.index], self._covered_ns)

    def _receive(self, pool: Pool, timeout_s: float) -> bool:
        intake, buffer = self._intake, self._posted[0]
        if (arrival := intake.filling or self._expect(pool, buffer)) is None:
            return False
        intake.filling = arrival
        try:
            if not self._call(self._card.wait, buffer, timeout_s):
                return False
        except Overflow as overflow:
            if overflow.records is None:
                raise
            self._lose(pool, overflow.records)
            arrival.record, arrival.begin_ns = self._record, self._covered_ns
            return False
        self._taken.append(self._posted.popleft())
        self._deliver(arrival, min(pool.batch, self._limit - self._record))
        intake.filling, intake.heard_ns = None, arrival.complete_ns
        self._keep_time(arrival)
        return True

    def _keep_time(self, arrival: Arrival) -> None:
        """A buffer that this thread heard of late was still filled one period after the one before it."""
        if self._declared_rate:
            due_ns = self._covered_ns + round(arrival.count * self._period_ns * _CLOCK_TOLERANCE)
            self._covered_ns = min(arrival.complete_ns, due_ns)
            return
        self._covered_ns = arrival.complete_ns
        if self._first is None:
            self._first = (arrival.complete_ns, self._record)
        else:
            self._period_ns = (arrival.complete_ns - self._first[0]) / (self._record - self._first[1])

    def _lose(self, pool: Pool, count: int, outcome: Outcome = Outcome.DROPPED, planned: bool = False) -> None:
        if count := min(count, self._limit - self._record):
            arrival = Arrival(self._record, pool, None, self._covered_ns, lost_as=outcome, planned=planned)
            self._deliver(arrival, count)
            self._intake.heard_ns = arrival.complete_ns
            self._keep_time(arrival)

    def _bridge(self, pool: Pool, cause: str) -> None:
        """Account for the time in which the card was stopped."""
        if self._record >= self._limit:
            return
        gap_ns, first = self._now_ns() - self._covered_ns, self._record
        count = min(max(1, round(gap_ns / self._period_ns) if self._period_ns else 1), self._limit - first)
        self._lose(pool, count, planned=cause == "change")
        self._overflows += cause == "overflow"
        if cause == "change":
            what = "was stopped for the change of settings"
        elif self._overflows.bit_count() == 1:  # ever more rarely, so that an overload does not bury other notices
            what = f"was stopped after its overflow number {self._overflows}"
        else:
            return
        basis = f"its {'declared' if self._declared_rate else 'measured'} rate" if self._period_ns else "no known rate"
        self._tell(
            f"{self._name} {what}. From record {first:,}, the ledger has {counted(count, 'record')} as dropped: "
            f"an estimate from a gap of {gap_ns / 1e6:.1f} ms at {basis}."
        )
