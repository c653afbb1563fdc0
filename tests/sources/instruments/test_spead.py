import socket
import time

import numpy as np
import pytest

from qmon.model.errors import BadInput, Failure
from tests.notices import news_of
from tests.sources.network.traffic import SAMPLE_BYTES, traffic

spead2 = pytest.importorskip("spead2")
send = pytest.importorskip("spead2.send")


class Sender:
    """spead2's own packets, sent one by one so that a test can lose or swap them."""

    def __init__(self, port, shape=(600,), **kind):
        self.address, self.sent = ("127.0.0.1", port), 0
        self.items = send.ItemGroup()
        self.items.add_item(0x1600, "timestamp", "", (), format=[("u", 40)])
        self.items.add_item(0x1601, "samples", "", shape, **(kind or {"dtype": "<i2"}))

    def packets(self, number, value=None, heap=None):
        if value is not None:
            self.items["timestamp"].value, self.items["samples"].value = number, value
            heap = self.items.get_heap(descriptors="none", data="all")
        return list(send.PacketGenerator(heap, number, 512))

    def send(self, packets):
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            for packet in packets:
                udp.sendto(packet, self.address)
                self.sent += 1

    def describe(self, number):
        self.send(self.packets(number, heap=self.items.get_heap(descriptors="all", data="none")))

    def heaps(self, *numbers):
        for number in numbers:
            self.send(self.packets(number, np.full(600, number, "i2")))

    def end(self, number):
        self.send(self.packets(number, heap=self.items.get_end()))


@pytest.fixture
def link(opened, free_port):
    def link(*shape, options=None, **kind):
        port = free_port()
        return opened(f"spead://127.0.0.1:{port}", **(options or {})), Sender(port, *shape, **kind)

    return link


def drain(stream):
    assert stream.wait_until_ready(60)
    data, room, end = b"", np.empty(5000, np.uint8), time.monotonic() + 60
    with pytest.raises(EOFError):
        while time.monotonic() < end:
            count = stream.receive(room)
            data += room[:count].tobytes()
    stream.finish()
    return np.frombuffer(data, stream.info.format.component)


def firsts(stream):
    return drain(stream)[::600].tolist()


@pytest.mark.parametrize(
    ("shape", "kind", "options", "expected"),
    [((600,), {"dtype": ">i2"}, {}, ("i16", 1, 600, ())), ((20, 30), {"dtype": "u2"}, {}, ("u16", 1, 600, (20, 30))),
     ((20, 30), {"dtype": "f4", "order": "F"}, {}, ("f32", 1, 600, (20, 30))),
     ((300, 2), {"format": [("i", 8)]}, {"dtype": "ci8"}, ("ci8", 1, 300, ())),
     ((None,), {"format": [("u", 16)]}, {"source_options": "heaps=4,item=samples"}, ("u16", 1, 2400, ()))],
)  # fmt: skip
def test_the_descriptor_gives_shape_and_type(link, shape, kind, options, expected):
    stream, sender = link(shape, options=options, **kind)
    assert not stream.wait_until_ready(0.01)
    values = (np.arange(600) % 100).reshape([size or -1 for size in shape])
    sender.describe(1)
    sender.send(sender.packets(2, values))
    sender.end(3)
    np.testing.assert_array_equal(drain(stream), values.ravel())
    info = stream.info
    assert (info.format.dtype, info.format.channels, info.record_frames, info.shape) == expected
    assert (stream.lost_upstream, stream.packets.received) == (0, sender.sent)


def test_it_says_once_what_it_waits_for(link):
    stream, _ = link()
    assert not stream.wait_until_ready(0)
    assert "Waiting for an array" in news_of(stream)[0] and not news_of(stream)


