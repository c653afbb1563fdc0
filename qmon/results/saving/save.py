"""One save, from its request until its files are closed."""

from collections import deque
from functools import partial
from typing import Literal

import numpy as np
from msgspec.structs import replace

from qmon.model.errors import BadInput
from qmon.model.losses import count_losses
from qmon.model.messages import Totals
from qmon.model.results.columns import Columns, choose_columns, follow_columns, newcomers, parts_read, row_bytes
from qmon.model.results.condition import LAST, condition_of
from qmon.model.results.file_names import format_of
from qmon.model.results.needs import margin_in_run, span_in_run
from qmon.model.results.saving import KeptEvent, SavingStatus, StartSaving
from qmon.model.results.spans import Span
from qmon.model.units import format_bytes
from qmon.results.formats.rows import Mark, ResultsChange
from qmon.results.origin import Origin
from qmon.results.saving.keeper import Flags, Keeper
from qmon.results.saving.limit import Limit
from qmon.results.saving.memory import SLOW_DISK, Budget, Memory, budget_for
from qmon.results.saving.past import Past
from qmon.results.saving.piece import Piece, time_ns
from qmon.results.saving.series import Destination, Series
from qmon.results.saving.store import Copier
from qmon.results.saving.writer import Writer
from qmon.results.sink import ResultBlock

MAX_SHOWN_EVENTS = 500

_MAX_QUEUED_PIECES = 65536  # beyond those of a past
_WARM_BYTES = 32 << 20  # for a save that copies only results, which it need not wait for


