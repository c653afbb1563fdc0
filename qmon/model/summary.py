"""The shape of a run's summary, which is the object that `--json` prints. What was not measured is None."""

from typing import Any, NotRequired, TypedDict

from qmon.model.program.summary import ProgramSummary


class SourceSummary(TypedDict):
    kind: str
    name: str


class RecordCounts(TypedDict):
    produced: int | None
    processed: int | None
    dropped: int | None
    overwritten: int | None
    aborted: int | None
    in_flight: NotRequired[int]  # the run is still going, or outlasted its recording


class Latency(TypedDict):
    p50: float | None
    p99: float | None
    max: float | None


class Period(TypedDict):
    start_s: float
    end_s: float


class TimedPeriod(Period):
    at: str | None


class EpisodeSummary(TimedPeriod):
    records: int
    explanation: str


class SilenceSummary(TypedDict):
    count: int
    total_s: float
    spans: list[TimedPeriod]


class EventSummary(TypedDict):
    at: str | None
    time_s: float
    text: str


class FailureSummary(EventSummary):
    subsystem: str


class AdviceSummary(TypedDict):
    cause: str
    bottleneck: str
    evidence: str
    action: str
    options: dict[str, str]
    gain: str
    predicted_records_per_s: float | None
    earlier_settings: Period | None


class TopRow(TypedDict):
    name: str
    kind: str
    count: int
    total_s: float
    mean_s: float
    share: float  # of the total of all rows
    estimated: NotRequired[bool]  # only a sample of these commands was timed


class SaveSummary(TypedDict):
    key: str
    is_output: bool
    is_snapshot: bool
    closed: bool  # only then are its records known to be on the disk
    place: str
    files: int
    first_file: str | None
    last_file: str | None
    records: int
    bytes: int
    keep: str | None
    events: int
    left_out: int
    skipped: int
    missing: int  # records that the run lost while it was saving
    why_skipped: str | None
    error: str | None
    disk: str | None
    disk_full_in_s: float | None
    fits: bool  # it is planned to end before then


class Summary(ProgramSummary):
    source: SourceSummary | None
    device: str | None
    driver: str | None
    device_timed: bool | None
    started: float | None
    started_at: str | None
    duration_s: float
    ended: str | None
    error: str | None
    failures: list[FailureSummary]
    records: RecordCounts
    losses: dict[str, int]  # by the name of a kind in `model/losses.py`
    loss_unit: str  # of `lost_upstream`
    lost_upstream: int | None
    packets: dict[str, int | None] | None
    holed_records: int | None
    unwritten_records: int | None
    unsaved_records: int | None
    padded_bytes: int | None
    held_s: float | None
    records_per_s: float | None
    bytes_per_s: float | None
    latency_s: Latency
    headroom: float | None
    overlap: float | None
    commands: int | None
    queues_used: int | None
    top: list[TopRow]
    estimated: list[str]  # the keys whose figures come from a sample
    bottleneck: str | None
    advice: list[AdviceSummary]
    episodes: list[EpisodeSummary]
    saves: list[SaveSummary]
    silences: SilenceSummary | None
    notices: list[str]
    notice_kinds: list[str]  # one for each of `notices`
    notes: list[EventSummary]
    changes: list[EventSummary]
    settings: dict[str, Any] | None
    damage: NotRequired[list[str]]  # of a recording
