"""The engine's end of one script's reader: its memory, and the thread that copies results into it."""

import mmap
import os
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from threading import Event, Thread
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import ArrayInfo
from qmon.model.crash_log import unexpected
from qmon.model.errors import Failure
from qmon.model.messages import Done, Message, Notice
from qmon.model.results.reading import Delivery, Opened, OpenReader, Release, delivery_arrays, delivery_sizes
from qmon.model.samples import Bytes
from qmon.results.live.space import Space
from qmon.results.sink import ResultBlock

SHARED_BYTES = 1 << 30  # how far a reader may fall behind; only the part that it uses takes memory
LINKED_BYTES = 64 << 20
_MAX_DELIVERIES = 20_000  # that a reader has not released
_DELIVERY_BYTES = 16 << 20
_GATHER_S = 0.004  # small results wait so long for others, since each delivery has a cost
_THREADS = min(8, os.cpu_count() or 1)
_PIECE_BYTES = 2 << 20  # per copy task


class Rows(NamedTuple):
    """Consecutive records of a result block, which is held until they are copied."""

    result: ResultBlock
    first: int
    end: int
    results: tuple[ArrayInfo, ...]
    nbytes: int


class Begin(NamedTuple):
    record: int


class Skip(NamedTuple):
    """Good records for which there was no room."""

    records: int


class End(NamedTuple):
    request_id: int
    until: int


@dataclass(slots=True)
class _Progress:
    """What the client has been told of the present reading."""

    until: int = 0
    skipped: int = 0  # since then
    results: tuple[ArrayInfo, ...] | None = None


