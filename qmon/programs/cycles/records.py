"""Another program's records: which commands belong to each, how many there are, and how long they took."""

from dataclasses import replace

import numpy as np

from qmon.model.messages import ExternalTraceInfo, Totals
from qmon.model.program.info import Acquisition, Pace, Program
from qmon.model.timing.stage_times import StageTimes
from qmon.model.trace import COMMAND, FILL, NEVER, NONE, Rows, Times, join
from qmon.programs.cycles.estimates import Estimates
from qmon.programs.cycles.found import OPEN_STEPS, FoundRecords
from qmon.programs.cycles.given import GivenRecords
from qmon.programs.cycles.steps import STEP, Alphabet, called_ns, ends_ns
from qmon.programs.cycles.tally import RECORD, Tally

_PATIENCE_NS = 1_000_000_000  # how long a command may wait for its loop to show
_READING_NS = 300_000_000  # between two readings of a running program's commands


def _parts(commands: Rows, steps: Rows) -> Rows:
    parts = np.zeros(len(steps), RECORD)
    parts["record"] = commands["record"]
    parts["commands"] = 1
    parts["end"] = ends_ns(steps)
    for name in ("called", "uploaded", "downloaded", "length"):
        parts[name] = steps[name]
    return parts


class Records:
    """Groups a program's commands into records: numbers the commands, and makes a FILL row for each record.

    Numbers that the program supplied are kept. Otherwise a record is one frame of a loop, or one launch of the kernel
    that `cycle` names. With `patient`, commands are held back a little, so that the first records get numbers too.
    """

    def __init__(self, acquisition: Acquisition | None, patient: bool = True, cycle: str | None = None) -> None:
        self._acquisition = acquisition
        self._patient = patient
        self._alphabet = Alphabet()
        self._estimates = Estimates()
        self._found = FoundRecords(self._alphabet, acquisition, cycle)
        self._given: GivenRecords | None = None
        self._held = np.empty(0, COMMAND)
        self._unread: list[tuple[Rows, Rows]] = []  # commands, and their steps
        self._next_reading_ns = 0
        self._overall: Pace | None = None
        self._stage_times = StageTimes()

    @property
    def _tally(self) -> Tally:
        return (self._given or self._found).tally

    @property
    def held_from_ns(self) -> int:
        waiting = [self._held, *(commands for commands, _ in self._unread)]
        return min(int(called_ns(commands[:1]).min(initial=NEVER)) for commands in waiting)

    def describe(self, program: Program) -> Program:
        """The pace is that of the main loop, or of the whole program if it has none."""
        pace = self._tally.pace if self._tally.pace.records else self._overall or Pace()
        return replace(program, pace=pace, loops=() if self._given else self._found.loops)

    def count_into(self, totals: Totals) -> Totals:
        return replace(self._tally.count_into(totals), stage_times=self._stage_times)

    def add(
        self, commands: Rows, info: ExternalTraceInfo, until_ns: int, only: Times | None = None
    ) -> tuple[Rows, Rows]:
        """The caller has now passed every command enqueued before `until_ns`. NEVER means that the trace has ended.

        A command that was only counted has NONE for its start and end. With `only`, just those of the supplied
        numbers count as records. Returns the commands that are ready, and FILL rows.
        """
        times_ns = called_ns(commands)
        if (np.diff(times_ns) < 0).any():
            commands = commands.take(np.argsort(times_ns, kind="stable"))
        steps = self._alphabet.steps(commands, info)
        if len(commands):
            self._estimates.fill_in(steps)
            self._stage_times = self._stage_times.including(commands, steps["length"])
            self._add_to_overall(steps)
            self._unread.append((commands, steps))
        if not self._given and (only is not None or (commands["record"] != NONE).any()):
            self._given = GivenRecords(self._acquisition)
        if self._given:
            parts = _parts(commands, steps)
            if only is not None:
                parts = parts[np.isin(parts["record"], only)]
            return self._take_unread()[0], self._given.add(parts, until_ns)
        is_due = until_ns >= self._next_reading_ns and (self._unread or len(self._held))
        if not (is_due or until_ns == NEVER):
            return commands[:0], np.empty(0, FILL)
        self._next_reading_ns = until_ns + _READING_NS if self._patient else 0
        return self._read(until_ns)

    def _add_to_overall(self, steps: Rows) -> None:
        pace = self._overall or Pace(int(steps["called"][0]))
        self._overall = replace(
            pace,
            until_ns=max(pace.until_ns, int(ends_ns(steps).max())),
            commands=pace.commands + len(steps),
            uploaded_bytes=pace.uploaded_bytes + int(steps["uploaded"].sum()),
            downloaded_bytes=pace.downloaded_bytes + int(steps["downloaded"].sum()),
        )

    def _take_unread(self) -> tuple[Rows, Rows]:
        unread = [(np.empty(0, COMMAND), np.empty(0, STEP)), *self._unread]
        self._unread = []
        return join([commands for commands, _ in unread]), join([steps for _, steps in unread])

    def _read(self, until_ns: int) -> tuple[Rows, Rows]:
        commands, steps = self._take_unread()
        ready, fills = [], []
        for first in range(0, max(1, len(commands)), OPEN_STEPS):
            end = first + OPEN_STEPS
            held = join([self._held, commands[first:end]])
            has_ended = until_ns == NEVER and end >= len(commands)
            held["record"], is_in_loop, new_fills = self._found.add(steps[first:end], len(held), has_ended)
            count = len(held)
            if self._patient and self._overall and len(held) < OPEN_STEPS:
                is_early = until_ns < self._overall.since_ns + _PATIENCE_NS
                waits = (is_early | ~is_in_loop) & (called_ns(held) > until_ns - _PATIENCE_NS)
                count = int(np.argmax(np.append(waits, True)))
            ready.append(held[:count])
            fills.append(new_fills)
            self._held = held[count:]
        return join(ready), join(fills)
