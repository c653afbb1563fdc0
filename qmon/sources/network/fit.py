"""Telling from a stream's first packets whether the chosen header is the one that they have."""

from itertools import pairwise

from qmon.model.errors import BadInput
from qmon.sources.assembler import RAW, RAW_REMEDY
from qmon.sources.network.headers import SEQUENCE_FORMATS
from qmon.sources.network.packet_stream import PacketStream
from qmon.sources.network.sequence import FAR
from qmon.sources.network.vita49_packet import read_prologue

_MIN_PACKETS, _MAX_PACKETS = 3, 32  # needed to recognise a different header, and to conclude that none fits
_SURE_PACKETS = 8  # needed to tell a header from quiet samples that look like one
_SPEAD_STARTS = (b"\x53\x04\x02\x06\0\0", b"\x53\x04\x03\x05\0\0")  # magic, version, and the widths of 64-48 or 64-40


def _numbers(packets: list[bytes], header: str) -> list[int]:
    form = SEQUENCE_FORMATS[header]
    return [form.unpack_from(packet)[0] for packet in packets if len(packet) > form.size]


def _counts_up(packets: list[bytes], header: str, least_steps: int = 1) -> bool:
    if header != "vita49":
        numbers = set(_numbers(packets, header))
        return sum(number + 1 in numbers for number in numbers) >= least_steps
    data = [prologue for prologue in map(read_prologue, packets) if prologue and prologue.is_data]
    counters = {(prologue.stream_id, prologue.counter) for prologue in data}
    return sum((stream_id, (counter + 1) % 16) in counters for stream_id, counter in counters) >= least_steps


def _may_fit(packets: list[bytes], header: str) -> bool:
    """Whether the header could still be right, given heavy loss or shots of one packet each."""
    if header == "vita49":
        return len({prologue.counter for prologue in map(read_prologue, packets) if prologue and prologue.is_data}) > 1
    numbers = _numbers(packets, header)
    return max(numbers, default=0) <= 1 or any(0 < after - before < FAR for before, after in pairwise(numbers))


def _recognise(packets: list[bytes], least_steps: int) -> str | None:
    if all(packet.startswith(_SPEAD_STARTS) for packet in packets):
        return "spead"
    if all(map(read_prologue, packets)) and _counts_up(packets, "vita49", least_steps):
        return "vita49"
    if _counts_up(packets, "seq", least_steps):
        states_size = all(int.from_bytes(packet[8:10], "little") == len(packet) for packet in packets)
        return "seq-size" if states_size else "seq"
    return "seq-be" if _counts_up(packets, "seq-be", least_steps) else None


class FitCheck:
    """Checks the chosen header against the first packets. Pass each packet to `see` until `done` is true."""

    def __init__(self, stream: PacketStream, header: str) -> None:
        self._stream = stream
        self._header = header
        self._packets: list[bytes] = []
        self.done = header == RAW

    def see(self, packet: bytes) -> None:
        """Raises BadInput if a header would be played as samples, or if the chosen one's numbers would be nonsense."""
        header, packets, name = self._header, self._packets, self._stream.info.name
        if header == "vita49" and (prologue := read_prologue(packet)) and not prologue.is_data:
            return
        packets.append(packet)
        if len(packets) < (_SURE_PACKETS if header == "none" else _MIN_PACKETS):
            return
        found = _recognise(packets, _SURE_PACKETS - 3 if header == "none" else 1)
        remedy = f"Use --source spead{name.removeprefix('udp')}." if found == "spead" else f"Use --header {found}."
        kind = {"spead": "SPEAD", "vita49": "VITA 49"}.get(found or "", found)
        if header == "none":
            self.done = True
            if found:
                raise BadInput(f"The packets to {name} have a {kind} header. {remedy} {RAW_REMEDY}")
        elif _counts_up(packets, header):
            self.done = True
            if found not in (None, header):
                self._stream.tell(f"The packets to {name} seem to have a {kind} header, not {header}. {remedy}")
        elif found:
            raise BadInput(
                f"The header does not fit: the packets to {name} have a {kind} header, not {header}. {remedy}"
            )
        elif len(packets) == _MAX_PACKETS:
            self.done = True
            if not _may_fit(packets, header):
                raise BadInput(
                    f"The header does not fit: read as {header}, the sequence numbers at {name} do not increase. "
                    "If the packets hold only samples, use --header none."
                )
