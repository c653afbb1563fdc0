"""Advice on packets that were lost before they became records."""

from collections.abc import Iterator

from qmon.analysis.advice.advice import Advice
from qmon.model.messages import Totals
from qmon.model.sources.stream import PacketCounts
from qmon.model.units import counted


def packet_advice(totals: Totals, unit: str) -> tuple[Advice, ...]:
    """Loss in this host's socket buffer and loss on the way have different cures. `lost_upstream` is in `unit`s."""
    findings = _findings(totals.packets or PacketCounts(), totals.lost_upstream or 0, unit)
    return tuple(Advice(cause, "source", evidence, action, {}, "") for cause, evidence, action in findings)


def _findings(packets: PacketCounts, missing: int, unit: str) -> Iterator[tuple[str, str, str]]:
    in_socket = packets.socket_dropped
    if in_socket:
        evidence = f"The system dropped {counted(in_socket, 'packet')} because the socket's buffer was full."
        action = "Send larger packets, free a core for qmon, or raise net.core.rmem_max if a notice names it"
        yield "socket", evidence, action
    # A dropped packet spoils one heap at most, so this many at least were lost elsewhere.
    elsewhere = missing - (in_socket or 0) - packets.unplaced * (unit == "packet")
    if elsewhere > 0 and in_socket is not None:
        some = f"{'At least ' * bool(in_socket and unit == 'heap')}{counted(elsewhere, unit)}"
        evidence = f"{some} never reached this host's socket{' whole' * (unit == 'heap')}, so more buffers cannot help."
        yield "network", evidence, "Check the sender, the switches and the network card's counters (ethtool -S)"
    elif elsewhere > 0:
        evidence = f"{counted(elsewhere, unit)} never arrived, and this transport or system does not tell where."
        yield "upstream", evidence, "Check the sender, the network and this host's load"
    if packets.unplaced and unit != "heap":
        evidence = f"{counted(packets.unplaced, unit)} came too late, or with no usable header or number."
        yield "unplaced", evidence, "Check that one sender uses this address, by one route, and with this header"
