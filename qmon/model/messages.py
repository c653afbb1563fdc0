"""Everything that passes between the engine and whoever runs it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from qmon.model.changes import OptionChanges
from qmon.model.counts import Ledger, PacketCounts
from qmon.model.endings import Ending
from qmon.model.errors import QmonError
from qmon.model.files import KERNELS
from qmon.model.host_stages import HostWork
from qmon.model.notices import WORDS, NoticeKind
from qmon.model.plan import Plan, Step
from qmon.model.program.info import Program
from qmon.model.results.preview import Preview
from qmon.model.settings import AUTO, DEFAULT_BUFFERS, MAX_RATE, Settings
from qmon.model.source_kinds import SourceInfo
from qmon.model.timing.effort import Effort
from qmon.model.timing.histogram import Histogram
from qmon.model.timing.stage_times import StageTimes
from qmon.model.trace import COMMAND, FILL, LOSS, SPAN, Rows, Stage, merge_losses

_MAX_PENDING_LOSSES = 4096
FIRST_RECORD_NS = 10e9  # how long a source may take to send anything at all
_SILENCE_NS = 2e9
_SILENCE_PERIODS = 2


@dataclass(frozen=True, slots=True)
class DeviceInfo:
    index: int
    name: str
    kind: str  # GPU, CPU or accelerator
    platform: str
    driver: str
    compute_units: int
    memory_bytes: int
    max_buffer_bytes: int

    @property
    def driver_name(self) -> str:
        return f"{self.platform} {self.driver}"

    @property
    def hang_advice(self) -> str:
        return (
            f"The driver {self.driver_name} appears to have hung. Update it or choose another device. "
            "If the device is only slow, raise hang-timeout."
        )


def default_buffers(source: SourceInfo) -> int:
    """A peer-to-peer card keeps a count, because its buffers must fit into the device's small bus aperture."""
    if source.kind == "LIVE" and not source.peer:
        return AUTO
    return DEFAULT_BUFFERS


@dataclass(frozen=True, slots=True)
class Setup:
    """Settings as the engine runs them."""

    settings: Settings  # as requested; `resolved` adds the sizes that were left to qmon
    device: DeviceInfo
    source: SourceInfo
    plan: Plan
    stages: tuple[Stage, ...]  # every stage that the run has had, including earlier workloads'
    first_stage: int  # where the plan's stages are among them
    record_bytes: int
    rate: float | None  # None for a live source that declares none
    policy: str
    host_bytes: int
    device_bytes: int
    pinned_upload_ns: int | None = None  # for a pageable run: how long an upload takes from pinned memory
    intake_ns: int = 0  # how long a stream's record may wait for a buffer, which lengthens its deadline
    intake_records: int = 0  # the room for input beyond the ring's: a stream's intake, or a file's read-ahead
    input_bytes: int = 0  # the share of `host_bytes` that holds input
    ring_buffers: int = 0  # the number of buffers, if qmon or the source chose it
    chain_records: int = 0  # the most in one chain under an automatic batch, and 0 under a fixed one
    can_grow: bool = True  # False where a card or another program holds the ring's memory
    timed: bool = True  # False if the device's timestamps cannot be trusted; reports then have no command rows

    @property
    def resolved(self) -> Settings:
        """The settings that ran: with buffers, batch and record size filled in where the user set none."""
        batch = AUTO if self.chain_records else 1
        settings = self.settings.with_counts(default_buffers(self.source), batch)
        return replace(settings, record_size=settings.record_size or self.record_bytes)

    def with_sizes(self, settings: Settings) -> Settings:
        """Other settings, with this run's buffers, batch and record size wherever they set none."""
        settings = settings.with_counts(self.resolved.buffers, self.resolved.batch)
        return replace(settings, record_size=settings.record_size or self.record_bytes)

    @property
    def buffers(self) -> int:
        return self.ring_buffers or self.resolved.buffers

    @property
    def batch(self) -> int:
        """Records in a buffer, which is one under an automatic batch."""
        return max(1, self.settings.batch)

    @property
    def ring_records(self) -> int:
        return self.buffers * self.batch

    @property
    def block_records(self) -> int:
        """The most records in a block, which is what the plan is sized for."""
        return self.chain_records or self.batch

    @property
    def workspaces(self) -> int:
        """How many chains can be in flight."""
        return max(2, self.settings.queues) if self.chain_records else self.buffers

    @property
    def paced(self) -> bool:
        return self.rate is not None and self.rate != MAX_RATE

    @property
    def result_bytes(self) -> int:
        """The size of one record's result."""
        return self.plan.result_bytes // self.block_records

    @property
    def patience_s(self) -> float:
        """The timeout of one chain, after which the device counts as hung."""
        asked_s = sum(step.lasts_s or 0 for step in self.plan.steps)
        return self.settings.hang_timeout + self.settings.host_time + 2 * self.settings.queues * asked_s

    def is_user_kernel(self, step: Step) -> bool:
        """False for transfers, and for the kernels of ready stages and built-in workloads."""
        return step.kind == "kernel" and not step.is_ready and self.plan.folder != str(KERNELS.resolve())

    @property
    def hang_advice(self) -> str:
        """For an engine that has stopped answering, which cannot say what command it was waiting for."""
        if not any(map(self.is_user_kernel, self.plan.steps)):
            return self.device.hang_advice
        return (
            f"Either the driver {self.device.driver_name} has hung, or a kernel of {self.plan.name} never ends. "
            "Try a built-in workload to tell which. If the device is only slow, raise hang-timeout."
        )

    @property
    def period_ns(self) -> float:
        """The period of a buffer, or 0 if there is no schedule."""
        return 1e9 * self.batch / self.rate if self.rate else 0.0

    @property
    def deadline_ns(self) -> float | None:
        return self.deadline_at(self.period_ns) if self.paced else None

    def deadline_at(self, period_ns: float) -> float:
        """The deadline at that buffer period. A live source writes without pause, and its intake adds time."""
        if self.source.kind != "LIVE":
            return (self.buffers - self.settings.fill) * period_ns
        return (self.buffers - 1) * period_ns + self.intake_at(period_ns)

    def intake_at(self, period_ns: float) -> float:
        """How long a record can wait in the intake: until the time limit, or until the intake is full."""
        room_ns = self.intake_records / self.batch * period_ns if self.source.kind == "LIVE" else 0.0
        return min(self.intake_ns, room_ns) if self.intake_ns and room_ns else self.intake_ns or room_ns


