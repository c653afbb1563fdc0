"""The history of one run, whether live, recorded or another program's, in bounded memory."""

from collections import deque
from dataclasses import dataclass, replace
from typing import TypeVar

from qmon.analysis.history.account import Account
from qmon.analysis.history.detail import MAX_ROWS, Detail, Slice
from qmon.analysis.history.episodes import Episodes
from qmon.analysis.history.log import Entry, change_entry, ending_entry, refusal_entry
from qmon.analysis.history.pressure import Pressure
from qmon.analysis.history.recent import RecentTotals
from qmon.analysis.history.signal import Signal
from qmon.analysis.history.silences import Silences
from qmon.analysis.history.trends import Trends
from qmon.model.messages import (
    Changed,
    ExternalTraceInfo,
    Finished,
    Message,
    Note,
    Notice,
    Refused,
    Report,
    RunEvent,
    Setup,
    Started,
    Totals,
)
from qmon.model.processing import CameraChanged
from qmon.model.settings import MAX_RATE
from qmon.model.source_kinds import kind_named
from qmon.model.timing.overlap import Overlap
from qmon.model.timing.ticks import tick
from qmon.model.trace import Stage
from qmon.model.units import counted

_MAX_ENTRIES = 2000
_MAX_SETUPS = 200
_RECENT_S = 5

Event = TypeVar("Event", bound=RunEvent)


@dataclass(frozen=True, slots=True)
class Tells:
    """What a run can tell. Another program's trace has only commands, unless the program says more."""

    records: bool = True  # what became of each record and its result
    overruns: bool = True
    device_times: bool = True


