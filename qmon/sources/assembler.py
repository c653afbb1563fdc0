"""Joining packets, messages or the output of several writers into one stream, with silence for what is missing."""

import math
from collections import deque
from functools import cached_property

import numpy as np

from qmon.model.errors import BadInput
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.sources.source import SourceInfo
from qmon.model.sources.stream import Stream
from qmon.model.units import format_bytes

SILENCE_S = 0.05


def check_header(settings: Settings, transport: str, *known: str) -> None:
    if settings.header not in known:
        raise BadInput(f"{transport} has no header {settings.header}. Set header to {' or '.join(known)}.")


class StreamAssembler(Stream):
    """What `put` takes waits in `queue` until `pour` finds room for it."""

    def __init__(self, info: SourceInfo) -> None:
        super().__init__()
        self.info, self.frame_bytes = info, info.format.frame_bytes
        self.queue: deque[memoryview] = deque()
        self.position = 0  # the bytes stored or queued so far
        self.steady_bytes = 0  # the size of unnumbered packets, once they are known to hold whole frames
        self._last_bytes, self._framed = 0, True
        self._silence_queued = 0  # bytes, since the queue was last empty
        self._news: deque[str] = deque()
        self._told: set[str] = set()

    def tell(self, text: str, topic: str = "") -> None:
        """Only the first text on each topic is passed on."""
        if (topic or text) not in self._told:
            self._told.add(topic or text)
            self._news.append(text)

    def news(self) -> list[str]:
        return [self._news.popleft() for _ in range(len(self._news))]

    @cached_property
    def silence(self) -> Bytes:
        form = self.info.format
        return np.full(1 << 16, form.silence, form.component).view(np.uint8)

    def put(self, data: bytes | memoryview) -> None:
        self.queue.append(memoryview(data))
        self.position += len(data)

    def put_unnumbered(self, data: bytes | memoryview) -> None:
        """Some senders cut anywhere. From one that has kept to whole frames, a broken frame is a damaged packet."""
        if (rest := len(data) % self.frame_bytes) and self.steady_bytes:
            self.tell(f"{self.info.name} sent a packet that ends inside a frame. That frame is played as silence.")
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
        """A size of packet that `put_unnumbered` would store as it is and learn nothing from; 0 if there is none."""
        return self.steady_bytes or (0 if self._framed else self._last_bytes)

    @property
    def silence_room(self) -> int:
        """Silence is poured in at once, so more than this many bytes of it would cause an overrun."""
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
            f"More than {format_bytes(self.max_hole_bytes)} at once never arrived from {self.info.name}. So much "
            "silence would overrun the ring, so such a gap is flagged but not filled, and later samples move up.",
            "long gap",
        )

    def put_break(self) -> None:
        """What follows starts a frame, and does not continue what came before."""
        self.put_hole(-self.position % self.frame_bytes)

    def pour(self, into: memoryview, at: int = 0) -> int:
        """Store from `at` on, and return how far `into` is filled."""
        queue = self.queue
        while queue and at < len(into):
            data, room = queue.popleft(), len(into) - at
            if len(data) > room:
                queue.appendleft(data[room:])
                data = data[:room]
            into[at : at + len(data)] = data
            at += len(data)
        return at
