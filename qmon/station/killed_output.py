"""Repairing the results file of an engine process that died before closing it."""

from qmon.model.errors import BadInput
from qmon.model.messages import Finished, Message, Notice, Report, Setup, Started
from qmon.model.results.saving import OUTPUT, Saves
from qmon.model.units import counted


class OutputWatch:
    """Follows an engine process's messages, to know whether a results file is open when the process dies."""

    def __init__(self) -> None:
        self._setup: Setup | None = None
        self._report = Report()
        self._has_begun = False

    def see(self, message: Message) -> None:
        if isinstance(message, Report):
            self._report = message
        elif isinstance(message, Started):
            self._setup = message.setup
            self._report = Report()
            self._has_begun = False
        elif isinstance(message, Saves) and (output := message.find(OUTPUT)):
            self._has_begun = bool(output.files)
        elif isinstance(message, Finished):
            self._setup = None

    def after_death(self) -> list[Message]:
        """Completes the file, and returns the final messages that the engine would have sent."""
        if self._setup is None or (output := self._setup.settings.output) is None:
            return []
        from qmon.results.saving.mend import mend_output  # loads h5py

        try:
            totals = mend_output(self._setup, self._report.totals, self._has_begun)
        except (OSError, BadInput) as error:
            return [Notice(f"The last gap of {output} could not be listed: {error}")]
        time_ns = self._report.time_ns
        lacks = [Notice(f"{output} lacks {counted(totals.unwritten, 'processed record')}.")] if totals.unwritten else []
        return [Report(time_ns, time_ns, time_ns, totals), *lacks]
