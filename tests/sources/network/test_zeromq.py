import contextlib
import struct
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from qmon.model.counts import PacketCounts
from qmon.model.errors import BadInput
from qmon.sources.network import zeromq_queue
from qmon.sources.network.gnuradio import MAGIC, read_header
from tests.notices import news_of
from tests.sources.network.traffic import SAMPLE_BYTES, traffic

DATA = np.random.default_rng(0).bytes(10_000)


def message(offset, data, tags=()):
    return MAGIC + struct.pack("<QQ", offset, len(tags)) + b"".join(bytes(8) + tag for tag in tags) + data


@pytest.fixture
def subscribed(opened):
    """A source, and the socket that it has subscribed to."""
    with zmq.Context() as context, context.socket(zmq.XPUB) as publisher:
        publisher.linger = publisher.sndhwm = 0

        def subscribed(**options):
            source = opened(f"zmq+tcp://127.0.0.1:{publisher.bind_to_random_port('tcp://127.0.0.1')}", **options)
            assert source.receive(np.empty(1, np.uint8)) == 0
            assert publisher.recv() == b"\x01"
            return source, publisher

        yield subscribed


@pytest.mark.parametrize("room", [7, 4096])
def test_raw_messages_straddle_calls_and_topics_are_left_out(subscribed, take, room):
    source, publisher = subscribed()
    for at in range(0, 10_000, 1000):
        publisher.send_multipart([b"topic"] * (at > 4000) + [DATA[at : at + 1000]])
    assert (take(source, 10_000, room), source.lost_upstream) == (DATA, None)


def test_offsets_reveal_loss(subscribed, take):
    source, publisher = subscribed(header="gnuradio")
    for at in (0, 1, 1, 4, 5):
        publisher.send(message(7000 + 500 * at, DATA[1000 * at :][:1000]))
        publisher.send(b"no header")
    assert take(source, 6000, 4096) == DATA[:2000] + bytes(2000) + DATA[4000:6000]
    assert (source.lost_upstream, list(source.holes)) == (2, [(2000, 4000)])
    assert "Pass Tags" in news_of(source)[0]
    assert source.packets.received - source.packets.discarded == 4
    assert source.packets.unplaced == source.packets.discarded - 1 >= 4


def test_under_any_traffic_each_sample_is_in_its_place_or_loss_is_said(subscribed):
    """ZeroMQ neither repeats nor reorders messages, and a subscriber has one publisher."""
    for seed in range(10):
        source, publisher = subscribed(header="gnuradio", dtype="i8")
        sent = traffic(seed, ["loss", "restarts", "stop"])
        for one in sent.arrived:
            publisher.send(message(one.number * SAMPLE_BYTES, one.samples))
        data, into = b"", np.empty(1 << 20, np.uint8)
        while source.packets.received < len(sent.arrived) or source.queue:
            data += into[: source.receive(into)].tobytes()
        sent.check(data, source.lost_upstream or source.holes)
        assert sent.missing(data) == 0
        source.close()
        assert publisher.recv() == b"\x00"


@pytest.mark.parametrize(
    ("away_s", "busy_s", "count", "size", "overflows"),
    [(1, 0, 600, 8, 1), (1, 0, 40, 1 << 16, 1), (1, 0, 400, 8, 0), (1, 1, 2500, 8, 0), (0, 0, 2500, 8, 0)],
)
def test_a_backlog_that_a_suspension_cannot_have_held_is_a_loss(
    subscribed, take, monkeypatch, away_s, busy_s, count, size, overflows
):
    clock = SimpleNamespace(now_s=0.0, cpu_s=0.0)
    monkeypatch.setattr(zeromq_queue, "monotonic", lambda: clock.now_s)
    monkeypatch.setattr(zeromq_queue, "process_time", lambda: clock.cpu_s)
    source, publisher = subscribed()
    clock.now_s += away_s
    clock.cpu_s += busy_s
    for _ in range(count):
        publisher.send(bytes(size))
    take(source, count * size, 1 << 20)
    assert (source.losses["queue_overflow"], bool(source.holes)) == (overflows, bool(overflows))


def test_a_queue_that_was_full_is_a_loss():
    watch = zeromq_queue.QueueWatch()
    watch.watch(socket := SimpleNamespace())
    is_full = [watch.may_have_overflowed(1 << 17) for _ in range(2050)]
    assert (socket.rcvhwm, is_full.index(True), watch.overflows) == (2048, 2047, 1)
    watch.note_empty()
    assert not watch.may_have_overflowed(1 << 17)


