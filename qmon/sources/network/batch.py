"""Receiving many UDP packets at once, with the samples stored at their destination and the headers apart."""

import contextlib
import ctypes
import errno
import ipaddress
import mmap
import os
import socket
import sys
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.samples import Bytes

Integers = NDArray[np.int64]

BATCH = 2000  # each batch evicts the interpreter from the CPU caches, which costs as much time as 100 packets
IN_ORDER: Integers = np.arange(BATCH, dtype=np.int64)
_HEAD_BYTES = 32  # more than any header
_TAIL_BYTES = (1 << 16) + 64  # more than any packet; not a power of two, or all tails would share a line of the cache
_JUMBO_BYTES = 9000
_ADDRESS_BYTES = 24  # of a struct sockaddr_in6, up to the end of its address
_SO_RXQ_OVFL = 40

# Linux's struct iovec, struct mmsghdr, and the struct cmsghdr of SO_RXQ_OVFL.
_VECTOR = np.dtype([("base", np.intp), ("length", np.intp)])
_MESSAGE_HEADER = np.dtype(
    [
        ("name", np.intp), ("name_bytes", np.uint32), ("vectors", np.intp), ("vector_count", np.intp),
        ("control", np.intp), ("control_bytes", np.intp), ("flags", np.int32),
    ],
    align=True,
)  # fmt: skip
_MESSAGE = np.dtype([("header", _MESSAGE_HEADER), ("length", np.uint32)], align=True)
_CONTROL = np.dtype([("length", np.intp), ("level", np.int32), ("type", np.int32), ("drops", np.uint32)], align=True)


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
    sender = sender.ljust(_ADDRESS_BYTES, b"\0")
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
        self.count = self.head_bytes = 0
        self.heads: Bytes = np.zeros((BATCH, _HEAD_BYTES), np.uint8)
        self.rows: Bytes = np.empty((BATCH, 0), np.uint8)
        self.slots = IN_ORDER
        # Mapped, so that only the pages that packets reach take memory.
        self.tails: Bytes = np.frombuffer(mmap.mmap(-1, BATCH * _TAIL_BYTES), np.uint8).reshape(BATCH, -1)
        self.tails[:, :_JUMBO_BYTES] = 0  # touch the pages now, so that the first packets cause no page faults
        self.lengths: NDArray[np.uint32] = np.zeros(BATCH, np.uint32)
        self.senders: NDArray[np.bytes_] = np.zeros(BATCH, f"S{_ADDRESS_BYTES}")
        self.drops: NDArray[np.uint32] | None = None  # the socket's count of drops when each packet came
        self._scratch = memoryview(bytearray(_TAIL_BYTES))

    @property
    def has_emptied(self) -> bool:
        """Whether the latest `receive` left the socket empty."""
        return self.count < len(self.slots)

    def note_drops(self) -> None:
        """Fill `drops` from now on, if the system can."""

    def receive(self, head_bytes: int, rows: Bytes, slots: Integers) -> int:
        """At most one packet for each of the slots. Never waits."""
        self.count, self.head_bytes, self.rows, self.slots = 0, head_bytes, rows, slots
        self.count = self._fill()
        return self.count

    def _fill(self) -> int:
        packet, head, size = self._scratch, self.head_bytes, self.rows.shape[1]
        heads, rows, tails = (array.reshape(-1).data for array in (self.heads, self.rows, self.tails))
        end = head + size
        for index, slot in enumerate(self.slots.tolist()):
            try:
                length, address = self._socket.recvfrom_into(packet)
            except BlockingIOError:
                return index
            self.lengths[index] = length
            self.senders[index] = _socket_address(*address[:2])
            heads[index * _HEAD_BYTES : index * _HEAD_BYTES + head] = packet[:head]
            rows[slot * size : (slot + 1) * size] = packet[head:end]
            if length > end:
                tails[index * _TAIL_BYTES : index * _TAIL_BYTES + length - end] = packet[end:length]
        return len(self.slots)

    def packet(self, index: int) -> bytes:
        length, head, row = int(self.lengths[index]), self.heads[index, : self.head_bytes], self.rows[self.slots[index]]
        tail = self.tails[index, : max(0, length - len(head) - len(row))]
        return b"".join((head.data, row.data, tail.data))[:length]

    def move(self, start: int, rows: Bytes, slots: Integers) -> None:
        """Copy the packets from `start` on, which lie in order, to the same positions among these slots."""
        rows[slots[start : self.count]] = self.rows[start : self.count]
        self.rows, self.slots = rows, slots


class LinuxBatch(Batch):
    """One `recvmmsg` call for the whole batch, during which other threads run."""

    def __init__(self, udp: socket.socket) -> None:
        super().__init__(udp)
        self._recvmmsg: Any = ctypes.CDLL(None, use_errno=True).recvmmsg
        self._recvmmsg.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int, ctypes.c_void_p)
        self._vectors, self._messages = np.zeros((BATCH, 3), _VECTOR), np.zeros(BATCH, _MESSAGE)
        self._controls = np.zeros(BATCH, _CONTROL)
        self._vectors["base"][:, 0] = _addresses(self.heads)
        self._vectors["base"][:, 2] = _addresses(self.tails)
        self._vectors["length"][:, 2] = _TAIL_BYTES
        self._messages["header"]["vectors"] = _addresses(self._vectors)
        self._messages["header"]["vector_count"] = 3
        self._messages["header"]["name"] = _addresses(self.senders)
        self._name_bytes = self._messages["header"]["name_bytes"]
        self.lengths = self._messages["length"]
        self._row_addresses, self._messages_address = self._vectors["base"][:, 1], self._messages.ctypes.data
        self._control_bytes = self._messages["header"]["control_bytes"]
        self._layout = (0, 0)

    def note_drops(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RXQ_OVFL, 1)
            self._messages["header"]["control"] = _addresses(self._controls)
            self.drops = self._controls["drops"]

    def _fill(self) -> int:
        count, size = len(self.slots), self.rows.shape[1]
        if (layout := (self.head_bytes, size)) != self._layout:
            self._vectors["length"][:, :2] = self._layout = layout
        np.add(self.slots * size, self.rows.ctypes.data, out=self._row_addresses[:count])
        self._name_bytes[:count] = _ADDRESS_BYTES
        if self.drops is not None:
            self._control_bytes[:count] = _CONTROL.itemsize  # the system overwrites it
        if (received := self._recvmmsg(self._socket.fileno(), self._messages_address, count, 0, None)) >= 0:
            return int(received)
        if (code := ctypes.get_errno()) in (errno.EAGAIN, errno.EINTR):
            return 0
        raise OSError(code, os.strerror(code))


def _addresses(array: NDArray[Any]) -> Integers:
    addresses: Integers = array.ctypes.data + IN_ORDER * array.strides[0]
    return addresses


def open_batch(udp: socket.socket) -> Batch:
    return LinuxBatch(udp) if sys.platform == "linux" else Batch(udp)
