"""One host stage during a run: cuts records into calls, and takes the results in record order."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import ArrayInfo, Axis, shape_text
from qmon.model.host_stages import HostStage, HostWork
from qmon.results.host.protocol import Failed
from qmon.results.host.records import Records
from qmon.results.host.workers import Call, Workers

_CALL_NS = 250_000_000  # under an automatic batch, a longer chain is cut into calls of about this length
_TIMED_CALLS = 5
_AXIS_NAMES = {0: (), 1: ("index",), 2: ("row", "column")}


class RunningStage:
    """Runs on the scheduling thread, and never waits for a worker."""

    def __init__(self, index: int, workers: Workers, stage: HostStage, wake: Callable[[], None]) -> None:
        self.workers = workers
        self._done = HostWork()
        self.keeps_shape = False  # through a change of arguments, because an output file has that shape
        self._index = index
        self._wake = wake
        self._waiting: deque[Records] = deque()
        self._running: deque[tuple[Records, Call]] = deque()
        self._call_records = 0  # the most in one call, for the first of the waiting records
        self._recent_ns: deque[float] = deque(maxlen=_TIMED_CALLS)  # for each record of a call
        self._result = stage.result
        self._shaped_by: HostStage | None = None  # the stage, with the arguments, that gave `_result`

    @property
    def record_ns(self) -> float:
        """How long one worker usually takes for a record. 0 until that is known, since a first call is often slow."""
        return statistics.median_low(self._recent_ns) if len(self._recent_ns) > 1 else 0

    @property
    def work(self) -> HostWork:
        now_ns = perf_counter_ns()
        under_way_ns = sum((call.end_ns or now_ns) - call.start_ns for _, call in self._running if call.start_ns)
        return replace(self._done, busy_ns=self._done.busy_ns + under_way_ns)

    def put(self, records: Records) -> None:
        self._waiting.append(records)

    def start_calls(self, cuts_chains: bool, timeout_s: float) -> None:
        """Keeps one call queued for each worker, beyond the one that it is in."""
        if not self._waiting:
            return
        workers = self.workers.stage.workers
        unfinished = sum(call.outcome is None for _, call in self._running)
        while self._waiting and unfinished < 2 * workers:
            records = self._waiting[0]
            self._call_records = self._call_records or math.ceil(records.count / workers)
            count = self._call_records
            if cuts_chains:
                record_ns = self.record_ns or _CALL_NS
                count = min(count, max(1, int(min(_CALL_NS, timeout_s * 1e8) / record_ns)))
            if count < records.count:
                records = records.split_off(count)
            else:
                self._waiting.popleft()
                self._call_records = 0
            args = records.stages[self._index].args
            values = [records.array(arg) if isinstance(arg, str) else arg for arg in args]
            call = Call(values, timeout_s, records.resets, self._wake)
            self._running.append((records, call))
            self.workers.submit(call)
            unfinished += 1

    def finished(self) -> Iterator[tuple[Records, Call, Failed | None]]:
        """The calls that are over, in order. Where there is no failure, the records have this stage's result."""
        while self._running and (outcome := self._running[0][1].outcome) is not None:
            records, call = self._running.popleft()
            work = _work_of(call, records.count)
            self._done = self._done.plus(work)
            if isinstance(outcome, Failed):
                yield records, call, outcome
            else:
                self._recent_ns.append(work.answered_ns / records.count)
                yield records, call, self._accept(records, outcome)

    def _accept(self, records: Records, values: NDArray[Any]) -> Failed | None:
        stage = records.stages[self._index]
        if values.shape[:1] != (records.count,) or not values.size:
            what = f"returned the shape {values.shape} for {records.count:,} of the records"
            return Failed(f"{what}, where qmon needs one row of values for each", self.workers.place, "rows")
        # A new file or new arguments may give a new shape.
        is_settled = self._shaped_by is not None and self._shaped_by.args == stage.args
        if self._result is None or not (is_settled or self.keeps_shape):
            self._result = _describe(stage, values, records)
        self._shaped_by = stage
        result = self._result
        if (values.shape[1:], values.dtype.name) != (result.shape, result.dtype):
            what = f"returned {shape_text(values.shape[1:])} {values.dtype.name} for each record"
            kind = "new type" if values.shape[1:] == result.shape else "new shape"
            return Failed(f"{what}, after {shape_text(result.shape)} {result.dtype}", self.workers.place, kind)
        records.add(result, values.reshape(records.count, -1).view(np.uint8))
        return None

    def abandon(self) -> None:
        for records in (*self._waiting, *(records for records, _ in self._running)):
            records.release()
        self._waiting.clear()
        self._running.clear()


def _work_of(call: Call, records: int) -> HostWork:
    took_ns = call.end_ns - call.start_ns
    if isinstance(call.outcome, Failed) and call.outcome.kind in ("crash", "hang"):
        return HostWork(busy_ns=took_ns, lost_ns=took_ns)
    return HostWork(records, took_ns, answered_ns=took_ns - call.restart_ns, lost_ns=call.restart_ns)


def _describe(stage: HostStage, values: NDArray[Any], records: Records) -> ArrayInfo:
    """A result with the shape of an argument gets that argument's axes."""
    shape = values.shape[1:]
    result = ArrayInfo(stage.name, values.dtype.name, is_host=True)
    for arg in stage.args:
        if isinstance(arg, str) and (given := records.info(arg)).shape == shape and not given.is_raw:
            return replace(result, axes=given.axes)
    names = _AXIS_NAMES.get(len(shape)) or [f"axis {number}" for number in range(len(shape))]
    return replace(result, axes=tuple(Axis(name, size) for name, size in zip(names, shape, strict=True)))
