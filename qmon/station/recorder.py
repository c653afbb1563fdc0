"""Recording a live run on a background thread, which neither waits for painting nor delays the run."""

import time
from collections import deque
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Thread

import numpy as np

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.advice.analyst import Analyst
from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.history import History
from qmon.analysis.history.intervals import Track
from qmon.analysis.history.log import Entry
from qmon.analysis.history.silences import Silences
from qmon.analysis.history.table import pick
from qmon.ipc.mailbox import Mailbox
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Changed, Message, Report, Started
from qmon.model.results.preview import Preview
from qmon.model.results.saving import Saves
from qmon.model.settings import Settings
from qmon.model.trace import Rows
from qmon.storage.files import is_windows_pipe
from qmon.storage.inputs import files_read, refuse_inputs
from qmon.storage.locks import FileLock
from qmon.storage.recording.schema import Event
from qmon.storage.recording.writer import COMMIT_S, RecordingWriter, claim_recording

_PRE_ROLL_NS = 5_000_000_000  # how much earlier detail a recording gets if it starts during a run
_KEPT_EVENTS = 2000
_KEPT_CHANGES = 200
_UNSEEN_REPORTS = 256
_POLL_S = 0.05
_CLOSE_S = 30


def claim_for_run(name: str | Path, force: bool, settings: Settings) -> Path:
    path = claim_recording(name, force)
    refuse_inputs([path], files_read(settings))
    if settings.output and not is_windows_pipe(Path(settings.output)):
        output = Path(settings.output).expanduser()
        if path.resolve() in (output.resolve(), Path(f"{output}.gaps.csv").resolve()):
            raise BadInput(f"{path} is the output. Name another file for the recording.")
        refuse_inputs([path], [("the output", output)])
    return path


@dataclass(frozen=True, slots=True)
class Findings:
    """The analysis results at `time_ns`. They are stored because they need detail that a recording may discard."""

    time_ns: int = 0
    current: Assessment = field(default_factory=Assessment)
    overall: Assessment = field(default_factory=Assessment)
    episodes: tuple[Episode, ...] = ()
    upstream: tuple[Entry, ...] = ()
    busy_ns: int = 0
    overlapped_ns: int = 0
    silences: Silences | None = None
    saves: Saves | None = None

    @classmethod
    def of(cls, analyst: Analyst, history: History) -> "Findings":
        return cls(
            history.now_ns, analyst.current, analyst.overall, tuple(map(replace, history.episodes.all)),
            tuple(replace(entry) for entry in history.log if entry.kind == "upstream"),
            history.busy_ns, history.overlapped_ns, history.silences, history.latest_event(Saves),
        )  # fmt: skip


