"""Reads a ring that `qmon.ring.Writer` or qmon_ring.h fills. See docs/reference/shared-ring.md for the protocol."""

import itertools
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from qmon import ring
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Notice
from qmon.model.notices import NoticeKind
from qmon.model.samples import SampleFormat
from qmon.model.settings import AUTO, DEFAULT_BUFFERS, DEFAULT_RECORD_SIZE, NOT_SET, Settings
from qmon.model.source_kinds import SourceInfo
from qmon.model.units import counted, format_bytes, format_ns
from qmon.sources.assembler import check_header
from qmon.sources.describe import describe
from qmon.sources.interface.byte_order import is_big_endian
from qmon.sources.interface.shared_ring import RingReplaced, SharedRing, Span

_CATCH_UP_NS = 500_000_000
_WRITER_CHECK_NS = 100_000_000  # between checks that a silent writer is still running
_NUMBER, _WRITER, _CLAIMED, _PUBLISHED = range(ring.LABEL_WORDS)
_NO_TIMES = np.empty(0, np.int64)


class RingReader(SharedRing):
    """The reader of an `shm:` source. It locks the ring's file at once, so that even a short-lived writer is seen.

    The other program can write anything into the memory, so every counter and label is checked before it is used.
    """

    def __init__(self, settings: Settings, clock: Callable[[], int] = time.perf_counter_ns) -> None:
        super().__init__()
        self._settings = settings
        self._name = settings.source
        self._clock = clock
        try:
            self._path = ring.path_of(self._name.removeprefix("shm:"))
        except ValueError as error:
            raise BadInput(f"Cannot open the source: {error}.") from None
        self._barrier = ring.Barrier()
        self._mapped = self._closed = self._is_reading = False
        self._file = self._join()
        self._started_first = not self._mapped  # then the run is meant to hold all that the writer sends
        if self._started_first:
            self.tell(Notice.of(NoticeKind.WAITING, awaited=f"a program to write to {self._name}"))

    def _join(self) -> ring.RingFile:
        while True:
            try:
                with ring.RingFile.joining(self._path, ring.READER_LOCK) as file:
                    if self._settings.loop:
                        file.lock(ring.LOOP_LOCK)
                    if not file.description():
                        file.lock(ring.WAITING_LOCK)
                        return file
                    if file.is_held(ring.WRITER_LOCK):
                        self._map(file)
                        return file
                    try:
                        ring.Layout.unpack(file.description())
                    except ValueError as error:
                        raise BadInput(self._refusal(str(error))) from None
                    finally:
                        file.remove()  # a killed writer left it, and its records are not this run's
            except FileExistsError:
                raise Failure(f"Another qmon reads {self._name} already. Stop that run, or attach to it.") from None
            file.close()

    def _checked(self, file: ring.RingFile) -> tuple[ring.Layout, memoryview]:
        try:
            layout, memory = file.map()
        except ValueError as error:
            raise BadInput(self._refusal(str(error))) from None
        except OSError as error:
            raise BadInput(
                f"Cannot map the ring {self._name}: {error.strerror}. Run qmon with the same rights as its writer."
            ) from None
        return layout, memoryview(memory)

    def _refusal(self, reason: str) -> str:
        return f"The ring {self._name} is damaged or incompatible: {reason}. Restart its writer."

    def _map(self, file: ring.RingFile) -> None:
        layout, memory = self._checked(file)
        self._words = memory.cast("Q")
        self._position = self._released = self._words[ring.RELEASED]
        if not 0 <= self._words[ring.PUBLISHED] - self._position <= layout.slots or self._words[ring.CLOSED] > 1:
            raise BadInput(self._refusal("its counters are inconsistent"))
        self._layout = layout
        self._description = file.description()
        self._header = memory[: ring.DESCRIPTION_BYTES]
        self._labels = np.ndarray((layout.slots, ring.LABEL_WORDS), np.int64, memory, 8 * ring.LABELS)
        self.records = np.frombuffer(memory, np.uint8, offset=layout.records_offset)
        self.slots = layout.slots
        self._total_bytes = layout.total_bytes
        self.info = _describe(self._settings, layout)
        self._mapped = True

    def wait_until_ready(self, timeout_s: float) -> bool:
        end_s = time.monotonic() + timeout_s
        while True:
            self._look_for_writer()
            if self._mapped or time.monotonic() >= end_s:
                return self._mapped
            time.sleep(0.005)

    def _look_for_writer(self) -> None:
        file = self._file
        if self._mapped:
            return
        if file.description():
            if file.lock(ring.GUARD_LOCK):  # else the writer is still making it
                try:
                    if file.description():
                        self._map(file)
                        file.unlock(ring.WAITING_LOCK)
                finally:
                    file.unlock(ring.GUARD_LOCK)
        elif not file.is_linked():
            try:
                self._file = self._join()
            except OSError as error:
                raise Failure(f"Cannot open {self._path} again: {error.strerror}. Check its folder.") from None
            file.close()

    def start(self) -> int:
        self._check_header()
        self._started_ns = self._writer_checked_ns = self._clock()
        self._backlog_end = self._words[ring.PUBLISHED]
        self._skipped_to: int | None = None
        self._take_over()
        if self._is_stale():
            self._skip_backlog()
        # The ring counts its drops from its creation, and so do these.
        self._drops_at_start = self._words[ring.DROPPED]
        self._drops_seen = 0
        self._drops_lost = 0  # those of them that have record numbers in this run
        self._early_drops: int | None = None  # known once qmon is ready
        self._writer: int | None = None  # of the last record
        self._gap_pending = self._writer_is_gone = False
        self._become_ready()
        return self._position

    def _take_over(self) -> None:
        """Marks the ring as being read, and counts what a killed reader had taken from it and not reported."""
        words = self._words
        self._follows_kill = words[ring.READING] == 1
        if not self._follows_kill:
            words[ring.REPORTED] = self._released
        elif words[ring.REPORTED] < self._released:
            unreported = self._released - words[ring.REPORTED]
            self.losses["abandoned"] += unreported
            self.tell(
                f"The last run on {self._name} was killed. Up to {counted(unreported, 'record')} that it had taken "
                "are in neither its results nor its counts."
            )
        words[ring.READING] = 1
        self._is_reading = True

    def _is_stale(self) -> bool:
        """Whether the ring is full, and the writer has dropped newer records than those that it holds."""
        if self._started_first or self._backlog_end - self._released != self.slots:
            return False
        self._barrier()
        newest = self._backlog_end - 1
        drops_before_newest = self._labels.item(newest % self.slots, _NUMBER) - newest
        return bool(self._words[ring.DROPPED] > drops_before_newest)

    def _skip_backlog(self) -> None:
        """A run begins now, so it leaves out records that filled the ring before newer ones were dropped."""
        newest_ns = self._labels.item((self._backlog_end - 1) % self.slots, _PUBLISHED)
        age = format_ns(max(0, self._started_ns - newest_ns))
        self._pass_over(self.slots, f"qmon skipped {counted(self.slots, 'record')} in {self._name}, {age} old or more.")
        self._position = self._skipped_to = self._backlog_end
        self._barrier()
        self._words[ring.RELEASED] = self._released = self._position
        if not self._follows_kill:
            self._words[ring.REPORTED] = self._released

    def _pass_over(self, records: int, what_happened: str) -> None:
        """Tells of records from before the run, which get no record numbers."""
        if self._follows_kill:
            self.losses["abandoned"] += records
            self.tell(f"{what_happened} They count as lost, since the last run was killed.")
        else:
            self.tell(f"{what_happened} They do not count as lost, since the writer started first.")

    def _become_ready(self) -> None:
        """Signal that qmon is ready, once it has processed the writer's backlog or `_CATCH_UP_NS` has passed."""
        if self._released < self._backlog_end and self._clock() < self._started_ns + _CATCH_UP_NS:
            return
        self._early_drops = self._words[ring.DROPPED]
        self._file.lock(ring.READY_LOCK, timeout_s=1)
        drops = self._early_drops - self._words[ring.REPORTED_DROPS]
        if drops <= 0:
            return
        text = f"The writer of {self._name} dropped {counted(drops, 'record')} before qmon was ready."
        if self._started_first:
            cure = "qmon builds its kernels once it knows the format, so have the writer call wait_for_reader first."
            self.tell(f"{text} {cure}")
        else:
            self._pass_over(drops, text)

    def take(self) -> list[Span]:
        self._check_header()
        if self._early_drops is None:
            self._become_ready()
        if spans := self._read():
            self._writer_is_gone = False
            return spans
        if self._words[ring.CLOSED] and not self._settings.loop:
            return self._last_spans(EOFError())
        if (now_ns := self._clock()) >= self._writer_checked_ns + _WRITER_CHECK_NS:
            self._writer_checked_ns = now_ns
            if not self._file.is_held(ring.WRITER_LOCK):
                if not self._file.is_linked():
                    ended = self._words[ring.CLOSED] and not self._settings.loop
                    return self._last_spans(EOFError() if ended else self._replacement())
                self._report_writer_gone()
        return []

    def _last_spans(self, end: Exception) -> list[Span]:
        self._barrier()
        if spans := self._read():
            return spans
        raise end

    def _report_writer_gone(self) -> None:
        closed = self._words[ring.CLOSED]
        if not self._writer_is_gone and (self._settings.loop or not closed):
            what = "closed the ring" if closed else "exited without closing the ring"
            self.tell(f"The writer of {self._name} {what}. qmon waits for the next writer.")
        self._writer_is_gone = True

    def _replacement(self) -> RingReplaced:
        try:
            # Unbuffered, because Windows fails a read that reaches the locked bytes.
            with self._path.open("rb", buffering=0) as file:
                layout = ring.Layout.unpack(file.read(ring.DESCRIPTION_BYTES))
        except (OSError, ValueError):
            layout = self._layout
        if layout == self._layout:
            return RingReplaced(f"The ring {self._name} was removed, or recreated in another format. Start a new run.")
        return RingReplaced(
            f"The writer of {self._name} restarted with another format: {_layout_text(layout)}, "
            f"after {_layout_text(self._layout)}. Start a new run."
        )

    def _read(self) -> list[Span]:
        # Read the drop count first, so that all those drops precede the next record to be published.
        drops = self._words[ring.DROPPED]
        self._barrier()
        published = self._words[ring.PUBLISHED]
        if published == self._position and drops == self._drops_seen:
            return []
        self._barrier()
        self._drops_limit = self._words[ring.DROPPED]
        most_drops = self._drops_at_start + 10 * (self._clock() - self._started_ns + 1000)  # ten per nanosecond
        if not (
            self._position <= published <= self._released + self.slots and drops <= self._drops_limit <= most_drops
        ):
            self._damaged("its counters are inconsistent")
        if self._drops_limit < self._drops_seen:
            self._damaged("its drop count decreased")
        spans = []
        while self._position < published:
            slot = self._position % self.slots
            labels = self._labels[slot : slot + published - self._position]
            spans += [self._span(labels[first:end]) for first, end in itertools.pairwise(_cuts(labels))]
        if drops > self._drops_seen and (lost := self._count_drops(drops)):
            spans.append(Span(self._position, _NO_TIMES, _NO_TIMES, lost))
        return spans

    def _span(self, labels: NDArray[np.int64]) -> Span:
        drops = labels.item(0, _NUMBER) - self._position
        writer = labels.item(0, _WRITER)
        if not self._drops_seen <= drops <= self._drops_limit:
            self._damaged("its records' numbers are out of order")
        lost = self._count_drops(drops)
        restarted = self._writer not in (None, writer)
        if restarted:
            self.tell(f"A new writer fills {self._name}. The gap before its first record is marked.")
        after_gap = restarted or (self._gap_pending and self._writer is not None)
        is_excused = after_gap and not restarted
        span = Span(self._position, labels[:, _CLAIMED], labels[:, _PUBLISHED], lost, after_gap, is_excused)
        self._position += len(labels)
        self._writer = writer
        self._gap_pending = False
        return span

    def _count_drops(self, drops: int) -> int:
        """Given the ring's total of `drops`, return how many are new and count as lost."""
        early = drops if self._early_drops is None else min(drops, self._early_drops)
        excused = 0 if self._started_first else early
        if self._position == self._skipped_to:  # the ring is empty, so the writer was dropping these as qmon skipped
            excused = drops
        self._gap_pending |= excused > self._drops_seen
        lost = drops - max(excused, self._drops_seen)
        self._drops_seen = drops
        self._drops_lost += lost
        return lost

    def release(self, position: int) -> None:
        self._check_header()
        self._barrier()
        self._words[ring.RELEASED] = self._released = position
        if self._early_drops is None:
            self._become_ready()

    def mark_reported(self, position: int, dropped: int) -> None:
        self._check_header()
        self._words[ring.REPORTED] = position
        if self._early_drops is not None:  # until then, nothing has been said of the early ones
            self._words[ring.REPORTED_DROPS] = self._drops_seen - self._drops_lost + dropped

    def _is_whole(self) -> bool:
        """Ask this first: touching a mapping past the end of its file raises SIGBUS."""
        return sys.platform != "linux" or os.lseek(self._file.descriptor, 0, os.SEEK_END) >= self._total_bytes

    def _check_header(self) -> None:
        if not self._is_whole():
            os.ftruncate(self._file.descriptor, self._total_bytes)  # uploads may still be reading it
            self._damaged("its file was truncated")
        if self._header != self._description:
            self._damaged("its header was overwritten")
        if self._words[ring.RELEASED] != self._released or self._words[ring.CLOSED] > 1:
            self._damaged("its counters are inconsistent")

    def _damaged(self, reason: str) -> NoReturn:
        raise Failure(self._refusal(reason))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._is_reading and self._is_whole():
                self._words[ring.REPORTED_DROPS] = self._drops_seen
                self._words[ring.READING] = 0
            self._file.leave(ring.WRITER_LOCK)
            if self._mapped:
                del self._words, self._header, self._labels, self.records  # the memory is unmapped with its last view


