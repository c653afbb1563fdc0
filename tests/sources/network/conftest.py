import select
import socket
import sys
from collections import defaultdict
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from qmon.sources.interface import stream as stream_module
from qmon.sources.network import udp as udp_module
from qmon.sources.network.batch import Batch
from qmon.sources.network.linux_batch import LinuxBatch
from qmon.sources.registry import open_source
from tests.notices import news_of

_UDP_SEGMENT = 103


def send(sender, packet, address):
    if isinstance(packet, list):
        size = (socket.IPPROTO_UDP, _UDP_SEGMENT, len(packet[0]).to_bytes(2, sys.byteorder))
        sender.sendmsg(packet, [size], 0, address)
    else:
        sender.sendto(packet, address)


@pytest.fixture
def link(free_port):
    """A source's name, and a function that sends packets to it."""
    port = free_port()
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        yield f"udp://127.0.0.1:{port}", lambda *packets: [sender.sendto(one, ("127.0.0.1", port)) for one in packets]


@pytest.fixture(params=[Batch, LinuxBatch] if sys.platform == "linux" else [Batch])
def each_batch(request, monkeypatch):
    """Runs the test with the portable way of receiving, and with Linux's."""
    monkeypatch.setattr(udp_module, "open_batch", request.param)


@pytest.fixture
def play(settings, free_port, monkeypatch):
    """Sends to a new source that runs on the test's clock, and stops it as the engine does.

    An event is a list of packets, or seconds of silence. A packet may be paired with the number of its sender.
    A list in place of a packet is sent in one call, so that Linux hands it over as one message.
    """
    clock = SimpleNamespace(now_s=10.0)
    monkeypatch.setattr(udp_module, "monotonic", lambda: clock.now_s)
    monkeypatch.setattr(udp_module, "sleep", lambda seconds: None)
    monkeypatch.setattr(stream_module, "SILENCE_S", 0)
    senders = defaultdict(lambda: socket.socket(type=socket.SOCK_DGRAM))

    def play(*events, room=1 << 20, prepare=lambda source: None, **options):
        port, memory, at = free_port(), np.empty(room + (4 << 20), np.uint8), 0
        with closing(open_source(settings(source=f"udp://127.0.0.1:{port}", **options))) as source:
            prepare(source)
            for event in ([], *events):
                if isinstance(event, float):
                    clock.now_s += event
                else:
                    for packet in event:
                        sender, packet = packet if isinstance(packet, tuple) else (0, packet)
                        send(senders[sender], packet, ("127.0.0.1", port))
                while (count := source.receive(memory[at : at + room])) or select.select([source.socket], [], [], 0)[0]:
                    at += count
            source.mark()
            while (end := source.position_after_mark()) is None or at < end:
                clock.now_s += 0.04
                at += source.receive(memory[at : at + room])
            source.finish()
        says_lost = bool(source.lost_upstream or source.packets.lost or source.holes or source.losses.total())
        return SimpleNamespace(
            data=memory[:at].tobytes(),
            lost=source.lost_upstream,
            packets=source.packets,
            holes=list(source.holes),
            losses=source.losses,
            says_lost=says_lost,
            stamps=list(source.stamps),
            news=" ".join(news_of(source)),
        )

    yield play
    for sender in senders.values():
        sender.close()
