"""Driving fills through the stage graph: start a chain for each, and take the results in ring order."""

from collections import deque
from collections.abc import Callable
from time import perf_counter_ns, sleep

import numpy as np
import pyopencl as cl

from qmon.engine.collector import Collector
from qmon.engine.feeds.feed import Feed
from qmon.engine.opencl.devices import failed, keep_forever
from qmon.engine.pipeline.builder import Build
from qmon.engine.pipeline.chain import Chain, QueueThreads
from qmon.model.ring.buffers import Fill
from qmon.model.source import Result, ResultWriter
from qmon.model.trace import NONE, Activity, Outcome

_STATUS = int(cl.event_info.COMMAND_EXECUTION_STATUS)
_UNREAD_EVENTS = 32
_BURST, _BURST_BYTES = 4, 1 << 16
_PROCESSED, _TAKE = int(Outcome.PROCESSED), int(Activity.TAKE)
_OUTPUT_SPAN_NS = 20_000_000


class Scheduler:
    _new_chain: Callable[..., Chain] = Chain

    def __init__(
        self, build: Build, feed: Feed, collector: Collector, writer: ResultWriter | None, epoch_ns: int
    ) -> None:
        self._feed, self._collector, self._writer, self._epoch_ns = feed, collector, writer, epoch_ns
        self._instrument, self._ring = feed.instrument, feed.instrument.ring
        self.chains: deque[Chain] = deque()
        self.disturbed_until_ns = 0  # fills that began before this were delayed by a change of settings
        self._armed: Chain | None = None
        self._gate: cl.UserEvent | None = None  # of the armed chain
        self._threads: QueueThreads | None = None
        self._output_full_ns = NONE
        self.build = build
        self.switch(build)

    def switch(self, build: Build) -> None:
        """With another pipeline, no chain may be in flight."""
        settings = build.setup.settings
        if self._threads is not None and build.pipeline is not self.build.pipeline:
            self._threads.close(wait=True)
            self._threads = None
        self._collector.read_stamps()  # unread events would keep the old pipeline's memory alive
        if self._threads is None and settings.threads == "per-queue":
            self._threads = QueueThreads(settings.queues)
        self.build, self._pipeline, self._arguments = build, build.pipeline, build.arguments
        self._pre_armed, self._host_time_s = settings.submit == "pre-armed", settings.host_time
        # Reading stamps in bulk is cheaper, but stalls the host for longer than a short ring can bear.
        self._unread_events = 0 if build.pipeline.per_record else min(_UNREAD_EVENTS, settings.buffers)
        # Like calls in a row are a tenth faster on NVIDIA. That is of use only where all of them are short.
        short = not (settings.host_time or self._writer or build.pipeline.per_record or settings.submit != "on-arrival")
        short = short and build.setup.record_bytes * settings.batch <= _BURST_BYTES
        self._burst = max(1, min(_BURST, settings.buffers // 4)) if short else 1

    def step(self, now_ns: int) -> bool:
        """Start a chain and take one, or a few of each. Returns whether there was anything to do."""
        ring, armed, worked = self._ring, self._armed, False
        if armed is not None and armed.fill is not ring.writing:
            self._open_gate(armed)
        if ring.waiting and (fill := ring.next_ready(now_ns)) is not None:
            if armed is None or fill is not armed.fill:
                self._start(fill, None, now_ns)
            # No take is put off while the instrument is short of buffers.
            if ring.waiting and (fill.deadline_ns == NONE or ring.buffers - ring.occupied > 2 * _BURST):
                for _ in range(self._burst - 1):
                    if (fill := ring.next_ready(now_ns)) is not None:
                        self._start(fill, None, now_ns)
            worked = True
        elif (fill := ring.writing) is not None:
            if self._pre_armed and ring.arm() is not None:
                self._gate = cl.UserEvent(self._pipeline.queues[0].context)
                self._armed = self._start(fill, [self._gate], now_ns)
                worked = True
            elif fill.data is None and not self.chains:
                self._feed.load(fill, self._collector)
                worked = True
        while ring.abandoned:
            fill = ring.abandoned.pop()
            self._collector.fill(fill, Outcome.OVERWRITTEN, fill.spoiled_ns)
            self._feed.release(fill)
        takes = self._burst
        while takes and self.chains and (chain := self.chains[0]).enqueued:
            for at in chain.slot.sinks:
                if status := chain.events[at].get_info(_STATUS):
                    if status < 0:
                        raise failed(status)
                    return worked
            if not self._take(chain):
                break
            takes, worked = takes - 1, True
        if self._threads is not None and self._threads.error is not None:
            raise self._threads.error
        return worked

    def _now_ns(self) -> int:
        return perf_counter_ns() - self._epoch_ns

    def _start(self, fill: Fill, gate: list[cl.Event] | None, now_ns: int) -> Chain:
        if fill.data is None:
            self._feed.load(fill, self._collector)
        slot = self._pipeline.slots[fill.buffer]
        if self._pipeline.per_record:
            start_ns = self._now_ns()
            self._pipeline.allocate([slot])
            self._collector.span(Activity.ALLOCATE, start_ns, self._now_ns(), fill)
        if slot.arguments is not self._arguments:
            slot.bind(self._arguments)
        chain = self._new_chain(fill, slot, gate, now_ns)
        self.chains.append(chain)
        if self._threads is None:
            chain.enqueue()
        else:
            self._threads.enqueue(chain)
        return chain

    def _open_gate(self, chain: Chain) -> None:
        """The record is complete, or it was withdrawn and the chain must run out with a result that nobody takes."""
        assert self._gate is not None
        self._gate.set_status(cl.command_execution_status.COMPLETE)
        armed_ns, chain.since_ns, self._armed = chain.since_ns, self._now_ns(), None
        first, fill = chain.slot.commands[0], chain.fill
        if fill.count:
            self._collector.spans.extend(
                (fill.record, fill.buffer, first.queue_index, first.stage, Activity.GATE, armed_ns, chain.since_ns)
            )

    def _output_has_room(self, fill: Fill, now_ns: int) -> bool:
        assert self._writer is not None
        has_room, since_ns = self._writer.has_room(), self._output_full_ns
        if since_ns == NONE or has_room or now_ns - since_ns > _OUTPUT_SPAN_NS:
            if since_ns != NONE:
                self._collector.span(Activity.OUTPUT, since_ns, now_ns, fill)
            self._output_full_ns = NONE if has_room else now_ns
        return has_room

    def _take(self, chain: Chain) -> bool:
        fill, slot, collector, epoch_ns = chain.fill, chain.slot, self._collector, self._epoch_ns
        start_ns = perf_counter_ns() - epoch_ns
        if self._writer is not None and not self._output_has_room(fill, start_ns):
            return False
        for at in slot.sinks:
            chain.events[at].wait()  # a status of COMPLETE is no memory barrier
        if self._host_time_s and fill.count:
            sleep(self._host_time_s)
            collector.span(Activity.WORK, start_ns, start_ns := self._now_ns(), fill)
        result = None if self._writer is None else self._copy_result(chain)
        taken_ns = perf_counter_ns() - epoch_ns
        self._instrument.advance(taken_ns)
        if self._ring.occupied > collector.occupied:
            collector.occupied = self._ring.occupied
        self.chains.popleft()
        record, buffer = fill.record, fill.buffer
        if self._ring.take(fill):
            deadline_ns = NONE if fill.begin_ns < self.disturbed_until_ns else fill.deadline_ns
            collector.fills.fromlist(
                [record, fill.count, buffer, _PROCESSED, fill.begin_ns, fill.complete_ns, taken_ns, deadline_ns]
            )
            collector.processed_at_ns = taken_ns
            collector.holed += len(fill.holed)
            if self._writer is not None and result is not None:
                self._writer.put(result)
            if collector.preview_credit >= 1:
                collector.preview(self.build.setup, fill, slot.results)
        elif fill.count:
            collector.fill(fill, Outcome.OVERWRITTEN, taken_ns)
        if fill.count:
            self._feed.release(fill)
            collector.records.fromlist([record] * len(chain.events))
            collector.places += slot.places
            collector.calls.fromlist(chain.calls_ns)
            collector.events += chain.events
        chain.events.clear()
        if not self.chains or len(collector.events) >= self._unread_events:
            collector.read_stamps()
        end_ns = perf_counter_ns() - epoch_ns
        collector.spans.fromlist([record, buffer, NONE, NONE, _TAKE, start_ns, end_ns])
        if self._pipeline.per_record:
            slot.free()
            collector.span(Activity.ALLOCATE, end_ns, self._now_ns(), fill)
        return True

    def _copy_result(self, chain: Chain) -> Result:
        fill, batch = chain.fill, self.build.setup.settings.batch
        data = np.concatenate(
            [result.reshape(batch, -1)[: fill.count] for result in chain.slot.results.values()], axis=1
        )
        return Result(fill.record, data, fill.begin_ns, fill.complete_ns, fill.holed)

    def waiting_for_device(self) -> Chain | None:
        """The oldest chain, if only the device can move it on."""
        if self.chains and self.chains[0] is not self._armed and self._output_full_ns == NONE:
            return self.chains[0]
        return None

    def close(self) -> None:
        """What is still in flight was cut short by a failure."""
        now_ns = self._now_ns()
        if self._threads is not None:
            self._threads.close(wait=not self.chains)
        if self._armed is not None:
            self._open_gate(self._armed)
        for fill in (*(chain.fill for chain in self.chains), *self._ring.waiting):
            if fill is not self._ring.writing and fill.count:
                self._collector.fill(fill, Outcome.ABORTED if fill.spoiled_ns == NONE else Outcome.OVERWRITTEN, now_ns)
        if self.chains:
            keep_forever((self.chains, self._pipeline))
        self._ring.ledger.abort()