class Save:
    """Chooses records on the scheduling thread, which it never blocks, and hands them to a `Writer`.

    The output and a save by hand differ only in what a slow disk does. The output holds the engine's memory, or says
    that it has no room, so chains wait. A save by hand works from copies, and skips records when its memory is full.
    """

    def __init__(
        self, request: StartSaving, to: Destination, origin: Origin, copier: Copier, rate: float | None, totals: Totals
    ) -> None:
        """Raises BadInput if the options do not suit the run. `rate` is in records a second, if it is known."""
        options = to.options
        setup = origin.setup
        self.request = request
        self.options = options
        self.is_output = to.is_output
        self.limit = Limit(options.records, options.duration)
        self.first_record: int | None = None
        self.events: deque[KeptEvent] = deque(maxlen=MAX_SHOWN_EVENTS)
        self.is_stopped = False
        self.unsaved_arrays: list[str] = []  # that were added after it began, until the sink has told of them
        self._form = format_of(request.file)
        self._condition = condition_of(options.keep)
        self._keeps_last = options.keep == LAST
        self._origin = origin
        self._columns = choose_columns(setup, self._form, options.arrays)
        self._columns_of = {origin: self._columns}  # for as long as the past has pieces of that origin
        self._reads = parts_read(self._condition, setup) if self._condition else {}
        self.before = span_in_run(options.keep_before, setup)
        past = Past(margin_in_run(options.keep_before, setup) if self._condition else Span(int(self._keeps_last)))
        self.row_bytes = row_bytes(self._columns)
        self.budget = budget_for(setup, self.row_bytes, past.span, options.keep_memory, rate)
        if self.keeps_all and self.before and not (to.is_output or options.keep_memory):
            # New records wait while the past is being written.
            self.budget = Budget(budget_for(setup, self.row_bytes, self.before, None, rate).limit_bytes)
        self._most_queued = _MAX_QUEUED_PIECES
        self.memory = Memory(self.budget, past, copier, never_skips=to.is_output)
        self._keeper = Keeper(past, margin_in_run(options.keep_after, setup)) if self._condition else None
        has_input = self.has_input = any(column.is_input for column in self._columns)
        self.copies = not to.is_output or has_input or bool(past.span) or options.keep_memory is not None
        self._warm_bytes = None if has_input or past.span.unit == "s" or past.span.amount > 1 else _WARM_BYTES
        self.memory.use(setup, self._columns)
        self._totals = totals
        self._losses_before = count_losses(totals)
        self._end = 0  # of the records that it has been told of
        self._absent: tuple[int, int, int] | None = None  # the latest mark, which may yet grow
        self._handed = 0  # records that the writer has been given, with their results
        self._skipped = 0
        self._left_out = 0
        self._missing = 0
        self._due = 0  # the record that follows the last block
        self._event_count = 0
        self._trigger = -1
        self._why_skipped = ""
        self.error: str | None = None
        self._is_finished = False
        self._series = Series(to, self._losses)

    @property
    def has_condition(self) -> bool:
        return self._condition is not None

    @property
    def keeps_all(self) -> bool:
        return not (self._condition or self._keeps_last)

    def open(self, earlier: list[Piece]) -> None:
        """The output opens at once, before the run starts. Any other save opens on its thread, while records queue.

        It begins with the `earlier` pieces, of the run's history. Raises BadInput if they lack one of its arrays.
        """
        earlier = self._usable(earlier)
        self._most_queued += len(earlier)
        open_series = partial(self._series.open, self._origin, self._columns)
        if self.is_output:
            if self.copies or self._keeper:
                self.memory.warm(self._warm_bytes)
            open_series()
        elif not self.request.snapshot:
            self.memory.warm_later(self._warm_bytes)
        self.writer = Writer(self._series, None if self.is_output else open_series)
        if earlier:
            self.first_record = earlier[0].record
            self.writer.has_results = True
        for piece in earlier:
            self.limit.extend(piece.count if piece.parts else 0)
            self.keep(piece)

    def _usable(self, pieces: list[Piece]) -> list[Piece]:
        usable: list[Piece] = []
        for piece in pieces:
            if not self._can_use(piece):
                if piece.origin is self._origin:
                    raise BadInput("The run's history does not hold these arrays. Name them in the run's own arrays.")
                usable.clear()
            elif piece.parts or usable:
                usable.append(piece)
        return usable

    def _can_use(self, piece: Piece) -> bool:
        if piece.origin not in self._columns_of:
            try:
                columns = follow_columns(self._columns, piece.origin.setup, self._form, self.options.arrays)
            except BadInput:
                return False
            self._columns_of[piece.origin] = columns
        parts = [part for column in self._columns_of[piece.origin] for part in column.parts]
        return not piece.parts or all(piece.parts[part] is not None for part in parts)

    # Records

    def has_room(self, blocks: int) -> bool:
        """Whether this many more blocks could be copied, or else waiting for the disk would not help."""
        needed = blocks * self._origin.setup.block_records
        return self.memory.free_records >= needed or not self.writer.backlog_bytes

    def put(self, result: ResultBlock, origin: Origin) -> None:
        if origin is not self._origin and not self.is_stopped:
            self._follow(origin)
        if self.is_stopped:
            return
        block = result.block
        if count := self.limit.within(block, counts_all=not self._keeper):
            if self.first_record is None:
                self.first_record = block.record
                self.writer.has_results = True
            elif self._due:
                self._missing += block.record - self._due
            self._due = block.record + count
            whole = Piece(
                block,
                block.record,
                count,
                origin,
                result.parts,
                result,
                (),
                result.nonfinite,
                out_of_range=result.out_of_range,
            )
            if self._keeper:
                self._put_if_chosen(result, whole, self._keeper)
            elif self._keeps_last:
                self._put_last(result, whole)
            elif self.copies:
                self._put_copy(result, whole)
            else:
                self.keep(whole if count == block.count else _first(whole))
        if self.limit.is_reached:
            self.stop()

    def _put_copy(self, result: ResultBlock, whole: Piece) -> None:
        for piece in self.memory.copy(result, whole):
            if piece.parts or not self.request.snapshot:  # a snapshot takes a later record instead
                self.keep(piece)
            piece.release()

    def _put_last(self, result: ResultBlock, whole: Piece) -> None:
        past = self.memory.past
        for piece in past.pieces:
            self.leave_out(piece.record, piece.count)
        past.clear()
        if whole.count > 1:
            self.leave_out(whole.record, whole.count - 1)
        past.add(self.memory.copy(result, replace(whole, record=whole.end - 1, count=1))[0])
        self.limit.count(whole.count)

    def _hits(self, result: ResultBlock, count: int) -> Flags:
        assert self._condition is not None
        arrays = self._origin.setup.plan.results
        values = {name: result.parts[at][:count].view(arrays[at].dtype) for name, at in self._reads.items()}
        return self._condition.holds(values)

    def _put_if_chosen(self, result: ResultBlock, whole: Piece, keeper: Keeper) -> None:
        past = self.memory.past
        hits = self._hits(result, whole.count)
        chosen = keeper.choose(whole.block, hits)
        if chosen is None and not past.span:
            past.add(Piece(whole.block, whole.record, whole.count, whole.origin))
        elif past.span:
            for piece in self.memory.copy(result, whole):
                past.add(piece)
        else:
            assert chosen is not None
            self._add_chosen(result, whole, chosen)
        keeper.settle(whole.block, hits, chosen, self)

    def _add_chosen(self, result: ResultBlock, whole: Piece, chosen: Flags) -> None:
        """Even the output copies a rare record if it can. Holding its block would stall the engine's circular pool."""
        past = self.memory.past
        start = whole.record + int(chosen.argmax())
        end = whole.end - int(chosen[::-1].argmax())
        if start > whole.record:
            past.add(Piece(whole.block, whole.record, start - whole.record, whole.origin))
        if self.copies or self.memory.free_records >= end - start:
            for piece in self.memory.copy(result, whole.between(start, end)):
                past.add(piece)
        else:
            result.hold()
            past.add(_first(whole).between(start, end))
        if end < whole.end:
            past.add(Piece(whole.block, end, whole.end - end, whole.origin))

    def keep(self, piece: Piece) -> None:
        if piece.parts and not self.is_output and self._is_queue_full():
            piece = replace(piece, parts=(), memory=None)
            self.memory.why_skipped = SLOW_DISK
        if self._keeper is not None:
            if (shortened := self.limit.cut(piece)) is None:
                return
            piece = shortened
            self._note_events(piece)
        kept = piece.kept
        self._left_out += piece.count - kept
        if piece.parts:
            self._handed += kept
            if not self._keeps_last:
                self.limit.count(kept)
        else:
            self._skipped += kept
            self._why_skipped = self.memory.why_skipped
        if not piece.parts and piece.chosen is None:
            self._mark(Mark.UNWRITTEN, piece.record, piece.count)
            return
        self._flush_mark()
        self._end = piece.end
        columns = self._columns_of[piece.origin]
        piece.hold()
        self.writer.put(piece, columns, piece.count * self._row_bytes_of(columns))

    def _is_queue_full(self) -> bool:
        return self.writer.backlog_pieces > self._most_queued + len(self.memory.past.pieces)

    def _row_bytes_of(self, columns: Columns) -> int:
        return self.row_bytes if columns is self._columns else row_bytes(columns)

    def leave_out(self, record: int, count: int) -> None:
        if self._keeps_last or not self.limit.is_full:
            self._left_out += count
            self._mark(Mark.LEFT_OUT, record, count)

    def _mark(self, kind: Mark, record: int, count: int) -> None:
        self._end = record + count
        last = self._absent
        if last is not None and last[0] == kind and last[1] + last[2] == record:
            self._absent = (kind, last[1], last[2] + count)
        else:
            self._flush_mark()
            self._absent = (kind, record, count)

    def _flush_mark(self) -> None:
        if self._absent is not None:
            self.writer.note(self._absent)
            self._absent = None

    def _note_events(self, piece: Piece) -> None:
        """Counts the events, and keeps the times of the latest. A piece with several is shown as one."""
        triggers = np.atleast_1d(np.asarray(piece.triggers))
        if piece.chosen is not None and not len(triggers := triggers[piece.chosen]):
            return
        start_ns = round(time_ns(piece.block, piece.record - 1))
        if triggers[0] == self._trigger:
            start_ns = self.events.pop().start_ns
        self._event_count += int(triggers[0] != self._trigger) + int(np.count_nonzero(np.diff(triggers)))
        self._trigger = int(triggers[-1])
        self.events.append(KeptEvent(start_ns, round(time_ns(piece.block, piece.end - 1))))

    # Changes

    def _follow(self, origin: Origin) -> None:
        try:
            columns = follow_columns(self._columns, origin.setup, self._form, self.options.arrays)
            self._reads = parts_read(self._condition, origin.setup) if self._condition else {}
        except BadInput as error:
            self.stop(f"The results changed. {error}")
            return
        if not self.options.arrays:
            self.unsaved_arrays += newcomers(self._origin.setup, origin.setup, columns, self._form)
        in_use = {piece.origin for piece in self.memory.past.pieces}
        self._columns_of = {one: self._columns_of[one] for one in in_use} | {origin: columns}
        self._origin = origin
        self._columns = columns
        self.row_bytes = row_bytes(columns)
        self.memory.use(origin.setup, columns)

    def note(self, note: tuple[int, int, int] | ResultsChange) -> None:
        if not self.is_stopped:
            self.writer.note(note)

    # The end

    def stop(self, error: str | None = None, produced: int = 0) -> None:
        """What has been kept is still written. At the end of a run, the last records may be a gap."""
        if self.is_stopped:
            return
        self.is_stopped = True
        self.error = error
        if self._keeper:
            self._keeper.finish(self)
        for piece in self.memory.past.pieces if self._keeps_last else ():
            self.keep(piece)
        self._flush_mark()
        self.memory.close()
        if self._end or self.is_output:
            self._end = max(self._end, produced)

    def review(self, totals: Totals, now_ns: int) -> None:
        """Called with each report. A stopped save ends its file here, with counts that cover all its records."""
        self._totals = totals
        has_failed = self.writer.refusal or (self.writer.error and not self.is_output)  # which ends with its run
        if has_failed or self.limit.has_run_out(now_ns, totals.ledger.in_flight):
            self.stop()
        if self.is_stopped and not self._is_finished:
            self._is_finished = True
            self.writer.finish(self._end)

    def _losses(self) -> dict[str, int]:
        """Since the save began. The writing thread calls this as it closes a file."""
        counts = {name: count - self._losses_before[name] for name, count in count_losses(self._totals).items()}
        unwritten = self.unwritten if self.writer.error else 0
        if self.is_output:
            return counts | {"unwritten": unwritten, "unsaved": max(counts["unsaved"], self._skipped)}
        return counts | {"unwritten": 0, "unsaved": self._skipped + unwritten}

    @property
    def unwritten(self) -> int:
        """Records that are on their way to the file, or that failed to get there."""
        return self._handed - self._series.rows

    @property
    def skipped(self) -> int:
        return self._skipped if self.writer.is_open else 0

    @property
    def unsaved(self) -> int:
        has_failed = self.writer.is_open and self.writer.error and not self.is_output
        return self.skipped + (self.unwritten if has_failed else 0)

    def abandon(self) -> None:
        self._series.abandon()

    def has_ended(self, timeout_s: float) -> bool:
        return self.writer.has_ended(timeout_s)

    def backlog(self) -> str:
        return f"{format_bytes(self.writer.backlog_bytes)} of results are still to be written to {self._series.path}."

    @property
    def state(self) -> Literal["opening", "saving", "closing", "closed"]:
        if self._is_finished and self.writer.has_ended(0):
            return "closed"
        if not self.writer.is_open:
            return "opening"
        return "closing" if self.is_stopped else "saving"

    def status(self) -> SavingStatus:
        writer = self.writer
        series = self._series
        state = self.state  # read first: once it is closed, the counts are final
        error = writer.refusal or writer.error or self.error
        return SavingStatus(
            self.request.key,
            self.request.file,
            state,
            saved=series.rows,
            saved_bytes=series.saved_bytes,
            skipped=self.unsaved,
            missing=self._missing,
            why_skipped=self._why_skipped,
            error=str(error) if error else None,
            snapshot=self.request.snapshot,
            keep=None if self.keeps_all else self.options.keep,
            wanted=None if self._keeps_last else self.limit.wanted,
            left_out=self._left_out,
            events=self._event_count,
            files=series.files,
            first_file=series.names[0] if series.names else "",
            last_file=series.names[-1] if series.names else "",
        )


def _first(whole: Piece) -> Piece:
    """The piece with its parts cut to its count."""
    return replace(whole, parts=[None if part is None else part[: whole.count] for part in whole.parts])
