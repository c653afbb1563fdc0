"""Joining packets, messages or the output of several writers into one stream, with silence for what is missing."""

import math
from collections import deque
from functools import cached_property

import numpy as np

from qmon.model.errors import BadInput
from qmon.model.messages import Notice
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source_kinds import SourceInfo
from qmon.model.units import format_bytes
from qmon.sources.interface.stream import Stream

RAW = "raw"  # the header setting that plays every byte, even of a header that qmon recognises
RAW_REMEDY = "To play the header as samples, use --header raw."


def check_header(settings: Settings, transport: str, *known: str) -> None:
    if settings.header not in (*known, RAW):
        raise BadInput(f"{transport} has no header {settings.header}. Set header to {' or '.join(known)}.")


class StreamAssembler(Stream):
    """The base of sources that receive data in pieces. `put` queues a piece, and `pour` copies the queue out."""

    def __init__(self, info: SourceInfo) -> None:
        super().__init__()
        self.info, self.frame_bytes = info, info.format.group_bytes
        self.queue: deque[memoryview] = deque()
        self.position = 0  # the bytes stored or queued so far
        self.steady_bytes = 0  # the size of unnumbered packets, once they are known to hold whole frames
        self._last_bytes, self._framed = 0, True
        self._silence_queued = 0  # bytes, since the queue was last empty
        self._told: set[str] = set()

    def tell(self, notice: Notice | str, topic: str = "") -> None:
        """Only the first notice on each topic is kept."""
        topic = topic or str(notice)
        if topic not in self._told:
            self._told.add(topic)
            super().tell(notice)

    @cached_property
    def silence(self) -> Bytes:
        silence = np.empty(self.info.format.component.itemsize << 16, np.uint8)
        self.pad(silence)
        return silence

    def put(self, data: bytes | memoryview) -> None:
        self.queue.append(memoryview(data))
        self.position += len(data)

    def put_unnumbered(self, data: bytes | memoryview) -> None:
        """Some senders split frames across packets. If this one never has, a partial frame means a damaged packet."""
        if (rest := len(data) % self.frame_bytes) and self.steady_bytes:
            self.tell(f"{self.info.name} sent a packet that ends inside a frame. That frame is replaced by silence.")
            self.put(data[:-rest])
            self.put_hole(self.frame_bytes)
        elif data:
            self.put(data)
            self._framed = self._framed and not rest
            if self._framed and len(data) == self._last_bytes:
                self.steady_bytes = len(data)
            self._last_bytes = len(data)

    @property
    def unnumbered_bytes(self) -> int:
        """The size of packets that may bypass `put_unnumbered`, which would store them unchanged; 0 if none may."""
        return self.steady_bytes or (0 if self._framed else self._last_bytes)

    @property
    def silence_room(self) -> int:
        """How many bytes of silence may be queued now. Silence arrives in a burst, so more would cause an overrun."""
        return max(0, self.max_hole_bytes - (self._silence_queued if self.queue else 0))

    def put_hole(self, nbytes: int) -> None:
        if nbytes > (room := self.silence_room) and nbytes >= self.frame_bytes:
            self.tell_gap_shortened()
            into_record = nbytes % math.lcm(self.record_bytes, self.frame_bytes)
            nbytes = into_record if into_record <= room else nbytes % self.frame_bytes
        self._silence_queued = nbytes + (self._silence_queued if self.queue else 0)
        self.holes.append((self.position, end := self.position + nbytes))
        while self.position < end:
            self.put(self.silence.data[self.position % 8 :][: end - self.position])

    def tell_gap_shortened(self) -> None:
        self.tell(
            f"The data from {self.info.name} has a gap of more than {format_bytes(self.max_hole_bytes)}. Filling it "
            "would overrun the ring, so gaps this long are flagged but not filled, and later samples shift earlier.",
            "long gap",
        )

    def put_break(self) -> None:
        """Mark a discontinuity, and pad so that the next data starts on a frame boundary."""
        self.put_hole(-self.position % self.frame_bytes)

    def pour(self, into: memoryview, at: int = 0) -> int:
        """Copy queued data to `into`, starting at offset `at`. Returns the offset after the last byte copied."""
        queue = self.queue
        while queue and at < len(into):
            data, room = queue.popleft(), len(into) - at
            if len(data) > room:
                queue.appendleft(data[room:])
                data = data[:room]
            into[at : at + len(data)] = data
            at += len(data)
        return at
