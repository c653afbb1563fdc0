"""Orders packets by sequence number, and handles loss, duplicates, reordering and sender restarts."""

import math
from collections import Counter, deque
from typing import NamedTuple

from qmon.model.stamps import UNKNOWN
from qmon.sources.network.packet_stream import PacketStream
from qmon.sources.network.senders import PAUSE_S, NumberedSenders
from qmon.sources.network.stored import StoredPackets

WAIT_S = 0.1  # how long to wait for a missing packet once later packets have arrived
WINDOW = 256  # how many later packets may arrive before a missing one counts as lost
FAR = 1024  # a single sequence number this far from the expected one is treated as corrupt
RESTART_JUMP = 1 << 32  # a longer jump means that the numbering restarted
_REPLAY_S = 2.0  # how long the stream's own beginning may repeat before that counts as a restart
_FEW, _CONVINCING, _MANY = 3, 8, 64  # consecutive packets needed to confirm a new size or a restarted numbering


class Packet(NamedTuple):
    number: int
    data: bytes
    time_s: float
    stated_bytes: int | None = None  # what its header says that `data` should hold
    flagged: bool = False  # its sender says that samples are missing or invalid
    stamp: tuple[int, int] = (UNKNOWN, UNKNOWN)  # the sender's own number and time in nanoseconds


def is_jump(numbers: list[int], highest: int) -> bool:
    """Whether the first of these packets, which is far ahead of the `highest` so far, shows a long gap."""
    run = set(numbers[:_CONVINCING])
    return len(run) == _CONVINCING and highest < min(run) and max(run) < min(min(run) + FAR, highest + RESTART_JUMP)


class _Strays:
    """A run of packets out of sequence. What follows shows whether they are corrupt, duplicates or a new numbering."""

    def __init__(self, is_fresh: bool = False) -> None:
        self.packets: dict[int, Packet] = {}  # by number, in the order of arrival
        self.is_fresh = is_fresh  # the run began after a pause, or came from another socket
        self.echoes = 0  # packets with the number and the samples of a packet in the stream
        self.conflicts = 0  # packets with such a number, and other samples

    def __len__(self) -> int:
        return len(self.packets)

    @property
    def first(self) -> Packet:
        return next(iter(self.packets.values()))

    @property
    def last(self) -> Packet:
        return next(reversed(self.packets.values()))

    @property
    def are_echoes(self) -> bool:
        return self.echoes == len(self.packets)


