"""The keys that only another program's summary has."""

from typing import TypedDict


class LoopSummary(TypedDict):
    name: str
    threads: list[int]
    records: int
    records_per_s: float | None
    start_s: float
    end_s: float
    share: float  # of the device time


class IdleSummary(TypedDict):
    cause: str
    share: float  # of the time


class ProgramSummary(TypedDict, total=False):
    download_bytes_per_s: float | None
    uses_streams: bool  # so `queues_used` counts CUDA's streams
    cycle_commands: int | None
    loops: list[LoopSummary]
    device_busy: float | None
    idle: list[IdleSummary]
    timed_commands: int | None
    missed_calls: int | None
    unseen_calls: list[str]
    period_s: float | None
    why_no_advice: str | None
