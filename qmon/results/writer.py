"""Writing results on a background thread, directly from the result blocks' memory."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread

from qmon.model.crash_log import unexpected
from qmon.model.errors import Failure
from qmon.model.messages import RunEvent, RunRequest
from qmon.model.processing import ResultsChanged, StateRestarted
from qmon.model.results.saving import CUT_SHORT
from qmon.model.timing.effort import EffortMeter
from qmon.results.formats.disk import Abandoned, Vanished
from qmon.results.formats.file import Mark, ResultFile
from qmon.results.sink import ResultBlock
from qmon.storage.files import write_failure

_GATHER_S = 0.02
_CHECK_S = 0.25
_WRITE_BYTES = 4 << 20  # with this much waiting, the thread is woken at once
_WRITE_BLOCKS = 48  # limits the time between system calls, with the interpreter lock held, to microseconds


def add_unwritten(marks: list[Mark], record: int, count: int) -> None:
    """Appends an "unwritten" mark, or extends the last one if the ranges are adjacent."""
    if marks and marks[-1].kind == "unwritten" and marks[-1].record + marks[-1].count == record:
        record, count = marks[-1].record, marks.pop().count + count
    marks.append(Mark("unwritten", record, count))


def marks_for(message: RunRequest | RunEvent) -> list[Mark]:
    if isinstance(message, ResultsChanged):
        return [Mark("changed", message.record, reason=message.reason)]
    if isinstance(message, StateRestarted):
        return [Mark("restarted", record) for record in message.records]
    return []


class Writer:
    """Writes queued blocks to a file and releases them. Records that it cannot write are marked as unwritten.

    Only one thread at a time may call `put` and `mark`. A record's marks must come before its block.
    """

    def __init__(self, file: ResultFile, row_bytes: int) -> None:
        self.file = file
        self.meter = EffortMeter()
        self.error: Failure | None = None
        self.given = 0  # records
        self._dequeued = 0
        self._vanished = self._abandoned = False
        self._row_bytes = row_bytes
        self._wake_records = max(1, _WRITE_BYTES // row_bytes)
        self._blocks: deque[ResultBlock] = deque()
        self._marks: deque[Mark] = deque()
        self._last_marks: list[Mark] = []  # about records that never reached the file
        self._produced: int | None = None
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name="qmon output", daemon=True)
        self._thread.start()

    @property
    def written(self) -> int:
        return 0 if self._vanished else self.file.rows

    def put(self, result: ResultBlock) -> None:
        """Queues a block, and takes over one reference to it."""
        self._blocks.append(result)
        self.given += result.block.count
        if self.given - self._dequeued >= self._wake_records and self._wake.empty():
            self._wake.put(None)

    def mark(self, marks: Sequence[Mark]) -> None:
        self._marks.extend(marks)

    def abandon(self) -> None:
        """Stops writing. Blocks that are still queued count as unwritten."""
        self._abandoned = True
        self.file.abandon()

    def finish(self, produced: int) -> None:
        """Signals that no more blocks will come. Does not wait for the thread."""
        self._produced = produced
        self._wake.put(None)

    def has_ended(self, timeout_s: float | None) -> bool:
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def backlog(self) -> str:
        left_mib = (self.given - self.written) * self._row_bytes / 2**20
        return f"{left_mib:.1f} MiB of results are still to be written to {self.file.path}."

    def _serve(self) -> None:
        check_s = time.monotonic() + _CHECK_S
        while self._produced is None or self._blocks:
            if not self._blocks or (self._produced is None and self._can_gather()):
                with suppress(Empty):
                    self._wake.get(timeout=_GATHER_S)
            if self._blocks:
                self._write(self._next_blocks())
            if time.monotonic() > check_s:
                self._attempt(self.file.check)
                check_s = time.monotonic() + _CHECK_S
        self._attempt(self.file.check)
        produced = self._produced
        last_marks = [mark for mark in (*self._last_marks, *self._marks) if mark.kind == "unwritten"]
        self._attempt(lambda: self.file.close(produced, last_marks))

    def _can_gather(self) -> bool:
        return len(self._blocks) < _WRITE_BLOCKS and self.given - self._dequeued < self._wake_records

    def _next_blocks(self) -> list[ResultBlock]:
        blocks, records = [], 0
        for _ in range(min(len(self._blocks), _WRITE_BLOCKS)):
            blocks.append(result := self._blocks.popleft())
            records += result.block.count
            if records >= self._wake_records:
                break
        self._dequeued += records
        return blocks

    def _write(self, results: list[ResultBlock]) -> None:
        marks: list[Mark] = []
        end = results[-1].block.record + results[-1].block.count
        while self._marks and self._marks[0].record < end:
            marks.append(self._marks.popleft())
        rows = self.file.rows
        if self.error is None:
            with self.meter.measuring():
                self._attempt(lambda: self._write_unless_abandoned(results, marks))
        if self.error is not None:
            self._mark_unwritten(results, marks, self.file.rows - rows)
        for result in results:
            result.release()

    def _write_unless_abandoned(self, results: list[ResultBlock], marks: list[Mark]) -> None:
        if self._abandoned:
            raise Abandoned
        self.file.write(results, marks)

    def _mark_unwritten(self, results: list[ResultBlock], marks: list[Mark], written: int) -> None:
        for result in results:
            block = result.block
            earlier = [mark for mark in marks if mark.kind == "unwritten" and mark.record < block.record]
            marks = [mark for mark in marks if mark.record >= block.record]
            if written <= 0:
                for mark in earlier:
                    add_unwritten(self._last_marks, mark.record, mark.count)
            if written < block.count:
                add_unwritten(self._last_marks, block.record + max(0, written), block.count - max(0, written))
            written -= block.count

    def _attempt(self, action: Callable[[], None]) -> None:
        """Runs the action. Only the first failure is kept in `error`."""
        try:
            action()
            return
        except Abandoned:
            failure = Failure(f"{CUT_SHORT} {self.file.path} is incomplete.")
        except Vanished as error:
            self._vanished = self._vanished or error.filename == str(self.file.path)
            failure = Failure(
                f"{error.filename} was {error.strerror} during the run. Do not touch it until the run ends."
            )
        except OSError as error:
            failure = write_failure(self.file.path, error)
        except Exception as error:  # otherwise the thread would die, and the run would wait for it for ever
            failure = unexpected("Writing results", error)
        self.error = self.error or failure
