"""Another program's records: how many there are, and how long each one took."""

from dataclasses import replace

import numpy as np

from qmon.model.messages import Totals
from qmon.model.program.info import Acquisition, Pace
from qmon.model.timing.histogram import Histogram
from qmon.model.trace import COMMAND, FILL, NEVER, NONE, Outcome, Rows, Stage, Times, join
from qmon.programs.cycles.numbering import Numbering, called_ns

# The interval between searches for the cycle, and how long commands wait for the first search.
_SEARCH_NS = 1_000_000_000
_QUIET_NS = 1_000_000_000  # an earlier record that gets no command for this long is complete
_MAX_OPEN = 4096
_DRIFT = 1.0002  # an instrument's clock may run this much slower than the host's
_PART = np.dtype([(name, np.int64) for name in ("record", "called", "end", "commands", "uploaded", "downloaded")])
_SUMS = ("commands", "uploaded", "downloaded")


def _parts(commands: Rows, stages: tuple[Stage, ...]) -> Rows:
    parts = np.ones(len(commands), _PART)
    parts["record"], parts["called"], parts["end"] = commands["record"], called_ns(commands), commands["end"]
    for name, kind in (("uploaded", "upload"), ("downloaded", "download")):
        of_kind = np.array([stage.kind == kind for stage in stages])
        parts[name] = np.maximum(commands["bytes"], 0) * of_kind[commands["stage"]]
    return parts


def _by_record(parts: Rows) -> Rows:
    parts = parts.take(np.argsort(parts["record"], kind="stable"))
    firsts = np.flatnonzero(np.diff(parts["record"], prepend=NONE))
    records: Rows = parts.take(firsts)
    for name, combine in (("called", np.minimum), ("end", np.maximum), *((name, np.add) for name in _SUMS)):
        records[name] = combine.reduceat(parts[name], firsts)
    return records


def _advanced(pace: Pace, parts: Rows, records: int) -> Pace:
    commands, uploaded, downloaded = (int(parts[name].sum()) for name in _SUMS)
    return Pace(
        pace.since_ns, int(parts["end"].max(initial=pace.until_ns)), pace.records + records, pace.commands + commands,
        pace.uploaded_bytes + uploaded, pace.downloaded_bytes + downloaded,
    )  # fmt: skip


