"""A SPEAD stream over UDP, through spead2: `spead://HOST:PORT`."""

import contextlib
import math
import select
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np

from qmon.model.counts import PacketCounts
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Notice
from qmon.model.notices import NoticeKind
from qmon.model.samples import Bytes
from qmon.model.settings import Settings, count, parse_as
from qmon.model.source_kinds import SourceInfo
from qmon.model.stamps import LARGEST
from qmon.sources.assembler import StreamAssembler
from qmon.sources.describe import describe, source_options
from qmon.sources.extras import import_extra
from qmon.sources.instruments.library_log import LibraryLog
from qmon.sources.instruments.spead_item import SampleItem, choose_item
from qmon.sources.interface.stream import SILENCE_S
from qmon.sources.network.sockets import buffer_bytes, drop_count, listen

_MAX_PACKET_BYTES = 65536
_RING_HEAPS = 64
_OPEN_HEAPS = 8  # heaps whose packets may be interleaved
_REORDER_HEAPS = 16
_RESTART_HEAPS = 8  # this many old heap numbers in a row mean a restarted sender, not late heaps
_RESTART_JUMP = 1 << 32
_LAST_SPECIAL_ID = 6  # item IDs up to this one are reserved by the protocol
_RECOUNT_S = 0.1
_REMEMBERED_BYTES = 16 << 20
_REMEMBERED_HEAPS = 1 << 15


@dataclass(slots=True)
class _Heap:
    number: int
    value: Bytes | None  # of the item that is played
    is_last: bool = False

    def repeats(self, other: "_Heap | None") -> bool:
        if other is None or self.value is None or other.value is None:
            return other is not None and self.value is other.value
        return bool(np.array_equal(self.value, other.value))


