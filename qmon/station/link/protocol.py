"""What a station and its clients say to each other.

After the greetings the client always speaks first: it sends a `Poll`, and the station answers with one `Update`.
So a client that is slow, frozen or far away asks less often, and nothing piles up on its way.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from qmon import __version__
from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.history import Entry
from qmon.analysis.status import Status
from qmon.analysis.summary import Summary
from qmon.model.errors import BadInput, QmonError
from qmon.model.messages import DeviceInfo, Finished, Message, Report, RunEvent, RunRequest, Setup, Totals
from qmon.model.results.preview import Viewport
from qmon.model.settings import Settings
from qmon.model.trace import Rows, Times

VERSION = 1  # raise it in any release that changes a class that travels in these messages
GREETING = ("qmon station", VERSION, __version__)
MAX_POLL_BYTES = 1 << 20
MAX_COMMANDS = 64  # in one poll


def check_greeting(greeting: object) -> None:
    match greeting:
        case QmonError():
            raise greeting
        case ("qmon station", version, release):
            if version != VERSION:
                raise BadInput(
                    f"The station is qmon {release}, with protocol {version}, and this is qmon {__version__}, with "
                    f"protocol {VERSION}. Use the same release for both."
                )
        case _:
            raise BadInput("What answered is not a qmon station.")


@dataclass(frozen=True, slots=True)
class StartRun:
    """A new run, once the last one has ended."""

    settings: Settings


@dataclass(frozen=True, slots=True)
class VetRun:
    """Could a new run start with these? Nothing changes."""

    settings: Settings


@dataclass(frozen=True, slots=True)
class SetOptions:
    """Only the named options change, so that two clients do not undo each other. Answered once they are in force."""

    values: dict[str, Any]
    reload: bool = False  # read the workload's files again
    tables: tuple[str, ...] = ()  # to be filled afresh, even if their files have the same names as before


@dataclass(frozen=True, slots=True)
class StopRun:
    drains: bool = True


@dataclass(frozen=True, slots=True)
class EndStation:
    """Answered once the run has drained, its files are closed and the station's name is free."""


@dataclass(frozen=True, slots=True)
class KeepRunning:
    """Even a simulator or a replay then outlives its last window."""


@dataclass(frozen=True, slots=True)
class Record:
    path: str | None  # None ends the recording
    replaces: bool = False


@dataclass(frozen=True, slots=True)
class AddNote:
    text: str


@dataclass(frozen=True, slots=True)
class Acknowledge:
    pass


Command = (
    StartRun | VetRun | SetOptions | StopRun | EndStation | KeepRunning | Record | AddNote | Acknowledge | RunRequest
)


@dataclass(frozen=True, slots=True)
class Answer:
    error: QmonError | None = None
    text: str = ""  # for the operator


Wanted = Literal["state", "glance", "summary", "history"]


@dataclass(frozen=True, slots=True)
class Poll:
    wanted: Wanted = "state"
    commands: tuple[tuple[int, Command], ...] = ()  # each with a number, which its answer repeats
    is_window: bool = False
    is_remote: bool = False  # then it gets less detail at a time
    detail_ns: tuple[int, int] | None = None  # a stretch whose rows it lacks
    viewport: Viewport = field(default_factory=Viewport)  # what its plots show


@dataclass(frozen=True, slots=True)
class StationState:
    name: str
    pid: int
    folder: str  # where its relative paths start
    single_run: bool  # it is `qmon run`, and ends with its run
    run: int  # counts from 1
    settings: Settings  # the latest that were asked for and not refused
    running: bool
    stopping: bool
    saving: bool  # the run has ended, but its files or alarms have not
    ended: bool  # the station takes no further command
    live: bool
    outlives_windows: bool
    windows: int
    shown: bool  # a window has opened on it; until then, it ends with the process that started it
    devices: tuple[DeviceInfo, ...]
    acknowledged: Totals
    recording: str | None
    recorded: str | None  # the recording that was closed because the run ended
    alarm: str | None  # why the recording stopped by itself
    triggered_ns: int | None
    silent_s: int  # how long the engine has said nothing, once that is worth saying


@dataclass(frozen=True, slots=True)
class Glance:
    """A station in one row."""

    status: Status
    title: str
    device: DeviceInfo | None
    duration_s: float
    trend_per_s: tuple[float, ...]  # records processed over the last minute; NaN where that is unknown
    trend_lost: tuple[bool, ...]


@dataclass(frozen=True, slots=True)
class Findings:
    """What the station's analysis adds to the engine's messages."""

    current: Assessment = field(default_factory=Assessment)
    overall: Assessment = field(default_factory=Assessment)
    explanations: dict[int, str] = field(default_factory=dict)  # of the latest episodes, by their start


@dataclass(frozen=True, slots=True)
class Excerpt:
    """All the rows that start within a stretch."""

    start_ns: int
    end_ns: int
    tables: tuple[Rows, ...]
    missing: tuple[Times, Times]  # the starts and ends of what the station lacks too


@dataclass(frozen=True, slots=True)
class Backlog:
    """A history, less its detail."""

    setups: tuple[tuple[int, Setup], ...]
    wall_time_s: float | None
    report: Report
    recent: tuple[tuple[int, Totals], ...]
    finished: Finished | None
    log: tuple[Entry, ...]
    latest: tuple[RunEvent, ...]
    ticks: Rows
    episodes: tuple[Episode, ...]
    marks: Rows
    lanes: set[tuple[int, int]]
    activities: set[int]


@dataclass(frozen=True, slots=True)
class Update:
    """A field that is None has not changed, or was not asked for."""

    state: StationState | None = None
    answers: tuple[tuple[int, Answer], ...] = ()
    glance: Glance | None = None
    summary: Summary | None = None
    backlog: Backlog | None = None  # it replaces the client's history
    messages: tuple[Message, ...] = ()
    excerpt: Excerpt | None = None
    findings: Findings | None = None
