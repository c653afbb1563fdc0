"""The sink behind `--output`, Save data and `qmon save`. It starts and stops saves, and reports on them."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.messages import Done, Message, Notice, Report, RunEvent, RunRequest, Setup, Totals
from qmon.model.notices import NoticeKind, Subsystem
from qmon.model.processing import ResultsChanged, RunListener, StateRestarted
from qmon.model.results.columns import INPUT
from qmon.model.results.file_names import raw_remark
from qmon.model.results.needs import span_in_run
from qmon.model.results.saving import (
    CUT_SHORT,
    OUTPUT,
    AbandonResults,
    KeptEvent,
    SaveOptions,
    Saves,
    SavingStatus,
    StartSaving,
    StopSaving,
)
from qmon.model.units import counted, format_bytes
from qmon.results.formats.rows import Mark, ResultsChange
from qmon.results.origin import Origin
from qmon.results.saving.closing import Closing
from qmon.results.saving.forecast import Forecaster
from qmon.results.saving.history import RunHistory, recent
from qmon.results.saving.memory import Budget
from qmon.results.saving.piece import Piece
from qmon.results.saving.save import MAX_SHOWN_EVENTS, Save
from qmon.results.saving.series import Destination
from qmon.results.saving.store import Copier
from qmon.results.sink import Gate, Provenance, ResultBlock, Sink

_STATUS_NS = 250_000_000
_MAX_SNAPSHOTS = 4  # under way at once
_MAX_ENDED = 50


def _sizes(setup: Setup) -> list[tuple[str, int]]:
    return [(array.name, array.nbytes) for array in setup.plan.results]


def _memory_text(before: object, budget: Budget) -> str:
    most = format_bytes(budget.limit_bytes)
    if budget.history_bytes is None:
        return f"With keep-before {before}, the history may take up to {most} of memory, as the source's rate requires."
    held = format_bytes(budget.history_bytes)
    return f"With keep-before {before}, the history takes {held} of memory, and up to {most} while it is saved."


def _ending_text(status: SavingStatus) -> str:
    place = status.place + raw_remark(status.file)
    if status.snapshot:
        return f"Saved a snapshot to {place}."
    events = f" in {counted(status.events, 'event')}" if status.events else ""
    skipped = f", and skipped {status.skipped:,}" if status.skipped else ""
    return f"Saved {counted(status.saved, 'record')}{events} to {place}{skipped}."


class SavingSink(Sink, RunListener, Gate):
    """Every run has one. It has the output, one save by hand at a time, and snapshots.

    A failure of the output ends the run. That of another save does not.
    """

    def __init__(
        self,
        setup: Setup,
        provenance: Provenance,
        source_files: tuple[Path, ...],
        send: Callable[[Message], None],
        closing: Closing,
    ) -> None:
        self._origin = Origin(setup, provenance)  # of the records that are being collected
        self._latest = self._origin
        self._coming: deque[tuple[int, Origin]] = deque()  # each with its first record
        self._provenance = provenance
        self._source_files = source_files
        self._send = send
        self._closing = closing
        self._copier = Copier()
        self._forecaster = Forecaster()
        self._report = Report()
        self._wall_time_s: float | None = None  # of the run's start
        self._next_record = 0
        self._saves: list[Save] = []
        self._output: Save | None = None
        self._history: RunHistory | None = None
        self._starts: dict[Save, int] = {}  # the ids of the requests that are still to be answered
        self._stops: list[tuple[Save, int]] = []
        self._skipping: set[Save] = set()
        self._news: list[Notice] = []
        self._ended: deque[SavingStatus] = deque(maxlen=_MAX_ENDED)
        self._ended_count = 0
        self._ended_events: deque[KeptEvent] = deque(maxlen=MAX_SHOWN_EVENTS)
        self._ended_unsaved = 0
        self._sent = Saves()
        self._sent_ns = 0
        self._has_failed = False
        self._cut_short = False
        try:
            self._open_own(setup)
        except BaseException:
            self._release()
            raise

    def _open_own(self, setup: Setup) -> None:
        """Opens the run's history and its output. An output with a condition has the history itself."""
        settings = setup.settings
        options = SaveOptions.of(settings)
        output = (
            self._new_save(StartSaving(settings.output, options, settings.force, key=OUTPUT))
            if settings.output
            else None
        )
        if span_in_run(settings.keep_before, setup) and not (output and output.has_condition):
            self._history = RunHistory(self._origin, self._copier)
            self._news.append(Notice(_memory_text(settings.keep_before, self._history.budget)))
        if output:
            self._open(output, [])
            self._output = output
        self.holds_the_ring = bool(output and output.copies)

    def _new_save(self, request: StartSaving) -> Save:
        setup = self._origin.setup
        options = request.options if request.key == OUTPUT else request.options_in(setup.settings)
        to = Destination(
            Path(request.file).expanduser(),
            options,
            span_in_run(options.split, setup),
            request.force,
            request.key == OUTPUT,
            self._source_files,
            lambda: self._wall_time_s or time.time(),
        )
        rate = self._forecaster.records_per_s(setup)
        return Save(request, to, self._origin, self._copier, rate, self._with_counts(self._report.totals))

    def _open(self, save: Save, earlier: list[Piece]) -> None:
        save.open(earlier)
        self._saves.append(save)
        if save.has_condition and save.before:
            self._news.append(Notice(_memory_text(save.options.keep_before, save.budget)))

    # Records and changes

    @property
    def input_bytes(self) -> int:
        setup = self._origin.setup
        in_history = self._history is not None and INPUT in (setup.settings.arrays or "").split(",")
        return setup.record_bytes if in_history or any(save.has_input for save in self._saves) else 0

    def has_room(self, blocks: int) -> bool:
        return self._output is None or self._output.has_room(blocks)

    def put(self, result: ResultBlock) -> None:
        block = result.block
        self._next_record = block.record + block.count
        while self._coming and self._coming[0][0] <= block.record:
            self._origin = self._coming.popleft()[1]
        for save in self._saves:
            if not (result.lacks_input and save.has_input):  # that record came before the save was asked for
                save.put(result, self._origin)
        if self._history is not None:
            self._history.put(result, self._origin)

    def describe(self, provenance: Provenance) -> None:
        self._provenance = provenance

    def change(self, setup: Setup) -> None:
        """Chains in flight still give the old results, unless a change of their sizes has drained the ring."""
        latest = Origin(setup, self._provenance)
        if setup is self._latest.setup:
            return
        self._latest = latest
        if _sizes(setup) != _sizes(self._origin.setup) or latest.processes_like(self._origin):
            self._origin = latest
            self._coming.clear()

    def hear(self, message: RunRequest | RunEvent) -> None:
        match message:
            case StartSaving():
                try:
                    self._start(message)
                except BadInput as error:
                    self._refuse(message.id, error)
            case StopSaving():
                self._stop(message)
            case AbandonResults():
                self._cut_short = True
            case ResultsChanged(record, reason):
                self._coming.append((record, self._latest))
                for save in self._saves:
                    save.note(ResultsChange(record, reason, self._latest))
            case StateRestarted(records):
                for save in self._saves:
                    for record in records:
                        save.note((Mark.RESTARTED, record, 1))

    # Requests

    def _start(self, request: StartSaving) -> None:
        alike = [one for one in self._saves if not one.is_output and one.request.snapshot == request.snapshot]
        if alike and not request.snapshot:
            raise BadInput(f"Data is still being saved to {alike[0].request.file}. Stop that save, and let it finish.")
        if len(alike) >= _MAX_SNAPSHOTS:
            raise BadInput(f"{len(alike)} snapshots are still being saved. Wait for them to finish.")
        if request.key == OUTPUT:
            raise BadInput(f"The key {OUTPUT} is that of the run's own output. Use another.")
        save = self._new_save(request)
        self._open(save, self._earlier_for(save))
        self._starts[save] = request.id

    def _earlier_for(self, save: Save) -> list[Piece]:
        """A save with a condition builds up a history of its own, so it can do without the run's."""
        if not (save.before and save.keeps_all):
            return []
        keeper = self._history or self._output
        return recent(keeper.memory.past if keeper else None, save.before, self._report.time_ns)

    def _refuse(self, request_id: int, error: QmonError) -> None:
        self._send(Notice(f"Nothing was saved. {error}"))
        self._send(Done(request_id, error))

    def _stop(self, request: StopSaving) -> None:
        for save in self._saves:
            if not save.is_output and (save.request.key == request.key or not (request.key or save.request.snapshot)):
                save.stop()
                self._stops.append((save, request.id))
                return
        self._send(Done(request.id))

    def check(self) -> None:
        if self._output and (error := self._output.writer.error or self._output.error):
            raise Failure(str(error))
        if self._cut_short:
            raise Failure(CUT_SHORT)

    # Reports

    def add_to(self, report: Report) -> Report:
        self._report = report
        if self._wall_time_s is None:
            self._wall_time_s = time.time() - report.time_ns / 1e9
        self._forecaster.see(report)
        if self._saves or self._news:
            self._review(report)
        totals = self._with_counts(report.totals)
        return report if totals is report.totals else replace(report, totals=totals)

    def _with_counts(self, totals: Totals) -> Totals:
        if unsaved := self._ended_unsaved + sum(map(self._unsaved_by, self._saves)):
            totals = replace(totals, unsaved=unsaved)
        if output := self._output:
            totals = replace(totals, unwritten=output.unwritten, writing=output.writer.meter.total)
        return totals

    def _unsaved_by(self, save: Save) -> int:
        """What a failure cost is counted once the failure has been sent, so that the two raise one alarm."""
        sent = self._sent.find(save.request.key)
        return save.unsaved if sent and sent.error else save.skipped

    def _review(self, report: Report) -> None:
        """A request is answered only after the status that shows its effect has been sent."""
        totals = self._with_counts(report.totals)
        for save in self._saves:
            save.review(totals, report.time_ns)
        states = [(save.request.key, save.state) for save in self._saves]
        was = [(one.key, one.state) for one in self._sent.statuses if one.state != "closed"]
        if states == was and not self._news and report.time_ns - self._sent_ns < _STATUS_NS:
            return
        self._news += map(Notice, self._forecaster.update(self._saves, self._latest.setup, report))
        statuses = {save: replace(save.status(), disk=self._forecaster.disk_of(save)) for save in self._saves}
        answers = [answer for save, status in statuses.items() for answer in self._follow(save, status, report.time_ns)]
        events = [*self._ended_events, *(event for save in self._saves for event in save.events)]
        saves = Saves(
            (*self._ended, *(statuses[save] for save in self._saves)),
            self._ended_count - len(self._ended),
            tuple(events[-MAX_SHOWN_EVENTS:]),
        )
        messages: list[Message] = [*self._news, *([saves] if saves != self._sent else []), *answers]
        for message in messages:
            self._send(message)
        self._news = []
        self._sent = saves
        self._sent_ns = report.time_ns

    def _follow(self, save: Save, status: SavingStatus, now_ns: int) -> list[Done]:
        """Tells of what has happened to a save since the last look. Returns the answers that are due."""
        answers = []
        if save in self._starts and status.state != "opening":
            answers.append(self._answer_start(save, self._starts.pop(save), status))
        while save.unsaved_arrays:
            name = save.unsaved_arrays.pop(0)
            self._news.append(Notice(f"{name} was added after {status.file} began. To keep it, start another save."))
        if status.skipped and status.why_skipped and save not in self._skipping:
            self._skipping.add(save)
            self._news.append(Notice(f"Saving is skipping records, and lists them in its file. {status.why_skipped}"))
        if status.state == "closed":
            self._end(save, replace(status, ended_ns=now_ns))
            answers += [Done(request_id) for one, request_id in self._stops if one is save]
            self._stops = [stop for stop in self._stops if stop[0] is not save]
        return answers

    def _answer_start(self, save: Save, request_id: int, status: SavingStatus) -> Done:
        if refusal := save.writer.refusal:
            self._news.append(Notice(f"Nothing was saved. {refusal}"))
            return Done(request_id, refusal)
        if status.is_by_hand and self._has_failed:
            self._has_failed = False
            self._news.append(Notice.of(NoticeKind.RESUMED, subsystem=Subsystem.SAVING.value, file=status.file))
        elif status.is_by_hand:
            self._news.append(Notice(f"Saving data to {status.file}{raw_remark(status.file)}."))
        return Done(request_id, first_record=self._next_record if save.first_record is None else save.first_record)

    def _end(self, save: Save, status: SavingStatus) -> None:
        self._saves.remove(save)
        self._skipping.discard(save)
        if save.writer.refusal:
            return
        if status.snapshot and not (status.saved or status.error):
            status = replace(status, error=f"The run ended before a record arrived for {status.file}.")
        self._ended.append(status)
        self._ended_count += 1
        self._ended_events += save.events
        self._ended_unsaved += status.skipped
        if save.is_output:
            return
        if status.error:
            self._has_failed = True
            self._news.append(Notice.of(NoticeKind.FAILED, subsystem=Subsystem.SAVING.value, reason=status.error))
        if status.saved or not status.snapshot:
            self._news.append(Notice(_ending_text(status)))

    def _release(self) -> None:
        if self._history is not None:
            self._history.memory.close()
        self._copier.shutdown()

    def close(self, totals: Totals) -> None:
        for save in self._saves:
            save.stop(produced=totals.ledger.produced)
            save.review(self._with_counts(totals), self._report.time_ns)
        for save in self._saves:
            self._closing.wait_for(save, self._cut_short)
        self._release()
        if self._report.time_ns:
            self._review(self._report)
        if (output := self._output) and output.writer.error:
            raise Failure(str(output.writer.error))
