"""Copying records out of the engine's memory, so that neither the disk nor a history holds the ring."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Thread

import psutil
from msgspec.structs import replace

from qmon.acquisition.buffers import Block
from qmon.model.errors import BadInput
from qmon.model.messages import Setup
from qmon.model.results.columns import INPUT_PART, Columns
from qmon.model.results.needs import history_bytes
from qmon.model.results.spans import Span
from qmon.model.samples import Bytes
from qmon.model.trace import NONE
from qmon.model.units import format_bytes
from qmon.results.saving.past import Past
from qmon.results.saving.piece import Piece
from qmon.results.saving.store import COPY_THREADS, SMALL_BYTES, Copier, Slab, Store
from qmon.results.sink import ResultBlock

SLOW_DISK = "The disk is too slow."
NO_HEADROOM = "Copying them would have risked an overrun."
NO_MEMORY = "keep-memory could not hold them all."

_BUFFER_S = 10
_MIN_BUFFER_BYTES = 32 << 20
_MAX_BUFFER_BYTES = 256 << 20
_FREE_SHARE = 0.5  # of the computer's free memory, the most that a save takes
_SPARE_SHARE = 1.15  # beyond a history's own size, for slabs that are partly used and a rate that varies
_MAX_PAST_BLOCKS = 1_000_000
_MAX_HELD_BYTES = 32 << 20  # well within the spare room of the engine's pool
_COPY_BYTES_PER_NS = 3 * math.sqrt(COPY_THREADS)  # half of the usual speed


@dataclass(frozen=True, slots=True)
class Budget:
    """How much memory a save may take."""

    limit_bytes: int
    history_bytes: int | None = 0  # None while the rate is unknown

    @property
    def warm_bytes(self) -> int:
        """What is touched in advance. A history is written all the time, and as much again while an event is saved."""
        return self.limit_bytes if self.history_bytes else min(self.limit_bytes, _MAX_BUFFER_BYTES)


def budget_for(setup: Setup, row_bytes: int, before: Span, given_bytes: int | None, rate: float | None) -> Budget:
    """Raises BadInput if the history cannot fit."""
    free_bytes = int(_FREE_SHARE * psutil.virtual_memory().available)
    blocks_bytes = 2 * setup.block_records * row_bytes
    wanted_bytes = _BUFFER_S * rate * row_bytes if rate else _MAX_BUFFER_BYTES
    buffer_bytes = max(blocks_bytes, int(min(_MAX_BUFFER_BYTES, max(_MIN_BUFFER_BYTES, wanted_bytes))))
    past_bytes = history_bytes(before, row_bytes, rate)
    needs = f"Keeping {before} of the past takes {format_bytes(past_bytes or 0)} of memory"
    least_bytes = (past_bytes or 0) + 2 * row_bytes
    if past_bytes and least_bytes > free_bytes:
        raise BadInput(
            f"{needs}, and qmon takes at most half of what is free: {format_bytes(free_bytes)}. "
            "Lower keep-before, or save fewer arrays."
        )
    if past_bytes and not setup.chain_records and past_bytes // row_bytes // setup.batch > _MAX_PAST_BLOCKS:
        raise BadInput(f"A history holds at most {_MAX_PAST_BLOCKS:,} buffers. Lower keep-before, or raise batch.")
    if given_bytes is None and past_bytes is None:
        return Budget(max(buffer_bytes, free_bytes // 2), None)
    if given_bytes is None:
        usual_bytes = int(2 * _SPARE_SHARE * (past_bytes or 0)) + buffer_bytes
        return Budget(min(usual_bytes, max(buffer_bytes, free_bytes)), past_bytes)
    if given_bytes > free_bytes:
        raise BadInput(f"keep-memory is more than half of the free memory. Give at most {format_bytes(free_bytes)}.")
    if given_bytes < least_bytes:
        raise BadInput(
            f"{needs if past_bytes else 'Saving needs room for two records'}, which keep-memory does not allow. "
            f"Raise it to at least {format_bytes(least_bytes * _SPARE_SHARE)}, or keep less."
        )
    return Budget(given_bytes, past_bytes)


def _can_afford(result: ResultBlock, nbytes: int) -> bool:
    """Whether the scheduling thread has time for this copy: the cost is negligible, or half the deadline remains."""
    block = result.block
    cost_ns = nbytes / _COPY_BYTES_PER_NS
    if nbytes <= SMALL_BYTES or block.deadline_ns == NONE or cost_ns <= block.deadline_ns / 50:
        return True
    return result.taken_ns - block.complete_ns + cost_ns <= block.deadline_ns / 2


def _without_data(block: Block) -> Block:
    """What a file says of a block. The block itself would keep the input's memory alive after a change of settings."""
    return Block(
        block.record,
        block.count,
        block.begin_ns,
        block.complete_ns,
        holed=block.holed,
        stamps=block.stamps,
        padded_bytes=block.padded_bytes,
        arrived=block.arrived,
    )


