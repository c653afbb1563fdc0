"""Files, read ahead by threads straight into the memory that is uploaded."""

import math
import os
from collections import deque
from dataclasses import replace
from threading import Condition, Thread
from time import perf_counter_ns

from qmon.acquisition.arena import Arena
from qmon.acquisition.buffers import Block
from qmon.engine.pipeline.build import Build
from qmon.engine.producers.file_gaps import FileGaps
from qmon.engine.producers.paced import PacedProducer
from qmon.engine.waiting import Doorbell
from qmon.model.messages import Setup, Totals
from qmon.model.settings import Settings
from qmon.model.timing.effort import EffortMeter
from qmon.model.trace import NEVER
from qmon.sources.interface.source import Replay

_AHEAD_BYTES = 32 << 20  # beyond the ring
# A large copy leaves the processor's caches cold, so the Python around it holds the interpreter lock for 0.3 ms.
_READ_BYTES = 32 << 20
_READS_AHEAD = 1.5  # for each thread
_THREAD_BYTES_PER_S = 1e9  # what one thread can be relied on to read from the system's cache
_MOST_THREADS = 14
_FIRST_READ_S = 1


def _threads(source: Replay, setup: Setup) -> int:
    if not source.parallel:
        return 1
    needed = min(_MOST_THREADS, (setup.rate or 0) * setup.record_bytes / _THREAD_BYTES_PER_S)
    return max(2, min(math.ceil(needed), setup.record_bytes * setup.block_records >> 16, (os.cpu_count() or 1) - 2))


