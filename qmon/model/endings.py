"""The ways in which a run ends."""

from enum import StrEnum


class Ending(StrEnum):
    """The values are those of the summary's `ended` key."""

    STOPPED = "stopped"
    DURATION = "duration"
    RECORDS = "records"
    OVERRUN = "overrun"
    END_OF_SOURCE = "end of source"
    ERROR = "error"
    EXAMINED = "examined"
    # A recording that ended before its run.
    RECORDING_STOPPED = "recording stopped"
    END_OF_CAPTURE = "end of capture"
    NEVER_CLOSED = "recording cut short"
    # Other programs.
    END_OF_TRACE = "end of trace"
    TRACER_CLOSED = "tracer closed"
    PROGRAM_ENDED = "the program ended"


_WORDS: dict[str, str] = {
    Ending.DURATION: "time limit reached",
    Ending.RECORDS: "record limit reached",
    Ending.OVERRUN: "stopped at the first overrun",
}


def ending_text(ended: str) -> str:
    """For a value of the summary's `ended` key. Those not listed are readable as they are."""
    return _WORDS.get(ended, ended)
