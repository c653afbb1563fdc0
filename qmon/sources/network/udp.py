"""UDP packets, plain or numbered, received in batches straight into the memory that is uploaded."""

import math
import select
import socket
from dataclasses import replace
from time import monotonic, sleep

import numpy as np

from qmon.model.errors import BadInput, Failure, suggest
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source_kinds import SourceInfo
from qmon.model.units import counted
from qmon.sources.assembler import RAW, check_header
from qmon.sources.describe import describe
from qmon.sources.interface.byte_order import is_big_endian
from qmon.sources.network.batch import BATCH, IN_ORDER, leading
from qmon.sources.network.fit import FitCheck
from qmon.sources.network.headers import SEQUENCE_FORMATS, Header, SequenceHeader
from qmon.sources.network.linux_batch import open_batch
from qmon.sources.network.packet_stream import PacketStream
from qmon.sources.network.senders import PlainSenders
from qmon.sources.network.sequence import WINDOW, Sequence
from qmon.sources.network.sockets import buffer_bytes, drop_count, listen
from qmon.sources.network.vita49 import Vita49Header
from qmon.sources.network.window import ReorderWindow

_NO_HEADER = ("none", RAW)
_OPTIONS = ("interface", "stream-id", "byte-order")
_KEPT_BACKLOG = 0.4  # of the socket's buffer
_FLOOD_BUFFERS = 2  # reading this many buffers without emptying the socket means a flood; a stall leaves only one
_GATHER_S = 1e-4  # sleep between small batches, so that packets accumulate and other threads get the interpreter
_GATHER_NEEDS_BYTES = 4 << 20  # of socket buffer
_DROPS_INTERVAL_S = 0.02
_BULK_TRIES = 64  # per batch; after this many, the packets are too irregular to gain from bulk handling
_MIN_BATCH = 128
_BATCH_BYTES = 8 << 20
_GATHER_BELOW = 125  # packets in a batch
_NO_ROWS: Bytes = np.empty((BATCH, 0), np.uint8)


