"""The kinds of notice that qmon's own code reacts to, and their words. No code reads a notice's text."""

from collections.abc import Callable
from enum import StrEnum

from qmon.model.units import counted, format_ns


class Subsystem(StrEnum):
    """A part of a station that can fail while the run goes on."""

    SAVING = "saving"
    RECORDING = "recording"
    ADVICE = "advice"
    TRIGGER = "trigger"
    ALARMS = "alarms"
    METRICS = "metrics"
    EVIDENCE = "evidence"

    @property
    def writes_a_file(self) -> bool:
        """If so, its failure shows in the status and in the exit status."""
        return self in (Subsystem.SAVING, Subsystem.RECORDING)


class NoticeKind(StrEnum):
    REMARK = "remark"  # words for the operator, and nothing more
    WAITING = "waiting"
    COMMAND_FAILED = "command failed"
    QUIET = "quiet"
    BACK = "back"
    FAILED = "failed"
    RESUMED = "resumed"
    ACKNOWLEDGED = "acknowledged"
    CARRIED_OVER = "carried over"
    KILLED_BEFORE = "killed before"


_STOPPED = {
    Subsystem.SAVING: "Saving has stopped.",
    Subsystem.RECORDING: "The recording has stopped.",
    Subsystem.ADVICE: "Advice has stopped.",
    Subsystem.TRIGGER: "The trigger has stopped.",
    Subsystem.ALARMS: "Alarms have stopped.",
    Subsystem.METRICS: "The metrics have stopped.",
    Subsystem.EVIDENCE: "The search for other programs that disturb the run has stopped.",
}


def _command_failed(cause: str) -> str:
    return f"The command failed with {cause}. It is started again after each failure."


def _acknowledged(records: int) -> str:
    if records:
        return f"The overrun was acknowledged, with {counted(records, 'record')} lost so far."
    return "The warning was acknowledged."


def _killed_before(started: str) -> str:
    return (
        f"The previous run of this station, begun at {started}, was killed or crashed. "
        "Records since its last report may be lost, and are in no count."
    )


# Each takes the notice's data.
WORDS: dict[NoticeKind, Callable[..., str]] = {
    NoticeKind.WAITING: lambda awaited: f"Waiting for {awaited}.",
    NoticeKind.COMMAND_FAILED: _command_failed,
    NoticeKind.QUIET: lambda: "The sender has gone quiet.",
    NoticeKind.BACK: lambda quiet_ns: f"The sender is back after {format_ns(quiet_ns)}.",
    NoticeKind.FAILED: lambda subsystem, reason: f"{_STOPPED[subsystem]} {reason}",
    NoticeKind.RESUMED: lambda subsystem, file: f"{subsystem.capitalize()} goes on in {file}.",
    NoticeKind.ACKNOWLEDGED: _acknowledged,
    NoticeKind.CARRIED_OVER: lambda losses, is_live: f"An earlier run lost data. {losses}",
    NoticeKind.KILLED_BEFORE: _killed_before,
}
