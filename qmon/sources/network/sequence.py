"""Putting numbered packets in their places, whatever the network or the sender does to them."""

import math
from collections import Counter, deque
from typing import NamedTuple

from qmon.sources.assembler import StreamAssembler

WAIT_S = 0.1  # for a packet that others have overtaken
WINDOW = 256  # packets that may overtake it
_FAR = 1024  # one number alone is not believed if it is this far from the one that is due
_NEVER_LOST = 1 << 32  # a longer jump is a new numbering
_PAUSE_S = 0.25
_FEW, _CONVINCING, _MANY = 3, 8, 64  # packets in a row that show a new size or a new numbering


class Packet(NamedTuple):
    number: int
    data: bytes
    time_s: float
    stated_bytes: int | None = None  # what its header says that `data` should hold


class Sequence:
    """While it is `calm`, the caller may itself store the packet `due` if that has `size`, and move `due` on."""

    def __init__(self, stream: StreamAssembler) -> None:
        self.due = self.size = 0  # no size yet: the stream has not begun
        self.heard_s = 0.0
        self._stream, self._name = stream, stream.info.name
        self._early: dict[int, Packet] = {}
        self._strays: list[Packet] = []  # either noise, or the start of another numbering
        self._after_pause = False
        self._lost: deque[range] = deque(maxlen=_MANY)
        self._advanced_s = 0.0
        self._odd = (0, 0, 0)  # a run of packets of another size: the number after it, that size, and how many

    @property
    def calm(self) -> bool:
        return bool(self.size) and not (self._early or self._strays)

    def add(self, packet: Packet) -> None:
        number, early = packet.number, self._early
        paused, self.heard_s = packet.time_s - self.heard_s > _PAUSE_S, packet.time_s
        if number in early or (self.size and not self.due <= number < self.due + _FAR):
            self._add_stray(packet, paused)
        else:
            self._drop_strays()
            early[number] = packet
            if number == self.due:
                self._advanced_s = packet.time_s
            if number == self.due or len(early) >= (WINDOW if self.size else _CONVINCING):
                self.release(packet.time_s)

    def _add_stray(self, packet: Packet, paused: bool) -> None:
        strays, number = self._strays, packet.number
        if strays and number == strays[-1].number:
            return
        if strays and not 0 < number - strays[-1].number < _FAR:
            self._drop_strays()
        if not strays:
            if any(number in lost for lost in self._lost):
                self._tell_strays()
                return
            self._after_pause = paused
        strays.append(packet)
        # Small numbers that catch up with the stream would pass for its own from the next one on.
        caught_up = strays[0].number <= 1 and number >= max(self._early, default=self.due - 1)
        needed = _FEW if caught_up else _CONVINCING if self._after_pause or self._strays_stand_out else _MANY
        if len(strays) >= needed:
            self._follow_strays()

    @property
    def _strays_stand_out(self) -> bool:
        first = self._strays[0].number
        return first <= 1 or (bool(self.size) and abs(first - self.due) >= _FAR)

    def _follow_strays(self) -> None:
        strays, self._strays = self._strays, []
        self.release(math.inf)
        self._early = {stray.number: stray for stray in strays}
        if 0 <= strays[0].number - self.due < _NEVER_LOST:
            self.release(math.inf)
        else:
            self._stream.tell(f"The sender to {self._name} started again. The record at each such break is flagged.")
            self._stream.put_break()
            self._lost.clear()
            self.size = 0

    def _drop_strays(self) -> None:
        if self._strays:
            self._strays.clear()
            self._tell_strays()

    def _tell_strays(self) -> None:
        self._stream.tell(
            f"Packets that are repeated, too late or out of sequence reach {self._name}, and are left out. "
            "If no data comes through, check header."
        )

    def release(self, now_s: float) -> None:
        """Pass on what is in order, and give up what has been waited for long enough."""
        if len(self._strays) >= _FEW and now_s - self.heard_s > _PAUSE_S and self._strays_stand_out:
            self._follow_strays()
        early = self._early
        while early:
            packet = early.get(self.due)
            if packet is None or not self.size or self.size != len(packet.data):
                packet = early[min(early)]
                waited_s = now_s - max(packet.time_s, self._advanced_s)
                whole = self.size and packet.number == self.due and packet.stated_bytes == len(packet.data)
                if not whole and waited_s < WAIT_S and len(early) < (WINDOW if self.size else _CONVINCING):
                    return
                if not self.size:
                    self._begin()
                    continue
            if missing := packet.number - self.due:
                self._stream.lost_upstream = (self._stream.lost_upstream or 0) + missing
                self._stream.put_hole(missing * self.size)
                self._lost.append(range(self.due, packet.number))
            self._place(packet)
            self.due = early.pop(packet.number).number + 1

    def _begin(self) -> None:
        early, frame_bytes = self._early, self._stream.frame_bytes
        middle = sorted(early)[(len(early) - 1) // 2]
        for number in [number for number in early if abs(number - middle) >= _FAR]:
            del early[number]
            self._tell_strays()
        sizes = Counter(max(len(packet.data), packet.stated_bytes or 0) for packet in early.values())
        self.due, self.size = min(early), max(sizes, key=lambda size: (sizes[size], size))
        # GNU Radio numbers from 1 and cuts anywhere, so a stream that is joined later can begin inside a frame.
        if into_frame := max(0, self.due - 1) * self.size % frame_bytes:
            self._stream.put_hole(into_frame)

    def _place(self, packet: Packet) -> None:
        data, size = packet.data, len(packet.data)
        if size != self.size and (packet.stated_bytes == size or self._is_new_size(packet)):
            self.size = size
        if size == self.size:
            self._stream.put(data)
            return
        self._stream.tell(
            f"A packet to {self._name} held {size:,} B of samples in place of {self.size:,} B. Such packets are padded "
            "or cut, and their records flagged. A sender whose packets vary needs the header seq-size.",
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
        ahead = (self._early.get(number + step) for step in range(_CONVINCING - behind))
        return all(one is not None and len(one.data) == size for one in ahead)
