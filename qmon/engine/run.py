"""One run, from opening its source to its last report."""

import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from time import perf_counter_ns

from qmon.acquisition.sizing import Needs
from qmon.engine.builder import build, specify
from qmon.engine.collector import Collector
from qmon.engine.controls import Announcer, WorkloadControls
from qmon.engine.loop import Loop
from qmon.engine.numbers import NumbersWatch
from qmon.engine.opencl.clock import DeviceClock
from qmon.engine.opencl.devices import Device
from qmon.engine.pipeline.tables import GivenTables, captured, in_use
from qmon.engine.producers.choice import producer_for
from qmon.engine.producers.producer import Producer
from qmon.engine.provenance import provenance_of
from qmon.engine.readings import Readings
from qmon.engine.reconfigurer import Reconfigurer
from qmon.engine.reporter import Reporter
from qmon.engine.scheduler import Scheduler
from qmon.engine.wiring import Wiring
from qmon.model.endings import Ending
from qmon.model.messages import Done, Notice, Request, RunRequest, Start, Started, Stop, Totals
from qmon.model.results.saving import StartSaving
from qmon.model.settings import SOURCE_OPTIONS, Settings
from qmon.model.source_kinds import names_a_file
from qmon.model.units import counted
from qmon.sources.interface.source import CardSource, Source

_NO_WAVEFORM = (
    "A peer-to-peer card's input never reaches the host, so there is no waveform, "
    "and a spectrum only if the workload gives one."
)
_POLL_S = 0.05


def _validate(producer: Producer, device: Device, wiring: Wiring, before: Settings, settings: Settings) -> None:
    """Raises the error that a new run with these settings would, without opening a device, stream or card twice."""
    differing, source = set(settings.differences(before)), producer.source
    if "device" in differing:
        return
    with ExitStack() as stack:
        if differing & SOURCE_OPTIONS - {"rate", "record_size"}:
            path = Path(settings.source).expanduser()
            if not names_a_file(settings.source) or (path.exists() and not path.is_file()):
                return
            source = stack.enter_context(closing(wiring.open_source(settings)))
        elif isinstance(source, CardSource):
            return
        specify(device, producer_for(device, source, settings), settings, Needs(), read_array=wiring.read_array)