def test_shots_that_each_start_at_offset_zero_are_all_kept(subscribed, take):
    source, publisher = subscribed(header="gnuradio")
    for at in range(0, 8000, 1000):
        publisher.send(message(0, DATA[at : at + 1000]))
    assert (take(source, 8000), len(source.holes), source.packets) == (DATA[:8000], 7, PacketCounts(8))


def test_a_long_gap_is_shortened_by_whole_records(subscribed, take):
    source, publisher = subscribed(header="gnuradio")
    source.max_hole_bytes, source.record_bytes = 5000, 4000
    for at in (0, 1, 803):
        publisher.send(message(500 * at, DATA[:1000]))
    assert (take(source, 4000), source.lost_upstream) == (2 * DATA[:1000] + bytes(1000) + DATA[:1000], 801)


def test_messages_that_never_have_the_header_end_the_run(subscribed, take):
    source, publisher = subscribed(header="gnuradio")
    for _ in range(8):
        publisher.send(DATA)
    with pytest.raises(BadInput, match=r"The header does not fit.*set header to none"):
        take(source, 1)


def test_a_restarted_publisher_is_no_loss(subscribed, take):
    source, publisher = subscribed(header="gnuradio")
    for at, offset in enumerate((5000, 5500, 20, 520)):
        publisher.send(message(offset, DATA[1000 * at :][:1000]))
    assert (take(source, 4000), source.lost_upstream, list(source.holes)) == (DATA[:4000], 0, [(2000, 2000)])


@pytest.mark.parametrize(("item_bytes", "options"), [(100, {}), (2, {"source_options": "item-size=2"})])
def test_items_need_not_be_frames(subscribed, take, item_bytes, options):
    source, publisher = subscribed(header="gnuradio", dtype="ci16", **options)
    for at in (0, 1000, 3000):
        publisher.send(message(at // item_bytes, DATA[at : at + 1000]))
    assert (take(source, 4000), source.lost_upstream) == (DATA[:2000] + bytes(1000) + DATA[3000:4000], 1)


def test_a_header_that_was_not_asked_for_is_refused(subscribed, take):
    source, publisher = subscribed()
    publisher.send(message(0, b"x"))
    with pytest.raises(BadInput, match="Use --header gnuradio"):
        take(source, 20)


@pytest.mark.parametrize("name", ["zmq+tcp://", "zmq+tcp://127.0.0.1", "zmq+tcp://127.0.0.1:99999", "zmq+inproc://a"])
def test_a_bad_address_is_refused(opened, name):
    with pytest.raises(BadInput, match="not a ZeroMQ address"):
        opened(name)


@pytest.mark.parametrize("name", ["zmq-header.bin", "zmq-header-one-tag.bin"])
def test_real_messages(subscribed, take, samples, name):
    source, publisher = subscribed(header="gnuradio")
    publisher.send((samples / "wire" / name).read_bytes())
    assert (take(source, 2000), source.position) == (np.arange(1000, dtype="<i2").tobytes(), 2000)


values = st.recursive(
    st.sampled_from([b"\x00", b"\x06", b"\x03" + bytes(4), b"\x05" + bytes(16), b"\x0d" + bytes(8)])
    | st.binary(max_size=9).map(lambda text: b"\x02" + struct.pack(">H", len(text)) + text)
    | st.integers(0, 5).map(lambda count: b"\x0a\x08" + struct.pack(">IB", count, 1) + bytes(1 + 4 * count)),
    lambda inner: (
        st.tuples(st.sampled_from([b"\x07", b"\x09"]), inner, inner).map(b"".join)
        | st.lists(inner, max_size=3).map(lambda items: b"\x0c" + struct.pack(">I", len(items)) + b"".join(items))
    ),
    max_leaves=6,
)


@given(st.lists(st.tuples(values, values, values).map(b"".join), max_size=3), st.binary(max_size=9))
def test_any_tags_are_skipped_and_cut_ones_refused(tags, data):
    header = message(7, b"", tags)
    assert read_header(header + data) == (7, len(header))
    for length in range(len(header)):
        with pytest.raises(ValueError):
            read_header(header[:length])


@given(st.integers(0, 3) | st.integers(0, 2**64 - 1), st.lists(st.integers(0, 14) | st.just(255)).map(bytes))
def test_any_bytes_are_read_or_refused(tags, rest):
    data = MAGIC + struct.pack("<QQ", 0, tags) + bytes(8) + rest
    with contextlib.suppress(ValueError):
        assert read_header(data)[1] <= len(data)


def test_ipc_is_refused_where_zeromq_lacks_it(opened, monkeypatch, tmp_path):
    monkeypatch.setattr(zmq, "has", lambda capability: capability != "ipc")
    with pytest.raises(BadInput, match="no ipc transport"):
        opened(f"zmq+ipc://{tmp_path / 'samples'}")
