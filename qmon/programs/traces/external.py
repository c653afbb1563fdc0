"""Another program's Chrome trace, whole or still growing."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from qmon.analysis.history.detail import MAX_ROWS
from qmon.analysis.history.history import History
from qmon.model.endings import Ending
from qmon.model.errors import BadInput
from qmon.model.messages import Finished, Message, Note, Notice, Report
from qmon.model.program.info import Acquisition
from qmon.model.trace import NEVER, Outcome
from qmon.programs.cycles.records import Records
from qmon.programs.traces.chrome_import import ChromeTrace, Piece
from qmon.programs.view import ProgramView

_POLL_S = 0.02
_PUMP_S = 0.03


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
        self._acquisition, self._records = acquisition, Records(acquisition, patient=False)
        self._add(piece)

    def _publish(self, message: Message) -> None:
        self.history.add(message)
        self._new_messages.append(message)

    def _add(self, piece: Piece) -> None:
        info, report = piece.observed, self._report(piece.rows)
        if not (about := self._trace.about):
            until_ns = NEVER if self._trace.ended else report.time_ns
            commands, fills = self._records.add(report.commands, info.stages, until_ns)
            report = replace(report, commands=commands, fills=fills, totals=self._records.count_into(report.totals))
            info = replace(info, program=replace(info.program, acquisition=self._acquisition, pace=self._records.pace))
        elif about.program:  # the commands are already numbered, and only complete records have FILL rows
            whole = report.commands[np.isin(report.commands["record"], report.fills["record"])]
            _, fills = self._records.add(whole, info.stages, NEVER)
            report = replace(report, fills=fills, totals=self._records.count_into(report.totals))
            pace = about.program.pace
            if not about.start_ns <= pace.since_ns <= pace.until_ns <= about.end_ns:
                pace = self._records.pace
            info = replace(info, program=replace(info.program, acquisition=self._acquisition, pace=pace))
        if info != self.history.observed:
            self._publish(info)
        self._publish(report)
        for text in piece.notices:
            self._publish(Notice(text))
        if self._trace.ended:
            self._publish(Finished(Ending.END_OF_TRACE))

    def _report(self, rows: Report) -> Report:
        since_ns, totals, about = self.history.now_ns, self.history.totals, self._trace.about
        ends_ns = (int(one["end"].max(initial=0)) for one in rows.tables)
        now_ns = max(since_ns, about.end_ns if about else 0, *ends_ns)
        dropped = sum(rows.losses["count"][rows.losses["outcome"] == Outcome.DROPPED].tolist())
        lost = min(sum(rows.losses["count"].tolist()), 1 << 62)
        queues = np.unique(rows.commands["queue"]).tolist() if self._trace.names_queues else ()
        totals = replace(
            totals, commands=totals.commands + len(rows.commands), queues_used=totals.queues_used.union(queues)
        )
        if lost:  # only qmon's own exports list losses, and they are read in one piece
            ledger = replace(
                totals.ledger, produced=lost, dropped=min(dropped, lost), overwritten=max(0, lost - dropped)
            )
            totals = replace(totals, ledger=ledger)
        return replace(rows, since_ns=since_ns, time_ns=now_ns, settled_ns=now_ns, totals=totals)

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