class History:
    """Built from the engine's messages with `add`. The window, the analysis and the exports all read from it."""

    def __init__(self, max_rows: int = MAX_ROWS) -> None:
        self.setups: deque[tuple[int, Setup]] = deque(maxlen=_MAX_SETUPS)  # each with the time at which it took effect
        self.observed: ExternalTraceInfo | None = None
        self.wall_time_s: float | None = None  # when the run began
        self.report = Report()  # the latest
        self.finished: Finished | None = None
        self.account = Account()
        self.latest: dict[type[RunEvent], RunEvent] = {}
        self.log: deque[Entry] = deque(maxlen=_MAX_ENTRIES)
        self.detail, self.trends, self.episodes = Detail(max_rows), Trends(), Episodes()
        self.signal, self.pressure = Signal(), Pressure()
        self.silences: Silences | None = Silences()  # None for a recording that does not have them
        self.busy_ns = self.overlapped_ns = 0  # with one command or more running, and with two or more
        self._overlap = Overlap()
        self.viewed: tuple[int, int] | None = None  # the time range on screen, whose detail is kept longer
        self.recent = RecentTotals(_RECENT_S)
        self._upstream: tuple[Entry, int, int] | None = None

    @property
    def setup(self) -> Setup | None:
        return self.setups[-1][1] if self.setups else None

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.setup.stages if self.setup else self.observed.stages if self.observed else ()

    @property
    def totals(self) -> Totals:
        return self.report.totals

    @property
    def now_ns(self) -> int:
        return self.report.time_ns

    @property
    def period_ns(self) -> float:
        """A buffer's period: the scheduled one, else the measured one. 0 until either is known."""
        if self.observed:
            pace = self.observed.program.pace
            return pace.length_ns / pace.records if pace.records else 0.0
        if (setup := self.setup) is None or setup.period_ns:
            return setup.period_ns if setup else 0.0
        since_ns, earlier = self.recent[0]
        records = self.totals.ledger.produced - earlier.ledger.produced
        return (self.now_ns - since_ns) * setup.batch / records if records else 0.0

    @property
    def title(self) -> str:
        """What kind of data this is, and where it came from."""
        if self.setup:
            return f"{self.setup.source.kind} · {self.setup.source.name}"
        return f"TRACE · {self.observed.name}" if self.observed else ""

    @property
    def tells(self) -> Tells:
        if self.observed:
            return Tells(records=False, overruns=self.observed.reports_overruns)
        return Tells(device_times=self.setup is None or self.setup.timed)

    @property
    def loss_unit(self) -> str:
        """What the source loses upstream: a packet, a message or a heap."""
        return kind_named(self.setup.settings.source if self.setup else "").loss_unit

    def latest_event(self, kind: type[Event]) -> Event | None:
        event = self.latest.get(kind)
        return event if isinstance(event, kind) else None

    def setup_at(self, time_ns: int) -> Setup | None:
        earliest = self.setups[0][1] if self.setups else None
        return next((setup for since_ns, setup in reversed(self.setups) if since_ns <= time_ns), earliest)

    def queue_name(self, queue: int) -> str:
        return self.observed.queues[queue] if self.observed else f"Queue {queue}"

    def slice(self, start_ns: int, end_ns: int) -> Slice:
        setup = self.setup_at(end_ns)
        in_order = setup is None or setup.settings.layout != "out-of-order"
        piece = self.detail.slice(start_ns, end_ns, self.stages, in_order, setup is not None and setup.rate == MAX_RATE)
        drained = self.report.silent_ns > 0 and not self.totals.ledger.in_flight
        piece = replace(piece, gathers=setup is not None and setup.chain_records > 0)
        return replace(piece, drained=drained, program=self.observed.program if self.observed else None)

    def add(self, message: Message) -> None:
        match message:
            case Report():
                self._add_report(message)
            case Started(setup, wall_time_s):
                self.setups.append((0, setup))
                self.wall_time_s = wall_time_s
                self.log.append(Entry(0, "start", f"Started {setup.plan.name} on {setup.device.name}."))
            case ExternalTraceInfo():
                self.observed, self.wall_time_s = message, message.wall_time_s
            case Changed(time_ns, setup):
                if self.setup and self.setup.plan.results != setup.plan.results:
                    self.signal.since_ns = time_ns
                self.log.append(change_entry(time_ns, self.setup or setup, setup))
                self.setups.append((time_ns, setup))
                self.recent.restart(self.report)
                self.pressure = Pressure()
            case Refused(time_ns, _, reason):
                self.log.append(refusal_entry(time_ns, reason))
            case Notice(text, kind):
                self.log.append(Entry(self.now_ns, "notice", text, notice=kind))
                self.account = self.account.after_notice(message, self.now_ns)
            case Note(time_ns, text):
                self.log.append(Entry(time_ns, "note", text))
            case RunEvent():
                self.latest[type(message)] = message
                if isinstance(message, CameraChanged):
                    self.signal.camera_changes.append(message)
            case Finished():
                self.finished = message
                self.close_totals()
                self.log.append(ending_entry(self.now_ns, message))

    def close_totals(self) -> None:
        """The run is over. In case the engine died, whatever was in flight counts as aborted."""
        self.report = replace(self.report, totals=self.totals.final())
        self.account = self.account.after_report(self.report)

    def _add_report(self, report: Report) -> None:
        earlier, self.report = self.report, report
        self.account = self.account.after_report(report)
        self.detail.add(report)
        self.trends.add(tick(report, self.setup))
        self.episodes.add(report.losses, self.period_ns)
        self.pressure.add(report, self.period_ns)
        if self.setup:
            self.signal.add(report.previews, self.setup)
            if self.silences:
                self.silences = self.silences.including(report, self.setup.period_ns)
        self._overlap.add(report.commands)
        self.busy_ns, self.overlapped_ns = self._overlap.busy_ns, self._overlap.overlapped_ns
        self.recent.add(report, self.period_ns)
        if (report.totals.lost_upstream or 0) > (earlier.totals.lost_upstream or 0):
            self._log_upstream(earlier.totals.lost_upstream or 0)
        if self.detail.too_full:
            self.detail.thin((episode.start_ns for episode in self.episodes.all), self.viewed)

    def _log_upstream(self, before: int) -> None:
        if self._upstream and self.now_ns - self._upstream[2] < Episodes.quiet_ns(0):
            entry, before, _ = self._upstream
        else:
            self.log.append(entry := Entry(self.now_ns, "upstream", ""))
        lost = counted((self.totals.lost_upstream or 0) - before, self.loss_unit)
        entry.text = f"Lost upstream: {lost} never arrived."
        self._upstream = entry, before, self.now_ns
