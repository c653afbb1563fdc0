"""Receiving many UDP packets at once, with the samples stored at their destination and the headers apart."""

import contextlib
import ipaddress
import mmap
import socket
import sys
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from qmon.model.samples import Bytes

Integers = NDArray[np.int64]

BATCH = 4096  # each batch evicts the interpreter from the CPU caches, which costs as much time as 100 packets
IN_ORDER: Integers = np.arange(BATCH, dtype=np.int64)
_HEAD_BYTES = 32  # more than any header
TAIL_BYTES = (1 << 16) + 64  # more than any packet; not a power of two, or all tails would share a line of the cache
_JUMBO_BYTES = 9000
_FIRST_PACKETS = 256
_OVERHEAD_BYTES = 768  # about what the system charges to the socket's buffer beside the payload
ADDRESS_BYTES = 24  # of a struct sockaddr_in6, up to the end of its address


def leading(mask: NDArray[np.bool_]) -> int:
    """How many elements are true before the first that is not."""
    first = int(mask.argmin()) if len(mask) else 0
    return len(mask) if not len(mask) or mask[first] else first


@lru_cache(maxsize=16)
def _socket_address(host: str, port: int) -> bytes:
    """Laid out as Linux does it."""
    address = ipaddress.ip_address(host)
    family, flow = (socket.AF_INET, b"") if address.version == 4 else (socket.AF_INET6, bytes(4))
    return family.to_bytes(2, sys.byteorder) + port.to_bytes(2) + flow + address.packed


def sender_name(sender: bytes) -> str:
    """The host and port of one of `Batch.senders`."""
    sender = sender.ljust(ADDRESS_BYTES, b"\0")
    port = int.from_bytes(sender[2:4])
    if int.from_bytes(sender[:2], sys.byteorder) == socket.AF_INET:
        return f"{ipaddress.IPv4Address(sender[4:8])}:{port}"
    return f"[{ipaddress.IPv6Address(sender[8:24])}]:{port}"


class Batch:
    """The packets of the latest `receive`. This portable class makes one system call per packet.

    Packet i is split in three: `head_bytes` in `heads[i]`, then as much as fits in `rows[slots[i]]`, then `tails[i]`.
    """

    def __init__(self, udp: socket.socket) -> None:
        self._socket = udp
        self.count = 0
        self.head_bytes = 0
        self.has_emptied = True  # whether no packet was left waiting
        self.most_joined = 1  # the most packets that the system has handed over as one
        self._messages_taken = 0
        self.heads: Bytes = np.zeros((BATCH, _HEAD_BYTES), np.uint8)
        self.rows: Bytes = np.empty((BATCH, 0), np.uint8)
        self.slots = IN_ORDER
        # Mapped, so that only the pages that packets reach take memory.
        self.tails: Bytes = np.frombuffer(mmap.mmap(-1, BATCH * TAIL_BYTES), np.uint8).reshape(BATCH, -1)
        self.tails[:_FIRST_PACKETS, :_JUMBO_BYTES] = 0  # so that the first packets cause no page faults
        self.lengths: NDArray[np.uint32] = np.zeros(BATCH, np.uint32)
        self.senders: NDArray[np.bytes_] = np.zeros(BATCH, f"S{ADDRESS_BYTES}")
        self.drops: NDArray[np.uint32] | None = None  # the socket's count of drops when each packet came
        self._spare: Bytes = np.empty(0, np.uint8)
        self._scratch = memoryview(bytearray(TAIL_BYTES))

    @property
    def charged_bytes(self) -> int:
        """How much of the socket's buffer the packets took."""
        return int(self.lengths[: self.count].sum()) + self._messages_taken * _OVERHEAD_BYTES

    def allow_joining(self) -> None:
        """Let the system hand over several packets as one, if it can. It then counts its drops in the same way."""

    def note_drops(self) -> None:
        """Fill `drops` from now on, if the system can."""

    def receive(self, head_bytes: int, rows: Bytes, slots: Integers) -> int:
        """At most one packet for each of the slots. Never waits."""
        self.count, self.head_bytes, self.rows, self.slots = 0, head_bytes, rows, slots
        self._fill()
        return self.count

    def _fill(self) -> None:
        self._put(self._arrivals())
        self._messages_taken = self.count
        self.has_emptied = self.count < len(self.slots)

    def _arrivals(self) -> Iterator[tuple[memoryview, bytes]]:
        with contextlib.suppress(BlockingIOError):
            while True:
                length, address = self._socket.recvfrom_into(self._scratch)
                yield self._scratch[:length], _socket_address(*address[:2])

    def _put(self, arrivals: Iterator[tuple[memoryview, bytes]]) -> None:
        """Adds packets with their senders until the slots are full."""
        head, size = self.head_bytes, self.rows.shape[1]
        heads, rows, tails = (array.reshape(-1).data for array in (self.heads, self.rows, self.tails))
        end = head + size
        for slot, (packet, sender) in zip(self.slots[self.count :].tolist(), arrivals, strict=False):
            index, length = self.count, len(packet)
            heads[index * _HEAD_BYTES : index * _HEAD_BYTES + min(head, length)] = packet[:head]
            if length > head:
                rows[slot * size : slot * size + min(size, length - head)] = packet[head:end]
            if length > end:
                tails[index * TAIL_BYTES : index * TAIL_BYTES + length - end] = packet[end:]
            self.lengths[index] = length
            self.senders[index] = sender
            self.count += 1

    def packet(self, index: int) -> bytes:
        length, head, row = int(self.lengths[index]), self.heads[index, : self.head_bytes], self.rows[self.slots[index]]
        tail = self.tails[index, : max(0, length - len(head) - len(row))]
        return b"".join((head.data, row.data, tail.data))[:length]

    def copy_rows(self, rows: Bytes, targets: Integers, sources: Integers) -> None:
        """As `rows[targets] = rows[sources]`, whose temporary array would cost a page fault for every few packets."""
        nbytes = len(sources) * rows.shape[1]
        if len(self._spare) < nbytes:
            self._spare = np.empty(2 * nbytes, np.uint8)
        spare = self._spare[:nbytes].reshape(len(sources), rows.shape[1])
        rows[targets] = rows.take(sources, axis=0, out=spare, mode="clip")  # any other mode copies twice

    def move(self, start: int, rows: Bytes, slots: Integers) -> None:
        """Copy the packets from `start` on, which lie in consecutive rows, to the same positions among these slots."""
        first = self.slots[0]
        rows[slots[start : self.count]] = self.rows[first + start : first + self.count]
        self.rows = rows
        self.slots = slots