class Udp(PacketStream):
    """Receives packets with no header. Also the base of `NumberedUdp`: it owns the socket, backlog and drop count."""

    def __init__(self, info: SourceInfo, udp: socket.socket, header: str) -> None:
        super().__init__(info)
        self.socket, self._batch, self._fit = udp, open_batch(udp), FitCheck(self, header)
        self._begun, self._buffer_bytes = False, buffer_bytes(udp)
        self._drops, self._drops_s = drop_count(udp), 0.0  # as the system counts them, and when that was
        self._run_drops = 0
        self._flagged_drops = 0
        self._plain_senders = PlainSenders(self)
        self._unread_bytes = 0  # the most that the socket can still hold from before the mark
        self._passed_s = -math.inf  # when the last of that was read
        self.socket_dropped = None if self._drops is None else 0
        if header in _NO_HEADER:
            self._batch.note_drops()
        self.publish_counts()

    def receive(self, into: Bytes) -> int:
        try:
            if not self._begun:
                self._take_backlog()
            if self.queue:
                return self.pour(into.data)
            few = min(_GATHER_BELOW, len(self._batch.slots) // 4)
            if self._buffer_bytes >= _GATHER_NEEDS_BYTES and 1 < self._batch.count < few:
                sleep(_GATHER_S)
            at = self._read(into)
            self._pass_backlog()
            if not (at or self.queue or self._batch.count) and self.wait_until(self._is_readable):
                at = self._read(into)
            return self.pour(into.data, at)
        except BadInput:  # the header does not fit
            self.discard_all()
            raise
        except OSError as error:
            raise Failure(f"Cannot read {self.info.name}: {error.strerror}. Check the network.") from None
        finally:
            self._count_drops()
            self.publish_counts()

    def mark(self) -> None:
        if self._begun and self._batch.has_emptied and not self._is_readable(0):
            self._unread_bytes = 0
            self._passed_s = monotonic()
        else:
            self._unread_bytes = self._buffer_bytes

    def position_after_mark(self) -> int | None:
        return None if self._unread_bytes else self.position

    def _pass_backlog(self) -> None:
        batch = self._batch
        if self._unread_bytes:
            self._unread_bytes = 0 if batch.has_emptied else max(0, self._unread_bytes - batch.charged_bytes)
            self._passed_s = monotonic()

    def _is_readable(self, timeout_s: float) -> bool:
        return bool(select.select([self.socket], [], [], timeout_s)[0])

    def finish(self) -> None:
        self._drops_s = 0.0
        if self._begun:
            self._count_drops()
        self.publish_counts()

    def close(self) -> None:
        self.socket.close()

    def _take_backlog(self) -> None:
        """If the socket may have overflowed while the kernels were built, the run begins with fresh packets."""
        self._begun, batch, limit = True, self._batch, buffer_bytes(self.socket)
        backlog, count, charged = list[tuple[bytes, bytes]](), 0, 0
        while charged < 2 * limit and not (count and batch.has_emptied) and batch.receive(0, _NO_ROWS, IN_ORDER):
            count += batch.count
            charged += batch.charged_bytes
            if charged < _KEPT_BACKLOG * limit:
                backlog += ((batch.packet(index), batch.senders[index]) for index in range(batch.count))
        self._drops = drop_count(self.socket)
        self._flagged_drops = self._drops or 0
        self.received += count
        if len(backlog) == count and not self._drops:
            for packet, sender in backlog:
                self._take(packet, sender)
        else:
            more = f", and the system dropped {self._drops:,} more" if self._drops else ""
            self.discard(
                f"{counted(count, 'packet')} queued up at {self.info.name} while qmon started{more}. They are "
                "discarded, and the run begins with fresh packets. To keep them, start the sender after qmon.",
                count,
            )

    def _count_drops(self) -> None:
        """Read the socket's drop count periodically, and whenever there is loss that the count does not yet explain."""
        now_s, lost = monotonic(), self.lost_upstream or 0
        if self._drops is None or (now_s - self._drops_s < _DROPS_INTERVAL_S and lost <= (self.socket_dropped or 0)):
            return
        drops, self._drops_s = drop_count(self.socket) or 0, now_s
        self._run_drops += (drops - self._drops) % (1 << 32)
        self._drops = drops
        # The system counts packets that it has joined as one drop, so the numbering says how many they were.
        self.socket_dropped = max(self._run_drops, min(lost, self._run_drops * self._batch.most_joined))
        if self.socket_dropped:
            self.tell(
                f"This host dropped packets to {self.info.name}, because qmon did not empty the socket's buffer in "
                "time. Send larger packets, free a core for qmon, or raise net.core.rmem_max if it caps the buffer."
            )
        if lost > self.socket_dropped:
            self.tell(
                f"Packets for {self.info.name} were lost before they reached its socket, so more buffers cannot help. "
                "Check the sender, the switches and the network card's counters."
            )

    def _receive_straight(self, into: Bytes, head_bytes: int, size: int) -> None:
        count = min(BATCH, min(len(into), _BATCH_BYTES) // size)
        self.received += self._batch.receive(head_bytes, into[: count * size].reshape(count, size), IN_ORDER[:count])

    def _read(self, into: Bytes) -> int:
        """Take one batch, with the queue empty. Returns how much of `into` is filled; the rest is in the queue."""
        batch, size, stored = self._batch, self.unnumbered_bytes, 0
        if 0 < size <= len(into) and self._fit.done:
            self._receive_straight(into, 0, size)
            is_same_sender = batch.senders[: batch.count] == self._plain_senders.latest
            stored = leading((batch.lengths[: batch.count] == size) & is_same_sender)
            self._plain_senders.breaks(self._plain_senders.latest, stored)
        else:
            self.received += batch.receive(0, _NO_ROWS, IN_ORDER)
        after_drops = self._after_drops()
        self.holes.extend((self.position + index * size,) * 2 for index in after_drops if index < stored)
        self.position += stored * size
        for index in range(stored, batch.count):
            if index in after_drops:
                self.put_hole(0)
            self._take(batch.packet(index), batch.senders[index])
        return stored * size

    def _after_drops(self) -> list[int]:
        """The packets of the batch before which this host dropped some."""
        drops, count = self._batch.drops, self._batch.count
        if drops is None or not count or drops[count - 1] <= self._flagged_drops:
            return []
        before, self._flagged_drops = self._flagged_drops, int(drops[count - 1])
        indices: list[int] = np.flatnonzero(np.diff(np.maximum(drops[:count], before), prepend=before)).tolist()
        return indices

    def _take(self, packet: bytes, sender: bytes) -> None:
        if not packet:  # GNU Radio sends empty packets when it stops
            self.discard(None)
            return
        if not self._fit.done:
            self._fit.see(packet)
        self._place(packet, sender)

    def _place(self, packet: bytes, sender: bytes) -> None:
        if self._plain_senders.breaks(sender, 1):
            self.put_hole(0)
        self.put_unnumbered(packet)


class NumberedUdp(Udp):
    """Receives packets with sequence numbers. Packets in order stay where they were received. After a gap they pass
    through a `ReorderWindow`, and irregular packets go to the `Sequence`."""

    def __init__(self, info: SourceInfo, udp: socket.socket, header: str, big_endian: bool, stream_id: int | None):
        super().__init__(info, udp, header)
        self._batch.allow_joining()  # not with no header, where the system's count of drops is the only one
        self.lost_upstream = 0
        self._sequence = Sequence(self)
        self._header: Header
        if header == "vita49":
            self._header = Vita49Header(self, self._sequence, big_endian, stream_id)
        else:
            self._header = SequenceHeader(self, self._sequence, big_endian, header)
        self._window = ReorderWindow(self, self._sequence, self._header)
        self._read_bytes = 0  # since the socket was last empty

    @property
    def _is_flooded(self) -> bool:
        return self._read_bytes > _FLOOD_BUFFERS * self._buffer_bytes

    @property
    def silence_room(self) -> int:
        """While packets come faster than they can be read, time spent on silence would lose yet more of them."""
        return min(super().silence_room, self.record_bytes) if self._is_flooded else super().silence_room

    def tell_gap_shortened(self) -> None:
        if self._is_flooded:
            self.tell(
                f"Packets reach {self.info.name} faster than qmon can read them. While that lasts, gaps are flagged "
                "but not filled with silence, so later samples shift earlier."
            )
        else:
            super().tell_gap_shortened()

    def position_after_mark(self) -> int | None:
        if self._window.holds_from(self._passed_s) or self._sequence.holds_from(self._passed_s, monotonic()):
            return None
        return super().position_after_mark()

    def leave_memory(self) -> None:
        self._sequence.stored.copy_all()

    def finish(self) -> None:
        if not self.is_refused:
            self._window.hand_back()
            self._sequence.finish()
        super().finish()

    def _read(self, into: Bytes) -> int:
        batch, sequence, size = self._batch, self._sequence, self._sequence.size
        if self._window.size != size:
            self._window = ReorderWindow(self, sequence, self._header)
        window = self._window
        room = min(BATCH, min(len(into), _BATCH_BYTES) // size) if size else WINDOW
        held = len(window)
        stored = at = 0
        if sequence.steady and not sequence.early and room > held:
            rows = into[: room * size].reshape(room, size)
            self.received += batch.receive(self._header.nbytes, rows, IN_ORDER[held:room])
            stored = self._keep_in_place()
            if stored:
                at = (held + stored) * size
            if stored < batch.count:
                batch.move(stored, window.rows, window.free_slots(batch.count))
        else:  # what does not fit into `into` is copied twice more
            slots = window.free_slots(min(BATCH, max(_MIN_BATCH, room - held)))
            self.received += batch.receive(self._header.nbytes, window.rows, slots)
        at = self._sort(stored, into, at)
        if batch.has_emptied:  # a missing packet can time out only while the socket is empty
            self._read_bytes = 0
            at += window.release(into[at:], now_s := monotonic())
            sequence.release(now_s)
        else:
            self._read_bytes += batch.charged_bytes
        return at

    def _keep_in_place(self) -> int:
        """Returns how many of the batch's first packets are stored where they were received, or near that."""
        batch, sequence, header = self._batch, self._sequence, self._header
        if not batch.count:
            return 0
        due = sequence.due
        offsets = header.offsets(batch, 0)
        stamps = header.stamps(batch, 0, len(offsets))
        count = self._window.take_in_place(batch, offsets, stamps, self._is_flooded)
        if count:
            self._accept(count - 1, due + int(offsets[count - 1]))
            sequence.heard_s = sequence.advanced_s = monotonic()
        return count

    def _accept(self, index: int, number: int) -> None:
        """The batch's packets were taken in bulk, up to and including this one."""
        self._header.accept(self._batch, index, number)
        self._sequence.senders.note_in_order(self._batch.senders[index], monotonic())

    def _sort(self, index: int, into: Bytes, at: int) -> int:
        """Store the batch's packets from `index` on. They are in the window's rows."""
        batch, sequence, window, header = self._batch, self._sequence, self._window, self._header
        tries = _BULK_TRIES
        while index < batch.count:
            if tries and sequence.steady and (sequence.size, header.nbytes) == (window.size, batch.head_bytes):
                tries -= 1
                offsets = header.offsets(batch, index)
                if len(offsets) and window.adopt(batch.slots):
                    stamps = header.stamps(batch, index, len(offsets))
                    if count := window.add(offsets, batch.slots[index:], stamps, monotonic()):
                        index += count
                        self._accept(index - 1, sequence.due + int(offsets[count - 1]))
                    at = self.pour(into.data, at)
                    at += window.release(into[at:])
            if index < batch.count:
                self._take(batch.packet(index), batch.senders[index])
                index += 1
        return at

    def _place(self, packet: bytes, sender: bytes) -> None:
        self._window.hand_back()
        if parsed := self._header.parse(packet, sender, monotonic()):
            self._sequence.add(parsed)


def _stream_id(text: str | None, header: str) -> int | None:
    if text is None:
        return None
    if header != "vita49":
        raise BadInput("Only VITA 49 packets have a stream-id. Set header to vita49, or leave the option out.")
    try:
        if 0 <= (number := int(text, 16 if text.lower().startswith("0x") else 10)) < 1 << 32:
            return number
    except ValueError:
        pass
    raise BadInput(f"stream-id cannot be {text[:60]!r}. Give a number of 32 bits, such as 7 or 0x4000.")


def open_source(settings: Settings) -> Udp:
    header, options = settings.header, dict(settings.source_options)
    check_header(settings, "UDP", "none", *SEQUENCE_FORMATS, "vita49")
    for unknown in options.keys() - set(_OPTIONS):
        raise BadInput(f"UDP has no option {unknown[:60]!r}. {suggest(unknown, _OPTIONS)}")
    big_endian = is_big_endian(settings, default=header == "vita49")
    stream_id = _stream_id(options.get("stream-id"), header)
    info = describe(settings, "LIVE", settings.source)
    udp, notices = listen(settings.source, options.get("interface"))
    # Numbered packets are swapped as they are stored, since duplicates are compared with them there.
    info = replace(info, notices=info.notices + notices, is_big_endian=big_endian and header in _NO_HEADER)
    if header in _NO_HEADER:
        return Udp(info, udp, header)
    source = NumberedUdp(info, udp, header, big_endian, stream_id)
    source.type_is_assumed = settings.dtype is None
    return source