@dataclass(frozen=True, slots=True)
class Totals:
    """Counts since the start of the run, which no slow reader can miss."""

    ledger: Ledger = field(default_factory=Ledger)
    latency_ns: Histogram = field(default_factory=lambda: Histogram(100))
    deadline_used: Histogram = field(default_factory=lambda: Histogram(1e-6))
    commands: int = 0
    queues_used: frozenset[int] = frozenset()
    held_ns: int = 0
    padded_bytes: int = 0
    lost_upstream: int | None = None
    holed: int = 0  # processed records in which data lost upstream left a hole
    # When the counts last rose, so that low rates can be measured without waiting for many records.
    produced_at_ns: int = 0
    processed_at_ns: int = 0
    packets: PacketCounts | None = None
    unwritten: int = 0  # processed records whose results have not reached the output
    unsaved: int = 0  # processed records that Save data has skipped
    reading: Effort = field(default_factory=Effort)  # of the threads that read a file
    writing: Effort = field(default_factory=Effort)  # of the thread that writes the output
    host_work: tuple[HostWork, ...] = ()  # of each host stage, since it was loaded
    losses: dict[str, int] = field(default_factory=dict)  # for the kinds in `model/losses.py` that have no field
    stage_times: StageTimes = field(default_factory=StageTimes)
    is_final: bool = False  # the run has ended

    def with_losses(self, counts: Mapping[str, int]) -> "Totals":
        """With these counts, which are since the start of the run."""
        return replace(self, losses={**self.losses, **counts}) if counts else self

    def final(self) -> "Totals":
        """The totals of a run that ends now: whatever is in flight is aborted."""
        ledger = replace(self.ledger)
        ledger.abort()
        return replace(self, ledger=ledger, is_final=True)


@dataclass(frozen=True, slots=True)
class Report:
    """The totals, and the detail that has become known since `since_ns`."""

    since_ns: int = 0
    time_ns: int = 0
    settled_ns: int = 0  # every command that started before this has been reported
    totals: Totals = field(default_factory=Totals)
    occupied: int = 0  # the most buffers in use at once
    oldest_used: float | None = None  # the share of its deadline that the oldest record in flight has used
    intake_share: float | None = None
    silent_ns: int = 0  # since a live source last sent anything
    changing_ns: int = 0  # how long a change has been under way, or its backlog clearing
    commands: Rows = field(default_factory=lambda: np.empty(0, COMMAND))
    fills: Rows = field(default_factory=lambda: np.empty(0, FILL))
    spans: Rows = field(default_factory=lambda: np.empty(0, SPAN))
    losses: Rows = field(default_factory=lambda: np.empty(0, LOSS))
    previews: tuple[Preview, ...] = ()
    detailed: bool = True

    @property
    def tables(self) -> tuple[Rows, Rows, Rows, Rows]:
        return self.commands, self.fills, self.spans, self.losses

    def is_silence(self, period_ns: float) -> bool:
        """Whether the source has been quiet for long enough to count. Notices, alarms and summaries all ask this."""
        shortest_ns = _SILENCE_NS if self.totals.ledger.produced else FIRST_RECORD_NS
        return self.silent_ns > max(shortest_ns, _SILENCE_PERIODS * period_ns)

    def without_detail(self, earlier: "Report | None" = None) -> "Report":
        """Only the totals and losses, for a reader that has fallen behind. Merges in an `earlier` such report."""
        losses = self.losses if earlier is None else np.concatenate([earlier.losses, self.losses])
        return replace(
            Report(detailed=False, losses=merge_losses(losses, _MAX_PENDING_LOSSES), totals=self.totals),
            since_ns=(earlier or self).since_ns,
            time_ns=self.time_ns,
            settled_ns=self.settled_ns,
            intake_share=self.intake_share,
            silent_ns=self.silent_ns,
            changing_ns=self.changing_ns,
            occupied=max(self.occupied, (earlier or self).occupied),
        )


