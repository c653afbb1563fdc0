"""What the window and the commands need of a run, whether it is live, recorded or another program's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.history import History
from qmon.analysis.history.intervals import Track
from qmon.analysis.summary import summarise
from qmon.model.messages import Message, Note, Report
from qmon.model.summary import Summary


class RunView(ABC):
    """A run's history and analysis. The owner calls `pump` regularly to update them."""

    history: History
    focus_ns: tuple[int, int] | None = None  # what to show first, where that is not the whole run

    @abstractmethod
    def pump(self, timeout_s: float = 0) -> list[Message]:
        """Updates the history and returns the new messages. Waits at most `timeout_s` for the first one."""

    def need(self, start_ns: int, end_ns: int) -> None:  # noqa: B027
        """Fetch this window's detail into the history, if it is kept elsewhere and is not too much."""

    def detail(self, start_ns: int, end_ns: int) -> Iterator[Report]:
        """All the rows that overlap a window, in pieces that fit into memory. Only the reports' rows are filled in."""
        commands, fills, spans, losses = (table.between(start_ns, end_ns) for table in self.history.detail.tables)
        yield Report(commands=commands, fills=fills, spans=spans, losses=losses)

    def missing(self, start_ns: int, end_ns: int) -> Track:
        """The times for which `detail` has no rows. Those outside the window may be left out."""
        return self.history.detail.missing

    def note(self, text: str) -> Path | None:
        """Add an operator's note at the current time. Returns the recording that stores it, if there is one."""
        self.history.add(Note(self.history.now_ns, text))
        return None

    @property
    def assessment(self) -> Assessment:
        return Assessment()

    def summary(self) -> Summary:
        return summarise(self.history, self.assessment)

    def close(self) -> None:  # noqa: B027
        """Release processes, threads and files. The history stays readable."""
