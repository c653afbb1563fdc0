"""Advice for another program, computed from its trace when the trace is opened."""

from contextlib import suppress
from functools import cached_property

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.run_view import RunView
from qmon.analysis.summary import summarise
from qmon.analysis.top import times_from_detail, top_rows
from qmon.model.errors import QmonError
from qmon.model.messages import Message
from qmon.model.summary import Summary
from qmon.model.trace import NEVER
from qmon.programs.advice.analyst import ProgramAnalyst
from qmon.programs.advice.sample import idle_shares


class ProgramView(RunView):
    """Adds what is worked out from a file's rows: advice for another program, and `top` for an older recording."""

    @cached_property
    def _program_analyst(self) -> ProgramAnalyst:
        return ProgramAnalyst(self.history)

    def advice_news(self) -> list[Message]:
        """Advice may be ready after a trace's last message, and a window refreshes only when a message arrives."""
        if not (self.history.observed and self._program_analyst.has_news):
            return []
        self._program_analyst.current(self.detail)
        return [self.history.observed]

    @property
    def assessment(self) -> Assessment:
        history = self.history
        if not history.observed:
            return super().assessment
        assessment = self._program_analyst.current(self.detail)
        notices = [] if history.totals.commands else [entry.text for entry in history.log if entry.kind == "notice"]
        if notices:  # the last one says why the window is empty
            return Assessment(outlook=notices[-1])
        return assessment

    def summary(self) -> Summary:
        history = self.history
        is_old = history.totals.commands and not history.totals.stage_times.counts
        summary = self._program_summary() if history.observed else super().summary()
        if is_old and summary["device_timed"] is not False:
            with suppress(QmonError):  # the view itself reports a damaged file
                times = times_from_detail(self.detail(0, NEVER), history.totals.commands)
                summary["top"] = top_rows(history.stages, times)
                summary["estimated"] = ["top"] if any(times.estimated) else []
        return summary

    def _program_summary(self) -> Summary:
        assessment = self._program_analyst.overall(self.detail)
        summary = summarise(self.history, assessment)
        summary["why_no_advice"] = assessment.outlook or None
        summary["device_busy"] = None
        summary["idle"] = []
        with suppress(QmonError):
            shares = idle_shares(self.history, self._program_analyst.sample, self.detail)
            if shares is not None:
                summary["device_busy"] = 1 - sum(shares.values())
                causes = sorted(shares, key=lambda cause: -shares[cause])
                summary["idle"] = [{"cause": cause.name.lower(), "share": shares[cause]} for cause in causes]
        return summary
