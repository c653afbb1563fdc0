"""The sink that handles `StartSaving` and `StopSaving`, and reports their progress."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Message, Notice, Report, RunEvent, RunRequest, Setup, Totals
from qmon.model.notices import NoticeKind, Subsystem
from qmon.model.processing import Listener
from qmon.model.results.saving import (
    CUT_SHORT,
    AbandonResults,
    SavingRefused,
    SavingStatus,
    SnapshotSaved,
    StartSaving,
    StopSaving,
)
from qmon.model.units import counted
from qmon.results.closing import Closing
from qmon.results.saving.save import Save
from qmon.results.saving.target import check_request, open_target
from qmon.results.sink import ResultBlock, Sink
from qmon.results.writer import marks_for

_STATUS_NS = 250_000_000
_MAX_SNAPSHOTS = 4  # under way at once


class SavingSink(Sink, Listener):
    """Every run has one. It handles one saving at a time, plus snapshots. Their failures do not end the run."""

    def __init__(
        self, setup: Setup, source_files: tuple[Path, ...], send: Callable[[Message], None], closing: Closing
    ) -> None:
        self._setup = setup
        self._source_files = source_files
        self._send = send
        self._closing = closing
        self._wall_time_s = time.time()  # of the run's start
        self._saves: list[Save] = []
        self._reported: SavingStatus | None = None
        self._reported_ns = 0
        self._unsaved = 0
        self._cut_short = False

    def put(self, result: ResultBlock) -> None:
        for save in self._saves:
            save.put(result)

    def change(self, setup: Setup) -> None:
        self._setup = setup
        for save in self._saves:
            save.change(setup)

    def hear(self, message: RunRequest | RunEvent) -> None:
        if isinstance(message, StartSaving):
            try:
                self._start(message)
            except BadInput as error:
                self._refuse(message, str(error))
        elif isinstance(message, AbandonResults):
            self._cut_short = True
        for save in self._saves:
            if isinstance(message, StopSaving) and not save.request.snapshot:
                save.stop()
            save.mark(marks_for(message))

    def _start(self, request: StartSaving) -> None:
        check_request(request, self._setup)
        alike = [save.request.file for save in self._saves if save.request.snapshot == request.snapshot]
        if alike and not request.snapshot:
            raise BadInput(f"Data is still being saved to {alike[0]}. Stop saving first, and let it finish.")
        if len(alike) >= _MAX_SNAPSHOTS:
            raise BadInput(f"{len(alike)} snapshots are still being saved. Wait for them to finish.")
        open_file = partial(open_target, request, self._setup, self._source_files, self._wall_time_s)
        self._saves.append(Save(request, self._setup, open_file))

    def _refuse(self, request: StartSaving, reason: str) -> None:
        self._send(SavingRefused(request.file, reason))
        self._send(Notice(f"Nothing was saved. {reason}"))

    def check(self) -> None:
        if self._cut_short:
            raise Failure(CUT_SHORT)

    def add_to(self, report: Report) -> Report:
        self._wall_time_s = time.time() - report.time_ns / 1e9
        if self._saves:
            self._report(report.time_ns)
        return replace(report, totals=replace(report.totals, unsaved=self._unsaved)) if self._unsaved else report

    def _report(self, now_ns: int) -> None:
        for save in list(self._saves):
            status = save.status()
            if not save.request.snapshot:
                self._report_status(status, now_ns)
            if status.state == "closed":
                self._saves.remove(save)
                self._report_end(save, status)

    def _report_status(self, status: SavingStatus, now_ns: int) -> None:
        last = self._reported
        if last is None or last.state == "closed":
            last = SavingStatus("", "opening")
        if last.state == "opening" and status.state in ("saving", "closing"):
            self._send(Notice(f"Saving data to {status.file}."))
        began_skipping = status.skipped and not last.skipped
        if began_skipping and status.why_skipped:
            self._send(Notice(f"Saving is skipping records, and lists them in its file. {status.why_skipped}"))
        state_changed = (status.file, status.state) != (last.file, last.state) or began_skipping
        if state_changed or (status != last and now_ns - self._reported_ns >= _STATUS_NS):
            self._unsaved += status.skipped - last.skipped
            self._reported, self._reported_ns = status, now_ns
            self._send(status)

    def _report_end(self, save: Save, status: SavingStatus) -> None:
        if save.refusal is not None:
            self._refuse(save.request, save.refusal)
        elif not save.request.snapshot:
            skipped = f", and skipped {status.skipped:,}" if status.skipped else ""
            if status.error:
                self._send(Notice.of(NoticeKind.FAILED, subsystem=Subsystem.SAVING.value, reason=status.error))
            self._send(Notice(f"Saved {counted(status.saved, 'record')} to {status.file}{skipped}."))
        elif status.saved:
            self._send(SnapshotSaved(status.file))
            self._send(Notice(f"Saved a snapshot to {status.file}."))
        else:
            self._refuse(save.request, status.error or f"The run ended before a record arrived for {status.file}.")

    def close(self, totals: Totals) -> None:
        for save in self._saves:
            save.stop(produced=totals.ledger.produced)
        for save in self._saves:
            self._closing.wait_for(save, self._cut_short)
        self._report(self._reported_ns)
