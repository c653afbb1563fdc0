import re
import socket
import struct
from itertools import pairwise

import h5py
import numpy as np
import pytest

from qmon.analysis.explain.waits import Cause, explain
from qmon.analysis.status import status
from qmon.model.errors import BadInput, Failure
from tests.notices import news_of

DATA = np.random.default_rng(0).bytes(100_000)
HEADERS = {
    "none": lambda number, size: b"",
    "seq": lambda number, size: struct.pack("<Q", number),
    "seq-be": lambda number, size: struct.pack(">Q", number),
    "seq-size": lambda number, size: struct.pack("<QH", number, size + 16) + b"random",
}


def packet(header, number, size=1000):
    return HEADERS[header](number, size) + DATA[(number - 1) * size : number * size]


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("room", [7, 1000, 4096, 100_000])
def test_packets_straddle_calls(each_batch, opened, take, link, header, room):
    name, send = link
    udp, got = opened(name, header=header), b""
    for first in range(1, 101, 20):
        send(*(packet(header, number) for number in range(first, first + 20)), b"")
        got += take(udp, 20_000, room)
    assert (got, list(udp.holes), udp.lost_upstream) == (DATA, [], None if header == "none" else 0)
    assert udp.packets.received - udp.packets.discarded == 100


def test_plain_packets_of_any_size_go_straight_into_a_large_block(each_batch, opened, take, link):
    name, send = link
    udp, block = opened(name), np.zeros(1 << 20, np.uint8)
    assert udp.receive(block) == 0
    edges = [0, 100, 200, 300, 400, 9400, 9500, 9600]
    send(*(DATA[start:end] for start, end in pairwise(edges)))
    at = 0
    while at < 9600:
        at += udp.receive(block[at:])
    assert block[:at].tobytes() == DATA[:9600]


def test_a_broken_frame_in_a_plain_stream_shifts_no_channel(opened, take, link):
    name, send = link
    udp = opened(name, channels=2)
    send(b"a" * 8, b"b" * 8, b"c" * 7, b"d" * 8)
    assert (take(udp, 32), list(udp.holes)) == (b"a" * 8 + b"b" * 8 + b"cccc\0\0\0\0" + b"d" * 8, [(20, 24)])


def test_frames_split_across_packets_are_passed_on_unchanged(opened, take, link):
    name, send = link
    udp = opened(name, channels=2)
    send(DATA[:7], DATA[7:15], DATA[15:23], DATA[23:26])
    assert take(udp, 26) == DATA[:26]


def test_a_socket_overflow_before_the_run_is_not_counted_as_loss(opened, take, link):
    name, send = link
    udp = opened(name, header="seq")
    udp.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    send(*(packet("seq", number) for number in range(1, 90)))
    assert udp.receive(np.empty(1000, np.uint8)) == 0
    send(packet("seq", 90), packet("seq", 91))
    assert (take(udp, 2000), udp.lost_upstream) == (DATA[89_000:91_000], 0)
    assert udp.packets.received - 2 == udp.packets.discarded > udp.packets.lost == 0
    assert f"{udp.packets.discarded} packets queued up" in news_of(udp)[0]


def test_a_run_counts_loss_and_flags_the_records(start, until, link, tmp_path):
    name, send = link
    session = start(source=name, header="seq", workload="copy", record_size=2500, records=8, output=tmp_path / "o.h5")
    until(session, lambda: session.history.setup)
    send(b"runt", *(packet("seq", number) for number in (1, 2, 4, 5, 5, *range(6, 12), *range(13, 21))))
    session.wait()
    expected = DATA[:2000] + bytes(1000) + DATA[3000:11_000] + bytes(1000) + DATA[12_000:20_000]
    assert (session.history.totals.lost_upstream, session.history.totals.holed) == (2, 3)
    with h5py.File(tmp_path / "o.h5") as file:
        assert (file["results"][:].tobytes(), list(file["holed"])) == (expected, [0, 1, 4])


def test_a_long_gap_counts_as_lost_upstream_and_causes_no_overrun(start, until, link):
    name, send = link
    session = start(
        source=name, header="seq", workload="copy", record_size=1000, sample_rate=50_000, host_time="5ms", buffers=64
    )
    history = session.history
    until(session, lambda: history.setup)
    send(*(struct.pack("<Q", number) + DATA[:1000] for number in (*range(1, 21), *range(821, 841))))
    until(session, lambda: history.totals.ledger.processed >= 40)
    session.stop()
    session.wait()
    totals = history.totals
    assert (totals.lost_upstream, totals.ledger.produced, totals.ledger.lost, totals.holed) == (800, 40, 0, 1)
    assert (totals.packets.received, totals.packets.discarded) == (40, 0)
    assert any("later samples shift earlier" in entry.text for entry in history.log)


