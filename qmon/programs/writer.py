"""Recording another program's commands as they finish. The tracer and `qmon watch` both use this."""

from dataclasses import replace

import numpy as np

from qmon.model.messages import ExternalTraceInfo, Finished, Report
from qmon.model.timing.overlap import Overlap
from qmon.model.trace import NEVER
from qmon.programs.cycles.records import Records
from qmon.storage.recording.writer import COMMIT_S, RecordingWriter


class ProgramWriter:
    """The owner keeps `info` up to date. See `Records` for `patient`. Raises Failure if the file cannot be written."""

    def __init__(self, recording: RecordingWriter, info: ExternalTraceInfo, patient: bool) -> None:
        self.recording, self.info = recording, info
        self._records, self._overlap, self._report = Records(info.program.acquisition, patient), Overlap(), Report()
        self._written: ExternalTraceInfo | None = None
        self._commit_ns = 0
        self._commit()

    def add(self, rows: Report, now_ns: int, settled_ns: int, complete: bool = True) -> None:
        """The caller has now passed every command enqueued before `settled_ns`. NEVER means that none will follow.

        If `complete` is false, the rows are stored but their time is shown as a gap.
        """
        commands, fills = self._records.add(rows.commands, self.info.stages, settled_ns)
        earlier, totals = self._report, self._report.totals
        totals = replace(
            totals,
            ledger=replace(totals.ledger, dropped=totals.ledger.dropped + int(rows.losses["count"].sum())),
            commands=totals.commands + len(commands),
            queues_used=totals.queues_used.union(np.unique(commands["queue"]).tolist()),
        )
        self._report = report = replace(
            rows, since_ns=earlier.time_ns, time_ns=now_ns, totals=self._records.count_into(totals),
            settled_ns=max(0, min(now_ns, settled_ns, self._records.held_from_ns)), commands=commands, fills=fills,
        )  # fmt: skip
        if not complete:
            self.recording.add_detail(replace(report, time_ns=report.since_ns))
        self.recording.add_report(replace(report, detailed=complete))
        self._overlap.add(commands)
        if now_ns >= self._commit_ns and settled_ns != NEVER:
            self._commit_ns = now_ns + round(COMMIT_S * 1e9)
            self._commit()

    def _describe(self) -> None:
        info = replace(self.info, program=replace(self.info.program, pace=self._records.pace))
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
