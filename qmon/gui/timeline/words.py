"""The timeline's short texts."""

import re
from typing import Any

from qmon.model.trace import Activity

KEPT = "kept"
SILENT = "no data"
UNTIMED = "This driver's timestamps cannot be trusted, so device activity is not shown."

_ACTIVITY_LABELS = {
    Activity.CALL: "enqueue call",
    Activity.TAKE: "collect result",
    Activity.READ: "read file",
    Activity.WORK: "host work",
    Activity.OUTPUT: "wait for output",
    Activity.STALL: "host stall",
    Activity.REPORT: "send report",
    Activity.GATE: "pre-armed",
    Activity.HELD: "source held",
}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Another program's names may hold characters that no font draws and that SVG cannot carry."""
    return _UNPRINTABLE.sub("?", text)


def activity_label(activity: int) -> str:
    return _ACTIVITY_LABELS.get(Activity(activity), Activity(activity).name.lower())


def numbered(noun: str, first: Any, count: Any) -> str:
    return f"{noun} {first:,}" if count <= 1 else f"{noun}s {first:,} to {first + count - 1:,}"
