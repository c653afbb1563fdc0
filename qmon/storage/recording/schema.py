"""What a recording stores. An object is a map from the names of its fields, so those names belong to the format.

To add a field, give it a default that is true of older recordings. If a recording does not need it, add it to
NOT_STORED. To rename a field or change its type, add to UPGRADES.
Settings are stored as they are typed, under their options' keys, which never change.
"""

import re
from collections.abc import Callable
from typing import Any

from qmon.model.messages import Changed, ExternalTraceInfo, Finished, Note, Notice, Refused, Started
from qmon.model.notices import NoticeKind
from qmon.model.timing.ticks import TICK
from qmon.model.trace import COMMAND, FILL, LOSS, SPAN

Event = Started | ExternalTraceInfo | Changed | Refused | Notice | Note | Finished
EVENTS: dict[str, type[Event]] = {
    "Started": Started,
    "Observed": ExternalTraceInfo,
    "Changed": Changed,
    "Refused": Refused,
    "Notice": Notice,
    "Note": Note,
    "Finished": Finished,
}

# By the name of the class, which is not itself stored. These read back as their defaults.
NOT_STORED = {
    "Totals": "is_final",
    "Entry": "shown notice changes",
    "Plan": "ready_code constants notices",
    # The rows have tables of their own.
    "Report": "since_ns oldest_used changing_ns commands fills spans losses previews detailed",
    "Preview": "details is_repeat",  # these fields, and those of Tile, are specific to one window
    "Tile": "saturated saturated_count is_corrected crop",
}

# Any integer type will do for a column. Write one that older recordings lack as `name=value`, with its value there,
# and a renamed one as `stored:live`.
COLUMNS = {
    COMMAND: "record buffer queue stage bytes call_start call_end queued submitted start end",
    FILL: "record count buffer outcome start complete end deadline",
    SPAN: "record buffer queue stage activity start end",
    LOSS: "record count buffer holder outcome start end",
    TICK: "time produced produced_at processed processed_at lost deadline buffers latency occupied",
}


def _finished(stored: Any) -> Any:
    """Version 1 has a list. Until endings had kinds, `ended` held the summary's words."""
    if not isinstance(stored, dict):
        ended, text, exit_status = stored
        stored = {"ended": ended, "error": None if text is None else [text, exit_status]}
    if "ending" in stored:
        return stored
    named = Finished.named(stored["ended"])
    return {**stored, "ending": named.ending.value, "how": named.how}


# How notices began before they had kinds.
_OLD_NOTICES = {
    "Waiting for ": NoticeKind.WAITING,
    "The command failed with": NoticeKind.COMMAND_FAILED,
    "The sender has gone quiet.": NoticeKind.QUIET,
    "The sender is back after ": NoticeKind.BACK,
}


def _notice(stored: Any) -> Any:
    if "kind" in stored:
        return stored
    kinds = (kind for start, kind in _OLD_NOTICES.items() if str(stored["text"]).startswith(start))
    return {**stored, "kind": next(kinds, NoticeKind.REMARK).value}


def _episode(stored: Any) -> Any:
    """The cause used to be only in the explanation's first sentence."""
    cause = re.match(r"Cause: (.+?)\.(?: |$)", stored.get("explanation", ""))
    return {"cause": cause[1] if cause else "", **stored}


def _report(stored: Any) -> Any:
    """Version 1 has the totals in the same map, and leaves out where each histogram begins."""
    if "totals" in stored:
        return stored
    histograms = {"latency_ns": [*stored["latency_ns"], 100], "deadline_used": [*stored["deadline_used"], 1e-6]}
    report = {name: value for name, value in stored.items() if name != "commands"}  # a count there, and rows here
    return report | {"totals": stored | histograms}


def _preview(stored: Any) -> Any:
    if isinstance(stored, dict):
        return stored
    record, data, channels, spectra = stored
    return {
        "record": record,
        "data": ["|u1", [-1], data],
        "whole": [["<f4", [-1], spectra]] if channels else [],
    }


# Each takes a value as any version has stored it, and returns it as this version would.
UPGRADES: dict[str, Callable[[Any], Any]] = {
    "Finished": _finished,
    "Notice": _notice,
    "Episode": _episode,
    "Report": _report,
    "Preview": _preview,
}
