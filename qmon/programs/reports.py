"""Another program's rows as reports, whether they come from a layer, the tracer or a trace file."""

from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from qmon.model.messages import ExternalTraceInfo, Report, Totals
from qmon.model.program.info import Acquisition
from qmon.model.trace import NEVER, NONE, Outcome, Rows, Stage, Times, join
from qmon.programs.cycles.records import Records


def _with_losses(totals: Totals, losses: Rows) -> Totals:
    """A file may claim any count, so the sums are bounded."""
    ledger = totals.ledger
    is_dropped = losses["outcome"] == Outcome.DROPPED
    dropped = min(NEVER, ledger.dropped + sum(losses["count"][is_dropped].tolist()))
    overwritten = min(NEVER - dropped, ledger.overwritten + sum(losses["count"][~is_dropped].tolist()))
    return replace(totals, ledger=replace(ledger, dropped=dropped, overwritten=overwritten))


def why_no_cycle(name: str, stages: tuple[Stage, ...]) -> str | None:
    """What is wrong with the user's choice of a cycle, if anything."""
    if any(stage.name == name for stage in stages):
        return None
    kernels = list(dict.fromkeys(stage.name for stage in stages if stage.kind == "kernel"))
    nearest = ", ".join(get_close_matches(name, kernels, 3, 0))
    return f"The program launched no kernel named {name}." + f" Give --cycle one such as {nearest}." * bool(kernels)


class ProgramReports:
    """Numbers the records, keeps the totals, and marks the time that has no detail. See `Records` for the arguments."""

    def __init__(self, acquisition: Acquisition | None, patient: bool, cycle: str | None = None) -> None:
        self._records = Records(acquisition, patient, cycle)
        self._patient = patient
        self._totals = Totals()
        self._time_ns = 0
        self._gaps_ns: list[tuple[int, int]] = []

    def describe(self, info: ExternalTraceInfo) -> ExternalTraceInfo:
        return replace(info, program=self._records.describe(info.program))

    def add_gap(self, start_ns: int, end_ns: int) -> None:
        """Some commands of this time have no rows."""
        self._gaps_ns.append((start_ns, end_ns))

    def add(
        self, rows: Report, info: ExternalTraceInfo, now_ns: int, settled_ns: int, only: Times | None = None
    ) -> list[Report]:
        """The caller has now passed every command enqueued before `settled_ns`. NEVER means that none will follow.

        The reports follow on from one another, and from those of the previous call. The last has the losses.
        With `only`, just the records with those numbers are counted, and the others keep the FILL rows that they have.
        """
        commands, fills = self._records.add(rows.commands, info, settled_ns, only)
        if only is not None:
            fills = join([fills, rows.fills[~np.isin(rows.fills["record"], only)]])
        totals = replace(
            _with_losses(self._totals, rows.losses),
            commands=self._totals.commands + len(rows.commands),
            queues_used=self._totals.queues_used.union(np.unique(rows.commands["queue"]).tolist()),
        )
        self._totals = self._records.count_into(totals)
        settled_ns = max(0, min(now_ns, settled_ns, self._records.held_from_ns))
        # Where commands are held back, a report ends before them: whether their time is a gap is not yet known.
        reports = self._cover(max(self._time_ns, settled_ns if self._patient else now_ns), settled_ns)
        commands = commands.compress(commands["start"] != NONE)
        if len(commands) or len(fills) or len(rows.spans):
            if not any(report.detailed for report in reports):
                reports.insert(0, replace(reports[0], time_ns=reports[0].since_ns, detailed=True))
            last = max(at for at, report in enumerate(reports) if report.detailed)
            reports[last] = replace(reports[last], commands=commands, fills=fills, spans=rows.spans)
        reports[-1] = replace(reports[-1], losses=rows.losses)
        return reports

    def _cover(self, until_ns: int, settled_ns: int) -> list[Report]:
        """Empty reports for the time up to `until_ns`, which alternate between detail and gaps."""
        reports: list[Report] = []

        def extend(time_ns: int, detailed: bool) -> None:
            time_ns = min(time_ns, until_ns)
            if time_ns > self._time_ns:
                report = Report(self._time_ns, time_ns, min(time_ns, settled_ns), self._totals, detailed=detailed)
                if reports and reports[-1].detailed == detailed:
                    report = replace(report, since_ns=reports.pop().since_ns)
                reports.append(report)
                self._time_ns = time_ns

        for start_ns, end_ns in sorted(self._gaps_ns):
            extend(start_ns, detailed=True)
            extend(end_ns, detailed=False)
        extend(until_ns, detailed=True)
        self._gaps_ns = [gap for gap in self._gaps_ns if gap[1] > until_ns]
        return reports or [Report(until_ns, until_ns, min(until_ns, settled_ns), self._totals)]
