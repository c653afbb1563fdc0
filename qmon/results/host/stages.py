"""A run's host stages, between the scheduler and the sinks."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter_ns

import numpy as np

from qmon.model.arrays import ArrayInfo
from qmon.model.host_stages import HostStage
from qmon.model.messages import Message, Notice, Setup, Totals
from qmon.model.trace import Activity
from qmon.model.units import counted
from qmon.results.host.protocol import Failed
from qmon.results.host.records import Records
from qmon.results.host.stage import RunningStage
from qmon.results.host.workers import Call, Workers
from qmon.results.sink import ResultBlock, Sink

_BACKLOG_NS = 3_000_000_000  # of work at the usual speed. A stop or a reload must wait for it.
_INPUT_BYTES = 256 << 20  # of copies that wait with their results
_MAX_NOTICES = 20  # until the next reload


def with_host_stages(setup: Setup, stages: tuple[HostStage, ...]) -> Setup:
    """The setup with these stages, and their results after the workload's own downloads."""
    downloads = [array for array in setup.plan.results if not array.is_host]
    own = sum(not array.is_extra for array in downloads)
    results = (*downloads[:own], *(stage.array for stage in stages), *downloads[own:])
    return replace(setup, plan=replace(setup.plan, host_stages=stages, results=results))


def with_known_shapes(setup: Setup, before: Setup) -> Setup:
    """The setup in which each stage is expected to give what the stage of its name gave before."""
    known = {stage.name: stage.result for stage in before.plan.host_stages}
    stages = tuple(replace(stage, result=known.get(stage.name)) for stage in setup.plan.host_stages)
    return with_host_stages(setup, stages)


