"""Advice for another program, which is worked out from its trace by whoever opens that."""

from functools import cached_property

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.programs.analyst import ProgramAnalyst
from qmon.analysis.summary import Summary, summarise
from qmon.station.views.playback import Playback
from qmon.station.views.run_view import RunView


class ProgramView(RunView):
    """Leaves a run of qmon's own to the class that it is combined with."""

    @cached_property
    def _program_analyst(self) -> ProgramAnalyst:
        return ProgramAnalyst(self.history)

    @property
    def assessment(self) -> Assessment:
        return self._program_analyst.current(self.detail) if self.history.observed else super().assessment

    def summary(self) -> Summary:
        if not self.history.observed:
            return super().summary()
        return summarise(self.history, self._program_analyst.overall(self.detail))


class Recording(ProgramView, Playback):
    """Of one of qmon's runs, of a watched program, or from the tracer."""
