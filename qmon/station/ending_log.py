"""The log that tells a later `qmon status` how an unattended run ended."""

import time
from contextlib import suppress

from qmon.analysis.summary import exit_status
from qmon.analysis.summary_text import in_words
from qmon.model.errors import Failure
from qmon.model.summary import Summary
from qmon.model.timing.clock_time import format_time
from qmon.station.link import local


def describe_failure_or_loss(summary: Summary) -> str:
    """The summary as lines of text, or an empty string for a clean run."""
    if not exit_status(summary):
        return ""
    lines = [*(f"{label}: {text}" for label, text in in_words(summary)), *summary["notices"]]
    return "".join(f"{line}\n" for line in lines)


def log_start(name: str) -> None:
    """A killed run cannot write its log, so this text is there in advance."""
    started = format_time(time.time())
    replace_log(name, f"The run started at {started}. If it is no longer running, it was killed or crashed.\n")


def replace_log(name: str, text: str) -> None:
    """No text removes the log. A log that cannot be written must not end the run."""
    with suppress(OSError, Failure):
        if text:
            local.log_path(name).write_text(text, "utf-8", "replace")
        else:
            local.log_path(name).unlink()
