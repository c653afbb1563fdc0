"""Another program's trace with a different cycle from the one that it was recorded with."""

from dataclasses import replace

import numpy as np

from qmon.analysis.history.history import History
from qmon.analysis.history.intervals import Track
from qmon.analysis.run_view import RunView
from qmon.analysis.top import by_name
from qmon.model.errors import BadInput
from qmon.model.messages import Message, Report
from qmon.model.program.info import Acquisition, ProgramLoop
from qmon.model.summary import Summary
from qmon.model.timing.stage_times import StageTimes
from qmon.model.trace import NEVER, NONE, join
from qmon.programs.cycles.found import OPEN_STEPS
from qmon.programs.cycles.steps import called_ns
from qmon.programs.reports import ProgramReports, why_no_cycle
from qmon.programs.view import ProgramView


def _longest_with_detail(missing: Track, end_ns: int) -> tuple[int, int]:
    starts_ns = np.append(0, missing.ends)
    ends_ns = np.append(missing.starts, end_ns)
    longest = (ends_ns - starts_ns).argmax()
    return int(starts_ns[longest]), int(ends_ns[longest])


class Recounted(ProgramView):
    """A copy of the trace so far, in which each launch of the kernel `cycle` is one record. None searches afresh.

    Records cannot be followed across a gap in the detail, so it has rows only for the longest stretch without one.
    Their number comes from the trace's totals.
    """

    def __init__(self, source: RunView, cycle: str | None, acquisition: Acquisition | None = None) -> None:
        earlier = source.history
        if earlier.observed is None:
            raise BadInput("This is one of qmon's own runs, which knows its records. Leave out --cycle.")
        if cycle is not None and (problem := why_no_cycle(cycle, earlier.stages)):
            raise BadInput(problem)
        self.history = History()
        program = earlier.observed.program
        program = replace(program, acquisition=acquisition or program.acquisition)
        self._info = replace(earlier.observed, program=program)
        self._totals = earlier.totals
        self._read = StageTimes()
        self._in_records = StageTimes()
        self._reports = ProgramReports(self._info.program.acquisition, patient=False, cycle=cycle)
        start_ns, end_ns = _longest_with_detail(source.missing(0, earlier.now_ns), earlier.now_ns)
        self._reports.add_gap(0, start_ns)
        self._reports.add_gap(end_ns, earlier.now_ns)
        pieces = [Report()]
        for piece in source.detail(start_ns, end_ns):
            pieces.append(replace(piece, commands=piece.commands[called_ns(piece.commands) < end_ns]))
            if sum(len(one.commands) for one in pieces) >= OPEN_STEPS:
                now_ns = int(called_ns(piece.commands).max(initial=self.history.now_ns))
                self._add(pieces, now_ns, now_ns)
                pieces = [Report()]
        self._add(pieces, earlier.now_ns, NEVER)
        if cycle is not None and sum(self._read.counts) < sum(self._totals.stage_times.counts):
            loop = self._whole_loop(cycle)
            self.history.add(replace(self._info, program=replace(program, loops=(loop,), pace=loop.pace)))
        self.history.log = earlier.log
        self.history.finished = earlier.finished

    def _whole_loop(self, cycle: str) -> ProgramLoop:
        """The chosen loop in the whole trace, of which only one stretch could be read."""
        times = self._totals.stage_times
        launches = sum(one.count for one in by_name(self._info.stages, times) if one.name == cycle)
        for recorded in self._info.program.loops:
            if (recorded.name, recorded.records) == (cycle, launches):
                return replace(recorded, is_chosen=True)
        loops = self._reports.describe(self._info).program.loops
        if not (loops and loops[0].is_chosen):
            raise BadInput(f"The longest detailed stretch has no launch of {cycle}. Give --cycle to qmon watch.")
        columns = zip(times.totals_ns, self._in_records.counts, self._read.counts, strict=False)
        device_ns = sum(total_ns * inside // read for total_ns, inside, read in columns if read)
        is_sampled = any(times.estimated)
        return replace(loops[0], records=launches, device_ns=device_ns, is_sampled=is_sampled, is_partial=True)

    def summary(self) -> Summary:
        summary = super().summary()
        records = summary["records"]
        if summary["loops"]:
            unread = summary["loops"][0]["records"] - (records["processed"] or 0)
            for name in ("processed", "produced"):
                if (count := records[name]) is not None:
                    records[name] = count + unread
        return summary

    def _add(self, pieces: list[Report], now_ns: int, settled_ns: int) -> None:
        commands, _, spans, losses = (
            join(list(column)) for column in zip(*(one.tables for one in pieces), strict=True)
        )
        commands["record"] = NONE
        reports = self._reports.add(
            Report(commands=commands, spans=spans, losses=losses), self._info, now_ns, settled_ns
        )
        self.history.add(self._reports.describe(self._info))
        for report in reports:
            self._read = self._read.including(report.commands)
            self._in_records = self._in_records.including(report.commands[report.commands["record"] != NONE])
            totals = replace(report.totals, commands=self._totals.commands, stage_times=self._totals.stage_times)
            self.history.add(replace(report, totals=totals))

    def pump(self, timeout_s: float = 0) -> list[Message]:
        return self.advice_news()
