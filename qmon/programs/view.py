"""Advice for another program, computed from its trace when the trace is opened."""

from functools import cached_property

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.run_view import RunView
from qmon.analysis.summary import summarise
from qmon.model.messages import Message
from qmon.model.summary import Summary
from qmon.programs.advice.analyst import ProgramAnalyst


class ProgramView(RunView):
    """Adds advice to the view of another program. For qmon's own runs it defers to the other base class."""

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
        return self._program_analyst.current(self.detail) if self.history.observed else super().assessment

    def summary(self) -> Summary:
        if not self.history.observed:
            return super().summary()
        assessment = self._program_analyst.overall(self.detail)
        summary = summarise(self.history, assessment)
        summary["why_no_advice"] = assessment.outlook or None
        return summary
