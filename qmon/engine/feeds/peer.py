"""Sources that fill device memory themselves: chains begin with their arrival signal, and have no upload."""

from abc import abstractmethod

import pyopencl as cl

from qmon.engine.collector import Collector
from qmon.engine.feeds.feed import Feed, PatternFeed
from qmon.engine.opencl.devices import keep_forever
from qmon.engine.pipeline.builder import Build
from qmon.engine.pipeline.chain import Chain
from qmon.engine.pipeline.slot import Slot
from qmon.engine.scheduler import Scheduler
from qmon.model.messages import Setup
from qmon.model.ring.buffers import Fill
from qmon.model.samples import Bytes
from qmon.model.source import Pattern, ResultWriter

NO_WAVEFORM = (
    "A peer-to-peer card's input never reaches the host, so there is no waveform, "
    "and a spectrum only if the workload gives one."
)


class PeerFeed(Feed):
    @abstractmethod
    def signals(self, fill: Fill, slot: Slot, gate: list[cl.Event]) -> list[cl.Event]:
        """What the fill's chain must wait for. A pre-armed chain has a gate, which the host opens on arrival."""

    def writing(self, fill: Fill, slot: Slot) -> None:
        """The card has begun this fill, and no chain is using its buffer. It can be called many times."""

    def spoiled(self, fill: Fill) -> bool:
        """Called once as each chain is taken: whether the card got in its way, unknown to the ring."""
        return False

    def check(self) -> None:
        """Raises Failure if a chain waits for a signal that will never come."""


class SimulatedPeerFeed(PatternFeed, PeerFeed):
    """A queue of its own, outside the trace, stands for the card's DMA engine."""

    def __init__(self, source: Pattern, frames: int, queue: cl.CommandQueue) -> None:
        super().__init__(source, frames)
        self._queue = queue
        self._writes: dict[int, tuple[Fill, list[cl.Event]]] = {}  # the latest into each buffer

    def resume(self, setup: Setup, blocks: list[Bytes]) -> None:
        self._writes.clear()  # their events hold on to the old pool
        super().resume(setup, blocks)

    def close(self) -> None:
        events = [event for _, events in self._writes.values() for event in events]
        if unfinished := [event for event in events if event.command_execution_status > 0]:
            keep_forever(unfinished)

    def writing(self, fill: Fill, slot: Slot) -> None:
        if slot.memory and self._writes.get(fill.buffer, (None,))[0] is not fill:
            at = fill.record * self.record_bytes % len(self._period)
            data = self._blocks[0][at : at + self._buffer_bytes]
            events = [cl.enqueue_copy(self._queue, slot.memory[name], data, is_blocking=False) for name in slot.inputs]
            self._queue.flush()
            self._writes[fill.buffer] = (fill, events)

    def signals(self, fill: Fill, slot: Slot, gate: list[cl.Event]) -> list[cl.Event]:
        self.writing(fill, slot)
        return gate + self._writes[fill.buffer][1]


class PeerScheduler(Scheduler):
    """A class of its own, so that other sources pay nothing for it."""

    def __init__(
        self, build: Build, feed: PeerFeed, collector: Collector, writer: ResultWriter | None, epoch_ns: int
    ) -> None:
        super().__init__(build, feed, collector, writer, epoch_ns)
        self._peer = feed

    def step(self, now_ns: int) -> bool:
        worked, ring = super().step(now_ns), self._ring
        if (fill := ring.writing) is not None and not ring.waiting and not ring.is_chained(fill.buffer):
            self._peer.writing(fill, self._pipeline.slots[fill.buffer])
        self._peer.check()
        return worked

    def _new_chain(self, fill: Fill, slot: Slot, gate: list[cl.Event] | None, since_ns: int) -> Chain:
        return Chain(fill, slot, self._peer.signals(fill, slot, gate or []), since_ns)

    def _take(self, chain: Chain) -> bool:
        if chain is self._armed:  # the device saw the signal before the host heard of the record
            return False
        if self._writer is not None and not self._output_has_room(chain.fill, self._now_ns()):
            return False
        if self._peer.spoiled(chain.fill):
            self._ring.spoil(chain.fill, self._now_ns())
        return super()._take(chain)
