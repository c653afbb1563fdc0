"""One live run: its engine, its history, its requests and its observers."""

import itertools
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import RLock

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.advice.analyst import Analyst
from qmon.analysis.history.history import History
from qmon.analysis.run_view import RunView
from qmon.analysis.saving import current_saving
from qmon.analysis.status import format_hint, shortfall
from qmon.analysis.summary import summarise
from qmon.model.changes import OptionChanges
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import (
    Change,
    Changed,
    Done,
    Finished,
    Message,
    Note,
    Notice,
    Private,
    Report,
    RunRequest,
    Start,
    Started,
    Stop,
)
from qmon.model.notices import NoticeKind, Subsystem
from qmon.model.results.saving import AbandonResults
from qmon.model.settings import TRIGGER_OPTIONS, Settings
from qmon.model.summary import Summary
from qmon.station.engine_watch import EngineWatch
from qmon.station.engines import Engine, start_engine
from qmon.station.observers import Job, Observers
from qmon.station.recorder import Journal, Recorder, claim_for_run
from qmon.station.run_log import RunLog
from qmon.station.trigger import Trigger
from qmon.storage.recording.writer import append_note

THREAD_WARNING = "The engine shares this process, so painting and analysis can themselves cause overruns."
_PUMP_S = 0.03
_STATION_OPTIONS = ("on_alarm", *TRIGGER_OPTIONS)  # the engine has no use for these

Tap = Callable[[Message], None]


