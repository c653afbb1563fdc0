"""Resolving wait lists. The layer reports events by address, and drivers reuse addresses, so time decides."""

import numpy as np

from qmon.model.trace import NONE, SPAN, Activity, Rows, Times, join

# The call that created an event, or that set a user event. `end` is NONE for a user event that was just created.
ORIGIN = np.dtype([(name, np.int64) for name in ("event", "call_start", "queue", "stage", "end")])
_REMEMBERED = 4096
_STALE_NS = 1_000_000_000  # a command that ended this long before a call says nothing about that call's wait


def _latest(events: Times, times_ns: Times, wanted: Times, before_ns: Times) -> Times:
    """For each wanted event, the index of the last entry with that address before `before_ns`, or NONE."""
    order = np.lexsort((np.append(before_ns, times_ns), np.append(wanted, events)))
    is_wanted = order < len(wanted)
    last_given = np.maximum.accumulate(np.where(is_wanted, NONE, np.arange(len(order))))[is_wanted]
    found = np.empty(len(wanted), np.int64)
    found[order[is_wanted]] = np.where(last_given == NONE, NONE, order[last_given] - len(wanted))
    return np.where(np.append(events, 0)[found] == wanted, found, NONE)


class Links:
    """Turns one process's wait lists into LINK and GATE spans. It remembers recent events between calls."""

    def __init__(self) -> None:
        self._origins = np.empty(0, ORIGIN)

    def spans(self, origins: Rows, waits: Rows, openings: Rows, until_ns: int) -> Rows:
        """A link for each awaited command, and a gate for each user event that had yet to be set.

        `waits` are the wait-list entries, and `openings` are the calls that set user events.
        """
        known = join([self._origins, origins])
        self._origins = known[(known["end"] > until_ns) | (np.arange(len(known)) >= len(known) - _REMEMBERED)]
        if not len(waits):
            return np.empty(0, SPAN)
        found = _latest(known["event"], known["call_start"], waits["event"], waits["call_start"])
        waits, awaited = waits[found != NONE], known[found[found != NONE]]
        spans = np.full(len(waits), NONE, SPAN)
        spans["activity"], spans["queue"], spans["stage"] = Activity.LINK, awaited["queue"], awaited["stage"]
        spans["start"], spans["end"] = awaited["call_start"], waits["call_start"]
        links = spans[(awaited["queue"] != NONE) & (awaited["end"] > waits["call_start"] - _STALE_NS)]

        gated = waits[awaited["end"] == NONE]
        opened = _latest(openings["event"], -openings["call_end"], gated["event"], -gated["call_start"])
        gates = np.full(np.count_nonzero(opened != NONE), NONE, SPAN)
        gates["activity"], gates["start"] = Activity.GATE, gated["call_start"][opened != NONE]
        gates["end"] = np.maximum(gates["start"], openings["call_start"][opened[opened != NONE]])
        return join([links, gates])