class Sequence:
    """Orders packets one at a time, and interprets unexpected sequence numbers and sizes.

    `due` is the next expected sequence number, and `early` holds packets that arrived ahead of it. While `steady` is
    true, a `ReorderWindow` may store ordinary packets in bulk and advance `due`.
    """

    def __init__(self, stream: PacketStream) -> None:
        self.due = 0
        self.size = 0  # no size yet: the stream has not begun
        self.heard_s = 0.0
        self.advanced_s = 0.0
        self.early: dict[int, Packet] = {}
        self.lost: deque[range] = deque(maxlen=_MANY)  # the latest gaps
        self.stored = StoredPackets(stream)
        self.senders = NumberedSenders(stream)
        self._stream = stream
        self._name = stream.info.name
        self._strays = _Strays()
        self._lowest = 0  # of the numbers that have been placed or counted as lost
        self._late: deque[tuple[int, bytes]] = deque(maxlen=_MANY)  # the latest that came after they counted as lost
        self._has_restarted = False
        self._odd = (0, 0, 0)  # a run of packets of another size: the number after it, that size, and how many

    @property
    def steady(self) -> bool:
        return bool(self.size) and not self._strays and self.senders.kept is None

    def awaits(self, number: int) -> bool:
        return bool(self.size) and number >= self.due and number not in self.early

    def samples(self, number: int) -> bytes | None:
        """Of the packet with this number in the stream, if it came and is still remembered."""
        if number in self.early:
            return self.early[number].data
        return self.stored.samples(number) if number < self.due else None

    def holds_from(self, time_s: float, now_s: float) -> bool:
        """Whether a packet that had arrived by then has yet to be stored."""
        strays = self._strays
        if strays and strays.first.time_s <= time_s:
            if strays.are_echoes:
                is_undecided = self._is_fresh_replay
            else:
                is_undecided = now_s - strays.first.time_s <= _REPLAY_S and now_s - self.heard_s <= PAUSE_S
            if is_undecided:
                return True
        return any(packet.time_s <= time_s for packet in self.early.values())

    def add(self, packet: Packet) -> None:
        number = packet.number
        has_paused = packet.time_s - self.heard_s > PAUSE_S
        if self._strays:
            self._judge_strays(packet.time_s)
        if self._strays and self._confirms_strays(packet):
            self._follow_strays()
        self.heard_s = packet.time_s
        if number in self.early or (self.size and (number < self.due or self._is_far_ahead(number))):
            self._add_stray(packet, has_paused)
            return
        self._drop_strays()
        self.early[number] = packet
        if number == self.due:
            self.advanced_s = packet.time_s
        if number == self.due or len(self.early) >= (WINDOW if self.size else _CONVINCING):
            self.release(packet.time_s)

    def restart(self) -> None:
        """The next packet begins another numbering."""
        self._judge_strays(math.inf)
        self._drop_strays()
        self.release(math.inf)
        self._stream.tell(f"The sender to {self._name} started again. The record at each such break is flagged.")
        self._stream.put_break()
        self.senders.note_contradiction()
        self.lost.clear()
        self._late.clear()
        self.stored.clear()
        self._has_restarted = True
        self.size = 0

    def finish(self) -> None:
        self._drop_strays()
        self.stored.clear()
        if self.early:
            self._stream.discard_at_end(len(self.early))
            self.early.clear()

    @property
    def _highest(self) -> int:
        return max(self.early, default=self.due - 1)

    @property
    def beginning(self) -> int:
        return self._lowest if self.size else min(self.early, default=0)

    def _is_far_ahead(self, number: int) -> bool:
        return number >= self.due + FAR and number >= max(self.early, default=0) + FAR

    def _add_stray(self, packet: Packet, has_paused: bool) -> None:
        number = packet.number
        known = self.samples(number)
        is_echo = known == packet.data
        is_conflict = known is not None and not is_echo
        held = self._strays.packets.get(number)
        if held is not None and held.data == packet.data:
            self.discard_duplicate()
            return
        if known is None and self._strays.are_echoes and self._is_late(number, has_paused):
            self._discard(packet)
            return
        if self._strays and (held is not None or not self._continues_strays(number, is_echo, is_conflict)):
            if is_echo and not self._strays.are_echoes:
                self.discard_duplicate()
                return
            self._drop_strays()
        if not self._strays:
            self._strays = _Strays(has_paused or self.senders.has_changed)
        strays = self._strays
        if not is_echo and strays.are_echoes:
            self._drop_echoes_apart_from(number)
        strays.packets[number] = packet
        strays.echoes += is_echo
        strays.conflicts += is_conflict
        if is_conflict:
            self.senders.note_contradiction()
        if len(strays) >= self._strays_needed():
            self._follow_strays()
            self.release(packet.time_s)

    def _is_late(self, number: int, has_paused: bool) -> bool:
        was_overtaken_at_start = self.due - WINDOW < number < self._lowest and self._lowest > _CONVINCING
        return self._is_counted_lost(number) or (was_overtaken_at_start and not has_paused)

    def _continues_strays(self, number: int, is_echo: bool, is_conflict: bool) -> bool:
        strays = self._strays
        step = number - strays.last.number
        if is_echo and not strays.are_echoes:
            return step == 1
        # After a long gap or a restart, packets may overtake each other as before it.
        may_overtake = self._is_far_ahead(number) or (is_conflict and strays.conflicts > 0)
        return (-WINDOW if may_overtake else 0) < step < FAR

    def _drop_echoes_apart_from(self, number: int) -> None:
        """A new shot may begin with the same samples as the last. Echoes that do not lead up to it are duplicates."""
        strays = self._strays
        while number - 1 in strays.packets:
            number -= 1
        for apart in [one for one in strays.packets if one < number]:
            del strays.packets[apart]
            strays.echoes -= 1
            self.discard_duplicate()

    def _strays_needed(self) -> float:
        """How many of them confirm a new numbering."""
        strays = self._strays
        if strays.are_echoes:
            return math.inf
        if strays.conflicts:
            return 1 if strays.last.number <= _FEW and not self.senders.has_changed else 2
        # Once a restarted numbering reaches the old one, its later packets would look like the old stream's.
        if strays.first.number <= 1 and strays.last.number >= self._highest:
            return _FEW
        return _CONVINCING if strays.is_fresh or self._strays_stand_out else _MANY

    @property
    def _strays_stand_out(self) -> bool:
        first = self._strays.first.number
        return first <= 1 or (bool(self.size) and (first <= self.due - FAR or self._is_far_ahead(first)))

    @property
    def _is_replay(self) -> bool:
        """Whether the strays repeat the stream from its beginning, as when a sender plays the same file again."""
        return len(self._strays) > 1 and self._strays.first.number <= self.beginning

    @property
    def _is_fresh_replay(self) -> bool:
        return self._strays.is_fresh and self._is_replay

    @property
    def _is_whole_replay(self) -> bool:
        return self._is_replay and self._strays.last.number >= self._highest

    def _confirms_strays(self, packet: Packet) -> bool:
        """Whether this packet shows that the strays were a shot of their own."""
        strays = self._strays
        held = strays.packets.get(packet.number)
        if not strays.are_echoes:
            return held is not None and held.data != packet.data and (strays.conflicts > 0 or len(strays) > 1)
        if packet.number == strays.first.number:
            return self._is_whole_replay and (strays.is_fresh or len(strays) >= _FEW)
        goes_on = packet.number == strays.last.number + 1 and not self.senders.has_changed
        return goes_on and strays.is_fresh and self._is_whole_replay

    def _judge_strays(self, now_s: float) -> None:
        """After a pause, fewer stray packets confirm a new numbering."""
        strays = self._strays
        if not strays:
            return
        has_paused = now_s - self.heard_s > PAUSE_S
        if strays.are_echoes:
            has_lasted = self._is_fresh_replay and now_s - strays.first.time_s > _REPLAY_S
            is_new = has_lasted or (has_paused and (strays.is_fresh or self._has_restarted) and self._is_whole_replay)
        else:
            is_new = has_paused and (strays.conflicts > 0 or (len(strays) > 1 and self._strays_stand_out))
        if is_new:
            self._follow_strays()

    def _follow_strays(self) -> None:
        packets = self._strays.packets
        self._strays = _Strays()
        if not 0 < min(packets) - self._highest < RESTART_JUMP:
            self.restart()
        self.early.update(packets)

    def _drop_strays(self) -> None:
        if not self._strays:
            return
        strays = self._strays
        self._strays = _Strays()
        for packet in strays.packets.values():
            known = self.samples(packet.number)
            if known is None:
                self.senders.note_contradiction()
                self._discard(packet)
            elif known == packet.data:
                self.discard_duplicate()
            else:
                self._discard_conflict()

    def _is_counted_lost(self, number: int) -> bool:
        return any(number in lost for lost in self.lost)

    def discard_duplicate(self) -> None:
        self._stream.discard(f"Duplicate packets reach {self._name}, and are discarded.")

    def _discard_conflict(self) -> None:
        """Either packet may be the right one, so the record is flagged."""
        self._stream.put_hole(0)
        reason = (
            f"Packets reach {self._name} with other samples under a number that has been seen. They are discarded, "
            "and the records flagged. Check for a second sender."
        )
        self._stream.discard(None if self.senders.has_named_rival else reason, unplaced=True)

    def _discard(self, packet: Packet) -> None:
        """A late packet counts both as unplaced and in `lost_upstream`. Its duplicates count as neither."""
        number = packet.number
        is_near = bool(self.size) and 0 < self.due - number < FAR
        if is_near and self._lowest - WINDOW < number < self._lowest:  # the stream began earlier than it seemed
            self._count_lost(range(number, self._lowest))
            self._lowest = number
        is_repeat = (number, packet.data) in self._late
        if self._is_counted_lost(number):
            self._late.append((number, packet.data))
        self._stream.discard(
            f"Packets that are too late or out of sequence reach {self._name}, and are discarded. "
            "If no data comes through, check --header.",
            unplaced=not is_repeat,
        )

    def _count_lost(self, numbers: range) -> None:
        self._stream.lost_upstream = (self._stream.lost_upstream or 0) + len(numbers)
        self.lost.append(numbers)

    def release(self, now_s: float) -> None:
        """Store the packets that are in order, and count missing packets as lost once their timeout has passed."""
        self._judge_strays(now_s)
        early = self.early
        while early:
            packet = early.get(self.due)
            if packet is None or not self.size or self.size != len(packet.data):
                packet = early[min(early)]
                waited_s = now_s - max(packet.time_s, self.advanced_s)
                whole = self.size and packet.number == self.due and packet.stated_bytes == len(packet.data)
                if not whole and waited_s < WAIT_S and len(early) < (WINDOW if self.size else _CONVINCING):
                    return
                if not self.size:
                    self._begin()
                    continue
            if missing := packet.number - self.due:
                self._count_lost(range(self.due, packet.number))
                self._stream.put_hole(missing * self.size)
            self._place(packet)
            self.stored.add(packet.number, packet.data)
            self.due = early.pop(packet.number).number + 1

    def _begin(self) -> None:
        early, frame_bytes = self.early, self._stream.frame_bytes
        middle = sorted(early)[(len(early) - 1) // 2]
        for number in [number for number in early if abs(number - middle) >= FAR]:
            self._discard(early.pop(number))
        sizes = Counter(max(len(packet.data), packet.stated_bytes or 0) for packet in early.values())
        self.due, self.size = min(early), max(sizes, key=lambda size: (sizes[size], size))
        self._lowest = self.due
        # GNU Radio numbers from 1 and splits frames across packets, so a stream joined late can begin inside a frame.
        if into_frame := max(0, self.due - 1) * self.size % frame_bytes:
            self._stream.put_hole(into_frame)

    def _place(self, packet: Packet) -> None:
        data, size = packet.data, len(packet.data)
        if packet.flagged:
            self._stream.put_hole(0)
        if size != self.size and (packet.stated_bytes == size or self._is_new_size(packet)):
            self.size = size
        number, time_ns = packet.stamp
        self._stream.stamp(self._stream.position, self.size, (number,), (time_ns,))
        if size == self.size:
            self._stream.put(data)
            return
        self._stream.tell(
            f"A packet to {self._name} held {size:,} B of samples in place of {self.size:,} B. Such packets are padded "
            "or cut, and their records flagged. If packet sizes vary, send and set --header seq-size.",
            "size",
        )
        kept = (
            self.size if size > self.size else max(0, size - (self._stream.position + size) % self._stream.frame_bytes)
        )
        if size > self.size:
            self._stream.put_hole(0)
        self._stream.put(data[:kept])
        if kept < self.size:
            self._stream.put_hole(self.size - kept)

    def _is_new_size(self, packet: Packet) -> bool:
        number, size = packet.number, len(packet.data)
        behind = self._odd[2] if self._odd[:2] == (number, size) else 0
        self._odd = (number + 1, size, behind + 1)
        ahead = (self.early.get(number + step) for step in range(_CONVINCING - behind))
        return all(one is not None and len(one.data) == size for one in ahead)
