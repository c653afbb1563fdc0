"""Moves blocks through the device: starts a chain for each, and collects the results in ring order."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from time import perf_counter_ns, sleep

import pyopencl as cl

from qmon.acquisition.buffers import Block
from qmon.engine.collector import Collector
from qmon.engine.opencl.waits import failed, keep_forever
from qmon.engine.pipeline.build import Build
from qmon.engine.pipeline.capture import Capture
from qmon.engine.pipeline.chain import STATUS, Chain, QueueThreads
from qmon.engine.pipeline.progress import Progress
from qmon.engine.pipeline.stages import Events
from qmon.engine.producers.producer import PeerProducer, Producer
from qmon.engine.provenance import provenance_of
from qmon.model.messages import Changed, RunEvent, Setup
from qmon.model.processing import ResultsChanged
from qmon.model.trace import NONE, Activity, Outcome
from qmon.results.host.stages import HostStages
from qmon.results.sink import Gate, Sink

_UNREAD_EVENTS = 32
_BURST, _BURST_BYTES = 4, 1 << 16
_PROCESSED, _TAKE = int(Outcome.PROCESSED), int(Activity.TAKE)
_LONGEST_SPAN_NS = 20_000_000


class Scheduler:
    """Connects the ring to the device. The run's loop calls `step`, which never waits and copies no data.

    A block's chain starts once the producer has lent the input memory and the pool has lent the result memory. When
    the chain is complete, the sinks get the result and the producer gets the block back.
    """

    def __init__(
        self,
        build: Build,
        producer: Producer,
        sinks: list[Sink],
        collector: Collector,
        announce: Callable[[RunEvent], None],
    ) -> None:
        self._producer = producer
        self._peer = producer if isinstance(producer, PeerProducer) else None
        self._instrument = producer.instrument
        self._ring = producer.instrument.ring
        self._sinks = sinks
        self._gates = [sink for sink in sinks if isinstance(sink, Gate) and sink.holds_the_ring]
        self._collector = collector
        self._epoch_ns = collector.epoch_ns
        self._announce = announce
        self.host_stages = HostStages(sinks, producer.doorbell.ring, collector.epoch_ns)
        self.chains: deque[Chain] = deque()
        self.started = 0  # the number of chains so far
        self._unpolled = 0  # how many of the newest chains still need `Chain.poll`
        self.disturbed_until_ns = 0  # blocks that began before this were delayed by a change of settings
        self._armed: Chain | None = None
        self._gate: cl.UserEvent | None = None  # of the armed chain
        self._threads: QueueThreads | None = None
        self._blocked: tuple[Activity, int] | None = None  # what the next block is waiting for, and since when
        self.capture: Capture | None = None  # gets each chain just before its result is collected
        self._progress = Progress(announce)
        self.build = build
        self.switch(build)

    def switch(self, build: Build, reason: str = "") -> None:
        """If the pipeline changes, no chain may be in flight. `reason` says why results will differ, if they will."""
        setup = self.host_stages.switch(build.setup, build.workers, self.next_record)
        build = replace(build, setup=setup)
        settings = setup.settings
        pipeline = build.pipeline
        self._has_host_stages = bool(build.workers)
        if self._threads is not None and pipeline is not self.build.pipeline:
            self._threads.close(wait=True)
            self._threads = None
        self._collector.read_timestamps()  # unread events would keep the old pipeline's memory alive
        if self._threads is None and settings.threads == "per-queue":
            self._threads = QueueThreads(settings.queues)
        self.build = build
        self._pipeline = pipeline
        self._pre_armed = settings.submit == "pre-armed"
        self._first_ordered = setup.plan.first_ordered_step
        self._progress.expect(build.shared, reason)
        self._host_time_s = settings.host_time
        # Reading timestamps in bulk is cheaper, but would stall the host for too long for a short ring.
        self._unread_events = 0 if pipeline.per_record else min(_UNREAD_EVENTS, setup.workspaces)
        # NVIDIA runs consecutive calls of one kind 10% faster. Such bursts help only if every call is short.
        short = not (settings.host_time or pipeline.per_record or settings.submit != "on-arrival")
        short = short and setup.record_bytes * setup.block_records <= _BURST_BYTES
        self._burst = max(1, min(_BURST, setup.workspaces // 4)) if short else 1
        # With an automatic batch, delaying a start costs nothing: the next chain takes more records.
        self._collect_limit = setup.workspaces if setup.chain_records and not settings.host_time else self._burst
        self._record_bytes = setup.record_bytes
        self._unpolled = 0
        for sink in self._sinks:
            sink.describe(provenance_of(build))
            sink.change(setup)

    def _reshape(self, setup: Setup, record: int) -> None:
        """From this record on, a host stage gives results of a new shape."""
        had_shapes = all(stage.result for stage in self.build.setup.plan.host_stages)
        self.build = replace(self.build, setup=setup)
        for sink in self._sinks:
            sink.change(setup)
        if had_shapes:
            self._announce(ResultsChanged(record, "a host stage gives another shape"))
        self.host_stages.news.append(Changed(self._now_ns(), setup))

    def step(self, now_ns: int) -> bool:
        """Starts a chain and collects a result, or a few of each. Returns whether there was anything to do."""
        ring = self._ring
        worked = self._has_host_stages and self.host_stages.step(self._reshape)
        if self._armed is not None and self._armed.block is not ring.writing:
            self._release_armed(self._armed)
        if ring.waiting:
            # No bursts while free buffers are scarce, since a burst delays collecting results.
            few_free = ring.waiting[0].deadline_ns != NONE and ring.room <= 2 * _BURST
            for _ in range(1 if few_free else self._burst):
                if (block := ring.next_ready(now_ns, self._can_start)) is None:
                    break
                if not (self.chains and self.chains[-1].block is block):  # otherwise it was pre-armed
                    self._start(block, None, now_ns)
                worked = True
        elif (block := ring.writing) is not None:
            if self._pre_armed and ring.arm(self._can_start) is not None:
                self._gate = cl.UserEvent(self._pipeline.queues[0].context)
                self._armed = self._start(block, [self._gate], now_ns)
                worked = True
            elif self._peer is not None and not ring.is_chained(block):
                self._peer.writing(block, self._pipeline.workspaces[block.buffer])
        while ring.abandoned:
            block = ring.abandoned.pop()
            self._collector.fill(block, Outcome.OVERWRITTEN, block.spoiled_ns)
            self._producer.release(block)
        if self._unpolled and not worked:
            for chain in islice(reversed(self.chains), self._unpolled):
                chain.poll()
            self._unpolled = 0
        left = self._collect_limit
        while left and self.chains and self._is_complete(chain := self.chains[0]):
            self._collect(chain)
            left -= 1
            worked = True
        if self._threads is not None and self._threads.error is not None:
            raise self._threads.error
        return worked

    @property
    def is_busy(self) -> bool:
        """Whether any record is on the device or in a host stage."""
        return bool(self.chains or self.host_stages.pending)

    @property
    def is_blocked(self) -> bool:
        """Whether the next block waits for a file's readers, a host stage or the output."""
        return self._blocked is not None

    @property
    def next_record(self) -> int:
        """The first record that has no chain yet."""
        ring = self._ring
        if self._armed is not None:
            return self._armed.block.record + self._armed.records
        for block in (*islice(ring.waiting, 2), ring.writing):  # the first may have been pre-armed
            if block is not None and not (self.chains and self.chains[-1].block is block):
                return block.record
        return ring.ledger.produced

    def _now_ns(self) -> int:
        return perf_counter_ns() - self._epoch_ns

    def _can_start(self, block: Block) -> bool:
        if len(self.chains) == len(self._pipeline.workspaces):
            return False
        if self._first_ordered is not None and self.chains and not self.chains[-1].enqueued:
            return False  # this chain will need the previous chain's events
        if self._has_host_stages and not self.host_stages.has_room():
            return self._wait_for(Activity.WORK, block)
        if not self._pipeline.results.has_room():
            return self._wait_for(Activity.WORK if self.host_stages.are_behind else Activity.OUTPUT, block)
        if self._gates:
            coming = len(self.chains) + self.host_stages.pending_chains + 1
            if not all(gate.has_room(coming) for gate in self._gates):
                return self._wait_for(Activity.OUTPUT, block)
        if not self._producer.lend(block):
            return self._wait_for(Activity.READ, block)
        return self._blocked is None or self._wait_for(None, block)

    def _wait_for(self, activity: Activity | None, block: Block) -> bool:
        """Traces what keeps the next block from starting, in short spans so that a long wait shows at once."""
        now_ns = self._now_ns()
        if self._blocked and (self._blocked[0] != activity or now_ns - self._blocked[1] > _LONGEST_SPAN_NS):
            self._collector.span(*self._blocked, now_ns, block)
            self._blocked = None
        if activity is not None and self._blocked is None and block is not self._ring.writing:
            self._blocked = (activity, now_ns)
        return activity is None

    def _start(self, block: Block, signals: Events, now_ns: int) -> Chain:
        build = self.build
        pipeline = self._pipeline
        assert block.data is not None
        records = len(block.data) // self._record_bytes or build.setup.batch  # a peer's data is not on the host
        if build.chain_sizes is None:
            workspace = pipeline.workspaces[block.buffer]
        else:
            workspace = pipeline.workspaces[self.started % len(pipeline.workspaces)]
        if pipeline.per_record:
            start_ns = self._now_ns()
            workspace.allocate(pipeline.queues[0].context)
            result = pipeline.results.lend(block, records)
            self._collector.span(Activity.ALLOCATE, start_ns, self._now_ns(), block)
        else:
            result = pipeline.results.lend(block, records)
        if workspace.arguments is not build.arguments:
            workspace.bind(build.arguments)
        if build.chain_sizes is not None and workspace.records != records:
            workspace.resize(records, build.chain_sizes.of(records))
        if self._peer is not None:
            signals = self._peer.signals(block, workspace, signals or [])
        chain = Chain(result, records, workspace, signals, now_ns)
        self.chains.append(chain)
        self.started += 1
        if self._progress.is_expecting:
            self._progress.switch(block.record)
        if self._first_ordered is not None:
            if block is self._ring.writing:  # the record count is known only once the block has arrived
                chain.enqueue(before=self._first_ordered)
                return chain
            self._progress.place(chain)
        if self._threads is not None:
            self._threads.enqueue(chain)
        elif self._burst == 1:
            chain.enqueue()
        else:  # where every microsecond counts, polling waits for a step with nothing to enqueue
            chain.enqueue(polls=False)
            self._unpolled += 1
        return chain

    def _release_armed(self, chain: Chain) -> None:
        """Releases the armed chain. If its record was withdrawn, the chain still runs and its result is discarded."""
        self._open_gate(chain)
        if self._first_ordered is not None:
            self._progress.place(chain)
            if self._threads is None:
                chain.enqueue()
            else:
                self._threads.enqueue(chain)

    def _open_gate(self, chain: Chain) -> None:
        assert self._gate is not None
        self._gate.set_status(cl.command_execution_status.COMPLETE)
        armed_ns = chain.since_ns
        chain.since_ns = self._now_ns()
        self._armed = None
        block = chain.block
        queue, stage = chain.workspace.trace_columns[:2]
        if block.count:
            row = (block.record, block.buffer, queue, stage, Activity.GATE, armed_ns, chain.since_ns)
            self._collector.spans.extend(row)

    def _is_complete(self, chain: Chain) -> bool:
        # A card's signal can run an armed chain before the host knows that its record has arrived.
        if not chain.enqueued or chain is self._armed:
            return False
        for at in chain.workspace.last_stages:
            if status := chain.events[at].get_info(STATUS):
                if status < 0:
                    raise failed(status)
                return False
        return self.capture is None or self.capture.has_seen(chain)

    def _collect(self, chain: Chain) -> None:
        block = chain.block
        result = chain.result
        ring = self._ring
        collector = self._collector
        epoch_ns = self._epoch_ns
        start_ns = perf_counter_ns() - epoch_ns
        if self._peer is not None and self._peer.spoiled(block):
            ring.spoil(block, start_ns)
        for at in chain.workspace.last_stages:
            chain.events[at].wait()  # a status of COMPLETE is no memory barrier
        if self._host_time_s and block.count:
            sleep(self._host_time_s)
            worked_until_ns = self._now_ns()
            collector.span(Activity.WORK, start_ns, worked_until_ns, block)
            start_ns = worked_until_ns
        taken_ns = perf_counter_ns() - epoch_ns
        # Check for overruns before this buffer counts as free. Well within the deadline there can be none.
        if self._host_time_s or 0 <= block.deadline_ns <= 2 * (taken_ns - block.complete_ns):
            self._instrument.advance(taken_ns)
        if ring.occupied > collector.occupied:
            collector.occupied = ring.occupied
        self.chains.popleft()
        record = block.record
        buffer = block.buffer
        if ring.take(block):
            deadline_ns = NONE if block.begin_ns < self.disturbed_until_ns else block.deadline_ns
            collector.fills.fromlist(
                [record, block.count, buffer, _PROCESSED, block.begin_ns, block.complete_ns, taken_ns, deadline_ns]
            )
            collector.processed_at_ns = taken_ns
            collector.holed += len(block.holed)
            if block.count < chain.records:
                result.parts = [part[: block.count] for part in result.parts]
            result.taken_ns = taken_ns
            if self._has_host_stages:
                self.host_stages.put(result)
            else:
                for sink in self._sinks:
                    sink.put(result)
        elif block.count:
            collector.fill(block, Outcome.OVERWRITTEN, taken_ns)
        self._producer.release(block)
        result.release()
        if block.count:
            collector.chains.fromlist([record, buffer, chain.records, len(chain.events)])
            collector.places += chain.workspace.trace_columns
            collector.calls.fromlist(chain.calls_ns)
            collector.events += chain.events
        chain.events.clear()
        if not self.chains or len(collector.events) >= self._unread_events:
            collector.read_timestamps()
        end_ns = perf_counter_ns() - epoch_ns
        collector.spans.fromlist([record, buffer, NONE, NONE, _TAKE, start_ns, end_ns])
        if self._pipeline.per_record:
            chain.workspace.memory.clear()
            if not result.users:
                result.parts.clear()
            collector.span(Activity.ALLOCATE, end_ns, self._now_ns(), block)

    def waiting_for_device(self) -> Chain | None:
        """The oldest chain, unless it is pre-armed and still waiting for its record."""
        return self.chains[0] if self.chains and self.chains[0] is not self._armed else None

    def close(self) -> None:
        """Counts everything still in flight as aborted, since only a failure leaves anything there."""
        now_ns = self._now_ns()
        if self._threads is not None:
            self._threads.close(wait=not self.chains)
        if self._armed is not None:
            self._open_gate(self._armed)
        for block in dict.fromkeys((*(chain.block for chain in self.chains), *self._ring.waiting)):
            if block is not self._ring.writing and block.count:
                outcome = Outcome.ABORTED if block.spoiled_ns == NONE else Outcome.OVERWRITTEN
                self._collector.fill(block, outcome, now_ns)
        if self.chains:
            keep_forever((self.chains, self.build))
        self._ring.ledger.abort()
        self.host_stages.close()
