"""Writing pieces on a background thread, directly from their memory."""

import errno
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread

import numpy as np

from qmon.model.crash_log import unexpected
from qmon.model.errors import Failure, QmonError
from qmon.model.results.columns import Columns
from qmon.model.results.saving import CUT_SHORT
from qmon.model.timing.effort import EffortMeter
from qmon.results.formats.disk import Abandoned, Vanished
from qmon.results.formats.rows import Integers, Mark, Notes, ResultsChange, marks_of, ranges_of
from qmon.results.saving.gather import gather, kept_records, left_out_of
from qmon.results.saving.piece import Piece
from qmon.results.saving.series import Series
from qmon.results.saving.space import DiskFull
from qmon.storage.files import write_failure

_GATHER_S = 0.02
_CHECK_S = 0.25
_WAKE_BYTES = 4 << 20  # with this much waiting, the thread is woken at once
_WRITE_BYTES = 32 << 20
_WRITE_PIECES = 48  # limits the time between system calls, with the interpreter lock held, to microseconds
_LOOSE_MARKS = 1024

Job = tuple[Piece, Columns, int]  # with its size in bytes


class Writer:
    """Writes queued pieces to a series and releases them. Records that it cannot write are marked as unwritten.

    Only one thread calls `put` and `note`. The notes on a record must come before any later record's piece.
    """

    def __init__(self, series: Series, open_series: Callable[[], None] | None = None) -> None:
        """`open_series` runs on the thread, while pieces already queue. Without it, the series is open."""
        self.series = series
        self.meter = EffortMeter()
        self.is_open = open_series is None
        self.refusal: QmonError | None = None  # why the series could not be opened
        self.error: Failure | None = None
        self.has_results = False  # even if all were left out
        self._queued_bytes = 0
        self._dequeued_bytes = 0
        self._done_bytes = 0
        self._jobs: deque[Job] = deque()
        self._new_notes: deque[tuple[int, int, int] | ResultsChange] = deque()
        self._notes = Notes()  # about records that the files have not reached
        self._end: int | None = None
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._thread = Thread(target=self._serve, args=(open_series,), name="qmon output", daemon=True)
        self._thread.start()

    @property
    def backlog_bytes(self) -> int:
        return self._queued_bytes - self._done_bytes

    @property
    def backlog_pieces(self) -> int:
        return len(self._jobs)

    def put(self, piece: Piece, columns: Columns, nbytes: int) -> None:
        """Queues a piece, and takes over one hold on it."""
        self._jobs.append((piece, columns, nbytes))
        self._queued_bytes += nbytes
        if self._queued_bytes - self._dequeued_bytes >= _WAKE_BYTES and self._wake.empty():
            self._wake.put(None)

    def note(self, note: tuple[int, int, int] | ResultsChange) -> None:
        """A mark's kind, first record and count, or a change."""
        self._new_notes.append(note)

    def finish(self, end: int) -> None:
        """Signals that no more pieces will come. Does not wait for the thread."""
        self._end = end
        self._wake.put(None)

    def has_ended(self, timeout_s: float | None) -> bool:
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _open(self, open_series: Callable[[], None]) -> None:
        try:
            open_series()
            self.is_open = True
        except QmonError as error:
            self.refusal = type(error)(str(error))  # without its traceback, which would keep memory alive
        except Exception as error:
            self.refusal = unexpected("Saving", error)

    def _serve(self, open_series: Callable[[], None] | None) -> None:
        if open_series is not None:
            self._open(open_series)
        check_s = time.monotonic() + _CHECK_S
        while self._end is None or self._jobs:
            if not self._jobs or (self._end is None and self._can_gather()):
                with suppress(Empty):
                    self._wake.get(timeout=_GATHER_S)
            if self._jobs:
                self._write(self._next_jobs())
            if time.monotonic() > check_s:
                self._check()
                check_s = time.monotonic() + _CHECK_S
        self._check()
        if self.is_open:
            end = self._end
            self._attempt(lambda: self.series.close(end, self._notes.absent().cut(end)[0]))

    def _check(self) -> None:
        self._take_notes([])
        if self.is_open and self.error is None:
            if self.has_results:
                self._attempt(self.series.begin)
            self._attempt(self.series.check)

    def _can_gather(self) -> bool:
        return len(self._jobs) < _WRITE_PIECES and self._queued_bytes - self._dequeued_bytes < _WAKE_BYTES

    def _next_jobs(self) -> list[Job]:
        """Pieces of one origin."""
        queue = self._jobs
        jobs = [queue.popleft()]
        origin = jobs[0][0].origin
        nbytes = jobs[0][2]
        while queue and len(jobs) < _WRITE_PIECES and nbytes + queue[0][2] <= _WRITE_BYTES:
            if queue[0][0].origin is not origin:
                break
            jobs.append(queue.popleft())
            nbytes += jobs[-1][2]
        self._dequeued_bytes += nbytes
        return jobs

    def _take_notes(self, marks: list[Integers]) -> None:
        new = [self._new_notes.popleft() for _ in range(len(self._new_notes))]
        if not (new or marks):
            return
        if rows := [one for one in new if isinstance(one, tuple)]:
            marks = [*marks, np.array(rows, np.int64)]
        before = len(self._notes.marks)
        self._notes = self._notes.plus(marks, [one for one in new if isinstance(one, ResultsChange)])
        if before // _LOOSE_MARKS < len(self._notes.marks) // _LOOSE_MARKS:
            self._notes = self._notes.compacted()

    def _write(self, jobs: list[Job]) -> None:
        pieces = [piece for piece, _, _ in jobs]
        self._take_notes([left_out_of(piece) for piece in pieces if piece.chosen is not None])
        whole = [piece for piece in pieces if piece.parts and piece.kept]
        if len(whole) < len(pieces):
            self._take_notes([_unwritten(piece, 0) for piece in pieces if not piece.parts and piece.kept])
        if whole and self.is_open and self.error is None:
            with self.meter.measuring():
                self._attempt(lambda: self._write_rows(whole, jobs[0][1]))
        if self.error is not None:
            self._take_notes([_unwritten(piece, self.series.next_record) for piece in whole])
        for piece in pieces:
            piece.release()
        self._done_bytes += sum(nbytes for _, _, nbytes in jobs)

    def _write_rows(self, pieces: list[Piece], columns: Columns) -> None:
        if self.series.is_abandoned:
            raise Abandoned
        last = pieces[-1]
        end = last.end if last.chosen is None else int(kept_records(last)[-1]) + 1
        try:
            self.series.write(gather(pieces, columns, self._notes.cut(end)[0]), last.origin, columns)
        finally:
            self._notes = self._notes.cut(self.series.next_record)[1]

    def _attempt(self, action: Callable[[], None]) -> None:
        """Runs the action. Only the first failure is kept in `error`."""
        try:
            action()
        except Exception as error:  # of any kind, or the thread would die and the run would wait for it for ever
            self.error = self.error or self._failure(error)

    def _failure(self, error: Exception) -> Failure:
        path = self.series.path
        if isinstance(error, Abandoned):
            return Failure(f"{CUT_SHORT} {path} is incomplete.")
        if isinstance(error, Vanished):
            return Failure(f"{error.filename} was {error.strerror} during the run. Do not touch it until the run ends.")
        if isinstance(error, OSError) and error.errno == errno.ENOSPC and (space := self.series.space):
            left = " qmon left room to end its files." * isinstance(error, DiskFull)
            return Failure(
                f"Cannot write {path}: the disk at {space.name} is full.{left} "
                "Free some space there, or name another place."
            )
        if isinstance(error, OSError):
            return write_failure(path, error)
        if isinstance(error, QmonError):
            return Failure(str(error))
        return unexpected("Writing results", error)


def _unwritten(piece: Piece, first: int) -> Integers:
    records = kept_records(piece)
    return marks_of(Mark.UNWRITTEN, *ranges_of(records[records >= first]).T)