def test_lost_and_incomplete_heaps_are_counted_and_keep_their_place(link):
    stream, sender = link()
    sender.heaps(1)  # before the descriptors
    sender.describe(2)
    sender.heaps(3, 5, 4, 4, 8)
    sender.send((whole := sender.packets(9, np.full(600, 9, "i2")))[:-1])
    sender.describe(10)
    sender.heaps(*range(11, 22))
    sender.end(24)
    assert firsts(stream) == [3, 4, 5, 0, 0, 8, 0, *range(11, 22), 0, 0]
    assert stream.lost_upstream == 5
    assert [(start // 1200, stop // 1200) for start, stop in stream.holes] == [(3, 5), (6, 7), (18, 20)]
    assert (stream.packets.received, stream.packets.discarded) == (sender.sent, sender.sent - 15 * len(whole))


@pytest.mark.parametrize("again", [3, 12])
def test_a_restarted_sender_goes_on_after_a_break(link, again):
    stream, sender = link()
    sender.describe(99)
    sender.heaps(100, 101, *range(1, again))
    sender.end(again)
    assert firsts(stream) == [100, 101, *range(1, again)]
    assert (stream.lost_upstream, list(stream.holes)) == (0, [(2400, 2400)])


def test_under_any_traffic_each_sample_is_in_its_place_or_loss_is_said(link):
    for seed in range(10):
        stream, sender = link((SAMPLE_BYTES,), dtype="u1")
        sent = traffic(seed, spread=6)
        sender.describe(0)
        for one in sent.arrived:
            sender.send(sender.packets(1 + one.number, np.frombuffer(one.samples, "u1")))
        sender.end(1 << 40)
        data = drain(stream).tobytes()
        sent.check(data, stream.lost_upstream or stream.packets.lost or stream.holes)
        stream.close()


def test_shots_that_share_their_numbers_are_kept_and_late_duplicates_are_not(link):
    stream, sender = link()
    sender.describe(99)
    for first in (10, 20, 30):
        for step in range(3):
            sender.send(sender.packets(100 + step, np.full(600, first + step, "i2")))
    sender.heaps(*range(103, 130), *range(105, 125), 130)
    sender.end(131)
    assert firsts(stream) == [10, 11, 12, 20, 21, 22, 30, 31, 32, *range(103, 131)]
    assert (stream.lost_upstream, stream.packets.unplaced, len(stream.holes)) == (0, 0, 2)
    assert [stamps.numbers[0] for stamps in stream.stamps] == [100, 101, 102] * 3 + [*range(103, 131)]


def test_a_sender_that_counts_in_steps(link):
    for options, lost in (({"source_options": "step=4"}, 0), ({}, 30)):
        stream, sender = link(options=options)
        sender.describe(0)
        sender.heaps(*range(4, 44, 4))
        sender.end(44)
        assert [value for value in firsts(stream) if value] == list(range(4, 44, 4))
        assert stream.lost_upstream == lost
        assert any("step=4" in text for text in news_of(stream)) == bool(lost)


def test_a_wrong_item_and_a_changed_one_are_named(link):
    stream, sender = link(options={"source_options": "item=sample"})
    sender.describe(1)
    sender.heaps(2)
    with pytest.raises(BadInput, match="Did you mean samples"):
        stream.wait_until_ready(60)
    stream, sender = link()
    sender.describe(1)
    sender.heaps(2)
    Sender(sender.address[1], dtype="f4").describe(3)
    with pytest.raises(Failure, match="changed the shape or type"):
        drain(stream)


def test_a_run_waits_for_the_descriptors_and_ends_with_the_stream(start, free_port, tmp_path):
    sender = Sender(free_port())
    session = start(source=f"spead://127.0.0.1:{sender.address[1]}", workload="copy", output=tmp_path / "o", buffers=64)
    number, end = 1, time.monotonic() + 60
    while session.history.setup is None:
        assert session.history.finished is None and time.monotonic() < end
        sender.describe(number)
        sender.heaps(number + 1)
        number += 2
        session.pump(0.1)
    sender.heaps(number, number + 2)
    sender.end(number + 3)
    session.wait()
    assert np.fromfile(tmp_path / "o", "i2")[::600][-3:].tolist() == [number, 0, number + 2]
    assert (session.history.totals.lost_upstream, session.history.totals.holed) == (1, 1)
