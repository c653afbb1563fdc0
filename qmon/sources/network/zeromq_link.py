"""The connection to a ZeroMQ sender: finding out whether it is a PUB or a PUSH socket, and connecting again."""

import math
from collections.abc import Callable
from itertools import count
from time import monotonic

import zmq
from zmq.utils.monitor import parse_monitor_message

_REDIAL_S = 0.1
_CONNECT_MS = 5000
_NEVER_MS = 1 << 29  # if ZeroMQ is told outright not to reconnect, it discards what is unread when a connection ends
_REFUSALS = 6  # in a row, before the operator is told
# The system probes a silent link, and finds one that died with no FIN. ZeroMQ's own heartbeats would also drop a sound
# link whose queue is full, or whose sender is too old to answer them.
_QUIET_S = 2
_PROBES = 10  # one a second
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
_OTHER_KIND = {zmq.SUB: zmq.PULL, zmq.PULL: zmq.SUB}


class Link:
    """Each connection has a socket of its own, which is read to its end before the next is made. So a break has an
    exact place among the messages. A sender hangs up on a socket of the wrong kind, and the next is of the other kind.

    `prepare` is called with each new socket, before it connects.
    """

    def __init__(self, address: str, prepare: Callable[[zmq.Socket[bytes]], None]) -> None:
        self._address = address
        self._prepare = prepare
        self._context = zmq.Context()
        self._kind = zmq.SUB
        self._attempts = count()
        self._refusals = 0
        self.is_started = False
        self.breaks = 0  # connections that worked and then ended
        try:
            self._dial()
        except zmq.ZMQError:
            self.close()
            raise

    @property
    def is_pulling(self) -> bool:
        return self._kind == zmq.PULL

    @property
    def is_refused(self) -> bool:
        return self._refusals >= _REFUSALS

    def start(self) -> None:
        """Nothing is sent before this, or messages would pile up and be lost while the kernels are built."""
        self.is_started = True
        self.socket.subscribe(b"")

    def _dial(self) -> None:
        socket = self._context.socket(self._kind)
        socket.linger = 0
        socket.reconnect_ivl = _NEVER_MS
        socket.connect_timeout = _CONNECT_MS
        socket.ipv6 = "[" in self._address
        socket.tcp_keepalive = 1
        socket.tcp_keepalive_idle = _QUIET_S
        socket.tcp_keepalive_intvl = 1
        socket.tcp_keepalive_cnt = _PROBES
        if self.is_started and self._kind == zmq.SUB:
            socket.subscribe(b"")
        self._prepare(socket)
        self.socket = socket
        self._monitor = socket.get_monitor_socket(_EVENTS, f"inproc://monitor-{next(self._attempts)}")
        self._is_up = False
        self._redial_s = math.inf
        socket.connect(self._address)

    def tend(self) -> None:
        """Call this whenever no message waits. It may replace `socket`."""
        while self._monitor.poll(0):
            self._note(parse_monitor_message(self._monitor.recv_multipart())["event"])
        if monotonic() >= self._redial_s and not self.socket.poll(0):
            self.breaks += self._is_up
            self.socket.disable_monitor()
            self._monitor.close(linger=0)
            self.socket.close()
            self._dial()

    def _note(self, event: int) -> None:
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._is_up = True
            self._refusals = 0
            return
        self._redial_s = monotonic() + _REDIAL_S
        if event == zmq.EVENT_DISCONNECTED and not self._is_up:
            self._kind = _OTHER_KIND[self._kind]
            self._refusals += 1

    def close(self) -> None:
        self._context.destroy(linger=0)