class Memory:
    """Makes pieces of copied records, within a budget. Only the scheduling thread calls it.

    The input is valid only during `put`, so that thread waits while it is copied. Large results are copied later.
    """

    def __init__(self, budget: Budget, past: Past, copier: Copier, never_skips: bool) -> None:
        self.why_skipped = ""
        self.past = past
        self._budget = budget
        self._copier = copier
        self._never_skips = never_skips  # for lack of time
        self._parts: list[int] = []
        self._store: Store | None = None
        self._slab: Slab | None = None  # being filled
        self._slab_rows = 0
        self._was_full = False
        self._later: list[tuple[int, Future[None]]] = []  # the copies that hold a result block, with their sizes

    def use(self, setup: Setup, columns: Columns) -> None:
        """The columns to copy from now on."""
        self._parts = [part for column in columns for part in column.parts]
        sizes = [*(array.nbytes for array in setup.plan.results), setup.record_bytes]
        row_bytes = tuple(sizes[part] for part in self._parts)
        if self._store is None or self._store.row_bytes != row_bytes:
            self._drop_store()
            self._store = Store(row_bytes or (1,), self._budget.limit_bytes)

    def warm(self, most_bytes: int | None = None) -> None:
        """Touches the memory with all the threads, before the run starts."""
        assert self._store is not None
        nbytes = min(self._budget.warm_bytes, most_bytes or self._budget.warm_bytes)
        for done in [self._copier.submit(self._store.warm, nbytes) for _ in range(COPY_THREADS)]:
            done.result()

    def warm_later(self, most_bytes: int | None) -> None:
        """The same during a run, on a thread that no copy waits for."""
        assert self._store is not None
        nbytes = min(self._budget.warm_bytes, most_bytes or self._budget.warm_bytes)
        Thread(target=self._store.warm, args=(nbytes,), name="qmon warm", daemon=True).start()

    @property
    def free_records(self) -> int:
        return self._store.free_records if self._store else 0

    def _drop_store(self) -> None:
        self._leave_slab()
        if self._store is not None:
            self._copier.submit(self._store.close)
            self._store = None

    def close(self) -> None:
        self.past.clear()
        self._drop_store()

    def _leave_slab(self) -> None:
        if self._slab is not None:
            self._slab.release()
            self._slab = None

    def _next_slab(self, store: Store) -> Slab | None:
        """Once full, returns None until half is free. That gives a few long gaps instead of many short ones."""
        if self._was_full and store.lent > store.slabs // 2:
            return None
        slab = store.lend()
        while slab is None and self.past.strip_oldest():
            self.why_skipped = NO_MEMORY
            slab = store.lend()
        self._was_full = slab is None and not self._never_skips
        return slab

    def _may_hold(self, nbytes: int) -> bool:
        self._later = [one for one in self._later if not one[1].done()]
        return not self._later or sum(size for size, _ in self._later) + nbytes <= _MAX_HELD_BYTES

    def copy(self, result: ResultBlock, whole: Piece) -> list[Piece]:
        """Copies of the records of `whole`, each held once. Those that could not be copied have no parts."""
        store = self._store
        assert store is not None
        input_bytes = whole.count * whole.origin.setup.record_bytes * (INPUT_PART in self._parts)
        result_bytes = whole.count * sum(store.row_bytes) - input_bytes
        copies_later = result_bytes > SMALL_BYTES and self._may_hold(result_bytes)
        whole = replace(whole, block=_without_data(whole.block), parts=(), memory=None)
        if not (self._never_skips or _can_afford(result, input_bytes + (0 if copies_later else result_bytes))):
            self.why_skipped = NO_HEADROOM
            return [whole]
        pieces = []
        awaited: list[Future[None]] = []
        record = whole.record
        while record < whole.end:
            if self._slab is None:
                self._slab = self._next_slab(store)
                self._slab_rows = 0
            if self._slab is None:
                self.why_skipped = SLOW_DISK
                pieces.append(whole.between(record, whole.end))
                break
            piece = whole.between(record, min(whole.end, record + store.slab_records - self._slab_rows))
            awaited += self._fill(piece, result, self._slab, copies_later)
            pieces.append(piece)
            record = piece.end
            self._slab_rows += piece.count
            if self._slab_rows == store.slab_records:
                self._leave_slab()
        for copy in awaited:
            copy.result()
        return pieces

    def _fill(self, piece: Piece, result: ResultBlock, slab: Slab, copies_later: bool) -> list[Future[None]]:
        """Starts copying into the slab. Returns the copies that must end before `put` returns."""
        block = result.block
        rows = slice(piece.record - block.record, piece.end - block.record)
        parts: list[Bytes | None] = [None] * (len(result.parts) + 1)
        awaited: list[Future[None]] = []
        later: list[Future[None]] = []
        for part, room in zip(self._parts, slab.parts, strict=False):
            into = parts[part] = room[self._slab_rows : self._slab_rows + piece.count]
            if part == INPUT_PART:
                assert block.data is not None
                source = block.data[rows.start * room.shape[1] : rows.stop * room.shape[1]].reshape(into.shape)
                awaited += self._copier.copy(source, into)
            else:
                (later if copies_later else awaited).extend(self._copier.copy(result.parts[part][rows], into))
        slab.hold()
        piece.parts = parts
        piece.memory = slab
        piece.copies = later
        if later:
            self._hold_until_copied(later, (result, slab), piece.count * sum(room.shape[1] for room in slab.parts))
        return awaited

    def _hold_until_copied(self, copies: list[Future[None]], held: Sequence[ResultBlock | Slab], nbytes: int) -> None:
        for copy in copies:
            self._later.append((nbytes // len(copies), copy))
            for memory in held:
                memory.hold()
                copy.add_done_callback(lambda _, memory=memory: memory.release())  # type: ignore[misc]