def _cuts(labels: NDArray[np.int64]) -> list[int]:
    """Where spans begin and end among these labels. Numbers only rise, so the end labels show if there is a break."""
    count = len(labels)
    consecutive = labels.item(-1, _NUMBER) - labels.item(0, _NUMBER) == count - 1
    if consecutive and labels.item(-1, _WRITER) == labels.item(0, _WRITER):
        return [0, count]
    breaks = (np.diff(labels[:, _NUMBER]) != 1) | (np.diff(labels[:, _WRITER]) != 0)
    return [0, *(np.flatnonzero(breaks) + 1).tolist(), count]


def _layout_text(layout: ring.Layout) -> str:
    shape = " as {} × {}".format(*layout.shape) if layout.shape else ""
    rate = f" at {layout.sample_rate:g} samples/s" if layout.sample_rate else ""
    return (
        f"{layout.slots:,} slots of {layout.record_bytes:,} bytes of {layout.dtype} "
        f"in {layout.channels} channel(s){shape}{rate}"
    )


def _describe(settings: Settings, layout: ring.Layout) -> SourceInfo:
    own = SampleFormat(layout.dtype, layout.channels)
    record = layout.shape or (own.frames_in(layout.record_bytes),)
    info = describe(settings, "LIVE", settings.source, own, layout.sample_rate or None, record=record)
    notices = info.notices
    if settings.record_size not in (None, DEFAULT_RECORD_SIZE, layout.record_bytes):
        notices += (f"{info.name} has records of {format_bytes(layout.record_bytes)}, so record-size is ignored.",)
    if settings.buffers not in (NOT_SET, AUTO, DEFAULT_BUFFERS, layout.slots):
        notices += (f"The {layout.slots:,} slots of {info.name} are the ring, so buffers is ignored.",)
    return replace(info, notices=notices)


def open_source(settings: Settings) -> RingReader:
    check_header(settings, "A shared ring", "none")
    if is_big_endian(settings):
        raise BadInput("A shared ring holds little-endian samples. Swap their bytes in its writer.")
    return RingReader(settings)