@dataclass(frozen=True, slots=True)
class Devices:
    devices: tuple[DeviceInfo, ...]
    error: QmonError | None = None


@dataclass(frozen=True, slots=True)
class Started:
    setup: Setup
    wall_time_s: float


@dataclass(frozen=True, slots=True)
class ExternalTraceInfo:
    """Replaces `Started` for another program's trace. It is sent again when stages or queues are added."""

    name: str
    stages: tuple[Stage, ...]
    queues: tuple[str, ...]
    device: str | None = None
    wall_time_s: float | None = None
    reports_overruns: bool = False
    program: Program = field(default_factory=Program)


@dataclass(frozen=True, slots=True)
class Changed:
    time_ns: int
    setup: Setup


@dataclass(frozen=True, slots=True)
class Refused:
    time_ns: int
    settings: Settings
    reason: str


@dataclass(frozen=True, slots=True)
class Notice:
    """An event for the operator. Code that reacts to one reads its `kind` and `data`, never its text."""

    text: str
    kind: NoticeKind = NoticeKind.REMARK
    data: dict[str, str | int] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: NoticeKind, **data: str | int) -> "Notice":
        return cls(WORDS[kind](**data), kind, data)


@dataclass(frozen=True, slots=True)
class Note:
    """The operator's own words."""

    time_ns: int
    text: str


@dataclass(frozen=True, slots=True)
class Finished:
    ending: Ending
    error: QmonError | None = None
    how: str = ""  # the ending of another program, with its exit status

    @property
    def ended(self) -> str:
        """The value of the summary's `ended` key."""
        return self.how or self.ending.value

    @classmethod
    def named(cls, ended: str, error: QmonError | None = None) -> "Finished":
        """The reverse of `ended`, which is how recordings store an ending."""
        try:
            return cls(Ending(ended), error)
        except ValueError:
            return cls(Ending.PROGRAM_ENDED, error, ended)


@dataclass(frozen=True, slots=True)
class Start:
    settings: Settings
    waits_to_play: bool = False  # a file begins only at a `Play`
    follows: bool = False  # the engine's last run was this station's too, so its captured tables are kept
    cleared: tuple[str, ...] = ()  # those that are not


@dataclass(frozen=True, slots=True)
class Stop:
    pass


@dataclass(frozen=True, slots=True)
class ListDevices:
    pass


@dataclass(frozen=True, slots=True)
class Examine:
    """Measure what the driver does. `Measurement`s follow, and then `Finished`."""

    device: str | None
    skip: tuple[str, ...] = ()  # the class names of measurements that are not wanted


@dataclass(frozen=True, slots=True)
class Measurement:
    """The base class of the doctor's measurements."""


@dataclass(frozen=True, slots=True)
class RunRequest:
    """The base class of requests to a running engine. Each is answered by one `Done`, unless the run ends first."""

    takes_time: ClassVar[bool] = False  # if so, its handler sends the `Done`; otherwise the run does, at once
    id: int = field(default=0, kw_only=True)  # the session chooses it


@dataclass(frozen=True, slots=True)
class Change(RunRequest):
    """Changes some options, on top of whatever is in force when its turn comes."""

    takes_time: ClassVar[bool] = True
    changes: OptionChanges
    reload: bool = False  # read the workload's files again


@dataclass(frozen=True, slots=True)
class Vet(RunRequest):
    """Asks whether a new run could start with these settings, and changes nothing."""

    takes_time: ClassVar[bool] = True
    settings: Settings


@dataclass(frozen=True, slots=True)
class Done:
    """A request has taken effect, or has failed."""

    id: int
    error: QmonError | None = None
    first_record: int | None = None  # it affects the records from this one on, and none before


@dataclass(frozen=True, slots=True)
class RunEvent:
    """The base class of news about results and tables. Clients get them all; a history keeps each type's latest."""


@dataclass(frozen=True, slots=True)
class Private:
    """The base class of messages for one client alone. They are in no history and no recording."""

    reader: str


Request = Start | Stop | ListDevices | Examine | RunRequest
Message = (
    Devices
    | Measurement
    | Started
    | ExternalTraceInfo
    | Report
    | Changed
    | Refused
    | Done
    | Private
    | Notice
    | Note
    | RunEvent
    | Finished
)