def test_a_header_that_does_not_fit_ends_the_run(start, until, link):
    name, send = link
    session = start(source=name, header="seq", workload="copy")
    until(session, lambda: session.history.setup)
    send(*(packet("seq-be", number) for number in range(1, 9)))
    session.wait()
    assert "The header does not fit" in str(session.history.finished.error)
    assert session.history.totals.packets.received == session.history.totals.packets.discarded > 0


def test_a_capped_buffer_is_named(opened, link):
    udp = opened(link[0])
    capped = udp.socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) < 32 << 20
    assert any("rmem_max" in notice for notice in udp.info.notices) == capped


def test_no_host_means_loopback(opened, free_port):
    assert opened(f"udp://:{free_port()}").socket.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize(
    "name", ["udp://", "udp://127.0.0.1", "udp://127.0.0.1:99999", "udp://127.0.0.1:x", "udp://[:5"]
)
def test_a_bad_address_is_refused(opened, name):
    with pytest.raises(BadInput, match="not a UDP address"):
        opened(name)


@pytest.mark.parametrize(
    ("header", "options", "error"),
    [
        ("vita49", "streamid=1", "Did you mean stream-id"),
        ("vita49", "stream-id=x", "stream-id cannot be"),
        ("seq", "stream-id=1", "Only VITA 49"),
        ("seq", "byte-order=middle", "big or little"),
        ("none", "interface=lo", "needs a multicast group"),
    ],
)
def test_a_bad_option_is_refused(opened, link, header, options, error):
    with pytest.raises(BadInput, match=error):
        opened(link[0], header=header, source_options=options)


def test_a_taken_port_a_foreign_header_and_waiting_are_refused(opened, run, link):
    assert "cannot be told to wait" in str(run(source=link[0], on_overrun="wait").history.finished.error)
    with pytest.raises(BadInput, match="no header gnuradio"):
        opened(link[0], header="gnuradio")
    opened(link[0])
    with pytest.raises(Failure, match="Cannot listen"):
        opened(link[0])


def test_a_port_is_not_shared_with_a_program_that_sets_so_reuseaddr(opened, free_port):
    address = ("127.0.0.1", free_port())
    name = f"udp://127.0.0.1:{address[1]}"
    with socket.socket(type=socket.SOCK_DGRAM) as earlier:
        earlier.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        earlier.bind(address)
        with pytest.raises(Failure, match="Cannot listen"):
            opened(name)
    opened(name)
    with socket.socket(type=socket.SOCK_DGRAM) as later:
        later.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with pytest.raises(OSError):
            later.bind(address)


def test_a_port_on_which_another_program_listens_at_every_address_is_refused(opened, free_port):
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.bind(("0.0.0.0", port := free_port()))
        with pytest.raises(Failure, match=r"Cannot listen.*already"):
            opened(f"udp://127.0.0.1:{port}")


@pytest.mark.parametrize(("header", "count"), [("seq", 732), ("seq-size", 728)])
def test_real_packets(opened, take, link, samples, header, count):
    udp = opened(link[0], header=header)
    link[1]((samples / "wire" / f"udp-{header}.bin").read_bytes())
    assert take(udp, 2 * count) == np.arange(100, 100 + count, dtype="<i2").tobytes()


def test_a_silence_is_logged_explains_the_idle_device_and_shows_beside_a_loss(start, until, link):
    name, send = link
    session = start(source=name, header="seq", workload="copy", record_size=1000, sample_rate=50_000)
    history = session.history
    until(session, lambda: history.setup)
    for number in (1, 2, 4, 5):
        send(packet("seq", number))
    until(session, lambda: history.log[-1].text == "The sender has gone quiet.")
    assert re.fullmatch(
        r"1 packet lost before reaching qmon. .* The sender has been quiet for \d+ s.", status(history).reason
    )
    last = explain(history.slice(history.now_ns - 10**9, history.report.settled_ns)).idle
    assert last["cause"].tolist() == [Cause.NO_RECORD]
    assert history.setup.deadline_ns == history.detail.fills.rows["deadline"][0] == 150e6 + 250e6
    send(packet("seq", 6))
    until(session, lambda: history.log[-1].text.startswith("The sender is back after"))