class HostStages:
    """Takes each chain's results, and gives the sinks those records for which every stage has succeeded, in order.

    It runs on the scheduling thread. It lasts for the whole run, and is idle under a workload with no host stage.
    """

    setup: Setup
    _downloads: list[ArrayInfo]

    def __init__(self, sinks: list[Sink], wake: Callable[[], None], epoch_ns: int) -> None:
        self.pending = 0  # records
        self.pending_chains = 0
        self.news: list[Message] = []  # for the caller to send
        self.spans: list[int] = []  # rows of SPAN, for the caller to collect
        self._sinks = sinks
        self._wake = wake
        self._epoch_ns = epoch_ns
        self._stages: list[RunningStage] = []
        self._dismissed: list[Workers] = []
        self._coming: deque[tuple[int, tuple[HostStage, ...]]] = deque()  # new arguments, each with its first record
        self._specs: tuple[HostStage, ...] = ()
        self._coming_resets: deque[int] = deque()  # the first record after each
        self._resets = 0
        self._input_bytes = 0  # of each pending record
        self._failed: Counter[str] = Counter()  # records, by the title of the stage
        self._finished_ns = 0  # when a record last left
        self._abandoned = 0  # records that were pending when the run failed
        self._told: set[tuple[str, str, str]] = set()

    @property
    def are_behind(self) -> bool:
        """Whether any chain waits for a worker."""
        return self.pending_chains > 1

    def switch(self, setup: Setup, workers: Sequence[Workers], first_record: int) -> Setup:
        """Returns the setup with the shapes known so far. If the workers change, nothing may be pending."""
        if self._stages and workers:
            setup = with_known_shapes(setup, self.setup)
        specs = setup.plan.host_stages
        if [stage.workers for stage in self._stages] != list(workers) or not self._is_same_input(setup):
            self._replace_stages(specs, workers)
        for stage in self._stages:
            stage.keeps_shape = setup.settings.output is not None
        if specs:
            self._coming.append((first_record, specs))
        self.setup = setup
        self._downloads = [array for array in setup.plan.results if not array.is_host]
        self._own_downloads = sum(not array.is_extra for array in self._downloads)
        return setup

    def reset(self, first_record: int) -> None:
        """Has each worker call its file's `reset` function before it gets this record or a later one."""
        if self._stages:
            self._coming_resets.append(first_record)

    def _is_same_input(self, setup: Setup) -> bool:
        """Downloads change their sizes only with the pipeline, so nothing is pending if they have."""
        sizes = [array.nbytes for array in setup.plan.results if not array.is_host]
        return not self._stages or sizes == [array.nbytes for array in self._downloads]

    def _replace_stages(self, specs: tuple[HostStage, ...], workers: Sequence[Workers]) -> None:
        self._dismissed = [one for one in self._dismissed if not one.have_ended]
        for stage in self._stages:
            if stage.workers not in workers:
                stage.workers.dismiss()
                self._dismissed.append(stage.workers)
        self._stages = [RunningStage(index, workers[index], spec, self._wake) for index, spec in enumerate(specs)]
        self._told.clear()

    def has_room(self) -> bool:
        """Whether another chain may start. The result pool sets a limit of its own."""
        if not self.pending:
            return True
        if self.pending * self._input_bytes > _INPUT_BYTES:
            return False
        most_workers = max(stage.workers.stage.workers for stage in self._stages)
        if self.setup.policy == "wait" and self.pending_chains > 2 * most_workers:  # a backlog would save no record
            return False
        slowest_ns = max(stage.record_ns / stage.workers.stage.workers for stage in self._stages)
        return self.pending_chains < most_workers or self.pending * slowest_ns < _BACKLOG_NS

    def put(self, result: ResultBlock) -> None:
        block = result.block
        while self._coming and self._coming[0][0] <= block.record:
            self._specs = self._coming.popleft()[1]
        while self._coming_resets and self._coming_resets[0] <= block.record:
            self._coming_resets.popleft()
            self._resets += 1
        result.hold()
        self.pending += block.count
        self.pending_chains += 1
        self._stages[0].put(
            Records(self._with_input(result), 0, block.count, self._specs, self._downloads, result.parts, self._resets)
        )

    def _with_input(self, result: ResultBlock) -> ResultBlock:
        """The ring's buffer is free from now on, so this copies as much of each record as any sink will read."""
        block = result.block
        record_bytes = self.setup.record_bytes
        assert block.data is not None
        if not len(block.data):  # a peer's data is not on the host
            return result
        kept = self._input_bytes = min(record_bytes, max(sink.input_bytes for sink in self._sinks))
        rows = block.data[: block.count * record_bytes].reshape(block.count, record_bytes)
        data = np.array(rows[:, :kept], order="C").reshape(-1)
        return replace(result, block=replace(block, data=data), lacks_input=record_bytes - kept)

    def step(self, reshaped: Callable[[Setup, int], None]) -> bool:
        """Returns whether any call has ended. `reshaped` is called before the first result of a new shape."""
        worked = False
        for index, stage in enumerate(self._stages):
            for records, call, failure in stage.finished():
                worked = True
                self._trace(index, records, call)
                if failure is not None:
                    self._fail(records.stages[index], records, failure)
                elif stage is self._stages[-1]:
                    self._deliver(records, reshaped)
                else:
                    self._stages[index + 1].put(records)
            stage.start_calls(bool(self.setup.chain_records), self.setup.settings.hang_timeout)
        return worked

    def _trace(self, index: int, records: Records, call: Call) -> None:
        start_ns = call.start_ns - self._epoch_ns
        end_ns = call.end_ns - self._epoch_ns
        buffer = records.chain.block.buffer
        self.spans += (records.record, buffer, call.worker, index, Activity.HOST_STAGE, start_ns, end_ns)

    def _deliver(self, records: Records, reshaped: Callable[[Setup, int], None]) -> None:
        downloads = len(self._downloads)
        arrays = records.arrays[downloads:]
        stages = self.setup.plan.host_stages
        if arrays != [stage.result for stage in stages]:
            stages = tuple(replace(stage, result=array) for stage, array in zip(stages, arrays, strict=True))
            self.setup = with_host_stages(self.setup, stages)
            reshaped(self.setup, records.record)
        parts = records.parts
        own = self._own_downloads
        result = records.as_result([*parts[:own], *parts[downloads:], *parts[own:downloads]])
        for sink in self._sinks:
            sink.put(result)
        self._finish(records)

    def _fail(self, stage: HostStage, records: Records, failure: Failed) -> None:
        self._failed[stage.title] += records.count
        cause = (stage.name, failure.kind, failure.place)
        if cause not in self._told and len(self._told) < _MAX_NOTICES:
            self._told.add(cause)
            cost = f"That cost {counted(records.count, 'record')}, from record {records.record:,} on."
            self.news.append(Notice(f"The stage {stage.title} {failure}. {cost} {_afterwards(failure)}"))
        self._finish(records)

    def _finish(self, records: Records) -> None:
        self.pending -= records.count
        self._finished_ns = perf_counter_ns() - self._epoch_ns
        if records.first + records.count == records.chain.block.count:
            self.pending_chains -= 1
        records.release()

    def counts(self) -> Callable[[Totals], Totals]:
        """Takes a snapshot, and returns what adds it to the totals of the same moment.

        The ring is done with a pending record, but to everyone else it is still in flight.
        """
        if not (self._stages or self._failed):
            return lambda totals: totals
        pending = self.pending
        abandoned = self._abandoned
        work = tuple(stage.work for stage in self._stages)
        losses = {"host_stage": self._failed.total()} if self._failed else {}
        finished_ns = self._finished_ns if self._stages else None

        def add_to(totals: Totals) -> Totals:
            ledger = replace(totals.ledger)
            ledger.processed -= pending + abandoned
            ledger.in_flight += pending
            ledger.aborted += abandoned
            processed_at_ns = totals.processed_at_ns if finished_ns is None else finished_ns
            return replace(totals, ledger=ledger, host_work=work, processed_at_ns=processed_at_ns).with_losses(losses)

        return add_to

    def close(self) -> None:
        """Records are still pending only if the run has failed or was cut short."""
        for stage in self._stages:
            stage.workers.close(abandon=self.pending > 0)
            stage.abandon()
        for workers in self._dismissed:
            workers.close(abandon=False)
        for title, records in self._failed.items():
            self.news.append(Notice(f"In all, the stage {title} failed for {counted(records, 'record')}."))
        self._abandoned = self.pending
        self.pending = self.pending_chains = 0


def _afterwards(failure: Failed) -> str:
    if failure.kind == "hang":
        return "Its worker starts again, without its state. If the function is only slow, raise hang-timeout."
    if failure.kind == "crash":
        return "Its worker starts again, without its state."
    if failure.kind == "new type":
        return "Make every call return one type, for example with numpy.asarray(result, float)."
    if failure.kind == "new shape":
        return "Make every record's result the same shape, for example by padding it with NaN."
    return "Further failures of this kind are counted, with no notice."