class SpeadStream(StreamAssembler):
    """spead2's thread joins packets into heaps. This puts the heaps in order, and plays one item of each.

    It has no `info` until the item has come with its descriptor.
    """

    can_be_held = False

    def __init__(self, settings: Settings) -> None:
        self._library = import_extra("spead2", "spead", "A SPEAD stream")
        receiver = import_extra("spead2.recv", "spead", "A SPEAD stream")
        self._log = LibraryLog("spead2", counted="^dropped (incomplete )?heap|^worker thread blocked")
        options = source_options(settings, "item", "step", "heaps", "interface")
        if settings.header != "none":
            raise BadInput("SPEAD packets describe themselves. Set header to none.")
        self._settings, self._wanted = settings, options.get("item")
        self._step = parse_as(count(1, 1 << 47), "step", options.get("step", "1"))
        self._record_heaps = parse_as(count(1, 1 << 20), "heaps", options.get("heaps", "1"))
        self._socket, self._notices = listen(settings.source, options.get("interface"))
        config = receiver.StreamConfig(max_heaps=_OPEN_HEAPS, stop_on_stop_item=False, allow_out_of_order=True)
        ring = receiver.RingStreamConfig(heaps=_RING_HEAPS, contiguous_only=False)
        self._stream = receiver.Stream(self._library.ThreadPool(1), config, ring)
        self._stream.add_udp_reader(self._socket, _MAX_PACKET_BYTES)
        self._incomplete = receiver.IncompleteHeap
        self._descriptors: dict[int, Any] = {}
        self._item: SampleItem | None = None
        self._next: int | None = None  # the number of the heap to play next
        self._early: dict[int, _Heap] = {}
        self._old: list[_Heap] = []  # with numbers that have passed: late, repeated, or from a restarted sender
        self._played: OrderedDict[int, _Heap] = OrderedDict()  # the latest, to tell a duplicate from other samples
        self._first_number = 0
        self._heard_s = 0.0
        self._has_paused = False  # before the first of `_old`, or else before the latest heap
        self._unread = 0  # the most heaps that can still wait from before the mark
        self._marked: list[_Heap] = []  # from before the mark, and held
        self._has_said_waiting = self._has_asked = self._has_begun = self._has_ended = False
        self._same_gaps = (0, 0)  # a gap, and how often in a row it came
        self._kept = self._unplaced_bytes = self._skipped_bytes = self._other_heaps = 0
        self._dropped_before, self._recount_s = 0, 0.0

    def _get(self, timeout_s: float) -> Any:
        if select.select([self._stream.fd], [], [], timeout_s)[0]:
            with contextlib.suppress(self._library.Empty):
                return self._stream.get_nowait()
        return None

    def _read_descriptors(self, heap: Any) -> None:
        for raw in heap.get_descriptors():
            try:
                descriptor = self._library.Item.from_raw(raw, flavour=heap.flavour)
            except (ValueError, TypeError) as error:
                raise Failure(f"{self._settings.source} sent a bad descriptor: {error}. Check the sender.") from None
            item, self._descriptors[descriptor.id] = self._item, descriptor
            if item and descriptor.id == item.id and SampleItem.of(descriptor, item.nbytes) != item:
                raise Failure(f"{self.info.name} changed the shape or type of its item. Start again.")

    def wait_until_ready(self, timeout_s: float) -> bool:
        end_s = time.monotonic() + timeout_s
        while self._item is None and (heap := self._get(max(0, end_s - time.monotonic()))) is not None:
            if isinstance(heap, self._incomplete):
                self._skipped_bytes += heap.received_length
                continue
            self._read_descriptors(heap)
            values = {one.id: np.frombuffer(one, np.uint8) for one in heap.get_items() if one.id > _LAST_SPECIAL_ID}
            if item := choose_item(self._settings.source, self._descriptors, values, self._wanted):
                super().__init__(self._describe(item, values))
                self._item, self.lost_upstream = item, 0
                self._order(self._take(heap))
            elif heap.get_descriptors() or not values:
                self._other_heaps += 1
            else:
                self._skipped_bytes += sum(map(len, values.values()))
            if time.monotonic() > end_s:
                break
        return self._item is not None

    def news(self) -> list[Notice]:
        if self._item:
            return super().news() + self._log.news(self.info.name)
        if self._skipped_bytes and not self._has_asked:
            self._has_asked = True
            problem = f"Heaps arrive at {self._settings.source}, but none has described an array yet."
            return [Notice(f"{problem} Have the sender send its descriptors again.")]
        if not self._has_said_waiting and not self._has_asked:
            self._has_said_waiting = True
            return [Notice.of(NoticeKind.WAITING, awaited=f"an array and its descriptor at {self._settings.source}")]
        return []

    def _describe(self, item: SampleItem, values: dict[int, Bytes]) -> SourceInfo:
        name, notices = f"{self._settings.source} ({item.name})", self._notices + item.stored.notices(item.name)
        others = [
            one.name for one in self._descriptors.values() if one.id in values and one.id != item.id and one.shape
        ]
        if others and not self._wanted:
            notices += (f"{name} also has {', '.join(others)[:300]}. Choose with --source-options item=NAME.",)
        if self._skipped_bytes:
            notices += (f"Heaps that came from {name} before its descriptors are discarded.",)
        form, record = item.layout(self._settings.channels)
        self._heap_bytes = math.prod(record) * form.frame_bytes
        record = (record[0] * self._record_heaps, *record[1:])
        return describe(self._settings, "LIVE", name, form, notices=notices, record=record)

    def _take(self, heap: Any) -> _Heap | None:
        item = self._item
        assert item
        if isinstance(heap, self._incomplete):  # counted later, as a gap in the heap numbers
            self._unplaced_bytes += heap.received_length
            return None
        self._read_descriptors(heap)
        for raw in heap.get_items():
            if raw.id == item.id:
                value = np.frombuffer(raw, np.uint8)
                if raw.is_immediate:  # padded in front
                    value = value[-item.nbytes :]
                if len(value) == item.nbytes:
                    return _Heap(heap.cnt, value, heap.is_end_of_stream())
                self.tell(f"{self.info.name} sent an item of another size. Such heaps count as lost.")
                self._unplaced_bytes += len(value)
                return None
        self._other_heaps += 1
        return _Heap(heap.cnt, None, heap.is_end_of_stream())

    def _discard(self, heaps: list[_Heap]) -> None:
        self._skipped_bytes += sum(len(heap.value) for heap in heaps if heap.value is not None)

    def _is_duplicate(self, heap: _Heap) -> bool:
        return heap.repeats(self._early.get(heap.number) or self._played.get(heap.number))

    def _drop_old(self) -> None:
        for heap in self._old:
            if heap.value is None or self._is_duplicate(heap):
                self._discard([heap])
            else:
                self._unplaced_bytes += len(heap.value)
                self.tell(
                    f"Heaps reach {self.info.name} too late, or with other samples under a number that has been seen. "
                    "They are discarded. Check for a second sender."
                )
        self._old.clear()

    @property
    def _old_are_a_stream(self) -> bool:
        """Whether they could be a restarted sender's. One that plays the same samples again pauses first."""
        if all(map(self._is_duplicate, self._old)):
            return self._has_paused and len(self._old) > 1 and self._old[0].number <= self._first_number
        return len(self._old) > 1

    def _order(self, heap: _Heap | None) -> None:
        if heap is None:
            return
        if self._next is None and heap.value is None and not heap.is_last:
            return
        if self._old and heap.number == self._old[-1].number + self._step and self._ends_old_numbers(heap):
            self._restart()
        ahead = 0 if self._next is None else heap.number - self._next
        if heap.is_last and not 0 <= ahead <= _REORDER_HEAPS * _RING_HEAPS * self._step:
            self._flush()  # some senders number their last heap apart from the rest
            self._play(heap)
        elif not 0 <= ahead < _RESTART_JUMP * self._step or heap.number in self._early:
            self._note_old(heap)
        elif ahead == 0 and not self._early and not self._old:
            self._play(heap)
        else:
            self._drop_old()
            self._early[heap.number] = heap
            while self._early and (self._next in self._early or len(self._early) > _REORDER_HEAPS or heap.is_last):
                self._play_earliest()

    def _ends_old_numbers(self, heap: _Heap) -> bool:
        """Whether this heap, which follows the old ones, shows that they were a new stream."""
        if heap.is_last:
            return not all(map(self._is_duplicate, self._old)) or self._old_are_a_stream
        return heap.number == self._next and self._old_are_a_stream and self._old[0].number in self._played

    def _note_old(self, heap: _Heap) -> None:
        if self._old and heap.number <= self._old[-1].number:
            if self._old_are_a_stream and self._old[0].number in self._played:  # a shot of its own
                self._restart()
                self._order(heap)
                return
            self._drop_old()
        self._old.append(heap)
        if len(self._old) >= _RESTART_HEAPS:
            if self._old_are_a_stream:
                self._restart()
            else:
                self._discard([self._old.pop(0)])

    def _restart(self) -> None:
        self._flush()
        self.tell(f"The heaps of {self.info.name} started again from {self._old[0].number:,}. The break is flagged.")
        self.put_break()
        self._played.clear()
        self._next, old, self._old = None, self._old, []
        for heap in old:
            self._order(heap)

    def _flush(self) -> None:
        while self._early:
            self._play_earliest()

    def _play_earliest(self) -> None:
        heap = self._early.pop(min(self._early))
        assert self._next is not None
        gap = heap.number - self._next
        if missing := max(0, gap // self._step):
            self.lost_upstream = (self.lost_upstream or 0) + missing
            self.put_hole(missing * self._heap_bytes)
        self._same_gaps = (gap, self._same_gaps[1] + 1 if gap == self._same_gaps[0] else 1)
        if missing and self._same_gaps[1] == _RESTART_HEAPS:
            step = gap + self._step
            self.tell(
                f"{self.info.name} numbers its heaps in steps of {step}. If none is lost, set step={step}.", "step"
            )
        self._play(heap)

    def _play(self, heap: _Heap) -> None:
        if self._next is None:
            self._first_number = heap.number
            self._played.clear()
        self._next = heap.number + self._step
        self._played[heap.number] = heap
        if len(self._played) > max(_RESTART_HEAPS, min(_REMEMBERED_HEAPS, _REMEMBERED_BYTES // self._heap_bytes)):
            self._played.popitem(last=False)
        if heap.value is not None and self._item:
            self._kept += 1
            self.stamp(self.position, self._heap_bytes, (heap.number & LARGEST,))
            self.put(self._item.played(heap.value).data)
        if heap.is_last:
            self._next, self._has_ended = None, not self._settings.loop
            if self._settings.loop:
                self.tell(f"{self.info.name} ended its stream. qmon waits for the next.")

    def _begin(self) -> None:
        """If the socket overflowed while the kernels were built, discard the backlog: its gaps predate the run."""
        self._has_begun = True
        if not drop_count(self._socket):
            return
        end_s = time.monotonic() + 1
        while time.monotonic() < end_s and (heap := self._get(0)) is not None:
            if taken := self._take(heap):
                self._discard([taken])
                self._has_ended = taken.is_last and not self._settings.loop
        self._skipped_bytes += self._unplaced_bytes + self._kept * (self._item.nbytes if self._item else 0)
        self.queue.clear()
        self.stamps.clear()
        self._next, self._kept, self._unplaced_bytes, self.position = None, 0, 0, 0
        self._dropped_before = drop_count(self._socket) or 0
        self.tell(f"The socket buffer of {self.info.name} overflowed while qmon started. That data is discarded.")

    def receive(self, into: Bytes) -> int:
        if not self._has_begun:
            self._begin()
        if not self.queue and not self._has_ended:
            self._read()
        stored = self.pour(into.data)
        if time.monotonic() > self._recount_s:
            self._recount(False)
        if not stored and self._has_ended:
            raise EOFError
        return stored

    def _read(self) -> None:
        heap = self._get(0) if self.wait_until(self._is_readable) else None
        now_s = time.monotonic()
        is_quiet = now_s - self._heard_s >= SILENCE_S
        if heap is not None:
            if not self._old:
                self._has_paused = is_quiet
            self._heard_s = now_s
            self._order(self._take(heap))
        elif is_quiet:
            if self._old and self._old_are_a_stream and self._old[0].number in self._played:
                self._restart()
            self._flush()
        if self._unread:
            self._unread = 0 if heap is None or not self._has_backlog() else self._unread - 1
            self._marked = [*self._early.values(), *self._old]

    def _is_readable(self, timeout_s: float) -> bool:
        return bool(select.select([self._stream.fd], [], [], timeout_s)[0])

    def _has_backlog(self) -> bool:
        return bool(select.select([self._stream.fd, self._socket], [], [], 0)[0])

    def mark(self) -> None:
        self._unread = _RING_HEAPS + _OPEN_HEAPS + buffer_bytes(self._socket) // self._heap_bytes

    def position_after_mark(self) -> int | None:
        held = {id(heap) for heap in self._early.values()}
        if time.monotonic() - self._heard_s < 2 * SILENCE_S:
            held |= set(map(id, self._old))
        is_waiting = self._unread or any(id(heap) in held for heap in self._marked)
        return None if is_waiting and not self._has_ended else self.position

    def _recount(self, is_final: bool) -> None:
        """spead2 counts packets only in total, so each heap of samples is taken to have had the same number."""
        assert self._item
        self._recount_s, received, nbytes = time.monotonic() + _RECOUNT_S, self._stream.stats.packets, self._item.nbytes
        waiting = len(self._early) + len(self._old) + self._stream.ringbuffer.size()
        heaps = self._kept + waiting + (self._unplaced_bytes + self._skipped_bytes) / nbytes
        per_heap = max(1, round((received - self._other_heaps) / max(1, heaps)))
        unplaced = math.ceil(per_heap * self._unplaced_bytes / nbytes)
        discarded = self._other_heaps + unplaced + math.ceil(per_heap * self._skipped_bytes / nbytes)
        if is_final:
            discarded = max(0, received - per_heap * self._kept)
        dropped = drop_count(self._socket)
        self.packets = PacketCounts(
            received, discarded, dropped and dropped - self._dropped_before, min(unplaced, discarded)
        )

    def finish(self) -> None:
        self._drop_old()
        self._recount(True)

    def close(self) -> None:
        self._stream.stop()
        self._socket.close()


def open_source(settings: Settings) -> SpeadStream:
    return SpeadStream(settings)
