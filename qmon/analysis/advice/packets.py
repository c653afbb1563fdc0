"""Advice on packets that were lost before they became records."""

from collections.abc import Iterator

from qmon.analysis.advice.advice import Advice
from qmon.model.counts import PacketCounts
from qmon.model.messages import Totals
from qmon.model.units import counted


def packet_advice(totals: Totals, unit: str) -> tuple[Advice, ...]:
    """Loss in the socket buffer and loss in the network need different advice. `lost_upstream` counts `unit`s."""
    findings = _findings(totals.packets or PacketCounts(), totals.lost_upstream or 0, unit)
    return tuple(Advice(cause, "source", evidence, action, {}, "") for cause, evidence, action in findings)


def _findings(packets: PacketCounts, missing: int, unit: str) -> Iterator[tuple[str, str, str]]:
    in_socket = packets.socket_dropped
    if in_socket:
        evidence = (
            f"The operating system dropped {counted(in_socket, 'packet')} because the socket buffer was full. "
            "If a notice mentions net.core.rmem_max, raise that limit too."
        )
        yield "socket", evidence, "Send larger packets, or free a CPU core for qmon"
    # A dropped packet spoils one heap at most, so this many at least were lost elsewhere.
    elsewhere = missing - (in_socket or 0) - packets.unplaced * (unit == "packet")
    if elsewhere > 0 and in_socket is not None:
        some = f"{'At least ' * bool(in_socket and unit == 'heap')}{counted(elsewhere, unit)}"
        evidence = f"{some} never reached this computer{' intact' * (unit == 'heap')}, so more buffers cannot help."
        yield "network", evidence, "Check the sender, switches and network card (ethtool -S)"
    elif elsewhere > 0:
        evidence = f"{counted(elsewhere, unit)} never arrived. This transport or system does not report where."
        yield "upstream", evidence, "Check the sender, the network and this computer's load"
    if packets.unplaced and unit != "heap":
        evidence = f"{counted(packets.unplaced, unit)} arrived too late, or with a bad header or sequence number."
        yield "unplaced", evidence, "Check the header setting, and use one sender and one route"
