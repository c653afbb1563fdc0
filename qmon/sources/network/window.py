"""Placing ordinary packets in bulk when some are missing or overtaken, so that loss does not slow the reader down."""

import math

import numpy as np

from qmon.model.samples import Bytes
from qmon.model.stamps import UNKNOWN
from qmon.sources.network.batch import BATCH, IN_ORDER, Batch, Integers, leading
from qmon.sources.network.headers import Header
from qmon.sources.network.packet_stream import PacketStream
from qmon.sources.network.sequence import FAR, RESTART_JUMP, WAIT_S, WINDOW, Packet, Sequence, is_jump

_SILENT = 2 * WINDOW + BATCH  # the last row; before it, room for a batch, the held packets and those of the Sequence
_MAX_PACKETS_PER_FRAME = 16


class ReorderWindow:
    """Holds packets of one size in `rows`, in place of `Sequence.early` and by the same rules, until they are due."""

    def __init__(self, stream: PacketStream, sequence: Sequence, header: Header) -> None:
        self._stream, self._sequence, self._header = stream, sequence, header
        self.size = sequence.size
        self.rows: Bytes = np.empty((_SILENT + 1, self.size), np.uint8)
        self.rows[_SILENT] = stream.silence[: self.size]
        header.swap(self.rows[_SILENT])  # rows keep the sender's byte order until they are stored
        self._stamps: Integers = np.full((_SILENT + 1, 2), UNKNOWN)  # of each row
        # Of the held packets, in rising order. An offset is a sequence number minus the next expected one.
        self._offsets: Integers = np.empty(0, np.int64)
        self._slots: Integers = np.empty(0, np.int64)
        self._times_s = np.empty(0)

    def __len__(self) -> int:
        return len(self._slots)

    def holds_from(self, time_s: float) -> bool:
        return bool((self._times_s <= time_s).any())

    def free_slots(self, count: int, taken: Integers | None = None) -> Integers:
        is_free = np.ones(_SILENT, bool)
        is_free[self._slots] = False
        if taken is not None:
            is_free[taken] = False
        return np.flatnonzero(is_free)[:count]

    def adopt(self, taken: Integers) -> bool:
        """Take over the Sequence's early packets, unless any is irregular. Returns whether `add` may be called."""
        stream, early, due = self._stream, self._sequence.early, self._sequence.due
        component_bytes = stream.info.format.component.itemsize
        if self.size % component_bytes or stream.position % component_bytes:
            return False
        if self._packets_to(stream.frame_bytes) > _MAX_PACKETS_PER_FRAME or len(early) > WINDOW:
            return False
        if any(len(packet.data) != self.size or packet.flagged for packet in early.values()):
            return False
        if early:
            packets = sorted(early.values())
            samples = np.frombuffer(bytearray().join(packet.data for packet in packets), np.uint8)
            self._header.swap(samples)
            self._slots = self.free_slots(len(packets), taken)
            self._offsets = np.array([packet.number - due for packet in packets])
            self._times_s = np.array([packet.time_s for packet in packets])
            self.rows[self._slots] = samples.reshape(-1, self.size)
            self._stamps[self._slots] = [packet.stamp for packet in packets]
            early.clear()
        return True

    def hand_back(self) -> None:
        """Give the held packets to the Sequence, before it sees another."""
        if not len(self):
            return
        samples, sequence = self.rows[self._slots], self._sequence
        self._header.swap(samples)
        stated_bytes = self._header.stated_bytes(self.size)
        held = (self._offsets.tolist(), samples, self._times_s.tolist(), self._stamps[self._slots].tolist())
        for offset, row, time_s, stamp in zip(*held, strict=True):
            number = sequence.due + offset
            sequence.early[number] = Packet(number, row.tobytes(), time_s, stated_bytes, stamp=tuple(stamp))
        self._keep_from(len(self))

    def add(self, offsets: Integers, slots: Integers, stamps: Integers, now_s: float) -> int:
        """Hold packets up to the first that is late, repeated or alone far ahead. Returns how many."""
        held = len(self)
        if not len(offsets):
            return 0
        joined = np.concatenate([[-1], self._offsets, offsets])
        highest = np.maximum.accumulate(joined)[held:-1]
        is_plausible = offsets < highest + FAR
        while (far := leading(is_plausible)) < len(offsets) and is_jump(offsets[far:].tolist(), int(highest[far])):
            is_plausible[far] = True
        joined = joined[1 : 1 + held + leading((offsets >= 0) & is_plausible)]
        order = joined.argsort(kind="stable")
        rising = joined[order]
        if len(repeats := order[1:][rising[1:] == rising[:-1]]):
            order = order[order < repeats.min()]
        count = len(order) - held
        self._offsets = joined[order]
        self._slots = np.concatenate([self._slots, slots[:count]])[order]
        self._times_s = np.concatenate([self._times_s, np.full(count, now_s)])[order]
        self._stamps[slots[:count]] = stamps[:count]
        if count:
            self._sequence.heard_s = now_s
            if self._offsets[0] == 0:
                self._sequence.advanced_s = now_s
        return count

    def take_in_place(self, batch: Batch, offsets: Integers, stamps: Integers, skips_gaps: bool) -> int:
        """Stores the held packets and the first of the batch's new ones, which lie in its rows after room for the held.

        Only packets that are out of order are moved. Returns how many new ones it stored; if none, the held stay.
        """
        stream, sequence, held = self._stream, self._sequence, len(self)
        rows = batch.rows
        count = 0 if held else leading(offsets == IN_ORDER[: len(offsets)])
        kept_offsets = None
        if count < len(offsets):
            offsets = np.concatenate([self._offsets, offsets[: leading(offsets >= 0)]])
            count = _settled(offsets, skips_gaps and self.size % stream.frame_bytes == 0)
            order = offsets[:count].argsort(kind="stable")
            kept_offsets = offsets[order]
            gaps = np.diff(kept_offsets, prepend=-1) - 1
            if count <= held or gaps.min() < 0:
                return 0
            rows[:held] = self.rows[self._slots]
            moved = np.flatnonzero(order != IN_ORDER[:count])
            batch.copy_rows(rows, moved, order[moved])
            stamps = np.concatenate([self._stamps[self._slots], stamps])[order]
            if gaps.any():
                stream.tell_gap_shortened()
                places = stream.position + self._count_gaps(kept_offsets, gaps) * self.size
                self._flag(places, places)
        if not count:
            return 0
        self._keep_from(held)
        self._header.swap(rows[:count])
        stream.stamp(stream.position, self.size, *stamps[:count].T)
        stream.position += count * self.size
        sequence.stored.add(sequence.due, rows[:count], kept_offsets)
        sequence.due += count if kept_offsets is None else int(kept_offsets[-1]) + 1
        return count - held

    def release(self, into: Bytes, now_s: float = -math.inf) -> int:
        """Store the packets that are in order or have timed out: in `into` if it fits, else in the stream's queue.

        Returns how much of `into` is filled.
        """
        stream, sequence = self._stream, self._sequence
        if not len(self):
            return 0
        gaps = self._offsets.copy()
        gaps[1:] -= self._offsets[:-1] + 1
        count = max(0, len(self) - WINDOW + 1)
        if now_s - sequence.advanced_s >= WAIT_S and len(overdue := np.flatnonzero(now_s - self._times_s >= WAIT_S)):
            count = max(count, int(overdue[-1]) + 1)
        if not (count := count + leading(gaps[count:] == 0)):
            return 0
        slots, passed = self._slots[:count], int(self._offsets[count - 1]) + 1
        offsets = None
        if passed > count:
            slots = self._with_silence(slots, gaps[:count])
            offsets = np.full(len(slots), -1)
            offsets[slots != _SILENT] = self._offsets[:count]
        nbytes = len(slots) * self.size
        fits = not stream.queue and nbytes <= len(into)
        samples = into[:nbytes] if fits else np.empty(nbytes, np.uint8)
        self.rows.take(slots, axis=0, out=samples.reshape(-1, self.size), mode="clip")  # any other mode copies twice
        self._header.swap(samples)
        stream.stamp(stream.position, self.size, *self._stamps[slots].T)
        if fits:
            stream.position += nbytes
        else:
            stream.put(samples.data)
        sequence.stored.add(sequence.due, samples.reshape(-1, self.size), offsets)
        sequence.due += passed
        self._keep_from(count)
        self._offsets -= passed
        return nbytes if fits else 0

    def _keep_from(self, first: int) -> None:
        self._offsets, self._slots, self._times_s = self._offsets[first:], self._slots[first:], self._times_s[first:]

    def _packets_to(self, nbytes: int) -> int:
        """The fewest packets that make a multiple of that many bytes."""
        return nbytes // math.gcd(nbytes, self.size)

    def _count_gaps(self, offsets: Integers, gaps: Integers) -> Integers:
        """Counts the packets missing before each of these as lost. Returns the indices of those after a gap."""
        stream, sequence = self._stream, self._sequence
        after = np.flatnonzero(gaps)
        stream.lost_upstream = (stream.lost_upstream or 0) + int(gaps.sum())
        latest = after[-(sequence.lost.maxlen or 0) :]
        for offset, gap in zip(offsets[latest].tolist(), gaps[latest].tolist(), strict=True):
            sequence.lost.append(range(sequence.due + offset - gap, sequence.due + offset))
        return after

    def _with_silence(self, slots: Integers, gaps: Integers) -> Integers:
        """Count and flag the gap before each of these packets, and put silent rows in it."""
        stream = self._stream
        after = self._count_gaps(self._offsets, gaps)
        for unit_bytes in (math.lcm(stream.record_bytes, stream.frame_bytes), stream.frame_bytes):
            if gaps.sum() * self.size > stream.silence_room:
                stream.tell_gap_shortened()
                gaps = gaps % self._packets_to(unit_bytes)
        places = np.cumsum(gaps + 1) - 1
        stops = stream.position + places[after] * self.size
        self._flag(stops - gaps[after] * self.size, stops)
        spread = np.full(places[-1] + 1, _SILENT)
        spread[places] = slots
        return spread

    def _flag(self, starts: Integers, stops: Integers) -> None:
        """Holes with no whole record between them flag the same records as one, and cost the engine less."""
        stops = np.maximum(stops, starts + 1)  # a hole of no length flags the record of the next byte
        record_bytes = self._stream.record_bytes
        apart = starts[1:] // record_bytes - (stops[:-1] - 1) // record_bytes > 1
        firsts, lasts = starts[np.concatenate([[True], apart])], stops[np.concatenate([apart, [True]])]
        self._stream.holes.extend(zip(firsts.tolist(), lasts.tolist(), strict=True))


def _settled(offsets: Integers, skips_gaps: bool) -> int:
    """The length of the longest prefix that lacks no packet, or with `skips_gaps` none that could still come."""
    highest = np.maximum.accumulate(offsets)
    is_end = highest == IN_ORDER[: len(offsets)]
    decided = len(offsets) - WINDOW
    if skips_gaps and decided > 0 and highest[decided - 1] < RESTART_JUMP:
        lowest_later = np.minimum.accumulate(offsets[::-1])[::-1]
        is_end[:decided] |= highest[:decided] < lowest_later[1 : decided + 1]
    return len(offsets) - leading(~is_end[::-1])
