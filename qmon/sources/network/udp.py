"""UDP packets: plain, or numbered as GNU Radio's UDP sink numbers them."""

import contextlib
import ipaddress
import select
import socket
import struct
from dataclasses import replace
from time import monotonic
from urllib.parse import urlsplit

from qmon.model.errors import BadInput, Failure
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source import SourceInfo
from qmon.sources.assembler import SILENCE_S, StreamAssembler, check_header
from qmon.sources.describe import describe
from qmon.sources.network.sequence import Packet, Sequence

_HEADERS = {"none": struct.Struct(""), "seq": struct.Struct("<Q"), "seq-size": struct.Struct("<QH6x")}
_SOCKET_BYTES = 32 << 20
_PACKET_BYTES = 1 << 16
_PACKET_OVERHEAD_BYTES = 768  # about what the system charges to the socket's buffer beside the payload


class Udp(StreamAssembler):
    can_be_held = False

    def __init__(self, info: SourceInfo, udp: socket.socket, header: str) -> None:
        super().__init__(info)
        self.socket, self._header = udp, _HEADERS[header]
        self._packet = memoryview(bytearray(_PACKET_BYTES))
        self._sequence = Sequence(self)
        self._begun = False
        if self._header.size:
            self.lost_upstream = 0

    def receive(self, into: Bytes) -> int:
        view = into.data
        try:
            if not self._begun:
                self._take_backlog()
            if not (at := self._read(view)) and select.select([self.socket], [], [], SILENCE_S)[0]:
                at = self._read(view)
        except OSError as error:
            raise Failure(f"Cannot read {self.info.name}: {error.strerror}. Check the network.") from None
        return at

    def _take_backlog(self) -> None:
        """If the socket may have overflowed while the kernels were built, the run begins with fresh packets."""
        self._begun, backlog, charged = True, [], 0
        limit = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        with contextlib.suppress(BlockingIOError):
            while charged < 2 * limit:
                backlog.append(self.socket.recv(_PACKET_BYTES))
                charged += len(backlog[-1]) + _PACKET_OVERHEAD_BYTES
        if charged < 0.4 * limit:
            for packet in backlog:
                self._take(packet)

    def _read(self, view: memoryview) -> int:
        at = self.pour(view)
        try:
            for _ in range(64):  # a flood of bad packets must not keep Stop waiting
                if at == len(view):
                    break
                at, nbytes = self._read_numbered(view, at) if self._header.size else self._read_plain(view, at)
                if nbytes is None:
                    raise BlockingIOError
                self._take(self._packet[:nbytes].tobytes())
                at = self.pour(view, at)
        except BlockingIOError:
            # Only with the socket empty has a packet really failed to come in time.
            self._sequence.release(monotonic())
            at = self.pour(view, at)
        return at

    def _read_plain(self, view: memoryview, at: int) -> tuple[int, int | None]:
        """Store ordinary packets. Returns how far, and the size of the packet that was left over, if any."""
        receive, packet, size, start = self.socket.recv_into, self._packet, self.steady_bytes or -1, at
        data, last, straight = packet[:size], len(view) - size, len(view) - _PACKET_BYTES
        nbytes: int | None
        try:
            while size > 0 and at <= straight:  # with less room, the system would cut a large packet short
                if (nbytes := receive(view[at:])) != size:
                    packet[:nbytes] = view[at : at + nbytes]
                    break
                at += size
            else:
                while (nbytes := receive(packet)) == size and at < last:
                    view[at : at + size] = data
                    at += size
        except BlockingIOError:
            nbytes = None
        self.position += at - start
        return at, nbytes

    def _read_numbered(self, view: memoryview, at: int) -> tuple[int, int | None]:
        """The same. A packet's place is known only from its header, so it is copied there."""
        receive, packet, sequence, start = self.socket.recv_into, self._packet, self._sequence, at
        size, due, skip, unpack = sequence.size, sequence.due, self._header.size, self._header.unpack_from
        data, last, whole = packet[skip : skip + size], len(view) - size, skip + size if sequence.calm else -1
        nbytes: int | None
        try:
            while (nbytes := receive(packet)) == whole and at < last and unpack(packet)[0] == due:
                view[at : at + size] = data
                at += size
                due += 1
        except BlockingIOError:
            nbytes = None
        if at > start:
            self.position += at - start
            sequence.due, sequence.heard_s = due, monotonic()
        return at, nbytes

    def _take(self, packet: bytes) -> None:
        skip = self._header.size
        if not skip:
            self.put_unnumbered(packet)
        elif len(packet) > skip:
            number, *length = self._header.unpack_from(packet)
            self._sequence.add(Packet(number, packet[skip:], monotonic(), length[0] - skip if length else None))
        elif packet:  # GNU Radio sends empty packets when it stops
            self.tell(f"Packets with no samples after a header of {skip} B reach {self.info.name}, and are left out.")

    def close(self) -> None:
        self.socket.close()


def _address(name: str) -> tuple[socket.AddressFamily, str, int]:
    try:
        parts = urlsplit(name)
        if not parts.port or parts.path.strip("/") or parts.query:
            raise ValueError(name)
        family, *_, address = min(socket.getaddrinfo(parts.hostname or "127.0.0.1", parts.port, type=socket.SOCK_DGRAM))
    except ValueError:
        raise BadInput(f"{name[:80]} is no UDP address. Give one like udp://127.0.0.1:5000.") from None
    if ipaddress.ip_address(address[0]).is_multicast:
        raise BadInput(f"qmon cannot join the multicast group {address[0]}. Send to this computer's own address.")
    return family, str(address[0]), parts.port


def _enlarge(udp: socket.socket) -> tuple[str, ...]:
    for halvings in range(8):
        with contextlib.suppress(OSError):  # Linux caps the size silently, and macOS refuses it
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BYTES >> halvings)
            break
    if (granted := udp.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)) >= _SOCKET_BYTES:
        return ()
    return (
        f"The system caps the socket's buffer at {granted >> 10:,} KiB, so a fast sender can lose packets. "
        f"On Linux, raise that with: sudo sysctl -w net.core.rmem_max={_SOCKET_BYTES}",
    )


def open_source(settings: Settings) -> Udp:
    check_header(settings, "UDP", *_HEADERS)
    info = describe(settings, "LIVE", settings.source)
    family, host, port = _address(settings.source)
    udp = socket.socket(family, socket.SOCK_DGRAM)
    notices = _enlarge(udp)
    try:
        udp.bind((host, port))
    except OSError as error:
        udp.close()
        raise BadInput(
            f"Cannot listen on {settings.source}: {error.strerror}. Give an address of this computer and a free port."
        ) from None
    udp.setblocking(False)
    return Udp(replace(info, notices=info.notices + notices), udp, settings.header)
