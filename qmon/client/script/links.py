"""A script's links to its station. Each call has one to itself, so threads and interrupts need no care."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Lock, Thread

from qmon.client.link import Address
from qmon.client.script.reader import Reader
from qmon.client.script.results import SourceEnded
from qmon.client.station import StationClient
from qmon.model.errors import BadInput, QmonError

_MAX_IDLE = 4
_FOLLOW_S = 0.1
_FINAL_S = 2


class Links:
    """Lends links from a pool. One more link, the keeper, stays open, and hears how the station ends.

    A station that the script started ends when its keeper closes, however the script ends.
    """

    def __init__(self, keeper: StationClient) -> None:
        self.keeper = keeper
        self.address: Address = keeper.address
        self._idle: list[Reader] = []
        self._lock = Lock()
        self._is_closed = Event()
        self._has_ended = Event()
        self._follower = Thread(target=self._follow, name="qmon keeper", daemon=True)
        self._follower.start()

    def _follow(self) -> None:
        while not self._is_closed.is_set():
            self.keeper.pump(_FOLLOW_S)
            if self.keeper.ended:
                self._has_ended.set()
                return

    def await_end(self) -> bool:
        """Whether the station has ended, or does so at once. Any thread may then read its last word from `keeper`."""
        self._close_idle()  # or the station would wait for them to hear of it
        self.keeper.link.want()
        return self._has_ended.wait(0 if self._is_closed.is_set() else _FINAL_S)

    @contextmanager
    def lend(self) -> Iterator[Reader]:
        """After an interrupt or an unfinished reading the link is closed, which cancels whatever it had asked for."""
        reader = self._take()
        is_clean = False
        try:
            yield reader
            is_clean = True
        except QmonError:
            is_clean = True
            raise
        finally:
            with self._lock:
                is_kept = is_clean and reader.is_idle and len(self._idle) < _MAX_IDLE and not self._is_closed.is_set()
                if is_kept:
                    self._idle.append(reader)
            if not is_kept:
                reader.client.close()

    def _take(self) -> Reader:
        if self._has_ended.is_set():
            state = self.keeper.state
            raise SourceEnded(f"The run of {self.address} has ended. {(state and state.error) or ''}".strip())
        if self._is_closed.is_set():
            raise BadInput(f"This script has left {self.address}. Attach to it again.")
        while True:
            with self._lock:
                if not self._idle:
                    break
                reader = self._idle.pop()
            if reader.is_idle:
                return reader
            reader.client.close()
        return Reader(StationClient.connect(self.address))

    def _close_idle(self) -> None:
        with self._lock:
            idle = self._idle
            self._idle = []
        for reader in idle:
            reader.client.close()

    def close(self) -> None:
        self._is_closed.set()
        self._close_idle()
        self._follower.join()
        self.keeper.close()