class Run:
    """Puts the parts of a run together, runs its loop, and closes them in order however it ends.

    Avoid reference cycles among the parts: garbage collection would free GPU buffers during a later run.
    """

    def __init__(self, device: Device, start: Start, wiring: Wiring, captures: GivenTables) -> None:
        """`captures` are tables from the run before. This run replaces them with its own when it ends."""
        self._captures = captures
        self._device = device
        self._settings = start.settings
        self._waits_to_play = start.waits_to_play
        self._wiring = wiring
        self._stopped = False
        self._ends_worker = False

    def go(self) -> Ending:
        """Returns why the run ended. Whatever happens, the last report balances and everything is closed."""
        with ExitStack() as stack:
            stack.callback(lambda: self._wiring.requests.put(None) if self._ends_worker else None)
            stack.enter_context(self._wiring.reserve_outputs(self._settings))
            source = stack.enter_context(closing(self._wiring.open_source(self._settings)))
            if ended := self._wait_for(source):
                return ended
            self._start(source, stack).run(self._wiring.requests, self._handle)
            if self._producer.instrument.error:  # raised inside the block, so that a failure to close cannot hide it
                raise self._producer.instrument.error
        return self._why_ended()

    def _wait_for(self, source: Source) -> Ending | None:
        """Waits for another program to provide the source. If the run ends first, returns the reason."""
        requests, later = self._wiring.requests, list[Request | None]()
        end_s = time.monotonic() + (self._settings.duration or float("inf"))
        try:
            while not source.wait_until_ready(_POLL_S):
                for notice in source.news():
                    self._wiring.send(notice)
                later += (requests.get() for _ in range(requests.qsize()))
                if Stop() in later or None in later:
                    return Ending.STOPPED
                if time.monotonic() > end_s:
                    return Ending.DURATION
            return None
        finally:
            for request in later:
                requests.put(request)

    def _start(self, source: Source, stack: ExitStack) -> Loop:
        device, settings, wiring = self._device, self._settings, self._wiring
        timestamps = device.check_timestamps(settings.hang_timeout)
        producer = self._producer = producer_for(device, source, settings)
        spec = specify(
            device, producer, settings, Needs(), read_array=wiring.read_array, earlier_captures=self._captures
        )
        first = build(device, producer, spec)
        clock = DeviceClock(device, settings.hang_timeout)
        opened = wiring.open_sinks(first.setup, source, provenance_of(first))
        sinks = [NumbersWatch(first.setup, wiring.send), *opened]
        if_start_fails = stack.enter_context(ExitStack())
        for sink in opened:
            if_start_fails.callback(sink.close, Totals())
        self._epoch_ns = producer.start(first)
        if_start_fails.callback(producer.close)  # which stops a card
        instrument = producer.instrument
        if self._waits_to_play:
            producer.wait_to_play()
        wiring.send(Started(first.setup, time.time() + (self._epoch_ns - perf_counter_ns()) / 1e9))
        notices = (
            device.notice, timestamps.notice(device.info.driver_name), *source.info.notices,
            source.info.peer and _NO_WAVEFORM, *first.setup.plan.notices,
        )  # fmt: skip
        for text in filter(None, notices):
            wiring.send(Notice(str(text)))
        for name in captured(in_use(spec.tables)):
            wiring.send(Notice(f"The captured table {name} is kept from the run before."))
        collector = Collector(instrument, clock, self._epoch_ns, first.setup.timed)
        announcer = self._announcer = Announcer(sinks, wiring.send)
        scheduler = Scheduler(first, producer, sinks, collector, announcer.announce)
        self._scheduler = scheduler
        validate = partial(_validate, producer, device, wiring)
        self._reconfigurer = Reconfigurer(device, producer, scheduler, wiring, validate, announcer.announce)
        readings = Readings(producer, scheduler, self._reconfigurer, announcer.pass_on, self._epoch_ns)
        self._controls = WorkloadControls(
            device, producer, scheduler, self._reconfigurer, readings, announcer, wiring.send
        )
        reporter = Reporter(producer, scheduler, sinks, collector, wiring.send, wiring.publish, self._controls.review)
        if_start_fails.pop_all()
        # These run from the last to the first. Closing a sink can take long, so a report goes before it and after it.
        stack.callback(setattr, instrument, "error", None)  # its traceback would form a reference cycle
        stack.callback(reporter.publish_again)
        for sink in opened:
            stack.callback(lambda sink=sink: sink.close(reporter.final_totals()))  # type: ignore[misc]
        stack.callback(reporter.publish_the_rest)
        stack.callback(self._controls.close)
        stack.callback(self._keep_captures)
        stack.callback(scheduler.close)
        stack.callback(producer.close)
        return Loop(producer, scheduler, self._reconfigurer, readings, reporter, collector)

    def _keep_captures(self) -> None:
        kept = self._scheduler.build.shared.kept
        self._captures.clear()
        self._captures.update({name: kept[name] for name in captured(kept)})

    def _handle(self, request: Request | None, now_ns: int) -> None:
        if request is None:  # meant for the worker, once this run has drained
            self._ends_worker = True
        elif isinstance(request, Stop):
            self._stopped = True
            self._producer.instrument.stop(now_ns)
        elif isinstance(request, RunRequest):
            if not isinstance(request, StartSaving):  # which may need measures first
                self._announcer.pass_on(request)
            if not self._stopped:
                self._controls.obey(request)
            if request.id and not request.takes_time:
                self._wiring.send(Done(request.id, first_record=self._scheduler.next_record))

    def _why_ended(self) -> Ending:
        instrument, settings = self._producer.instrument, self._settings
        if aborted := instrument.ring.ledger.aborted:
            self._wiring.send(
                Notice(
                    f"{counted(aborted, 'record')} still waited in the intake 3 s after the end, and count as aborted."
                )
            )
        if instrument.overran:
            return Ending.OVERRUN
        if settings.records and instrument.ring.ledger.produced >= settings.records:
            return Ending.RECORDS
        if self._stopped:
            return Ending.STOPPED
        if settings.duration and perf_counter_ns() - self._epoch_ns >= settings.duration * 1e9:
            return Ending.DURATION
        return Ending.END_OF_SOURCE
