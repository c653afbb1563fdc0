"""The moments that both the timeline and the trends mark with a line and a flag."""

from dataclasses import dataclass

from qmon.analysis.history.history import History
from qmon.gui.parts.labels import change_with_labels

_MAX_CHARACTERS = 60


@dataclass(frozen=True, slots=True)
class Mark:
    time_ns: int
    text: str


def marks_between(history: History, start_ns: int, end_ns: int) -> list[Mark]:
    """Changes of settings and the operator's notes, the earliest first."""
    marks = []
    for entry in history.log:
        if not start_ns <= entry.time_ns <= end_ns:
            continue
        if entry.kind == "change":
            marks.append(Mark(entry.time_ns, change_with_labels(entry.text)[:_MAX_CHARACTERS]))
        elif entry.kind == "note":
            marks.append(Mark(entry.time_ns, entry.text[:_MAX_CHARACTERS]))
    return sorted(marks, key=lambda mark: mark.time_ns)
