from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qmon.model.samples import SampleFormat
from qmon.model.source_kinds import SourceInfo
from qmon.sources.network.packet_stream import PacketStream
from qmon.sources.network.sequence import WAIT_S, WINDOW, Packet, Sequence
from tests.notices import news_of


def body(number, size=8):
    return bytes([1 + number % 251]) * size


def bodies(*numbers):
    return b"".join(bytes(8) if number is None else body(number) for number in numbers)


class Fed(PacketStream):
    def receive(self, into):
        return self.pour(into.data)

    mark = position_after_mark = None


def play(*events, dtype="i16", channels=1):
    """An event is a packet's number, its number and size, those and its stated size, or seconds of silence."""
    stream = Fed(SourceInfo("LIVE", "the test", SampleFormat(dtype, channels), None))
    stream.lost_upstream, sequence, now_s = 0, Sequence(stream), 10.0
    for event in (*events, 9.0):
        if isinstance(event, float):
            sequence.release(now_s := now_s + event)
        else:
            if isinstance(event, Packet):
                sequence.add(event._replace(time_s=now_s))
                continue
            number, size, *stated = (event, 8) if isinstance(event, int) else event
            sequence.add(Packet(number, body(number, size), now_s, *stated))
    data = np.empty(stream.position + 1, np.uint8)
    assert stream.receive(data) == stream.position
    return SimpleNamespace(
        data=data[:-1].tobytes(), lost=stream.lost_upstream, holes=list(stream.holes), news=" ".join(news_of(stream))
    )


def test_missing_packets_are_counted_and_leave_silence():
    got = play(1, 2, 5, 6, 8)
    assert (got.data, got.lost, got.holes) == (bodies(1, 2, None, None, 5, 6, None, 8), 3, [(16, 32), (48, 56)])


def test_silence_is_the_middle_of_an_unsigned_range():
    assert play(1, 3, dtype="u16").data == body(1) + b"\x00\x80" * 4 + body(3)


@given(st.permutations(range(20, 60)), st.integers(1, 3))
def test_any_order_with_repeats_gives_the_same_stream(order, copies):
    events = [one for number in order for one in [number] * copies]
    got = play(*range(10, 20), *events)
    assert (got.data, got.lost, got.holes) == (bodies(*range(10, 60)), 0, [])


def test_a_packet_that_comes_too_late_is_counted_as_lost_once():
    got = play(*range(1, 10), 11, 2 * WAIT_S, 12, 10, 13)
    assert (got.data, got.lost) == (bodies(*range(1, 10), None, 11, 12, 13), 1)
    assert "too late" in got.news


def test_a_fast_stream_does_not_wait_beyond_the_window():
    assert play(*range(1, 10), *range(11, 11 + WINDOW), 10).lost == 1


@pytest.mark.parametrize("repeated", [range(15, 30), range(1, 6), (1.0, 27, 28, 29)])
def test_a_run_of_duplicates_is_not_a_restart(repeated):
    assert play(*range(1, 30), *repeated, 30).data == bodies(*range(1, 31))


def test_a_run_of_late_packets_is_not_a_restart():
    got = play(*range(1, 10), *range(200, 3000), 1.0, *range(10, 200), 3000)
    assert (got.data, got.lost) == (bodies(*range(1, 10), *[None] * 190, *range(200, 3001)), 190)


@pytest.mark.parametrize("stray", [0, 3, 10**6, 2**64 - 1])
@pytest.mark.parametrize("at", [0, 1, 12])
def test_one_corrupt_sequence_number_changes_nothing(stray, at):
    events = list(range(5001, 5020))
    got = play(*events[:at], stray, *events[at:])
    assert (got.data, got.lost) == (bodies(*events), 0)


@pytest.mark.parametrize("at", [0, 1, 10])
@pytest.mark.parametrize(("size", "kept"), [(3, 2), (4, 4), (100, 8)])
def test_a_short_or_oversized_packet_keeps_its_place_and_is_flagged(at, size, kept):
    got = play(*[(number, size) if number == at else number for number in range(20)])
    assert got.data == bodies(*range(at)) + body(at, kept).ljust(8, b"\0") + bodies(*range(at + 1, 20))
    assert got.lost == 0
    assert [start // 8 for start, _ in got.holes] == [at]


def test_a_lasting_new_size_is_adopted():
    got = play(*range(10), *[(number, 12) for number in range(10, 30)])
    assert (got.data, got.holes) == (bodies(*range(10)) + b"".join(body(n, 12) for n in range(10, 30)), [])


def test_stated_sizes_may_vary_and_show_a_cut_packet():
    got = play((1, 8, 8), (2, 20, 20), (3, 8, 8), (4, 4, 8), (5, 8, 8))
    assert got.data == body(1) + body(2, 20) + body(3) + body(4, 4) + bytes(4) + body(5)


@pytest.mark.parametrize(
    ("before", "pause", "after"),
    [
        (range(1, 6), 0.0, range(1, 30)),
        (range(1, 100), 0.0, range(20)),
        (range(1, 100), 0.0, range(1, 4)),
        (range(1, 100), 1.0, range(7, 20)),
        (range(1, 200), 0.0, range(7, 100)),
        (range(9000, 9020), 0.0, range(50, 60)),
        (range(1, 20), 0.0, range(2**50, 2**50 + 9)),
    ],
)
def test_a_restarted_sender_loses_nothing(before, pause, after):
    got = play(*before, pause, *(Packet(number, body(number + 1), 0) for number in after))
    expected = bodies(*before, *(number + 1 for number in after))
    assert (got.data, got.lost, got.holes) == (expected, 0, [(8 * len(before),) * 2])
    assert "started again" in got.news


def test_a_long_outage_is_counted_but_not_filled():
    after = range(Fed.max_hole_bytes, Fed.max_hole_bytes + 5)
    got = play(*range(1, 11), *after)
    assert (got.data, got.lost, got.holes) == (bodies(*range(1, 11), *after), after[0] - 11, [(80, 80)])


def test_joining_inside_a_frame_keeps_the_channels_apart():
    assert play(2, 3, channels=3).data == bytes(2) + bodies(2, 3)


numbers = st.integers(0, 40) | st.integers(0, 3000) | st.integers(0, 2**64 - 1)


@given(
    st.lists(st.tuples(numbers, st.integers(1, 20), st.none() | st.integers(-16, 40)) | st.floats(0, 1), max_size=60)
)
def test_any_packets_leave_holes_in_rising_order(events):
    got = play(*events, channels=3)
    edges = [0, *(edge for hole in got.holes for edge in hole), len(got.data)]
    assert edges == sorted(edges)
    assert got.lost >= 0
