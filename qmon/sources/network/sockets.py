"""Opens UDP sockets, and reads their buffer size and drop count."""

import contextlib
import errno
import ipaddress
import socket
import struct
import sys
from urllib.parse import urlsplit

import psutil

from qmon.model.errors import BadInput, Failure

_SOCKET_BYTES = 32 << 20
_SO_RCVBUFFORCE, _SO_MEMINFO = 33, 55  # Linux's, which Python does not name
_MEMINFO_DROPS = struct.Struct("=32xI")


def listen(name: str, interface: str | None) -> tuple[socket.socket, tuple[str, ...]]:
    """Open a non-blocking socket. Also returns any notices for the operator."""
    family, host, port, scope = _address(name)
    is_group = ipaddress.ip_address(host).is_multicast
    if interface and not is_group:
        raise BadInput(f"The interface option needs a multicast group, and {host} is not one. Remove the option.")
    udp = socket.socket(family, socket.SOCK_DGRAM)
    notices = _enlarge(udp)
    try:
        if is_group:
            _join(udp, host, port, interface, scope)
        else:
            if sys.platform == "win32":  # otherwise another program could bind the same port and take the packets
                udp.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
                _refuse_wildcard_listener(family, port)
            udp.bind((host, port) if family == socket.AF_INET else (host, port, 0, scope))
    except OSError as error:
        udp.close()
        remedy = "Give an address of this computer and a free port."
        if is_group:
            example = "eth0" if sys.platform == "linux" else "192.168.1.10"
            remedy = f"Name the interface that the group arrives on, as in: --source-options interface={example}"
        raise Failure(f"Cannot listen on {name}: {error.strerror or error}. {remedy}") from None
    udp.setblocking(False)
    return udp, notices


def buffer_bytes(udp: socket.socket) -> int:
    return udp.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)


def drop_count(udp: socket.socket) -> int | None:
    """The packets that the system has dropped at this socket, modulo 2³². None if the system has no count."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, struct.error):
            return int(_MEMINFO_DROPS.unpack(udp.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO_DROPS.size))[0])
    return None


def _address(name: str) -> tuple[socket.AddressFamily, str, int, int]:
    try:
        parts = urlsplit(name)
        if not parts.port or parts.path.strip("/") or parts.query:
            raise ValueError(name)
        family, *_, address = min(socket.getaddrinfo(parts.hostname or "127.0.0.1", parts.port, type=socket.SOCK_DGRAM))
    except socket.gaierror as error:
        raise Failure(f"Cannot listen on {name[:80]}: {error.strerror}. Check the name and the network.") from None
    except ValueError:
        raise BadInput(f"{name[:80]} is not a UDP address. Give one like udp://127.0.0.1:5000.") from None
    return family, str(address[0]), parts.port, int(address[-1]) if family == socket.AF_INET6 else 0


def _refuse_wildcard_listener(family: socket.AddressFamily, port: int) -> None:
    """Windows lets a socket bind one address of a port on which another program listens at all addresses, even with
    SO_EXCLUSIVEADDRUSE. qmon would then take that program's packets."""
    kind, wildcard = ("udp4", "0.0.0.0") if family == socket.AF_INET else ("udp6", "::")
    if any(tuple(one.laddr) == (wildcard, port) for one in psutil.net_connections(kind)):
        raise OSError(errno.EADDRINUSE, "Another program already listens on that port")


def _join(udp: socket.socket, group: str, port: int, interface: str | None, scope: int) -> None:
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # each listener gets its own copy of a group's packets
    # Binding to the group keeps out other packets for that port. Windows refuses it.
    bound, request = "" if sys.platform == "win32" else group, socket.inet_pton(udp.family, group)
    if udp.family == socket.AF_INET6:
        index = socket.if_nametoindex(interface) if interface else scope
        udp.bind((bound, port, 0, index))
        udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request + struct.pack("I", index))
        return
    if interface and not interface[0].isdigit() and sys.platform == "linux":
        request += struct.pack("4xi", socket.if_nametoindex(interface))
    else:
        request += socket.inet_pton(socket.AF_INET, interface or "0.0.0.0")
    udp.bind((bound, port))
    udp.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)


def _enlarge(udp: socket.socket) -> tuple[str, ...]:
    for halvings in range(8):
        with contextlib.suppress(OSError):  # Linux caps the size silently, and macOS refuses it
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BYTES >> halvings)
            break
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # exceeds the cap, and needs CAP_NET_ADMIN
            udp.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _SOCKET_BYTES)
    if (granted := buffer_bytes(udp)) >= _SOCKET_BYTES:
        return ()
    return (
        f"The system caps the socket's buffer at {granted >> 10:,} KiB, so a fast sender can lose packets. "
        f"On Linux, raise that with: sudo sysctl -w net.core.rmem_max={_SOCKET_BYTES}",
    )
