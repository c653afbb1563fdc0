"""The headers that number UDP packets, each read one packet at a time or a batch at once."""

import struct
from abc import ABC, abstractmethod

import numpy as np

from qmon.model.samples import Bytes
from qmon.model.stamps import LARGEST, UNKNOWN
from qmon.sources.interface.byte_order import swap
from qmon.sources.network.batch import Batch, Integers, leading
from qmon.sources.network.packet_stream import PacketStream
from qmon.sources.network.sequence import Packet, Sequence

SEQUENCE_FORMATS = {"seq": struct.Struct("<Q"), "seq-size": struct.Struct("<QH6x"), "seq-be": struct.Struct(">Q")}


class Header(ABC):
    nbytes = 0  # before the samples of an ordinary packet

    def __init__(self, stream: PacketStream, sequence: Sequence, big_endian: bool) -> None:
        self._stream, self._sequence, self._name = stream, sequence, stream.info.name
        form = stream.info.format
        self._swapped_bytes = form.component.itemsize if big_endian and not form.packing else 1

    def swap(self, samples: Bytes) -> None:
        """Convert between the sender's byte order and qmon's, in place."""
        swap(samples, self._swapped_bytes)

    def _samples(self, data: bytes) -> bytes:
        if self._swapped_bytes == 1:
            return data
        self.swap(samples := np.frombuffer(data, np.uint8).copy())
        return samples.tobytes()

    def stated_bytes(self, size: int) -> int | None:
        """What the header of an ordinary packet says of its size."""
        return size

    @abstractmethod
    def parse(self, packet: bytes, sender: bytes, time_s: float) -> Packet | None:
        """None if the packet has been discarded."""

    @abstractmethod
    def offsets(self, batch: Batch, start: int) -> Integers:
        """Sequence numbers, relative to the next expected, from packet `start` to the first that needs `parse`."""

    @abstractmethod
    def stamps(self, batch: Batch, start: int, count: int) -> Integers:
        """The sender's own number and time for each of these packets that `offsets` has numbered, as rows."""

    def accept(self, batch: Batch, index: int, number: int) -> None:  # noqa: B027
        """Record that the packets numbered by `offsets` were stored, up to and including this one."""


class SequenceHeader(Header):
    """A 64-bit number, and perhaps the packet's length."""

    def __init__(self, stream: PacketStream, sequence: Sequence, big_endian: bool, name: str) -> None:
        super().__init__(stream, sequence, big_endian)
        self._format, self._states_size = SEQUENCE_FORMATS[name], name == "seq-size"
        self._number = np.dtype(f"{self._format.format[0]}u8")
        self.nbytes = self._format.size

    def stated_bytes(self, size: int) -> int | None:
        return size if self._states_size else None

    def parse(self, packet: bytes, sender: bytes, time_s: float) -> Packet | None:
        if len(packet) <= self.nbytes:
            self._stream.discard(
                f"Packets with no samples after a header of {self.nbytes} B reach {self._name}, and are discarded."
            )
            return None
        if not self._sequence.senders.admits(sender, time_s):
            return None
        number, *length = self._format.unpack_from(packet)
        stated_bytes = length[0] - self.nbytes if length else None
        samples = self._samples(packet[self.nbytes :])
        return Packet(number, samples, time_s, stated_bytes, stamp=(number & LARGEST, UNKNOWN))

    def offsets(self, batch: Batch, start: int) -> Integers:
        count = leading(batch.lengths[start : batch.count] == self.nbytes + self._sequence.size)
        numbers = batch.heads.view(self._number)[start : start + count, 0]
        offsets: Integers = (numbers - np.uint64(self._sequence.due % (1 << 64))).view(np.int64)
        return offsets

    def stamps(self, batch: Batch, start: int, count: int) -> Integers:
        stamps = np.full((count, 2), UNKNOWN)
        stamps[:, 0] = batch.heads.view(self._number)[start : start + count, 0] & np.uint64(LARGEST)
        return stamps
