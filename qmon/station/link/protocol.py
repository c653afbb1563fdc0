"""The messages between a station and its clients.

After the station's greeting, the client starts every exchange: it sends a `Poll`, and the station answers with one
`Update`. A slow, frozen or distant client therefore polls less often, and no updates queue up on the connection.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

from qmon import __version__
from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.account import Account
from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.log import Entry
from qmon.analysis.history.silences import Silences
from qmon.analysis.status import Status
from qmon.model.changes import OptionChanges
from qmon.model.errors import BadInput, QmonError
from qmon.model.messages import DeviceInfo, Finished, Message, Private, Report, RunEvent, RunRequest, Setup, Totals
from qmon.model.results.preview import Viewport
from qmon.model.settings import Settings
from qmon.model.summary import Summary
from qmon.model.trace import Rows, Times

VERSION = 3  # increase this in any release that changes a class used in these messages
GREETING = ("qmon station", VERSION, __version__)
MAX_POLL_BYTES = 1 << 30  # a script's table travels in one
MAX_COMMANDS = 64  # in one poll
MAX_NOTE = 2000  # characters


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
            raise BadInput("The program that answered is not a qmon station.")


@dataclass(frozen=True, slots=True)
class StationCommand:
    """The base class of commands to the station itself. Each has a handler in `Station`."""


@dataclass(frozen=True, slots=True)
class Ping(StationCommand):
    """Does nothing. The update that brings its answer is newer than the command."""


@dataclass(frozen=True, slots=True)
class StartRun(StationCommand):
    """A new run. One that is in progress is stopped first, but only once its engine has accepted the new settings."""

    settings: Settings
    cleared: tuple[str, ...] = ()  # the captured tables that it does not inherit


@dataclass(frozen=True, slots=True)
class SetOptions(StationCommand):
    """Answered once the change is in force."""

    changes: OptionChanges
    reload: bool = False  # read the workload's files again


@dataclass(frozen=True, slots=True)
class StopRun(StationCommand):
    drains: bool = True


@dataclass(frozen=True, slots=True)
class EndStation(StationCommand):
    """Answered once the run has drained, its files are closed and the station's name is free."""


@dataclass(frozen=True, slots=True)
class KeepRunning(StationCommand):
    """Keeps the station running after its last window closes, even for a simulator or a replay."""


@dataclass(frozen=True, slots=True)
class Record(StationCommand):
    path: str | None  # None ends the recording
    replaces: bool = False


@dataclass(frozen=True, slots=True)
class AddNote(StationCommand):
    text: str


def note(text: str) -> AddNote:
    text = text.strip()
    if not 0 < len(text) <= MAX_NOTE:
        raise BadInput(f"The note has {len(text):,} characters. Give it from 1 to {MAX_NOTE:,}.")
    return AddNote(text)


@dataclass(frozen=True, slots=True)
class Acknowledge(StationCommand):
    pass


Command = StationCommand | RunRequest


@dataclass(frozen=True, slots=True)
class Answer:
    error: QmonError | None = None
    text: str = ""  # for the operator
    first_record: int | None = None  # the first that the command affects
    settings: Settings | None = None  # those that a change put in force
    values: NDArray[Any] | None = None  # of a table
    is_superseded: bool = False  # it failed only because a later command replaced it


Wanted = Literal["state", "glance", "summary", "history"]


@dataclass(frozen=True, slots=True)
class Poll:
    wanted: Wanted = "state"
    commands: tuple[tuple[int, Command], ...] = ()  # each with a number, which its answer repeats
    is_window: bool = False
    is_remote: bool = False  # a remote client gets less detail per update
    detail_ns: tuple[int, int] | None = None  # a time range whose rows the client lacks
    viewport: Viewport = field(default_factory=Viewport)  # what the client's plots show
    pid: int = 0  # the client's process, on the client's computer


@dataclass(frozen=True, slots=True)
class StationState:
    name: str
    pid: int
    folder: str  # the working folder, for relative paths
    single_run: bool  # started by `qmon run`, so the station ends with its run
    run: int  # counts from 1
    settings: Settings  # those in force
    running: bool
    has_started: bool
    awaits_source: bool
    error: QmonError | None  # that ended the run
    stopping: bool
    restarting: bool  # another run is to follow this one
    saving: bool  # the run has ended, but its files are still closing or its alarms still running
    ended: bool  # the station takes no further command
    live: bool
    outlives_windows: bool
    windows: int
    shown: bool  # a window has attached; until then, the station ends with the process that started it
    devices: tuple[DeviceInfo, ...]
    recording: str | None
    recorded: str | None  # the recording that was closed because the run ended
    triggered_ns: int | None
    silent_s: int  # how long the engine has sent no report, if long enough to show


@dataclass(frozen=True, slots=True)
class Glance:
    """A one-row summary of a station, for `qmon list` and the Stations page."""

    status: Status
    title: str
    device: DeviceInfo | None
    duration_s: float
    trend_per_s: tuple[float, ...]  # records processed over the last minute; NaN where that is unknown
    trend_lost: tuple[bool, ...]


@dataclass(frozen=True, slots=True)
class Insights:
    """What the station's analysis adds to the engine's messages."""

    current: Assessment = field(default_factory=Assessment)
    overall: Assessment = field(default_factory=Assessment)
    explanations: dict[int, tuple[str, str]] = field(default_factory=dict)  # an episode's cause and words, by its start


@dataclass(frozen=True, slots=True)
class Excerpt:
    """All the rows that start within a time range."""

    start_ns: int
    end_ns: int
    tables: tuple[Rows, ...]
    missing: tuple[Times, Times]  # the starts and ends of the ranges for which the station has no rows either


@dataclass(frozen=True, slots=True)
class Backlog:
    """A history without its per-record detail."""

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
    silences: Silences | None
    account: Account


@dataclass(frozen=True, slots=True)
class Update:
    """A field that is None has not changed, or was not asked for."""

    state: StationState | None = None
    answers: tuple[tuple[int, Answer], ...] = ()
    glance: Glance | None = None
    summary: Summary | None = None
    backlog: Backlog | None = None  # replaces the client's history
    messages: tuple[Message, ...] = ()
    private: tuple[Private, ...] = ()
    excerpt: Excerpt | None = None
    insights: Insights | None = None
