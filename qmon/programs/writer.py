"""Recording another program's commands as they finish. The tracer and `qmon watch` both use this."""

from qmon.model.messages import ExternalTraceInfo, Finished, Report
from qmon.model.timing.overlap import Overlap
from qmon.model.trace import NEVER
from qmon.programs.reports import ProgramReports
from qmon.storage.recording.writer import COMMIT_S, RecordingWriter


class ProgramWriter:
    """The owner keeps `info` up to date. Raises Failure if the file cannot be written."""

    def __init__(
        self, recording: RecordingWriter, info: ExternalTraceInfo, patient: bool, cycle: str | None = None
    ) -> None:
        self.recording = recording
        self.info = info
        self.reports = ProgramReports(info.program.acquisition, patient, cycle)
        self._overlap = Overlap()
        self._written: ExternalTraceInfo | None = None
        self._added_ns = 0
        self._commit_ns = 0
        self._commit()

    def add(self, rows: Report, now_ns: int, settled_ns: int, complete: bool = True) -> None:
        """As `ProgramReports.add`. If `complete` is false, the rows are stored but their time is shown as a gap."""
        if not complete:
            self.reports.add_gap(self._added_ns, now_ns)
        self._added_ns = min(now_ns, settled_ns)
        *earlier, last = self.reports.add(rows, self.info, now_ns, settled_ns)
        for report in earlier:
            self.recording.add_detail(report)
        self.recording.add_report(last)
        for report in (*earlier, last):
            self._overlap.add(report.commands)
        if now_ns >= self._commit_ns and settled_ns != NEVER:
            self._commit_ns = now_ns + round(COMMIT_S * 1e9)
            self._commit()

    def _describe(self) -> None:
        info = self.reports.describe(self.info)
        if info != self._written:
            self.recording.add_event(info)
            self._written = info
        self.recording.put("overlap", (self._overlap.busy_ns, self._overlap.overlapped_ns))

    def _commit(self) -> None:
        self._describe()
        self.recording.commit()

    def finish(self, ended: str) -> None:
        self._describe()
        self.recording.add_event(Finished.named(ended))
        self.recording.close()
