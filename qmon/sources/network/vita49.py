"""VITA 49 (VRT) packets: the samples of one stream's data packets, numbered by their counter and timestamps."""

import struct
from typing import Any

import numpy as np

from qmon.model.errors import BadInput
from qmon.model.samples import DTYPES
from qmon.model.stamps import LARGEST, UNKNOWN
from qmon.model.units import exact_number
from qmon.sources.network.batch import Batch, Integers, leading
from qmon.sources.network.headers import Header
from qmon.sources.network.packet_stream import PacketStream
from qmon.sources.network.senders import PAUSE_S
from qmon.sources.network.sequence import WINDOW, Packet, Sequence
from qmon.sources.network.vita49_clock import PacketClock
from qmon.sources.network.vita49_packet import (
    COUNTER,
    FREE_RUNNING,
    PAYLOAD_FORMAT,
    PICOSECONDS,
    RF_FREQUENCY,
    SAMPLE_COUNT,
    SAMPLE_RATE,
    STATE,
    Prologue,
    context_fields,
    faults,
    read_prologue,
)

_COUNTER_MASK = 0xF << 16
_LAYOUT_MASK = 0xFFF << 20
_OVERTAKEN = 3  # without timestamps, a step back by up to this many packets is taken as reordering
_ITEM_KINDS = {0x00: "i", 0x07: "i", 0x10: "u", 0x17: "u", 0x0E: "f", 0x0F: "f"}


