"""Who sends to a UDP source: one program, a restarted one, or two at once."""

import math

from qmon.sources.network.batch import sender_name
from qmon.sources.network.packet_stream import PacketStream

PAUSE_S = 0.25  # a sender that is quiet for this long has paused or ended
_REMEMBERED = 4
_STRIKES = 2
_STREAM_PACKETS = 3  # a program that opens a socket for each packet may get the same port twice


class PlainSenders:
    """With no header, only the addresses show that the stream has broken, or that two streams are mixed."""

    def __init__(self, stream: PacketStream) -> None:
        self._stream = stream
        self.latest = b""
        self._packets: dict[bytes, int] = {}

    def breaks(self, sender: bytes, count: int) -> bool:
        """Whether these consecutive packets from one sender interrupt another's stream."""
        before = self.latest
        is_break = sender != before and self._packets.get(before, 0) >= _STREAM_PACKETS
        self.latest = sender
        self._packets[sender] = self._packets.pop(sender, 0) + count
        if len(self._packets) > _REMEMBERED:
            del self._packets[next(iter(self._packets))]
        if is_break:
            self._stream.tell(
                f"A second sender, {sender_name(sender)}, sends to {self._stream.info.name} beside or after "
                f"{sender_name(before)}. The record at each change of sender is flagged.",
                "second sender",
            )
        return is_break


class NumberedSenders:
    """Several sockets may share one numbering. Senders that take turns and contradict each other are rivals.

    Of those, only the first is heard, until it or the others go quiet.
    """

    def __init__(self, stream: PacketStream) -> None:
        self._stream = stream
        self.latest = b""
        self.has_changed = False  # with the latest packet
        self.kept: bytes | None = None  # while it has rivals
        self.has_named_rival = False
        self._contradictions = 0
        self._heard: dict[bytes, tuple[float, int]] = {}  # when, and after how many contradictions; the first first
        self._strikes = 0  # how often in a row a sender has returned after a contradiction
        self._rival_s = 0.0

    def note_contradiction(self) -> None:
        """A packet does not fit the numbering, and is no duplicate."""
        self._contradictions += 1

    def note_in_order(self, sender: bytes, time_s: float) -> None:
        """Packets were stored in bulk, and the last came from this sender."""
        self._strikes = 0
        self._hear(sender, time_s)

    def admits(self, sender: bytes, time_s: float) -> bool:
        """False if the packet is a rival's, and has been discarded."""
        if self.kept is not None and time_s - min(self._heard[self.kept][0], self._rival_s) > PAUSE_S:
            self.kept = None
            self._strikes = 0
        if self.kept is None and sender != self.latest:
            self._judge_return(sender, time_s)
        if self.kept not in (None, sender):
            self._rival_s = time_s
            self._stream.discard(None, unplaced=True)
            return False
        self.has_changed = sender != self.latest
        self._hear(sender, time_s)
        return True

    def _hear(self, sender: bytes, time_s: float) -> None:
        self.latest = sender
        self._heard[sender] = (time_s, self._contradictions)
        if len(self._heard) > _REMEMBERED:
            del self._heard[min(self._heard, key=self._heard.__getitem__)]

    def _judge_return(self, sender: bytes, time_s: float) -> None:
        heard_s, contradictions = self._heard.get(sender, (-math.inf, 0))
        if contradictions == self._contradictions or time_s - heard_s > PAUSE_S:
            self._strikes = 0
            return
        first, second = (one for one in self._heard if one in (sender, self.latest))
        self._stream.tell(
            f"A second sender, {sender_name(second)}, sends to {self._stream.info.name} beside {sender_name(first)}. "
            "While both send, its packets are discarded or the records flagged. Give each sender its own port.",
            "second sender",
        )
        self.has_named_rival = True
        self._strikes += 1
        if self._strikes >= _STRIKES:
            self.kept = first
            self._rival_s = time_s