class Session(RunView):
    """One run of the engine. Its owner calls `pump` in a loop.

    An engine that is passed in is left running for the next session, unless it has failed.
    """

    def __init__(
        self,
        settings: Settings,
        engine: Engine | None = None,
        clock: Callable[[], float] = time.monotonic,
        waits_to_play: bool = False,
        follows: bool = False,
        cleared: tuple[str, ...] = (),
    ) -> None:
        self.settings = settings  # those in force; a request changes them only once it has taken effect
        self.history = History()
        self.analyst = Analyst(self.history)
        self.stopping = False
        self.recorded: Path | None = None  # the recording that was closed because the run ended
        self._owns_engine = engine is None
        self._clock = clock
        self._request_ids = itertools.count(1)
        self._unanswered: dict[int, Callable[[Done], object]] = {}
        self._taps: tuple[Tap, ...] = (RunLog(settings).see,)
        self._tapping = RLock()  # a tap that fails tells of it
        self._told: deque[Notice | Note] = deque()
        self._has_said_shortfall = False
        self._has_hinted = False
        self._journal = Journal()
        self._recorder: Recorder | None = None
        record = claim_for_run(settings.record, settings.force, settings) if settings.record else None
        # Avoid a reference cycle: an ended run's history would stay in memory until a full garbage collection.
        session = weakref.proxy(self)
        self._trigger = Trigger(settings, self._journal, self.analyst, self.history, lambda one: session.tell(one))
        with ExitStack() as services:
            self.observers = Observers(lambda one: session.tell(one))
            services.callback(self.observers.close)
            if settings.metrics_port:
                from qmon.station.metrics import Metrics

                metrics = Metrics(settings.metrics_host, settings.metrics_port)
                services.callback(metrics.close)
                self.add_tap(self.observers.guarded(Subsystem.METRICS, metrics.update))
            self.engine = engine or start_engine(settings.engine)
            self._services = services.pop_all()
        self._watch = EngineWatch(self.engine, clock)
        if record:
            self._record(record)
        self.engine.tap = self._tap
        if self.engine.kind == "thread":
            self.tell(Notice(THREAD_WARNING))
        self.engine.send(Start(settings.shareable(), waits_to_play, follows, cleared))

    @property
    def running(self) -> bool:
        return self.history.finished is None

    @property
    def silent_s(self) -> float:
        """Time since the last message from a running engine."""
        return self._watch.silent_s if self.running and self.history.setup else 0.0

    # Requests

    @property
    def unanswered(self) -> int:
        return len(self._unanswered)

    def send(self, request: RunRequest, then: Callable[[Done], object] = lambda done: None) -> None:
        """A later `pump` calls `then` once, when the request has taken effect or failed, or the run has ended."""
        request = replace(request, id=next(self._request_ids))
        self._unanswered[request.id] = then
        self.engine.send(request)

    def change(self, settings: Settings, reload: bool = False) -> None:
        """Asks for the options in which these settings differ from those in force."""
        self.send(Change(OptionChanges.between(self.settings, settings), reload))

    def stop(self) -> None:
        """The first call drains the ring and ends the run. A second call ends it without draining."""
        setup = self.history.setup
        if not self.stopping:
            self.stopping = True
            if setup is None:
                self._watch.silent_s = 0  # it may have waited for its source for hours
            self.engine.send(Stop())
        elif not self._watch.is_abandoning and setup and (setup.settings.output or current_saving(self.history)):
            self._watch.kill_soon()
            self.engine.send(AbandonResults())
        else:
            self._watch.kill_now()

    # Notices and notes

    def add_tap(self, tap: Tap) -> None:
        """Call `tap` with every later message, on the engine's reader thread, so a busy owner cannot delay it."""
        self._taps += (tap,)

    def _tap(self, message: Message) -> None:
        if isinstance(message, Done | Private):
            return
        with self._tapping:
            self._journal.add(message)
            for tap in self._taps:
                tap(message)
            if self._recorder:
                self._recorder.add(message)

    def tell(self, message: Notice | Note) -> None:
        """Add a notice or note, from any thread. The next `pump` puts it into the history."""
        self._tap(message)
        self._told.append(message)

    def note(self, text: str) -> Path | None:
        note = Note(self.history.now_ns, text)
        self.tell(note)
        if self.running or self._recorder:
            return self.recording
        if self.recorded:
            append_note(self.recorded, note)
        return self.recorded

    # The trigger and the recording

    def set_trigger(self, settings: Settings) -> None:
        """Apply the trigger options in these settings. Raises BadInput if the folder cannot be used."""
        self._trigger.set(settings)
        self.settings = replace(self.settings, **{name: getattr(settings, name) for name in TRIGGER_OPTIONS})

    @property
    def triggered_ns(self) -> int | None:
        """When the trigger last fired."""
        return self._trigger.fired_ns

    @property
    def saving(self) -> bool:
        """Whether a recording or trigger capture is still being finished, or a notice is queued for `pump`."""
        return self._trigger.saving or bool(self._told) or bool(self._recorder and not self.running)

    @property
    def recording(self) -> Path | None:
        return self._recorder.path if self._recorder else None

    def start_recording(self, path: Path | str, force: bool = False) -> None:
        """The recording has the whole run's summaries, and detail from a few seconds ago."""
        if self._recorder:
            raise BadInput(f"The run is being recorded in {self._recorder.path}. Stop that recording first.")
        if not self.running:
            raise BadInput("The run has ended. Start another one to record it.")
        self._record(claim_for_run(path, force, self.settings))
        if any(fault.subsystem == Subsystem.RECORDING for fault in self.history.account.new_faults):
            self.tell(Notice.of(NoticeKind.RESUMED, subsystem=Subsystem.RECORDING.value, file=str(path)))

    def _record(self, path: Path) -> None:
        self.observers.stopped.discard(Subsystem.RECORDING)
        with self._tapping:
            self._recorder = Recorder(path, self.settings.record_limit, self._journal, self.analyst, self.history)

    def stop_recording(self) -> str | None:
        """Returns when the file is complete, or else with the reason why it is not."""
        recorder = self._recorder
        if recorder is None:
            return None
        self._recorder = None
        recorder.close()
        if recorder.error:
            self.tell(Notice.of(NoticeKind.FAILED, subsystem=Subsystem.RECORDING.value, reason=recorder.error))
        elif self.history.finished and self.history.setup:
            self.recorded = recorder.path
        return recorder.error

    # Following the engine

    def pump(self, timeout_s: float = 0) -> list[Message]:
        messages: list[Message] = []
        ended_before = not self.running
        end_s = self._clock() + timeout_s + _PUMP_S
        while self.running and (not messages or self._clock() < end_s):
            message = self.engine.inbox.get(0 if messages else timeout_s)
            if message is None:
                break
            self._handle(message)
            messages.append(message)
        if self.running:
            self._watch.check(self.history.setup, bool(messages), self.stopping)
        elif not messages:
            self._trigger.wait(timeout_s)
        self._finish_recording(ended_before)
        return messages + self.take_told()

    def _handle(self, message: Message) -> None:
        if isinstance(message, Done):
            if then := self._unanswered.pop(message.id, None):
                then(message)
            return
        if isinstance(message, Private):
            return
        if isinstance(message, Changed):
            self.observers.run([(Subsystem.ADVICE, lambda: self.analyst.update(closing=True))])
        self.history.add(message)
        if isinstance(message, Started | Changed):
            own = {name: getattr(self.settings, name) for name in _STATION_OPTIONS}
            self.settings = replace(message.setup.settings, **own)
        if isinstance(message, Finished):
            self._end(message)
        self._observe(message)

    def _observe(self, message: Message) -> None:
        jobs: list[Job] = [
            (Subsystem.ADVICE, self.analyst.update),
            (Subsystem.TRIGGER, lambda: self._trigger.see(message)),
        ]
        if isinstance(message, Report):
            jobs.append((Subsystem.ADVICE, self._check_rate))
        if self._recorder:
            jobs.append((Subsystem.RECORDING, self._recorder.share_findings))
        self.observers.run(jobs)
        if Subsystem.ADVICE in self.observers.stopped:
            self.analyst.current = Assessment(outlook="Advice has stopped. See the events.")

    def _end(self, finished: Finished) -> None:
        self.engine.tap = None
        if finished.error is not None and not isinstance(finished.error, BadInput):  # its device may be in any state
            self.engine.kill("The engine process was ended after a failure.")
        while self._unanswered:
            request_id = min(self._unanswered)
            error = finished.error or Failure("The run ended before the request took effect.")
            self._unanswered.pop(request_id)(Done(request_id, error))

    def _finish_recording(self, run_has_ended: bool) -> None:
        """The recording stays open for one `pump` after the run ends, so that notices about the end are saved."""
        if recorder := self._recorder:
            has_failed = recorder.error or Subsystem.RECORDING in self.observers.stopped
            if has_failed or (run_has_ended and not self._trigger.saving):
                self.stop_recording()

    def take_told(self) -> list[Message]:
        """Puts what `tell` has queued into the history, and returns it."""
        told: list[Message] = [self._told.popleft() for _ in range(len(self._told))]
        for message in told:
            self.history.add(message)
        return told

    def _check_rate(self) -> None:
        history = self.history
        if history.totals.held_ns > history.recent[0][1].held_ns:  # qmon held the source back
            return
        if not self._has_said_shortfall and (text := shortfall(history)):
            self._has_said_shortfall = True
            self._has_hinted |= bool(format_hint(history))  # the text includes it
            self.tell(Notice(text))
        if not self._has_hinted and (text := format_hint(history)):
            self._has_hinted = True
            self.tell(Notice(text))

    def wait(self) -> None:
        while self.running:
            self.pump(0.1)
        self._finish_recording(run_has_ended=True)
        self.take_told()

    @property
    def assessment(self) -> Assessment:
        return self.analyst.current

    def summary(self) -> Summary:
        return summarise(self.history, self.analyst.overall)

    def close(self) -> None:
        if self._owns_engine or self.running or not self.engine.alive:
            self.engine.close()
            while self.running and self.pump():
                pass
        self.observers.run([(Subsystem.TRIGGER, self._trigger.finish)])
        self._trigger.wait(None)
        self.stop_recording()
        self.take_told()
        self._services.close()