class Journal:
    """Keeps the messages that a recording started mid-run needs, and that the history lacks or has not yet seen."""

    def __init__(self) -> None:
        self._count, self._latest = 0, Report()
        self._kept: dict[type, deque[tuple[int, int, Event]]] = {}
        self._lossy: deque[Report] = deque(maxlen=_UNSEEN_REPORTS)
        self.previews: tuple[Preview, ...] = ()

    def add(self, message: Message) -> None:
        if isinstance(message, Report):
            self._latest, self.previews = message, message.previews[-1:] or self.previews
            if len(message.losses):
                self._lossy.append(message.without_detail())
        elif isinstance(message, Event):
            most = _KEPT_CHANGES if isinstance(message, Changed) else _KEPT_EVENTS
            self._count += 1
            entry = self._count, self._latest.time_ns, message
            self._kept.setdefault(type(message), deque(maxlen=most)).append(entry)

    def reports_after(self, time_ns: int) -> list[Report]:
        """The later reports that have losses, and the latest report, without their detail."""
        reports = [*self._lossy, *([] if len(self._latest.losses) else [self._latest.without_detail()])]
        return [report for report in reports if report.time_ns > time_ns]

    def events(self) -> list[tuple[int, Event]]:
        entries = [entry for kind in self._kept.copy().values() for entry in kind.copy()]
        return [(time_ns, event) for _, time_ns, event in sorted(entries)]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A copy of the run so far, with its detail from a given time on. It shares no rows with the history."""

    events: list[tuple[int, Event]]
    ticks: Rows
    marks: Rows
    reports: list[Report]
    findings: Findings

    @classmethod
    def of(cls, journal: Journal, analyst: Analyst, history: History, since_ns: int) -> "Snapshot":
        detail, now_ns, since_ns = history.detail, history.now_ns, max(0, since_ns)
        latest = replace(history.report, previews=journal.previews, detailed=True)
        gaps = Track(detail.missing.starts, detail.missing.ends)
        gaps.add(np.array([-1]), np.array([since_ns]))
        near, reports = [table.between(since_ns, np.iinfo(np.int64).max - 1) for table in detail.tables], []
        stretches = list(zip(gaps.ends.tolist(), [*gaps.starts[1:].tolist(), now_ns], strict=True))
        for index, (start_ns, end_ns) in enumerate(stretches):
            taken = [(rows["start"] <= end_ns) | (index == len(stretches) - 1) for rows in near]
            commands, fills, spans, losses = map(pick, near, taken)
            near = [pick(rows, ~mask) for rows, mask in zip(near, taken, strict=True)]
            reports.append(
                replace(
                    latest, since_ns=start_ns, time_ns=end_ns, settled_ns=min(end_ns, latest.settled_ns),
                    commands=commands, fills=fills, spans=spans, losses=losses,
                )
            )  # fmt: skip
        ticks, marks = history.trends.rows[1:].copy(), history.episodes.marks.copy()
        return cls(journal.events(), ticks, marks, reports, Findings.of(analyst, history))

    def write(self, writer: RecordingWriter, moment_ns: int | None = None) -> None:
        """Under a size limit, the detail nearest to `moment_ns` (by default the latest overrun) is kept."""
        for time_ns, event in self.events:
            writer.add_event(event, time_ns)
        writer.add_course(self.ticks, self.marks)
        if moment_ns is not None or self.findings.episodes:
            writer.favour(self.findings.episodes[-1].start_ns if moment_ns is None else moment_ns)
        writer.put("findings", self.findings)
        for report in self.reports:
            writer.add_detail(report)


class Recorder:
    """Writes a session's messages to a .qmon file. `add` never blocks: a slow disk loses detail, but no counts."""

    def __init__(self, path: Path, limit_bytes: int, journal: Journal, analyst: Analyst, history: History) -> None:
        self.path, self._limit, self._analyst, self._history = path, limit_bytes, analyst, history
        self.error: str | None = None
        self._inbox, self._closing = Mailbox(), False
        snapshot = Snapshot.of(journal, analyst, history, history.now_ns - _PRE_ROLL_NS)
        self._snapshot: Snapshot | None = snapshot
        self._findings = snapshot.findings
        for report in journal.reports_after(history.now_ns):
            self.add(report)
        self._lock = FileLock(path)  # lock now, although the file is created only once the run has started
        self._thread = Thread(target=self._run, name="qmon recorder", daemon=True)
        self._thread.start()

    def add(self, message: Message) -> None:
        if self.error is None:
            self._inbox.put(message)

    def share_findings(self) -> None:
        """Passes the latest analysis to the recording thread. Call it from the thread that owns the history."""
        if self._history.now_ns - self._findings.time_ns >= COMMIT_S * 1e9:
            self._findings = Findings.of(self._analyst, self._history)

    def close(self) -> None:
        self._findings, self._closing = Findings.of(self._analyst, self._history), True
        self._thread.join(_CLOSE_S)
        if self._thread.is_alive():
            self.error = f"Writing {self.path} has hung for {_CLOSE_S} s. Check the disk."

    def _next(self) -> Message | None:
        """The next message, or None after a timeout. Raises EOFError once closed and drained."""
        closing = self._closing
        if (message := self._inbox.get(0 if closing else _POLL_S)) is None and closing:
            raise EOFError
        return message

    def _run(self) -> None:
        writer = None
        try:
            assert self._snapshot is not None
            # No file is made or replaced for a run that never starts.
            while not any(isinstance(event, Started) for _, event in self._snapshot.events):
                if isinstance(message := self._next(), Event):
                    self._snapshot.events.append((0, message))
            writer = RecordingWriter(self.path, self._limit, self._lock)
            self._snapshot.write(writer)
            self._snapshot = None
            self._follow(writer)
        except EOFError:
            pass
        except Failure as error:
            self.error = str(error)
        except Exception as error:  # a recording must never end in silence
            self.error = f"{self.path} could not be written ({error!r}). Start another recording."
        finally:
            if writer:
                writer.abandon()
            self._lock.release()

    def _follow(self, writer: RecordingWriter) -> None:
        due_s, written = 0.0, self._findings
        while True:
            try:
                message = self._next()
            except EOFError:
                writer.put("findings", self._findings)
                writer.close()
                return
            if isinstance(message, Report):
                writer.add_report(message)
            elif isinstance(message, Event):
                writer.add_event(message)
            if time.monotonic() >= due_s:
                if written is not self._findings:
                    writer.put("findings", written := self._findings)
                writer.commit()
                due_s = time.monotonic() + COMMIT_S