class Vita49Header(Header):
    """Gives each data packet a number that does not wrap, by its distance from the packet before."""

    def __init__(self, stream: PacketStream, sequence: Sequence, big_endian: bool, stream_id: int | None) -> None:
        super().__init__(stream, sequence, big_endian)
        if stream.info.format.packing:
            raise BadInput("VITA 49 packets hold samples, not packed pixels. Check dtype and header.")
        self._stream_id = stream_id
        self._is_chosen = stream_id is not None
        self._last: Prologue | None = None
        self._identity = np.empty(0, ">u4")  # of the last packet
        self._number = 1 + (stream.frame_bytes << 32)  # leaves room to go back; in a Sequence, number 1 starts a frame
        self._flags_next = False  # the sender has reported a fault, or the timestamps have jumped
        self._duplicates = 0  # in a row, which only their samples gave away
        self._forget_timing()

    def _forget_timing(self) -> None:
        self._clock = PacketClock(self._stream.info.sample_rate, self._stream.frame_bytes)

    def parse(self, packet: bytes, sender: bytes, time_s: float) -> Packet | None:
        prologue = self._own_data(packet)
        if prologue is None or not self._sequence.senders.admits(sender, time_s):
            return None
        samples = self._samples(packet[prologue.nbytes : len(packet) - prologue.after_bytes])
        if self._last is None:
            if not prologue.fraction_kind:
                self._tell_counter_only()
        elif (repeated := self._repeated_number(self._last, prologue, samples)) is None:
            self._duplicates = 0
            self._number += self._distance(self._last, prologue)
        elif self._is_replay(repeated, time_s):
            self._duplicates = 0
            self._sequence.restart()
        else:
            self._duplicates += 1
            self._sequence.discard_duplicate()
            return None
        if prologue.has_trailer and faults(int.from_bytes(packet[-4:])):
            self._note_reported_fault()
        flagged = self._flags_next
        self._flags_next = False
        self._last = prologue
        self.nbytes = prologue.nbytes
        self._identity = np.frombuffer(packet[: prologue.identity_bytes], ">u4")
        number, time_ns = self._stamp(prologue, prologue.counter, prologue.seconds, prologue.fraction & LARGEST)
        return Packet(self._number, samples, time_s, len(samples), flagged, (number, int(time_ns)))

    def _note_reported_fault(self) -> None:
        self._flags_next = True
        self._stream.tell(f"The sender to {self._name} reports lost or invalid samples. Any record there is flagged.")

    def _own_data(self, packet: bytes) -> Prologue | None:
        """None, and the packet is discarded, unless it holds samples of the stream that is received."""
        stream, name = self._stream, self._name
        prologue = read_prologue(packet)
        if prologue is None:
            stream.discard(f"Packets that are not one whole VITA 49 packet reach {name}, and are discarded.", 1, True)
            return None
        if not prologue.is_data or prologue.payload_bytes <= 0:
            if prologue.is_context and self._stream_id in (None, prologue.stream_id):
                stream.discard(f"Context packets reach {name}. They are read, and count as discarded but not as lost.")
                self._read_context(context_fields(packet[prologue.nbytes :]))
            else:
                stream.discard(f"VITA 49 packets with no samples reach {name}, and are discarded.")
            return None
        if self._last is None and not self._is_chosen:
            self._stream_id = prologue.stream_id
        if prologue.stream_id != self._stream_id:
            kept = "the one with no id" if self._stream_id is None else f"stream {self._stream_id:#x}"
            remedy = "" if self._is_chosen else " Choose one with: --source-options stream-id=NUMBER"
            text = f"VITA 49 streams other than {kept} reach {name}, and are discarded.{remedy}"
            stream.discard(text, unplaced=bool(remedy))
            return None
        return prologue

    def _tell_counter_only(self) -> None:
        self._stream.tell(
            f"The VITA 49 packets to {self._name} have no steady fractional timestamps. Their counter has 4 bits, so "
            "a gap of 16 packets or more is counted short by a multiple of 16."
        )

    def _repeated_number(self, last: Prologue, this: Prologue, samples: bytes) -> int | None:
        """The recent packet that this one repeats. To the counter alone, a late duplicate looks like a gap."""
        sequence = self._sequence
        counted = (this.counter - last.counter) % COUNTER
        if self._clock.is_steady or (counted == 1 and not self._duplicates):
            return None
        numbers = range(self._number + counted, self._number - 2 * WINDOW, -COUNTER)
        matches = [number for number in numbers if sequence.samples(number) == samples]
        if len(matches) != 1 or matches[0] < self._number - WINDOW:  # several match where the signal repeats itself
            return None
        is_constant = samples in (sequence.samples(matches[0] - 1), sequence.samples(matches[0] + 1))
        return None if is_constant else matches[0]

    def _is_replay(self, repeated: int, time_s: float) -> bool:
        if self._duplicates:
            return self._duplicates >= WINDOW
        return time_s - self._sequence.heard_s > PAUSE_S and repeated == self._sequence.beginning

    def _distance(self, last: Prologue, this: Prologue) -> int:
        clock = self._clock
        by_counter = self._distance_by_counter(last, this)
        if (this.word ^ last.word) & _LAYOUT_MASK:
            self._forget_timing()
        elif clock.is_steady:
            distance = clock.distance(last, this, by_counter)
            if distance is not None:
                return distance
            self._stream.tell(f"The timestamps at {self._name} jumped back, or by a fractional number of packets.")
            self._sequence.restart()
            self._forget_timing()
            return 1
        elif this.fraction_kind and clock.is_learning:
            if clock.learn(last, this, by_counter):
                self._stream.tell(
                    f"The timestamps at {self._name} jumped before their rate was known. The record is flagged."
                )
                self._flags_next = True
            if not (clock.is_steady or clock.is_learning):
                self._tell_counter_only()
        if by_counter != 1 and self._sequence.senders.has_changed:
            self._sequence.senders.note_contradiction()
        return by_counter

    def _distance_by_counter(self, last: Prologue, this: Prologue) -> int:
        counted = (this.counter - last.counter) % COUNTER
        is_earlier = (this.seconds, this.fraction) < (last.seconds, last.fraction)
        if counted > COUNTER // 2 and this.fraction_kind and is_earlier:
            return counted - COUNTER
        if counted >= COUNTER - _OVERTAKEN and self._sequence.awaits(self._number + counted - COUNTER):
            return counted - COUNTER
        return counted

    def offsets(self, batch: Batch, start: int) -> Integers:
        last = self._last
        assert last is not None
        is_learning = last.fraction_kind and self._clock.is_learning
        if is_learning or self._flags_next or self._duplicates or last.payload_bytes != self._sequence.size:
            return np.empty(0, np.int64)
        part = slice(start, batch.count)
        words = batch.heads.view(">u4")[part]
        first = words[:, 0].astype(np.int64)
        is_ordinary = (batch.lengths[part] == 4 * (last.word & 0xFFFF)) & ((first ^ last.word) & ~_COUNTER_MASK == 0)
        for column in range(1, len(self._identity)):
            is_ordinary &= words[:, column] == self._identity[column]
        if last.has_trailer:
            trailers = batch.tails[part, last.after_bytes - 4 : last.after_bytes].view(">u4")[:, 0]
            is_ordinary &= faults(trailers.astype(np.int64)) == 0
        count = leading(is_ordinary)
        counters, seconds, fractions = self._fields(last, batch, start, count)
        distances = _differences(counters, last.counter) % COUNTER
        if self._clock.is_steady:
            ticks = _differences(fractions, last.fraction & LARGEST)
            distances = self._clock.distances(last, ticks, _differences(seconds, last.seconds), distances)
        else:
            is_same_sender = batch.senders[start : start + count] == self._sequence.senders.latest
            distances = distances[: leading((distances == 1) & is_same_sender)]
        return np.cumsum(distances) + (self._number - self._sequence.due)

    def _fields(self, last: Prologue, batch: Batch, start: int, count: int) -> tuple[Integers, Integers, Integers]:
        """The counters, seconds and fractions of packets that are laid out like the last."""
        heads = batch.heads[start : start + count]
        counters = (heads[:, 1] & 15).astype(np.int64)
        seconds = fractions = np.zeros(count, np.int64)
        if last.has_seconds:
            seconds = heads.view(">u4")[:, len(self._identity)].astype(np.int64)
        if last.fraction_kind:
            fractions = heads[:, last.nbytes - 8 : last.nbytes].view(">i8")[:, 0] & LARGEST
        return counters, seconds, fractions

    def _stamp(self, layout: Prologue, counter: Any, seconds: Any, fraction: Any) -> tuple[Any, Any]:
        """The number and the time in nanoseconds, of one packet or of arrays of them."""
        kind = layout.fraction_kind
        rate = self._stream.info.sample_rate
        number = fraction if kind in (SAMPLE_COUNT, FREE_RUNNING) else counter
        if kind == PICOSECONDS:
            return number, seconds * 10**9 + fraction // 1000
        if kind == SAMPLE_COUNT and layout.has_seconds and rate:
            return number, seconds * 10**9 + np.int64(fraction % (1 << 32) * (1e9 / rate) % 2**62)
        return number, seconds * 10**9 if layout.has_seconds else UNKNOWN

    def stamps(self, batch: Batch, start: int, count: int) -> Integers:
        assert self._last is not None
        stamps = np.empty((count, 2), np.int64)
        stamps[:, 0], stamps[:, 1] = self._stamp(self._last, *self._fields(self._last, batch, start, count))
        return stamps

    def accept(self, batch: Batch, index: int, number: int) -> None:
        self._last = read_prologue(batch.packet(index))
        self._number = number

    def _read_context(self, fields: dict[int, bytes]) -> None:
        self._compare_context(fields)
        if faults(int.from_bytes(fields.get(STATE, b""))):
            self._note_reported_fault()
            if self._last is not None:  # there may be no later packet to flag
                self._stream.losses["sender_reported"] += 1

    def _compare_context(self, fields: dict[int, bytes]) -> None:
        """The format is settled before the first packet comes, so the operator is told what to set."""
        info, differs = self._stream.info, []
        for bit, option, given in (
            (SAMPLE_RATE, "sample-rate", info.sample_rate),
            (RF_FREQUENCY, "centre-frequency", info.centre_frequency),
        ):
            hertz = int.from_bytes(fields.get(bit, b""), signed=True) / (1 << 20)
            if hertz and abs(hertz - (given or 0)) > 1e-6 * abs(hertz):
                differs.append(f"--{option} {exact_number(hertz)}")
        if PAYLOAD_FORMAT in fields:
            (word,) = struct.unpack_from(">I", fields[PAYLOAD_FORMAT])
            kind, bits = _ITEM_KINDS.get(word >> 24 & 31, "?"), (word >> 6 & 63) + 1
            dtype = f"{'c' * (word >> 29 & 3 == 1)}{kind}{bits}"
            if dtype not in DTYPES or word >> 29 & 3 > 1:
                self._doubt_type(f"The context packets to {self._name} name a format of samples that qmon cannot read.")
            elif dtype != info.format.dtype:
                self._doubt_type(self._use([*differs, f"--dtype {dtype}"]))
                return
        if differs:
            self._stream.tell(self._use(differs), "context")

    def _use(self, options: list[str]) -> str:
        return f"The context packets to {self._name} differ from the settings. Use: {' '.join(options)}"

    def _doubt_type(self, text: str) -> None:
        """A type that the user gave stands, since some senders describe themselves wrongly."""
        if self._stream.type_is_assumed:
            raise BadInput(text)
        self._stream.tell(text, "context type")


def _differences(values: Integers, before: int) -> Integers:
    differences = values.copy()
    differences[1:] -= values[:-1]
    differences[:1] -= before
    return differences
