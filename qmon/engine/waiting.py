"""How the engine's threads wait for each other, and notice when something has hung."""

import sys
import time
import zlib
from queue import Empty, SimpleQueue

_FILLER = bytes(6 << 10)  # zlib frees the interpreter lock for more than 5 KiB


def yield_interpreter() -> None:
    """Spend a few microseconds without the interpreter lock, so that a spinning thread starves no other.

    Any sleep takes ten times as long, and a call that frees the lock for less is over before another thread wakes.
    """
    zlib.adler32(_FILLER)
    zlib.crc32(_FILLER)


class Doorbell:
    """A sleep that another thread can cut short."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, timeout_ns: int) -> None:
        if sys.platform == "win32":  # only a plain sleep is finer than 15 ms there
            time.sleep(min(timeout_ns / 1e9, 2.5e-4))
            return
        try:  # noqa: SIM105  (`suppress` would cost as much as the call)
            self._rings.get(timeout=timeout_ns / 1e9)
        except Empty:
            pass


class Watchdog:
    """Counts how long one thing has been pending, in time for which the engine was running.

    A suspended engine therefore blames no kernel or card.
    """

    def __init__(self) -> None:
        self._pending: object = None
        self._pending_ns = 0

    def pending_s(self, pending: object, ran_ns: int) -> float:
        self._pending_ns = self._pending_ns + ran_ns if pending is not None and pending is self._pending else 0
        self._pending = pending
        return self._pending_ns / 1e9
