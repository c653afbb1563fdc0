"""The operator's requests about a running workload's settings, tables and state, and the events that report on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import pyopencl as cl

from qmon.engine.opencl.devices import Device
from qmon.engine.pipeline.capture import Capture
from qmon.engine.pipeline.tables import Edit, GivenTable
from qmon.engine.producers.producer import Producer
from qmon.engine.readings import Readings
from qmon.engine.reconfigurer import Reconfigurer, Refusal, in_background
from qmon.engine.scheduler import Scheduler
from qmon.model.arrays import Table
from qmon.model.changes import OptionChanges
from qmon.model.errors import BadInput, suggest
from qmon.model.messages import Change, Done, Message, Notice, Report, RunEvent, RunRequest, Vet
from qmon.model.processing import (
    MAX_CAPTURED_RECORDS,
    CaptureTable,
    FetchTable,
    ReplaceTable,
    ResetState,
    RunListener,
    StateRestarted,
    TableStatus,
    TableValues,
)
from qmon.model.results.reading import CloseReader, Play, Read
from qmon.model.results.saving import StartSaving
from qmon.model.steps import Steps
from qmon.results.sink import Sink


class Announcer:
    """Passes events to sinks at once. State restarts, which can number thousands, go to windows once per report."""

    def __init__(self, sinks: list[Sink], send: Callable[[Message], None]) -> None:
        self._listeners = [sink for sink in sinks if isinstance(sink, RunListener)]
        self._send = send
        self._restarted: list[int] = []
        self._has_explained = False

    def pass_on(self, message: RunRequest | RunEvent) -> None:
        for listener in self._listeners:
            listener.hear(message)

    def announce(self, event: RunEvent) -> None:
        self.pass_on(event)
        if isinstance(event, StateRestarted):
            self._restarted += event.records
        else:
            self._send(event)

    def flush(self) -> None:
        if not self._restarted:
            return
        if not self._has_explained:
            self._has_explained = True
            first = self._restarted[0]
            self._send(Notice(f"Filters restarted at record {first:,}. They restart after every gap in the records."))
        self._send(StateRestarted(tuple(self._restarted)))
        self._restarted.clear()


@dataclass(frozen=True, slots=True)
class _Capturing:
    request_id: int
    capture: Capture


def _cancelled(capture: Capture) -> BadInput:
    return BadInput(f"A later request cancelled the capture of {capture.table.array.name}.")


class WorkloadControls:
    """Carries out requests about settings, tables and state on the scheduling thread, and answers each by its id."""

    def __init__(
        self,
        device: Device,
        producer: Producer,
        scheduler: Scheduler,
        reconfigurer: Reconfigurer,
        readings: Readings,
        announcer: Announcer,
        send: Callable[[Message], None],
    ) -> None:
        self._device = device
        self._scheduler = scheduler
        self._reconfigurer = reconfigurer
        self._announcer = announcer
        self._producer = producer
        self._readings = readings
        self._send = send
        self._status = TableStatus({})
        self._capturing: _Capturing | None = None
        self._send_status()

    def obey(self, request: RunRequest) -> None:
        job: Steps[int | None]
        match request:
            case Change():
                job = self._reconfigurer.change(request)
            case Vet(settings):
                job = self._reconfigurer.vet(settings)
            case ResetState():
                job = self._reset()
            case ReplaceTable(name, file, values):
                job = self._replace(name, file if values is None else GivenTable(values, "an array from a script"))
            case Play():
                job = self._play()
            case Read():
                self._read(request)
                return
            case CloseReader(reader):
                for read in self._readings.forget(reader):
                    self._send(Done(read.id))
                return
            case FetchTable(name):
                job = self._fetch(name)
            case StartSaving():
                self._start_saving(request)
                return
            case CaptureTable():
                self._do_next(request.id, self._begin_capture(request), answers=False)
                return
            case _:
                return
        self._do_next(request.id, job)

    def review(self, report: Report) -> None:
        """Called with each report."""
        capture = self._scheduler.capture
        if self._capturing is not None and capture is not self._capturing.capture:
            self._cancel_capture()
        if self._capturing is not None and self._capturing.capture.is_done:
            self._do_next(self._capturing.request_id, self._finish_capture(self._capturing.capture))
            self._capturing = None
        self._announcer.flush()
        self._send_status()
        self._reconfigurer.review(report)

    def close(self) -> None:
        if (capture := self._scheduler.capture) is not None:
            self._send(Notice(f"The run ended before the capture of {capture.table.array.name} was complete."))
            self._scheduler.capture = None
        self._announcer.flush()
        self._send_status()

    def _send_status(self) -> None:
        shared, capture = self._scheduler.build.shared, self._scheduler.capture
        origins = {name: shared.given[name].origin if name in shared.given else "" for name in shared.tables}
        status = TableStatus(origins, capture.table.array.name, capture.percent) if capture else TableStatus(origins)
        if status != self._status:
            self._status = status
            self._send(status)

    def _do_next(self, request_id: int, job: Steps[int | None], answers: bool = True) -> None:
        """Queues a job, which returns the first record that it affects. Its failure is always answered."""

        def answered() -> Steps[None]:
            try:
                first_record = yield from job
            except (BadInput, cl.MemoryError) as error:
                if not isinstance(error, Refusal):
                    self._send(Notice(str(error)))
                self._send(Done(request_id, BadInput(str(error))))
            else:
                self._send_status()  # so that a client which has the answer also has the tables' origins
                if answers:
                    self._send(Done(request_id, first_record=first_record))

        self._reconfigurer.do_next(answered())

    def _table(self, name: str) -> Table:
        if name not in (tables := self._scheduler.build.shared.tables):
            raise BadInput(f"The workload has no table {name[:60]!r}. {suggest(name, tables)}")
        return tables[name]

    def _read(self, read: Read) -> None:
        if read.reset and self._scheduler.build.shared.state:
            self._do_next(read.id, self._readings.begin_with_reset(read, self._read), answers=False)
        else:
            self._readings.begin(read)

    def _play(self) -> Steps[None]:
        self._producer.play()
        yield

    def _start_saving(self, request: StartSaving) -> None:
        settings = self._scheduler.build.setup.settings
        if set(request.options_in(settings).measures) <= set(settings.all_measures):
            self._announcer.pass_on(request)
        else:
            self._do_next(request.id, self._measure_and_save(request), answers=False)

    def _measure_and_save(self, request: StartSaving) -> Steps[None]:
        before = self._scheduler.build.setup.settings
        measures = tuple(dict.fromkeys((*before.measure, *request.options_in(before).measures)))
        yield from self._reconfigurer.change(Change(OptionChanges.between(before, replace(before, measure=measures))))
        self._announcer.pass_on(request)

    def _reset(self) -> Steps[int]:
        build = self._scheduler.build
        if not (build.shared.state or any(workers.has_reset for workers in build.workers)):
            cure = " To reset a host stage, define reset() in its file." if build.workers else ""
            raise BadInput(f"The workload keeps no state with these settings, so there is nothing to reset.{cure}")
        return (yield from self._reconfigurer.edit(Edit(reset=True)))

    def _replace(self, name: str, new: GivenTable | str | None) -> Steps[int]:
        if (capture := self._scheduler.capture) is not None and capture.table.array.name == name:
            self._scheduler.capture = None
        return (yield from self._reconfigurer.edit(Edit(tables={name: new})))

    def _fetch(self, name: str) -> Steps[None]:
        table = self._table(name)
        shared = self._scheduler.build.shared
        values = yield from in_background(lambda: shared.table(name).astype(table.array.dtype))
        self._send(TableValues(name, values))

    def _begin_capture(self, request: CaptureTable) -> Steps[None]:
        table = self._table(request.name)
        if table.captures is None:
            raise BadInput(f"The table {request.name} cannot be captured. Load it from a file.")
        if not 1 <= request.records <= MAX_CAPTURED_RECORDS:
            raise BadInput(f"A capture takes 1 to {MAX_CAPTURED_RECORDS:,} records. Give a number in that range.")
        if (running := self._scheduler.capture) is not None and running.table != table:
            raise BadInput(f"{running.table.array.name} is still being captured. Wait for it to finish.")
        capture = yield from self._reconfigurer.prepare(partial(Capture, self._device, table, request.records))
        self._cancel_capture()
        self._scheduler.capture = capture
        self._capturing = _Capturing(request.id, capture)

    def _cancel_capture(self) -> None:
        if self._capturing is not None:
            self._send(Done(self._capturing.request_id, _cancelled(self._capturing.capture)))
            self._capturing = None

    def _finish_capture(self, capture: Capture) -> Steps[int]:
        if self._scheduler.capture is not capture:
            raise _cancelled(capture)
        try:
            given = yield from in_background(partial(capture.result, self._scheduler.build.shared))
            return (yield from self._reconfigurer.edit(Edit(tables={capture.table.array.name: given})))
        finally:
            self._scheduler.capture = None
