"""Receiving a batch of UDP packets with one call of Linux's `recvmmsg`, during which other threads run."""

import contextlib
import ctypes
import errno
import os
import socket
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.sources.network.batch import ADDRESS_BYTES, BATCH, IN_ORDER, TAIL_BYTES, Batch, Integers, leading

_SO_RXQ_OVFL = 40
_UDP_GRO = 104

# Linux's struct iovec, struct mmsghdr, and a struct cmsghdr with the number that either of those options adds.
_VECTOR = np.dtype([("base", np.intp), ("length", np.intp)])
_MESSAGE_HEADER = np.dtype(
    [
        ("name", np.intp),
        ("name_bytes", np.uint32),
        ("vectors", np.intp),
        ("vector_count", np.intp),
        ("control", np.intp),
        ("control_bytes", np.intp),
        ("flags", np.int32),
    ],
    align=True,
)
_MESSAGE = np.dtype([("header", _MESSAGE_HEADER), ("length", np.uint32)], align=True)
_CONTROL = np.dtype([("length", np.intp), ("level", np.int32), ("type", np.int32), ("value", np.uint32)], align=True)


class LinuxBatch(Batch):
    """Each packet has three vectors: its head, its row and its tail. A message has the vectors of `_joined` packets.

    With UDP_GRO, one message may hold many packets of one size. The layout expects as many as recent messages held,
    so that they too land in their rows. A message that does not fit the layout is cut up by hand.
    """

    def __init__(self, udp: socket.socket) -> None:
        super().__init__(udp)
        self._recvmmsg: Any = ctypes.CDLL(None, use_errno=True).recvmmsg
        self._recvmmsg.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int, ctypes.c_void_p)
        self._vectors = np.zeros((BATCH, 3), _VECTOR)
        self._vectors["base"][:, 0] = _addresses(self.heads)
        self._vectors["base"][:, 2] = _addresses(self.tails)
        self._row_addresses = self._vectors["base"][:, 1]
        self._messages = np.zeros(BATCH, _MESSAGE)
        self._controls = np.zeros(BATCH, _CONTROL)
        self._names = np.zeros_like(self.senders)
        self._headers = self._messages["header"]
        self._headers["name"] = _addresses(self._names)
        self._headers["control"] = _addresses(self._controls)
        self._may_join = False
        self._has_peeked = False
        self._joined = 1
        self._packet_bytes = 0  # of the packets that were last joined
        self._layout = (0, 0, 0, 0)
        self._left_over: deque[tuple[memoryview, bytes]] = deque()  # from messages that were cut up

    def note_drops(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RXQ_OVFL, 1)
            self.drops = self._controls["value"]

    def allow_joining(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.IPPROTO_UDP, _UDP_GRO, 1)
            self._may_join = True

    def _fill(self) -> None:
        self._messages_taken = 0
        self.has_emptied = False
        if not self._left_over:
            self._receive_messages()
        if self._left_over:
            self._put(self._take_left_over())
            self.has_emptied = self.has_emptied and not self._left_over

    def _take_left_over(self) -> Iterator[tuple[memoryview, bytes]]:
        while self._left_over:
            yield self._left_over.popleft()

    def _peek(self) -> None:
        """Learns the layout from the first message, since cutting up a whole batch could overflow the socket."""
        data, controls, _, _ = self._socket.recvmsg(TAIL_BYTES, _CONTROL.itemsize, socket.MSG_PEEK)
        self._has_peeked = True
        if controls:
            self._packet_bytes = int.from_bytes(controls[0][2], sys.byteorder)
            self._joined = -(-len(data) // self._packet_bytes)

    def _receive_messages(self) -> None:
        if self._may_join and not self._has_peeked:
            try:
                self._peek()
            except BlockingIOError:
                self.has_emptied = True
                return
        size = self.rows.shape[1]
        trailer_bytes = self._packet_bytes - self.head_bytes - size
        joined = min(self._joined, len(self.slots)) if trailer_bytes >= 0 else 1
        self._lay_out(size, trailer_bytes * (joined > 1), joined)
        np.add(self.slots * size, self.rows.ctypes.data, out=self._row_addresses[: len(self.slots)])
        wanted = len(self.slots) // joined
        self._headers["name_bytes"][:wanted] = ADDRESS_BYTES  # the system overwrites these two
        self._headers["control_bytes"][:wanted] = _CONTROL.itemsize
        taken = self._recvmmsg(self._socket.fileno(), self._messages.ctypes.data, wanted, 0, None)
        if taken < 0 and (code := ctypes.get_errno()) not in (errno.EAGAIN, errno.EINTR):
            raise OSError(code, os.strerror(code))
        self._messages_taken = taken = max(0, taken)
        self.has_emptied = taken < wanted
        if joined > 1 and self._are_all_full(taken, joined):
            self.count = taken * joined
            self.lengths[: self.count] = self._packet_bytes
            self.senders[: self.count] = np.repeat(self._names[:taken], joined)
        elif joined > 1 or (self._may_join and self._headers["control_bytes"][:taken].any()):
            self._split(taken, joined)
        else:
            self.count = taken
            self.lengths[:taken] = self._messages["length"][:taken]
            self.senders[:taken] = self._names[:taken]

    def _are_all_full(self, taken: int, joined: int) -> bool:
        is_full = self._messages["length"][:taken] == joined * self._packet_bytes
        is_full &= self._controls["value"][:taken] == self._packet_bytes
        return bool(is_full.all() and self._headers["control_bytes"][:taken].all())

    def _lay_out(self, size: int, trailer_bytes: int, joined: int) -> None:
        layout = (self.head_bytes, size, trailer_bytes, joined)
        if layout != self._layout:
            self._layout = layout
            self._vectors["length"] = layout[:3]
            self._vectors["length"][joined - 1 :: joined, 2] = TAIL_BYTES
            firsts = _addresses(self._vectors)[::joined]
            self._headers["vectors"][: len(firsts)] = firsts
            self._headers["vector_count"] = 3 * joined

    def _split(self, taken: int, joined: int) -> None:
        """Turns the messages into packets, and adapts the layout to them."""
        lengths = self._messages["length"][:taken].astype(np.int64)
        sizes = np.where(self._headers["control_bytes"][:taken] > 0, self._controls["value"][:taken], lengths)
        counts = np.maximum(1, -(-lengths // np.maximum(sizes, 1)))
        fits = counts == 1
        if joined > 1:
            fits = np.where(fits, lengths <= self._packet_bytes, (sizes == self._packet_bytes) & (counts <= joined))
        fitting = leading(fits)
        for message in range(fitting, taken):
            self._cut_up(message, joined, int(lengths[message]), int(sizes[message]))
        if fitting:
            self._close_ranks(counts[:fitting], joined)
            ends = np.cumsum(counts[:fitting])
            self.lengths[: self.count] = self._packet_bytes
            self.lengths[ends - 1] = lengths[:fitting] - (counts[:fitting] - 1) * self._packet_bytes
            self.senders[: self.count] = np.repeat(self._names[:fitting], counts[:fitting])
        longest = int(counts.argmax())
        self._joined = max(int(counts[longest]), self._joined - 1)
        self.most_joined = max(self.most_joined, self._joined)
        if counts[longest] > 1:
            self._packet_bytes = int(sizes[longest])

    def _close_ranks(self, counts: Integers, joined: int) -> None:
        """Moves the packets that follow a message with fewer than expected."""
        self.count = int(counts.sum())
        full = leading(counts[:-1] == joined)
        if full == len(counts) - 1:
            return
        places = np.flatnonzero(IN_ORDER[:joined] < counts[:, None])[full * joined :]
        moved = slice(full * joined, self.count)
        trailer_bytes = self._layout[2]
        self.heads[moved] = self.heads[places]
        self.copy_rows(self.rows, self.slots[moved], self.slots[places])
        self.tails[moved, :trailer_bytes] = self.tails[places, :trailer_bytes]

    def _cut_up(self, message: int, joined: int, length: int, size: int) -> None:
        indices = slice(message * joined, (message + 1) * joined)
        parts = (self.heads[indices, : self.head_bytes], self.rows[self.slots[indices]])
        trailer_bytes = self._layout[2]
        laid_out = np.hstack([*parts, self.tails[indices, :trailer_bytes]]).reshape(-1)
        rest = self.tails[indices.stop - 1, trailer_bytes:][: max(0, length - len(laid_out))]
        data = np.concatenate([laid_out[:length], rest]).data
        sender = self._names[message]
        self._left_over.extend((data[at : at + size], sender) for at in range(0, max(1, length), max(1, size)))


def _addresses(array: NDArray[Any]) -> Integers:
    addresses: Integers = array.ctypes.data + IN_ORDER * array.strides[0]
    return addresses


def open_batch(udp: socket.socket) -> Batch:
    return LinuxBatch(udp) if sys.platform == "linux" else Batch(udp)