class Records:
    """Groups a program's finished commands into records: numbers the commands, and makes a FILL row per record.

    Numbers that the program supplied are kept. Otherwise a record is one repetition of the program's cycle. With
    `patient`, commands are delayed by a second until a cycle is found, so that the first records get numbers too.
    """

    def __init__(self, acquisition: Acquisition | None, patient: bool = True) -> None:
        self._acquisition, self._patient = acquisition, patient
        self._numbering: Numbering | None = Numbering()
        self._held, self._open = np.empty(0, COMMAND), np.empty(0, _PART)
        self._first_ns = self._next_search_ns = NONE  # of the first command, and of the next search
        self._length = NEVER  # of a whole record, in commands
        self._overall: Pace | None = None
        self._cyclic: Pace | None = None
        self._arrival: tuple[int, float] | None = None  # the last record, and when it was complete
        self._processed = self._processed_at_ns = 0
        self._latency_ns, self._deadline_used = Totals().latency_ns, Totals().deadline_used

    @property
    def pace(self) -> Pace:
        """The pace of the latest cycle, or of the whole program if that cycle was only a brief part of it."""
        overall, cyclic = self._overall or Pace(), self._cyclic or Pace()
        matters = 4 * cyclic.commands > overall.commands or cyclic.until_ns - cyclic.since_ns > _SEARCH_NS
        return cyclic if cyclic.records and matters else overall

    @property
    def held_from_ns(self) -> int:
        return int(called_ns(self._held).min(initial=NEVER))

    def count_into(self, totals: Totals) -> Totals:
        ledger = replace(totals.ledger, processed=self._processed, produced=self._processed + totals.ledger.lost)
        return replace(
            totals, ledger=ledger, latency_ns=self._latency_ns.copy(), deadline_used=self._deadline_used.copy(),
            produced_at_ns=self._processed_at_ns, processed_at_ns=self._processed_at_ns,
        )  # fmt: skip

    def add(self, commands: Rows, stages: tuple[Stage, ...], until_ns: int) -> tuple[Rows, Rows]:
        """The caller has now passed every command enqueued before `until_ns`. NEVER means that the trace has ended."""
        if (commands["record"] != NONE).any():
            self._numbering = None
        commands = join([self._held, commands])
        commands = commands.take(np.argsort(called_ns(commands), kind="stable"))
        count = self._number(self._numbering, commands, stages, until_ns) if self._numbering else len(commands)
        commands, self._held = commands[:count], commands[count:]
        if count:
            parts = _parts(commands, stages)
            self._overall = _advanced(self._overall or Pace(int(commands["start"].min())), parts, 0)
            self._open = _by_record(join([self._open, parts[parts["record"] >= 0]]))
        return commands, self._close(until_ns)

    def _number(self, numbering: Numbering, commands: Rows, stages: tuple[Stage, ...], until_ns: int) -> int:
        """Returns how many of the commands are ready."""
        times_ns = called_ns(commands)
        if not len(commands):
            return 0
        if self._first_ns == NONE:
            self._first_ns = int(times_ns[0])
            self._next_search_ns = self._first_ns + _SEARCH_NS * self._patient
        count = int(np.searchsorted(times_ns, until_ns)) if self._patient else len(commands)
        if until_ns >= self._next_search_ns and not (numbering.cycle and until_ns == NEVER):
            self._next_search_ns = until_ns + (
                _SEARCH_NS if self._patient else min(_SEARCH_NS, (until_ns - self._first_ns) // 4)
            )
            if numbering.look_for_cycle(commands[:count], stages) and numbering.cycle:
                self._length, self._cyclic = len(numbering.cycle.symbols), None
        if self._patient and not numbering.cycle:
            count = int(np.searchsorted(times_ns, min(until_ns, self._next_search_ns - _SEARCH_NS) - _SEARCH_NS))
        numbering.number(commands[:count], stages)
        return count

    def _close(self, until_ns: int) -> Rows:
        records = self._open
        later = np.arange(len(records))[::-1]  # how many records follow each
        quiet = (later > 0) & (records["end"] < until_ns - _QUIET_NS)
        over = quiet | (later > _MAX_OPEN) | (records["commands"] >= self._length) | (until_ns == NEVER)
        if self._numbering is None and quiet.any():
            self._length = int(records["commands"][quiet].max())
        self._open, records = records[~over], records[over]
        if self._numbering:  # drop partial records: the code after the program's loop may start like a repetition
            records = records[2 * records["commands"] > self._length]
        if not len(records):
            return np.empty(0, FILL)
        if self._cyclic is None:  # leave out the first record, whose time includes compilation and allocation
            self._cyclic = _advanced(Pace(int(records["end"][0])), records[1:], len(records) - 1)
        else:
            self._cyclic = _advanced(self._cyclic, records, len(records))
        self._processed += len(records)
        self._processed_at_ns = max(self._processed_at_ns, int(records["end"].max()))
        return self._fills(records)

    def _fills(self, records: Rows) -> Rows:
        fills = np.empty(len(records), FILL)
        fills["record"], fills["count"], fills["outcome"] = records["record"], 1, Outcome.PROCESSED
        fills["start"] = fills["complete"] = records["called"]
        fills["end"], fills["buffer"], fills["deadline"] = np.maximum(records["end"], records["called"]), NONE, NONE
        if stated := self._acquisition:
            fills["complete"] = self._arrivals_ns(stated, records)
            fills["start"] = np.maximum(0, fills["complete"] - stated.period_ns)
            fills["buffer"], fills["deadline"] = records["record"] % stated.buffers, stated.deadline_ns
            _count(self._deadline_used, (fills["end"] - fills["complete"]) / stated.deadline_ns)
        _count(self._latency_ns, fills["end"] - fills["complete"])
        return fills

    def _arrivals_ns(self, stated: Acquisition, records: Rows) -> list[int]:
        """Estimates when each record arrived: by its first call, and a period after the last, unless it overran."""
        arrivals_ns = []
        last, arrival_ns = self._arrival or (int(records["record"][0]), float(records["called"][0]))
        for record, call_ns in zip(records["record"].tolist(), records["called"].tolist(), strict=True):
            due_ns = arrival_ns + (record - last) * stated.period_ns * _DRIFT
            last, arrival_ns = record, min(call_ns, max(due_ns, call_ns - stated.deadline_ns))
            arrivals_ns.append(round(arrival_ns))
        self._arrival = last, arrival_ns
        return arrivals_ns


def _count(histogram: Histogram, values: Times) -> None:
    histogram.add(values, np.ones(len(values), np.int64))
