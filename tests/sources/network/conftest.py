import select
import socket
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from qmon.sources.network import udp as udp_module
from qmon.sources.network.batch import Batch, LinuxBatch
from tests.notices import news_of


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
def play(opened, free_port, monkeypatch):
    """Sends to a new source that runs on the test's clock. An event is a list of packets, or seconds of silence."""
    clock = SimpleNamespace(now_s=10.0)
    monkeypatch.setattr(udp_module, "monotonic", lambda: clock.now_s)
    monkeypatch.setattr(udp_module, "SILENCE_S", 0)

    def play(*events, room=1 << 20, prepare=lambda source: None, **options):
        port, data, into = free_port(), bytearray(), np.empty(room, np.uint8)
        source = opened(f"udp://127.0.0.1:{port}", **options)
        prepare(source)
        with socket.socket(type=socket.SOCK_DGRAM) as sender, source.socket:
            for event in ([], *events, 9.0, 9.0):
                if isinstance(event, float):
                    clock.now_s += event
                else:
                    for packet in event:
                        sender.sendto(packet, ("127.0.0.1", port))
                while (count := source.receive(into)) or select.select([source.socket], [], [], 0)[0]:
                    data += into[:count].data
            source.finish()
        return SimpleNamespace(
            data=bytes(data), lost=source.lost_upstream, packets=source.packets, holes=list(source.holes),
            news=" ".join(news_of(source)),
        )  # fmt: skip

    return play
