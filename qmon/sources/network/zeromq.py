"""A ZeroMQ receiver, for PUB and PUSH senders: raw messages, or GNU Radio's, whose item offsets reveal loss."""

from time import monotonic

import zmq

from qmon.model.errors import BadInput, Failure
from qmon.model.samples import Bytes
from qmon.model.settings import Settings, parse_as, size
from qmon.model.stamps import LARGEST
from qmon.sources.assembler import RAW, RAW_REMEDY, check_header
from qmon.sources.describe import describe, source_options
from qmon.sources.network.gnuradio import MAGIC, read_header
from qmon.sources.network.packet_stream import PacketStream
from qmon.sources.network.zeromq_link import Link
from qmon.sources.network.zeromq_queue import QueueWatch

_NOBLOCK = int(zmq.NOBLOCK)
_SETTLE_S = 0.002  # for ZeroMQ's own thread to move what is in the socket to the queue
_RESTART_JUMP = 1 << 44  # items; a longer jump means that the numbering restarted
_MAX_BAD_HEADERS = 8  # the run ends if this many messages arrive before the first valid header
_HEADER_REMEDY = "Turn on Pass Tags in the sink, or set header to none."


class Subscriber(PacketStream):
    def __init__(self, settings: Settings) -> None:
        super().__init__(describe(settings, "LIVE", settings.source))
        item = source_options(settings, "item-size", "byte-order").get("item-size")
        self._item_bytes: int = parse_as(size(1, 1 << 30), "item-size", item) if item else self.frame_bytes
        self._item_known = bool(item)
        self._offset = self._previous_bytes = self._messages = self._message_bytes = 0
        self._previous = memoryview(b"")
        self._connection: int | None = None  # of the latest message, counted by the breaks before it
        self._is_raw = settings.header == RAW
        if settings.header == "gnuradio":
            self.lost_upstream = 0
        self._queue_watch = QueueWatch()
        self._unread = 0  # the most messages that can still wait from before the mark
        self._settled_s = 0.0
        try:
            self._link = Link(settings.source.removeprefix("zmq+"), self._queue_watch.watch)
        except zmq.ZMQError:
            raise _no_address(settings) from None

    def receive(self, into: Bytes) -> int:
        view = into.data
        try:
            if not self._link.is_started:
                self._link.start()
            if not (at := self._read(view)) and self.wait_until(self._is_readable):
                at = self._read(view)
        except zmq.ZMQError as error:
            raise Failure(f"Cannot read {self.info.name}: {error.strerror}. Check the sender.") from None
        finally:
            self.publish_counts()
        return at

    def mark(self) -> None:
        self._unread = self._queue_watch.capacity if self._link.is_started else 0
        self._settled_s = monotonic() + _SETTLE_S

    def position_after_mark(self) -> int | None:
        return None if self._unread else self.position

    def _is_readable(self, timeout_s: float) -> bool:
        is_readable = bool(self._link.socket.poll(round(1000 * timeout_s)))
        self._queue_watch.look()
        if not is_readable:
            self._note_empty()
            self._tend_link()
        return is_readable

    def _tend_link(self) -> None:
        self._link.tend()
        if self._link.is_refused:
            self.tell(
                f"The program at {self.info.name} hangs up on qmon. It must be a ZeroMQ PUB or PUSH socket, "
                "with no encryption or password."
            )

    def _begin_connection(self) -> None:
        """Called with each connection's first message."""
        self._connection = self._link.breaks
        if self._link.is_pulling:
            self.tell(f"{self.info.name} is a PUSH socket. If it has other receivers, qmon gets only a share.")
        if self.position and self.lost_upstream is None:  # with a header, the offsets show what is missing
            self.tell(f"The link to {self.info.name} broke and is back. The record at each such break is flagged.")
            self.put_break()

    def _note_empty(self) -> None:
        self._queue_watch.note_empty()
        if self._unread and monotonic() >= self._settled_s:
            self._unread = 0

    def _read(self, view: memoryview) -> int:
        at, room, receive = self.pour(view), len(view), self._link.socket.recv
        numbered, watch = self.lost_upstream is not None, self._queue_watch
        watch.look()
        for _ in range(256):  # a flood of bad messages must not keep Stop waiting
            if at == room:
                break
            try:
                frame = receive(_NOBLOCK, False)
            except zmq.Again:
                self._note_empty()
                break
            if frame.more:  # a topic
                continue
            data = frame.buffer
            self.received += 1
            if self._connection != self._link.breaks:
                self._begin_connection()
            if self._unread:
                self._unread -= 1
            if watch.may_have_overflowed(len(data)) and not numbered:
                self._flag_overflow()
            if not data:
                self.discard(None)
                continue
            if numbered:
                try:
                    offset, start = read_header(data)
                except ValueError:
                    self._discard_bad_header()
                    continue
                data, items = data[start:], offset - self._offset
                if not (nbytes := len(data)) or (not items and data == self._previous):
                    self.discard(f"{self.info.name} sends messages that are empty or repeated, which are discarded.")
                    continue
                if items * self._item_bytes == self._previous_bytes != 0:
                    self._item_known = True
                else:
                    self._handle_offset_jump(offset, items)
                self._offset, self._previous, self._previous_bytes = offset, data, nbytes
                self.stamp(self.position, nbytes, (offset & LARGEST,))
                self._messages += 1
                self._message_bytes += nbytes
            elif (nbytes := len(data)) != self.steady_bytes:
                if not (self.position or self._is_raw) and bytes(data[: len(MAGIC)]) == MAGIC:
                    raise BadInput(f"{self.info.name} sends GNU Radio's header. Use --header gnuradio. {RAW_REMEDY}")
                self.put_unnumbered(data)
                at = self.pour(view, at)
                continue
            if self.queue or at + nbytes > room:
                self.put(data)
                at = self.pour(view, at)
            else:
                view[at : at + nbytes] = data
                at += nbytes
                self.position += nbytes
        return at

    def _flag_overflow(self) -> None:
        self.put_hole(0)
        self.losses["queue_overflow"] = self._queue_watch.overflows
        self.tell(
            f"qmon was stalled or too slow until its queue for {self.info.name} was full. A sender may drop messages "
            "then, and with no header they cannot be counted. The records where they may be missing are flagged."
        )

    def _discard_bad_header(self) -> None:
        text = f"{self.info.name} sends messages without a valid GNU Radio header"
        self.discard(f"{text}, which are discarded. {_HEADER_REMEDY}", unplaced=True)
        if not self._messages and self.received >= _MAX_BAD_HEADERS:
            raise BadInput(f"The header does not fit: {text}. {_HEADER_REMEDY}")

    def _handle_offset_jump(self, offset: int, items: int) -> None:
        missing, name = items * self._item_bytes - self._previous_bytes, self.info.name
        if not self._messages or not 0 < items < _RESTART_JUMP:
            if self._messages:
                self.tell(f"The sender at {name} started again. The record at each such break is flagged.")
                self.put_break()
            if into_frame := offset * self._item_bytes % self.frame_bytes:
                self.put_hole(into_frame)
        elif missing > 0:
            if not self._item_known:
                self.tell(
                    f"If every message from {name} seems to follow a gap, its items are smaller than a frame. "
                    "Then give their size, as in: --source-options item-size=2"
                )
            self.lost_upstream = (self.lost_upstream or 0) + max(
                1, round(missing * self._messages / self._message_bytes)
            )
            self.put_hole(missing)
        elif not self._item_known and self._previous_bytes % items == 0:  # each item is a vector of frames
            self._item_bytes = self._previous_bytes // items
        else:
            self.tell(f"Messages from {name} overlap, and their records are flagged. Check dtype and channels.")
            self.put_break()

    def close(self) -> None:
        self._link.close()


def _no_address(settings: Settings) -> BadInput:
    return BadInput(f"{settings.source[:80]} is not a ZeroMQ address. Give one like zmq+tcp://127.0.0.1:5555.")


def open_source(settings: Settings) -> Subscriber:
    check_header(settings, "ZeroMQ", "none", "gnuradio")
    port = settings.source.rpartition(":")[2]
    tcp = settings.source.startswith("zmq+tcp://") and port.isdecimal() and len(port) < 6 and 0 < int(port) < 1 << 16
    if not (tcp or settings.source.startswith("zmq+ipc://")):
        raise _no_address(settings)
    if not (tcp or zmq.has("ipc")):
        raise BadInput("ZeroMQ has no ipc transport on this system. Use an address like zmq+tcp://127.0.0.1:5555.")
    return Subscriber(settings)
