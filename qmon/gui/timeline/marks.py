"""The moments that the timeline and the trends mark with a line and a flag."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from qmon.analysis.history.history import History
from qmon.analysis.history.log import Entry
from qmon.gui.parts.labels import change_with_labels
from qmon.model.trace import Rows

_MAX_CHARACTERS = 60
_DRAG_NS = 1_500_000_000  # changes of one setting that follow each other this closely are one move of its slider


@dataclass(frozen=True, slots=True)
class Mark:
    time_ns: int
    text: str  # empty for a line without a flag


def marks_between(history: History, start_ns: int, end_ns: int) -> list[Mark]:
    """Changes of settings and the operator's notes, the earliest first."""
    marks: list[Mark] = []
    move: Entry | None = None  # the last mark's change, from where its slider started
    for entry in history.log:
        if not start_ns <= entry.time_ns <= end_ns:
            continue
        if entry.kind == "change":
            if move and _continues(move, entry):
                marks[-1] = Mark(marks[-1].time_ns, "")
                entry = replace(entry, changes=(replace(entry.changes[0], before=move.changes[0].before),))
            move = entry
            marks.append(Mark(entry.time_ns, change_with_labels(entry)[:_MAX_CHARACTERS]))
        elif entry.kind == "note":
            move = None
            marks.append(Mark(entry.time_ns, entry.text[:_MAX_CHARACTERS]))
    return sorted(marks, key=lambda mark: mark.time_ns)


@dataclass(frozen=True, slots=True)
class CameraMark:
    """From the start of the first frame that may have a new exposure or gain to that of the first that has it."""

    earliest_ns: int
    certain_ns: int
    text: str


def camera_marks(history: History) -> list[CameraMark]:
    """For the changes whose frames the history still has in detail."""
    fills = history.detail.fills.rows
    marks = []
    for change in history.signal.camera_changes:
        earliest_ns = _begin_ns(fills, change.earliest)
        certain_ns = _begin_ns(fills, change.certain)
        if earliest_ns is not None and certain_ns is not None:
            marks.append(CameraMark(earliest_ns, certain_ns, f"from {change.certain:,}: {change.controls.in_words()}"))
    return marks


def _begin_ns(fills: Rows, record: int) -> int | None:
    """When the record began to arrive. One that was lost counts as the next that was not."""
    at = bisect_right(fills, record, key=lambda fill: fill["record"] + fill["count"])
    if at == len(fills) or (at == 0 and fills[0]["record"] > record):
        return None
    fill = fills[at]
    share = max(0, record - fill["record"]) / fill["count"]
    return int(fill["start"] + share * (fill["complete"] - fill["start"]))


def _continues(move: Entry, entry: Entry) -> bool:
    if len(move.changes) != 1 or len(entry.changes) != 1 or entry.time_ns - move.time_ns > _DRAG_NS:
        return False
    earlier = move.changes[0]
    later = entry.changes[0]
    return (earlier.subject, earlier.table) == (later.subject, later.table) and earlier.before != later.after
