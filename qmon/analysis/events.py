"""The text of the event log: one line for each event, and a separate explanation."""

import re
from dataclasses import dataclass
from typing import Literal

from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.log import Entry
from qmon.model.units import counted, format_ns

Severity = Literal["loss", "error", "warning", "note", "info"]

UNKNOWN_CAUSE = "not known"
_SEVERITIES: dict[str, Severity] = {
    "upstream": "loss",
    "error": "error",
    "refused": "warning",
    "notice": "warning",
    "note": "note",
}
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+(?=[A-Z\d-]|qmon)|\s*\n")
_UPSTREAM_DETAIL = (
    "The sender's sequence numbers have a gap, so this data was lost before it reached the ring. "
    "More buffers cannot help. Check the sender and the network."
)


@dataclass(frozen=True, slots=True)
class EventText:
    line: str
    detail: str  # empty if the line says everything
    severity: Severity


def cause_sentence(cause: str) -> str:
    """The first sentence of an overrun's explanation."""
    return f"Cause: {cause}."


def describe_event(event: Entry | Episode) -> EventText:
    if isinstance(event, Episode):
        return _describe_overrun(event)
    text = (event.shown or event.text).strip()
    line, *rest = _SENTENCE_END.split(text, maxsplit=1)
    detail = _UPSTREAM_DETAIL if event.kind == "upstream" else "".join(rest).strip()
    prefix = {"note": "Note: ", "error": "Error: "}.get(event.kind, "")
    return EventText(prefix + line, detail, _SEVERITIES.get(event.kind, "info"))


def _describe_overrun(episode: Episode) -> EventText:
    line = f"Overrun: {counted(episode.records, 'record')} lost"
    detail = episode.explanation
    if episode.cause:  # absent while the analysis is pending, and in older recordings
        line += " (cause unknown)" if episode.cause == UNKNOWN_CAUSE else f" ({episode.cause})"
        detail = detail.removeprefix(cause_sentence(episode.cause)).strip()
    length_ns = episode.end_ns - episode.start_ns
    duration = f"The overrun lasted {format_ns(length_ns)}." if length_ns else ""
    return EventText(line, f"{detail} {duration}".strip(), "loss")
