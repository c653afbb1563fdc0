"""Sizing a ZeroMQ subscriber's queue, and telling when the way from the publisher was full."""

from time import monotonic, process_time
from typing import Any

_QUEUE_BYTES = 256 << 20
_MOST_MESSAGES = 1 << 18
_FEWEST_MESSAGES = 1000
_PUBLISHER_MESSAGES = 500  # half of a publisher's default high-water mark: it learns only every 500 that there is room
_SOCKET_BYTES = 2 << 20  # a publisher with a lower mark starts to drop once the sockets hold about this much
_SUSPENDED_S = 0.1


class QueueWatch:
    """ZeroMQ counts no drops, and does not say how full a queue is. What comes out of it shows that it was full.

    Its own thread fills the queue while qmon's are held up. If the whole process is suspended, only the sockets and
    the publisher's queue hold the messages.
    """

    def __init__(self) -> None:
        # It only ever shrinks: ZeroMQ never refills a queue whose limit was raised while it was full.
        self.capacity = _MOST_MESSAGES
        self.overflows = 0
        self._largest_bytes = 0
        self._in_a_row = 0  # messages since the queue was last empty
        self._looked_s: float | None = None
        self._cpu_s = 0.0
        self._backlog_until_s: float | None = None  # after a suspension, while its backlog comes in
        self._backlog_messages = 0
        self._backlog_bytes = 0
        self._is_overflowing = False

    def watch(self, socket: Any) -> None:
        """Call this with each new socket, before it connects."""
        self._socket = socket
        socket.rcvhwm = self.capacity

    def look(self) -> None:
        """Call this every few milliseconds."""
        now_s = monotonic()
        cpu_s = process_time()
        away_s = 0.0 if self._looked_s is None else now_s - self._looked_s
        if away_s > _SUSPENDED_S and cpu_s - self._cpu_s < away_s / 2:
            self._backlog_until_s = now_s + min(1.0, away_s / 4)
        self._looked_s = now_s
        self._cpu_s = cpu_s

    def note_empty(self) -> None:
        self._in_a_row = 0
        if self._backlog_until_s is None or monotonic() > self._backlog_until_s:
            self._backlog_until_s = None
            self._backlog_messages = 0
            self._backlog_bytes = 0
            self._is_overflowing = False

    def may_have_overflowed(self, nbytes: int) -> bool:
        """Call this for each message. Returns whether messages may be missing just before or after it."""
        self._in_a_row += 1
        is_full = self._in_a_row >= self.capacity
        if nbytes > self._largest_bytes:
            self._resize(nbytes)
        if self._backlog_until_s is not None:
            self._backlog_messages += 1
            self._backlog_bytes += nbytes
            holds_a_socketful = self._backlog_bytes - nbytes >= _SOCKET_BYTES
            is_full = is_full or holds_a_socketful or self._backlog_messages >= _PUBLISHER_MESSAGES
        if is_full and not self._is_overflowing:
            self._is_overflowing = True
            self.overflows += 1
        return is_full

    def _resize(self, nbytes: int) -> None:
        self._largest_bytes = nbytes
        self.capacity = max(_FEWEST_MESSAGES, min(_MOST_MESSAGES, _QUEUE_BYTES // nbytes))
        self._socket.rcvhwm = self.capacity