class Reader:
    """The scheduling thread only queues work. Results are held just for the copy, whatever the client does."""

    def __init__(self, request: OpenReader, block_bytes: int, warm_bytes: int, send: Callable[[Message], None]) -> None:
        """`warm_bytes` of the memory get their pages at once, since a fast stream cannot wait for page faults."""
        self.keeps_file = False  # after it has closed, for a client that has yet to map it
        self._name = request.reader
        self._send = send
        self._nbytes = max(SHARED_BYTES if request.is_shared else LINKED_BYTES, 4 * block_bytes)
        self._space = Space(self._nbytes)
        self._memory: Bytes | None = None
        self._descriptor: int | None = None
        self._work: deque[Rows | Begin | Skip | End | Release | None] = deque()
        self._has_work = Event()
        self._is_urgent = Event()
        self._progress = _Progress()
        self._queued_bytes = 0  # written by the scheduling thread
        self._copied_bytes = 0  # written by the reader's
        self._has_failed = False
        self._copiers = ThreadPoolExecutor(_THREADS, "qmon copy")
        self._thread = Thread(target=self._run, args=(request, warm_bytes), name="qmon script", daemon=True)
        self._thread.start()

    @property
    def held_bytes(self) -> int:
        return self._queued_bytes - self._copied_bytes

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def add(self, work: Rows | Begin | Skip | End | Release | None) -> None:
        """None closes the reader."""
        if isinstance(work, Rows):
            work.result.hold()
            self._queued_bytes += work.nbytes
        self._work.append(work)
        if not self._has_work.is_set():
            self._has_work.set()
        if work is None or isinstance(work, Begin | End) or self.held_bytes >= 2 * _PIECE_BYTES:
            self._is_urgent.set()

    def join(self) -> None:
        self._thread.join()

    def _run(self, request: OpenReader, warm_bytes: int) -> None:
        try:
            path = self._map(warm_bytes) if request.is_shared else None
        except OSError as error:
            self._send(Done(request.id, Failure(f"There is no memory for another reader: {error.strerror}.")))
        else:
            self._send(Opened(self._name, path))
            self._send(Done(request.id))
        while True:
            self._has_work.wait()
            self._is_urgent.wait(_GATHER_S)
            self._has_work.clear()
            self._is_urgent.clear()
            if not self._do_work():
                break
        self._copiers.shutdown()
        self._memory = None  # the client's own mapping stays valid
        if not self.keeps_file:
            self.close_file()

    def close_file(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _map(self, warm_bytes: int) -> str:
        """The memory has no name, so nothing is left behind whoever is killed, and no small /dev/shm limits it."""
        if sys.platform != "linux":
            raise OSError(0, "only Linux can share it")
        self._descriptor = os.memfd_create(f"qmon-{self._name}")
        os.ftruncate(self._descriptor, self._nbytes)
        memory = np.frombuffer(mmap.mmap(self._descriptor, self._nbytes), np.uint8)
        pieces = (memory[at : at + _PIECE_BYTES] for at in range(0, min(warm_bytes, self._nbytes), _PIECE_BYTES))
        list(self._copiers.map(lambda piece: np.copyto(piece, 0), pieces))
        self._memory = memory
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def _do_work(self) -> bool:
        """Returns False once the reader is closed."""
        for _ in range(len(self._work)):
            if not self._work:
                break
            match work := self._work.popleft():
                case None:
                    return False
                case Rows():
                    self._deliver(self._gather(work))
                case Begin(record):
                    self._progress = _Progress(record)
                    self._send(Delivery(self._name, record, record))
                case Skip(records):
                    self._progress.skipped += records
                case End(request_id, until):
                    if until > self._progress.until:
                        self._send(self._account_for(until))
                    self._send(Done(request_id))
                case Release(offsets=offsets):
                    for offset in offsets:
                        self._space.give_back(offset)
        return True

    def _gather(self, first: Rows) -> list[Rows]:
        batch = [first]
        nbytes = first.nbytes
        while self._work and isinstance(rows := self._work[0], Rows):
            nbytes += rows.nbytes
            if nbytes > _DELIVERY_BYTES or rows.results is not first.results:
                break
            batch.append(rows)
            self._work.popleft()
        return batch

    def _deliver(self, batch: list[Rows]) -> None:
        records = sum(rows.end - rows.first for rows in batch)
        nbytes = sum(delivery_sizes(batch[0].results, records))
        offset = self._space.take(nbytes) if self._space.ranges_in_use < _MAX_DELIVERIES else None
        try:
            if offset is None:
                self._progress.skipped += records
            else:
                self._send(self._copy(batch, records, offset, nbytes))
        except Exception as error:  # this thread must live on, to release what is queued for it
            self._progress.skipped += records
            if not self._has_failed:
                self._has_failed = True
                self._send(Notice(str(unexpected("Copying results for a script", error))))
        finally:
            for rows in batch:
                rows.result.release()
                self._copied_bytes += rows.nbytes

    def _copy(self, batch: list[Rows], records: int, offset: int, nbytes: int) -> Delivery:
        results = batch[0].results
        memory = np.zeros(nbytes, np.uint8) if self._memory is None else self._memory[offset : offset + nbytes]
        numbers, times_s, *arrays = delivery_arrays(memory, results, records)
        _number(batch, numbers, times_s)
        pieces: list[tuple[Bytes, Bytes]] = []
        for at, array in enumerate(arrays):
            pieces += _pieces(
                array.reshape(-1).view(np.uint8), [rows.result.parts[at][rows.first : rows.end] for rows in batch]
            )
        run = self._copiers.map if nbytes > 2 * _PIECE_BYTES else map
        list(run(lambda pair: np.copyto(*pair), pieces))
        since = int(numbers[0])
        until = int(numbers[-1]) + 1
        incomplete = tuple(one for rows in batch for one in rows.result.block.holed if since <= one < until)
        delivery = replace(self._account_for(until), records=records, offset=offset, incomplete=incomplete)
        if results != self._progress.results:
            self._progress.results = results
            delivery = replace(delivery, results=results)
        return replace(delivery, data=memory) if self._memory is None else delivery

    def _account_for(self, until: int) -> Delivery:
        progress = self._progress
        delivery = Delivery(self._name, progress.until, until, skipped=progress.skipped)
        progress.until = until
        progress.skipped = 0
        return delivery


def _number(batch: list[Rows], numbers: NDArray[Any], times_s: NDArray[Any]) -> None:
    at = 0
    for result, first, end, *_ in batch:
        block = result.block
        numbers[at : at + end - first] = np.arange(block.record + first, block.record + end)
        times_s[at : at + end - first] = block.times_ns()[first:end]
        at += end - first
    times_s /= 1e9


def _pieces(target: Bytes, parts: list[Bytes]) -> list[tuple[Bytes, Bytes]]:
    """Pairs of target and source. Parts that adjoin in the pool are joined, as each copy must win the GIL back."""
    spans: list[tuple[Bytes, int]] = []  # the first part of each, and their bytes in all
    next_address = None
    for part in parts:
        address = part.__array_interface__["data"][0]
        if address == next_address:
            spans[-1] = spans[-1][0], spans[-1][1] + part.nbytes
        else:
            spans.append((part, part.nbytes))
        next_address = address + part.nbytes
    pieces = []
    for part, nbytes in spans:
        source = np.lib.stride_tricks.as_strided(part, (nbytes,), (1,))
        pieces += [
            (target[at : min(at + _PIECE_BYTES, nbytes)], source[at : at + _PIECE_BYTES])
            for at in range(0, nbytes, _PIECE_BYTES)
        ]
        target = target[nbytes:]
    return pieces