class ReadAhead:
    """Keeps an arena full of a file's next records. Positions count frames, and keep rising when the file loops."""

    def __init__(
        self, source: Replay, arena: Arena, first: int, end: int, doorbell: Doorbell, meter: EffortMeter, threads: int
    ) -> None:
        """Records `first` to `end` are read. A record's position in the arena is its number."""
        self._source, self._arena, self._doorbell = source, arena, doorbell
        self._meter = meter
        form = source.info.format
        self._frames = form.frames_in(arena.record_bytes)  # of a record
        self._piece_frames = arena.piece_records * self._frames
        self._capacity = arena.capacity * self._frames
        read_bytes = min(_READ_BYTES, int(form.nbytes(self._capacity) / max(16, _READS_AHEAD * threads)))
        self._read_frames = max(form.group_frames, form.frames_in(read_bytes))
        self._next = self._needed = first * self._frames
        self._end = end * self._frames
        self._reading: list[int] = []  # where each read that has not succeeded starts, in order
        self._failure: tuple[int, Exception] | None = None
        self._changed = Condition()
        self._sleepers = 0
        self.ready = first  # the records before this one have been read, or are not needed
        self._threads = [Thread(target=self._serve, name="qmon read", daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def need_from(self, record: int) -> None:
        """The records before this one have been used or lost, so their memory can be reused."""
        before, self._needed = self._needed, max(self._needed, record * self._frames)
        if self._needed // self._read_frames > before // self._read_frames:
            with self._changed:
                self._changed.notify()

    def hurry(self, end: int) -> None:
        """The scheduler is waiting for the records before `end`. Raises any error in reading them."""
        if self._failure and self._failure[0] < end * self._frames:
            raise self._failure[1]
        if not self._reading:  # else a reader will look for more as it finishes
            with self._changed:
                self._changed.notify()

    def wait_for(self, end: int, timeout_s: float) -> None:
        end_ns = perf_counter_ns() + timeout_s * 1e9
        while self.ready < min(end, self._end // self._frames) and not self._failure and perf_counter_ns() < end_ns:
            self._doorbell.wait(1_000_000)

    def close(self, timeout_s: float) -> None:
        with self._changed:
            self._end = 0
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(timeout_s / len(self._threads))
        self._failure = None  # its traceback would keep the arena alive

    def _claimable(self) -> range:
        """The next range to read. Empty while the scheduler or a slower read is still using its memory."""
        start = max(self._next, self._needed)
        end = min(
            start - start % self._read_frames + self._read_frames,
            start - start % self._piece_frames + self._piece_frames,
            self._end,
        )
        # A short read costs as much Python time as a long one, so wait for room while other reads are under way.
        if self._failure or (end > min([self._needed, *self._reading[:1]]) + self._capacity and self._reading):
            return range(0)
        return range(start, min(end, self._needed + self._capacity))

    def _serve(self) -> None:
        stretch = self._claim(None)
        while stretch:
            try:
                with self._meter.measuring(), self._source.warnings.listening():
                    self._read(stretch)
            except Exception as error:
                with self._changed:
                    if self._end and (self._failure is None or stretch.start < self._failure[0]):
                        self._failure = (stretch.start, error)
                return
            stretch = self._claim(stretch)

    def _claim(self, done: range | None) -> range:
        """Marks `done` as read, and waits for the next range. An empty range means the end."""
        with self._changed:
            if done:
                self._reading.remove(done.start)
                self.ready = (self._reading[0] if self._reading else self._next) // self._frames
                self._doorbell.ring()
            while not (stretch := self._claimable()) and self._end:
                self._sleepers += 1
                self._changed.wait()
                self._sleepers -= 1
            if stretch:
                self._next = stretch.stop
                self._reading.append(stretch.start)
                if self._sleepers and self._claimable():
                    self._changed.notify()
            return stretch

    def _read(self, stretch: range) -> None:
        """Each play of the file takes whole records, so its last one is padded with silence."""
        nbytes = self._source.info.format.nbytes
        file_frames = self._source.info.frames or 0
        play_frames = file_frames + -file_frames % self._frames
        piece, first = divmod(stretch.start % self._capacity, self._piece_frames)
        into = self._arena.pieces[piece][nbytes(first) : nbytes(first + len(stretch))]
        frame = stretch.start % play_frames
        if frame + len(stretch) <= file_frames:
            self._source.read(frame, into)
            return
        while len(into):
            part, into = into[: nbytes(play_frames - frame)], into[nbytes(play_frames - frame) :]
            stored = part[: nbytes(max(0, file_frames - frame))]
            if len(stored):
                self._source.read(frame, stored)
            self._source.info.format.pad(part[len(stored) :])
            frame = 0


class ReplayProducer(PacedProducer):
    source: Replay

    def __init__(self, source: Replay, settings: Settings) -> None:
        super().__init__(source, settings)
        self._file_frames = source.info.frames or 0
        self._file_records = -(-self._file_frames // self.frames)
        self._end = min(settings.records or NEVER, NEVER if settings.loop else self._file_records)
        self._padding_bytes = source.info.format.nbytes(-self._file_frames % self.frames)
        self._gaps = FileGaps(source.gaps, self._file_frames, self.frames)
        self._reader: ReadAhead | None = None
        self._meter = EffortMeter()
        self._lent: deque[Block] = deque()

    def _records(self, settings: Settings) -> int:
        return self._end

    def fit(self, setup: Setup, measured_rate: float | None) -> Setup:
        threads = _threads(self.source, setup)
        ahead_bytes = int(min(0.7 * setup.settings.memory_limit, threads * _READS_AHEAD * _READ_BYTES)) * (threads > 2)
        ahead = max(2 * setup.block_records, min(self._end, max(_AHEAD_BYTES, ahead_bytes) // self.record_bytes))
        return replace(setup, intake_records=ahead, input_bytes=(setup.ring_records + ahead) * self.record_bytes)

    def start(self, build: Build) -> int:
        epoch_ns, began_ns = super().start(build), perf_counter_ns()
        assert self._reader is not None
        self._reader.wait_for(min(build.setup.ring_records, build.setup.intake_records), _FIRST_READ_S)
        return epoch_ns + perf_counter_ns() - began_ns

    def resume(self, build: Build) -> None:
        if self._reader is None or build.arena is not self._arena:
            self.close()
            first, self.instrument.piece_records = self.instrument.next_record, build.arena.piece_records
            threads = _threads(self.source, build.setup)
            self._reader = ReadAhead(self.source, build.arena, first, self._end, self.doorbell, self._meter, threads)
        has_restarts = self._gaps and build.pipeline.workspaces[0].minds_gaps
        self.instrument.next_break = self._gaps.next_restart if has_restarts else None
        super().resume(build)

    def lend(self, block: Block) -> bool:
        reader, end = self._reader, block.record + block.count
        assert reader is not None
        if not self._lent:
            reader.need_from(block.record)
        if end > reader.ready:
            reader.hurry(end)
            return False
        block.data = self._arena.view(block.record, block.count)
        self._lent.append(block)
        if self._gaps or self._padding_bytes:
            self._mark(block)
        return True

    def _mark(self, block: Block) -> None:
        """Notes the records that follow a gap in the file, and the padding of its last."""
        end = block.record + block.count
        block.holed = self._gaps.holed(block.record, end)
        block.after_gap = self._gaps.next_restart(block.record - 1) == block.record
        block.padded_bytes = 0 if end % self._file_records else self._padding_bytes

    def release(self, block: Block) -> None:
        lent = self._lent
        if lent and lent[0] is block and self._reader is not None:
            lent.popleft()
            self._reader.need_from(lent[0].record if lent else block.record + block.count)

    def add_to(self, totals: Totals) -> Totals:
        plays = totals.ledger.produced // self._file_records
        # The gaps of a file are no loss of this run.
        return replace(totals, holed=0, padded_bytes=plays * self._padding_bytes, reading=self._meter.total)

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close(timeout_s=5)
