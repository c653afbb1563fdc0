"""Saving to one file, from the request until the file is closed."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from queue import SimpleQueue
from threading import Thread

import numpy as np

from qmon.model.crash_log import unexpected
from qmon.model.errors import QmonError
from qmon.model.messages import Setup
from qmon.model.results.saving import SavingStatus, StartSaving
from qmon.model.trace import NONE
from qmon.model.units import exact_number
from qmon.results.formats.file import Mark, ResultFile
from qmon.results.saving.buffer import SaveBuffer
from qmon.results.sink import ResultBlock
from qmon.results.writer import Writer, add_unwritten

SLOW_DISK = "The disk is too slow."
NO_HEADROOM = "Copying them would have risked an overrun."

_BUFFER_S, _MIN_BUFFER_BYTES, _MAX_BUFFER_BYTES = 10, 32 << 20, 256 << 20
_WARM_BYTES = 8 << 20
_SMALL_BYTES = 256 << 10  # up to this size, copying is faster than passing the block to another thread
_MAX_HELD_BYTES, _MAX_HELD_BLOCKS = 32 << 20, 4096  # well within the spare room of the engine's pool
_COPY_BYTES_PER_NS = 3  # half of one thread's usual copying speed


def _buffer_records(setup: Setup, record_bytes: int) -> int:
    nbytes = min(_MAX_BUFFER_BYTES, max(_MIN_BUFFER_BYTES, _BUFFER_S * (setup.rate or np.inf) * record_bytes))
    return max(int(nbytes // record_bytes), 2 * setup.block_records)


def _can_afford(result: ResultBlock, nbytes: int) -> bool:
    """Whether the scheduling thread has time for this copy: the cost is negligible, or half the deadline remains."""
    block, cost_ns = result.block, nbytes / _COPY_BYTES_PER_NS
    if nbytes <= _SMALL_BYTES or block.deadline_ns == NONE or cost_ns <= block.deadline_ns / 50:
        return True
    return result.taken_ns - block.complete_ns + cost_ns <= block.deadline_ns / 2


def _copy(source: ResultBlock, copy: ResultBlock) -> None:
    for part, into in zip(source.parts, copy.parts, strict=False):
        np.copyto(into, part[: len(into)])


def _describe_change(before: Setup, after: Setup) -> str:
    if before.settings.workload != after.settings.workload:
        return f"the workload went from {before.plan.name} to {after.plan.name}"
    old, new = (
        {"fft-size": one.settings.fft_size, **one.plan.parameter_values(one.settings.param)} for one in (before, after)
    )
    changes = [
        f"{name} went from {exact_number(old[name])} to {exact_number(value)}"
        for name, value in new.items()
        if old.get(name, value) != value
    ]
    return " and ".join(changes) or "the workload or its tables were loaded again"


class Save:
    """Copies results into a `SaveBuffer`, so that no engine memory waits for the disk.

    The scheduling thread calls it, and never blocks. A background thread opens the files and copies large results, and
    a `Writer` writes them. Input is valid only during `put`, so it is copied there if the deadline allows.
    """

    def __init__(
        self, request: StartSaving, setup: Setup, open_file: Callable[[], AbstractContextManager[ResultFile]]
    ) -> None:
        self.request = request
        self.refusal: str | None = None  # why it saved nothing
        self._setup = setup
        self._row_bytes = [result.nbytes for result in setup.plan.results] + [setup.record_bytes] * request.with_input
        self._buffer_records = 1 if request.snapshot else _buffer_records(setup, sum(self._row_bytes))
        self._buffer: SaveBuffer | None = None
        self._writer: Writer | None = None
        self._copies: SimpleQueue[tuple[ResultBlock | None, ResultBlock] | None] = SimpleQueue()
        self._queued = self._copied = 0  # blocks; each thread counts its own
        self._queued_records = self._copied_records = 0
        self._skips: list[Mark] = []  # since the last block that was kept
        self._skipped = self._kept = self._end = 0
        self._why_skipped = ""
        self._error: str | None = None
        self._stopped = self._closed = False
        self._thread = Thread(target=self._serve, args=(open_file,), name="qmon saving", daemon=True)
        self._thread.start()

    def put(self, result: ResultBlock) -> None:
        if self._stopped or self._writer is None or self._buffer is None:
            return
        block, snapshot = result.block, self.request.snapshot
        if snapshot:
            each_ns = (block.complete_ns - block.begin_ns) // block.count
            holed = tuple(record for record in block.holed if record == block.record)
            block = replace(block, count=1, complete_ns=block.begin_ns + each_ns, holed=holed)
        result_bytes = block.count * self._setup.result_bytes
        input_bytes = block.count * self._setup.record_bytes * self.request.with_input
        copies_later = result_bytes > _SMALL_BYTES and self._may_hold(result_bytes)
        affordable = _can_afford(result, input_bytes + (0 if copies_later else result_bytes))
        copy = self._buffer.lend(block) if affordable else None
        self._end = block.record + block.count
        if copy is None:
            if not snapshot:  # a snapshot takes a later record instead
                add_unwritten(self._skips, block.record, block.count)
                self._skipped += block.count
                self._why_skipped = SLOW_DISK if affordable else NO_HEADROOM
            return
        if input_bytes:
            assert block.data is not None
            np.copyto(copy.parts[-1].reshape(-1), block.data[:input_bytes])
        if copies_later:
            result.hold()
        else:
            _copy(result, copy)
        self._enqueue(self._writer, result if copies_later else None, copy)
        if snapshot:
            self.stop()

    def _may_hold(self, nbytes: int) -> bool:
        held_bytes = (self._queued_records - self._copied_records) * self._setup.result_bytes
        few = self._queued - self._copied < _MAX_HELD_BLOCKS
        return not held_bytes or (few and held_bytes + nbytes <= _MAX_HELD_BYTES)

    def _enqueue(self, writer: Writer, held: ResultBlock | None, copy: ResultBlock) -> None:
        self._kept += copy.block.count
        if self._skips:
            writer.mark(self._skips)
            self._skips = []
        if held is None and self._queued == self._copied:
            writer.put(copy)
        else:  # keep the order behind the blocks that are still to be copied
            self._queued += 1
            self._queued_records += copy.block.count
            self._copies.put((held, copy))

    def mark(self, marks: list[Mark]) -> None:
        if self._writer is not None and not self._stopped:
            self._writer.mark(marks)

    def change(self, setup: Setup) -> None:
        if setup.plan.results != self._setup.plan.results:
            cause = _describe_change(self._setup, setup)
            self.stop(f"The results changed their shape or axes when {cause}. Save them to a new file.")
        elif setup.block_records > self._buffer_records and not self.request.snapshot:
            self.stop("The batch became too large for the save buffer. Start saving again.")
        else:
            self._setup = setup

    def stop(self, error: str | None = None, produced: int = 0) -> None:
        """Records that are already buffered are still written. At the end of a run, the last records may be a gap."""
        if not self._stopped:
            self._stopped, self._error = True, error
            self._end = max(self._end, produced) if self._end else 0
            self._copies.put(None)

    def abandon(self) -> None:
        if self._writer is not None:
            self._writer.abandon()

    def has_ended(self, timeout_s: float) -> bool:
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def backlog(self) -> str:
        return self._writer.backlog() if self._writer else f"{self.request.file} is still being opened."

    def status(self) -> SavingStatus:
        """Also stops saving if the file has failed."""
        closed, writer = self._closed, self._writer  # read in this order: once closed, the counts are final
        if writer is None:
            return SavingStatus(self.request.file, "closed" if closed else "opening")
        if writer.error is not None:
            self.stop()
        saved = writer.written
        return SavingStatus(
            self.request.file,
            "closed" if closed else "closing" if self._stopped else "saving",
            saved,
            saved * sum(self._row_bytes),
            self._skipped + (self._kept - saved if writer.error else 0),
            self._why_skipped,
            str(writer.error) if writer.error else self._error,
        )

    def _serve(self, open_file: Callable[[], AbstractContextManager[ResultFile]]) -> None:
        try:
            # Touching all pages delays the start. Do it only if the scheduling thread will copy input into them.
            warm_bytes = None if self.request.with_input else _WARM_BYTES
            self._buffer = SaveBuffer(self._row_bytes, self._buffer_records, warm_bytes)
            with open_file() as file:
                writer = self._writer = Writer(file, sum(self._row_bytes))
                self._copy_until_stopped(writer)
                writer.mark(self._skips)
                writer.finish(self._end)
                writer.has_ended(None)
        except QmonError as error:
            self.refusal = str(error)
        except (OSError, MemoryError):
            self.refusal = "There is not enough memory for saving. Close other programs, or use smaller records."
        except Exception as error:
            self.refusal = str(unexpected("Saving", error))
        self._buffer, self._closed = None, True

    def _copy_until_stopped(self, writer: Writer) -> None:
        while (job := self._copies.get()) is not None:
            held, copy = job
            if held is not None:
                _copy(held, copy)
                held.release()
            writer.put(copy)
            self._copied_records += copy.block.count
            self._copied += 1
            del job, held  # do not keep a replaced pipeline's memory alive while waiting
