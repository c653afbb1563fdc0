"""Advice on packets that were lost before they became records."""

from qmon.analysis.advice.advice import Advice
from qmon.model.messages import Totals
from qmon.model.units import counted


def packet_advice(totals: Totals) -> tuple[Advice, ...]:
    """Loss in this host's socket buffer and loss on the way have different cures."""
    in_socket = totals.packets.socket_dropped if totals.packets else None
    on_the_way = (totals.lost_upstream or 0) - (in_socket or 0)
    advice = []
    if in_socket:
        evidence = f"The system dropped {counted(in_socket, 'packet')} because the socket's buffer was full."
        action = "Send larger packets, free a core for qmon, or raise net.core.rmem_max if a notice names it"
        advice.append(Advice("socket", "source", evidence, action, {}, ""))
    if on_the_way > 0 and in_socket is not None:
        evidence = f"{counted(on_the_way, 'packet')} never reached this host's socket, so more buffers cannot help."
        action = "Check the sender, the switches and the network card's counters (ethtool -S)"
        advice.append(Advice("network", "source", evidence, action, {}, ""))
    elif on_the_way > 0:
        evidence = f"{counted(on_the_way, 'packet')} never arrived, and this transport or system does not tell where."
        advice.append(
            Advice("upstream", "source", evidence, "Check the sender, the network and this host's load", {}, "")
        )
    return tuple(advice)
