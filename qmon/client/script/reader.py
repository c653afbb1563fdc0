"""A script's end of a reader: it turns the engine's deliveries into `Results`, and gives their memory back."""

import math
import mmap
import secrets
import sys
import time
import weakref
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np

from qmon.client.script.results import Results, joined, no_results
from qmon.client.station import StationClient
from qmon.model.arrays import ArrayInfo
from qmon.model.errors import Failure, QmonError
from qmon.model.results.reading import (
    Delivery,
    Opened,
    OpenReader,
    Read,
    Release,
    delivery_arrays,
    delivery_sizes,
)
from qmon.model.samples import Bytes
from qmon.station.link.protocol import Answer, Ping

_CAN_SHARE = sys.platform == "linux"
_SMALL_BYTES = 1 << 20  # deliveries up to this size are copied, and those that wait together are joined
_JOINED_BYTES = 16 << 20
_LENT_SHARE = 0.25  # of the memory; beyond it a script that keeps its results gets copies
_RELEASE_BYTES = 1 << 20
_BUSY_RELEASE_SHARE = 1 / 16  # of the memory, while deliveries are waiting
_RELEASE_COUNT = 64


class Reader:
    """Reads through a link of its own, for one thread at a time. Closing the link ends a reading at once.

    Large results are views of the shared memory. The engine gets a delivery's memory back when the last view of it
    has gone, so nothing that a script holds ever changes.
    """

    def __init__(self, client: StationClient) -> None:
        self.client = client
        self._name = ""
        self._run_number = 0
        self._memory: Bytes | None = None
        self._infos: tuple[ArrayInfo, ...] = ()
        self._lent: dict[int, int] = {}  # the bytes at each offset
        self._returned: deque[int] = deque()  # offsets; a finalizer adds them, on any thread
        self._request = Read("")
        self._is_unread = True  # nothing has come for that request yet
        self._answers: list[Answer] = []

    def begin(self, records: int | None, reset: bool) -> None:
        """Asks for a reading. Once the run has started, it counts from before this returns."""
        state = self.client.await_state()
        if self._run_number != state.run:
            self._open()
        self._release()
        self._is_unread = True
        self._request = Read(self._name, records, reset)
        self._answers = []
        self.client.ask(self._request, self._answers.append)

    def confirm(self) -> None:
        """Waits until the engine has the reading, unless the run is still waiting for its source."""
        if self.client.await_state().has_started:
            with suppress(QmonError):  # the reading's own answer has it too
                self.client.call(Release(self._name, ()))

    def _open(self) -> None:
        self.client.call(Ping())
        state = self.client.await_state()
        self._name = secrets.token_hex(8)
        self._lent = {}
        self._returned = deque()
        self.client.private.clear()
        request = OpenReader(self._name, _CAN_SHARE and not self.client.address.host)
        if state.has_started or not state.running:
            self.client.call(request)  # so that its memory is ready before a fast stream needs it
            opened = self.client.private.popleft()
            assert isinstance(opened, Opened)
            self._map(opened)
        else:
            self.client.ask(request)
        self._run_number = state.run

    def _map(self, opened: Opened) -> None:
        self._memory = None
        if opened.memory:
            try:
                if self._name not in str(Path(opened.memory).readlink()):
                    raise FileNotFoundError  # the descriptor is another file's by now
                with Path(opened.memory).open("r+b") as file:
                    self._memory = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
            except OSError:
                raise Failure("The results are gone: their station has ended, or has started another run.") from None

    @property
    def is_idle(self) -> bool:
        """Whether the link is sound, and has no reading open."""
        is_reading = self._request.reader and not self._answers
        return not (is_reading or self.client.private or self.client.link.error or self.client.link.gone)

    @property
    def error(self) -> Exception | None:
        """Why a reading that is over did not end as it should."""
        return self._answers[0].error if self._answers else None

    def next_part(self, deadline_s: float | None) -> Results | None:
        """None once the reading is over. Raises TimeoutError at the deadline."""
        private = self.client.private
        while True:
            self._release()
            self.client.wait_until(lambda: private or self._answers or time.monotonic() > (deadline_s or math.inf))
            if private and isinstance(private[0], Opened):
                self._map(private[0])
                private.popleft()
            elif private:
                return self._take()
            elif not self._answers:
                raise TimeoutError
            elif self.error and self._is_unread and self._run_number != self.client.await_state().run:
                self.begin(self._request.records, self._request.reset)  # a window has started another run
            else:
                return None

    def _take(self) -> Results:
        private = self.client.private
        parts: list[Results] = []
        nbytes = 0
        while private and isinstance(delivery := private[0], Delivery):
            infos = delivery.results or self._infos
            size = sum(delivery_sizes(infos, delivery.records))
            if parts and (size > _SMALL_BYTES or infos != self._infos or nbytes + size > _JOINED_BYTES):
                break
            private.popleft()
            self._is_unread = False
            self._infos = infos
            parts.append(self._view(delivery, size))
            nbytes += size
            if size > _SMALL_BYTES:
                if self._memory is None or sum(self._lent.values()) <= _LENT_SHARE * len(self._memory):
                    return parts[0]
                break
        return joined(parts)

    def _view(self, delivery: Delivery, nbytes: int) -> Results:
        span = range(delivery.since, delivery.until)
        if not delivery.records:
            return no_results(span, delivery.skipped)
        self._lent[delivery.offset] = nbytes
        if self._memory is None:
            memory = delivery.data
            self._returned.append(delivery.offset)
        else:
            # Through a buffer, so that NumPy makes this array, and not the whole memory, the base of its views.
            memory = np.frombuffer(self._memory[delivery.offset : delivery.offset + nbytes].data, np.uint8)
            weakref.finalize(memory, self._returned.append, delivery.offset)
        record, time_s, *arrays = delivery_arrays(memory, self._infos, delivery.records)
        named = {info.name: array for info, array in zip(self._infos, arrays, strict=True)}
        # A script that keeps only the numbers or times must not keep the whole delivery.
        return Results(record.copy(), time_s.copy(), span, delivery.incomplete, delivery.skipped, named, self._infos)

    def _release(self) -> None:
        """Each request has a cost, so small deliveries go back together."""
        offsets = tuple(self._returned[at] for at in range(len(self._returned)))  # a finalizer may add one meanwhile
        nbytes = sum(self._lent[offset] for offset in offsets)
        least_bytes = _RELEASE_BYTES
        if self.client.private and self._memory is not None:
            least_bytes = round(_BUSY_RELEASE_SHARE * len(self._memory))
        if nbytes >= least_bytes or len(offsets) >= _RELEASE_COUNT:
            for offset in offsets:
                self._returned.popleft()
                del self._lent[offset]
            self.client.ask(Release(self._name, offsets))
