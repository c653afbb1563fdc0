"""Another program's Chrome trace, whole or still growing."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from qmon.analysis.history.detail import MAX_ROWS
from qmon.analysis.history.history import History
from qmon.model.endings import Ending
from qmon.model.errors import BadInput
from qmon.model.messages import ExternalTraceInfo, Finished, Message, Note, Notice, Report
from qmon.model.program.info import Acquisition, Program
from qmon.model.trace import NEVER, Stage, Times
from qmon.programs.reports import ProgramReports
from qmon.programs.traces.chrome_import import ChromeTrace, Piece
from qmon.programs.view import ProgramView

_POLL_S = 0.02
_PUMP_S = 0.03


def _counted_records(program: Program | None, stages: tuple[Stage, ...], rows: Report) -> Times:
    """In one of qmon's exports, the complete records of another program's main loop."""
    fills = rows.fills if program else rows.fills[:0]
    if program and program.loops:
        main = program.loops[0]
        fills = fills[(fills["end"] >= main.start_ns) & (fills["end"] <= main.pace.until_ns)]
        if main.pace.away_ns:  # other loops have records in that time too
            anchors = [number for number, stage in enumerate(stages) if stage.name == main.name]
            fills = fills[np.isin(fills["record"], rows.commands["record"][np.isin(rows.commands["stage"], anchors)])]
    return fills["record"]


class ForeignTrace(ProgramView):
    """Loads all of the file into the history. Detail is discarded only after following it for a long time."""

    def __init__(self, path: Path, acquisition: Acquisition | None = None) -> None:
        self._trace = ChromeTrace(path)
        piece = self._trace.present()
        rows = piece.rows
        self.history = History(MAX_ROWS + max(map(len, rows.tables)))
        self._new_messages: list[Message] = []
        if about := self._trace.about:
            if about.program:
                acquisition = acquisition or about.program.acquisition
            elif acquisition:
                raise BadInput(f"{path.name} has its own deadline, if any. Leave out --period and --buffers.")
            for start_ns, end_ns in ((0, about.start_ns), *about.missing):
                if start_ns < end_ns:
                    self.history.detail.mark_missing(start_ns, end_ns)
            for time_ns, kind, text in about.log:
                if kind in ("note", "change"):
                    self._publish(Note(time_ns, text))
        self._acquisition = acquisition
        self._reports = ProgramReports(acquisition, patient=False)
        self._add(piece)

    def _publish(self, message: Message) -> None:
        self.history.add(message)
        self._new_messages.append(message)

    def _add(self, piece: Piece) -> None:
        rows, about = piece.rows, self._trace.about
        ends_ns = (int(table["end"].max(initial=0)) for table in rows.tables)
        now_ns = max(self.history.now_ns, about.end_ns if about else 0, *ends_ns)
        settled_ns = NEVER if about or self._trace.ended else now_ns
        only = _counted_records(about.program, piece.observed.stages, rows) if about else None
        reports = self._reports.add(rows, piece.observed, now_ns, settled_ns, only)
        info = self._described(piece.observed)
        if info != self.history.observed:
            self._publish(info)
        for report in reports:
            queues_used = report.totals.queues_used if self._trace.names_queues else frozenset()
            self._publish(replace(report, totals=replace(report.totals, queues_used=queues_used)))
        for text in piece.notices:
            self._publish(Notice(text))
        if self._trace.ended:
            self._publish(Finished(Ending.END_OF_TRACE))

    def _described(self, info: ExternalTraceInfo) -> ExternalTraceInfo:
        """An export keeps the figures that it has, unless it is only a part of the time that they are about."""
        about = self._trace.about
        if about and not about.program:
            return info
        pace = info.program.pace
        if not (about and about.start_ns <= pace.since_ns <= pace.until_ns <= about.end_ns):
            info = self._reports.describe(info)
        if about and about.program and any(end_ns > pace.since_ns for _, end_ns in about.missing):
            info = replace(info, program=about.program)  # a rate cannot be measured across a gap
        return replace(info, program=replace(info.program, acquisition=self._acquisition))

    def pump(self, timeout_s: float = 0) -> list[Message]:
        began_s = time.monotonic()
        while self.history.finished is None:
            try:
                piece = self._trace.more()
            except BadInput as error:
                self._publish(Finished(Ending.ERROR, error))
                break
            if piece:
                self._add(piece)
            left_s = began_s + (_PUMP_S if self._new_messages else timeout_s) - time.monotonic()
            if left_s <= 0 or (self._new_messages and not piece):
                break
            if not piece:
                time.sleep(min(left_s, _POLL_S))
        messages, self._new_messages = self._new_messages, []
        return messages + self.advice_news()
