import itertools
import random
import struct
import sys

import numpy as np
import pytest

from qmon.model.errors import BadInput
from qmon.sources.network.vita49 import Vita49Header

FRAMES, RATE = 4, 3000  # in a packet, and a second
NO_TIME, SAMPLE_COUNT, PICOSECONDS, FREE_RUNNING = range(4)


def samples(number):
    return np.arange(2 * FRAMES) + 8 * number + 1


def packet(number, time=PICOSECONDS, stream_id=7, has_class=False, trailer=None, frame=None, order=">"):
    """A data packet of I/Q shorts, whose timestamp is that of `frame`."""
    frame = RATE - 50 * FRAMES + number * FRAMES if frame is None else frame
    seconds, into_second = divmod(frame, RATE)
    has_seconds = time in (SAMPLE_COUNT, PICOSECONDS)
    fraction = {SAMPLE_COUNT: into_second, PICOSECONDS: into_second * 10**12 // RATE, FREE_RUNNING: 5 * frame}
    rest = b"" if stream_id is None else struct.pack(">I", stream_id)
    rest += struct.pack(">II", 0x6A621E, 0) * has_class + struct.pack(">I", 1_700_000_000 + seconds) * has_seconds
    rest += struct.pack(">Q", fraction[time]) if time else b""
    rest += samples(number).astype(f"{order}i2").tobytes() + (b"" if trailer is None else struct.pack(">I", trailer))
    flags = (stream_id is not None) << 12 | has_class << 11 | (trailer is not None) << 10 | has_seconds << 6
    return struct.pack(">HH", flags | time << 4 | number % 16, 1 + len(rest) // 4) + rest


def context(rate_hz, frequency_hz, payload_format):
    indicators = 1 << 29 | 1 << 27 | 1 << 23 | 1 << 21 | 1 << 15  # with bandwidth and gain, which are skipped
    rest = struct.pack(">IIqqIqII", 7, indicators, 1, frequency_hz << 20, 0, rate_hz << 20, payload_format, 0)
    return struct.pack(">HH", 0x4000, 1 + len(rest) // 4) + rest


def state(indicators):
    return struct.pack(">HHIIqI", 0x4000, 6, 7, 1 << 21 | 1 << 16, RATE << 20, indicators)


def stream(numbers):
    values = [samples(number) * (number in numbers) for number in range(max(numbers) + 1)]
    return np.concatenate(values).astype("<i2").tobytes()


@pytest.fixture
def vita(play):
    def vita(sent, group=100, **options):
        options = {"header": "vita49", "dtype": "ci16", "sample_rate": RATE} | options
        options = {name: value for name, value in options.items() if value is not None}
        return play(*(sent[at : at + group] for at in range(0, len(sent), group)), **options)

    return vita


def test_every_layout_gives_its_samples_and_shows_a_short_gap(each_batch, vita):
    numbers = [*range(40), *range(45, 80)]
    for layout in itertools.product(range(4), (None, 7), (False, True), (None, 0x4004_0000)):
        got = vita([packet(number, *layout) for number in numbers], group=25)
        assert (got.data, got.lost, got.holes, got.packets.discarded) == (stream(numbers), 5, [(640, 720)], 0), layout


@pytest.mark.parametrize("time", [SAMPLE_COUNT, PICOSECONDS, FREE_RUNNING])
@pytest.mark.parametrize("gap", [15, 16, 37, 1600])
@pytest.mark.parametrize("group", [20, 100])
def test_timestamps_show_the_gaps_that_the_counter_cannot(vita, time, gap, group):
    numbers = [*range(40), *range(40 + gap, 80 + gap)]
    got = vita([packet(number, time) for number in numbers], group)
    assert (got.data, got.lost) == (stream(numbers), gap)
    assert "4 bits" not in got.news


def test_the_limit_of_the_4_bit_counter_is_reported(vita):
    got = vita([packet(number, NO_TIME) for number in (*range(40), *range(59, 80))])
    assert got.lost == 3
    assert "short by a multiple of 16" in got.news


def test_timestamps_that_jitter_are_not_trusted(vita):
    chance = random.Random(0)
    got = vita([packet(number, frame=100 * number + chance.randrange(3000)) for number in range(100)])
    assert (got.data, got.lost, got.holes) == (stream(range(100)), 0, [])
    assert "4 bits" in got.news


@pytest.mark.parametrize(("time", "order"), [(NO_TIME, [31, 30, 32]), (PICOSECONDS, [*range(60, 29, -1)])])
def test_overtaken_packets_are_put_back_and_repeats_discarded(vita, time, order):
    numbers = [*range(30), *order, order[-1], *range(max(order) + 1, 80)]
    got = vita([packet(number, time) for number in numbers], group=20)
    assert (got.data, got.lost, got.packets.discarded, got.packets.unplaced) == (stream(range(80)), 0, 1, 0)


def test_a_pause_between_bursts_is_flagged_but_not_counted_as_loss(vita):
    got = vita([packet(number, frame=FRAMES * number + 1001 * (number >= 30)) for number in range(60)], group=20)
    assert (got.data, got.lost, got.holes) == (stream(range(60)), 0, [(480, 480)])


@pytest.mark.parametrize("time", [SAMPLE_COUNT, PICOSECONDS, FREE_RUNNING])
@pytest.mark.parametrize("at", [30, 50])  # a new second begins at 50
def test_time_that_jumps_while_the_counter_runs_on_is_a_gap_of_that_length(vita, time, at):
    for jump in (1, 2, 7, 8, 15, 40) if (time, at) != (SAMPLE_COUNT, 50) else (1, 7):
        frames = [RATE + FRAMES * (number - 50 + jump * (number >= at)) for number in range(80)]
        got = vita([packet(number, time, frame=frame) for number, frame in enumerate(frames)], group=20)
        whole = stream(range(80))
        assert got.data == whole[: 16 * at] + bytes(16 * jump) + whole[16 * at :]
        assert (got.lost, got.holes) == (jump, [(16 * at, 16 * (at + jump))])


@pytest.mark.parametrize(("at", "frames"), [(1, 8), (2, 1), (30, 1), (30, -1), (30, -12), (30, -4)])
def test_any_other_jump_in_time_is_flagged(vita, at, frames):
    got = vita([packet(number, frame=FRAMES * number + frames * (number >= at)) for number in range(60)], group=20)
    assert (got.data, len(got.holes)) == (stream(range(60)), 1)
    assert "reports lost" not in got.news


@pytest.mark.parametrize("jump", [0, 6])
def test_time_is_checked_where_sizes_vary(vita, jump):
    sent, frame = [], 0
    for number in range(40):
        longer = bytes(8 * (number % 3))
        whole = packet(number, frame=frame) + longer
        sent.append(whole[:2] + struct.pack(">H", len(whole) // 4) + whole[4:])
        frame += FRAMES + len(longer) // 4 + jump * (number == 30)
    assert vita(sent).says_lost == bool(jump)


@pytest.mark.parametrize("sample_rate", [None, RATE, 2 * RATE, RATE + 1])
def test_a_count_of_samples_starts_again_each_second_whatever_rate_is_declared(vita, sample_rate):
    got = vita([packet(number, SAMPLE_COUNT) for number in range(900)], sample_rate=sample_rate)
    assert (got.data, got.says_lost) == (stream(range(900)), False)


@pytest.mark.parametrize(("indicators", "is_fault"), [(0x0100_1000, True), (0x0100_0000, False), (0x0000_1000, False)])
@pytest.mark.parametrize("at", [30, 50])
def test_a_context_packet_that_reports_lost_samples_is_a_loss(vita, indicators, is_fault, at):
    sent = [packet(number) for number in range(50)]
    got = vita([*sent[:at], state(indicators), *sent[at:]], group=20)
    assert (got.data, got.losses["sender_reported"]) == (stream(range(50)), is_fault)
    assert got.holes == [(480, 480)] * (is_fault and at == 30)
    assert ("reports lost" in got.news) == is_fault


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux joins packets")
def test_trailers_are_read_from_packets_that_the_system_joins(vita):
    sent = [packet(number, trailer=0x0100_1000 * (number == 333)) for number in range(600)]
    edges = [*range(0, 300, 20), 301, 307, *range(320, 601, 20)]
    got = vita([sent[start:stop] for start, stop in itertools.pairwise(edges)], group=7)
    assert (got.data, got.holes) == (stream(range(600)), [(333 * 16,) * 2])


def test_ordinary_packets_are_read_in_bulk(vita, monkeypatch):
    parsed, parse = [], Vita49Header.parse
    monkeypatch.setattr(Vita49Header, "parse", lambda *words: parsed.append(1) or parse(*words))
    numbers = [*range(20), *range(21, 3000, 2)]
    assert vita([packet(number, has_class=True, trailer=0) for number in numbers], 20).data == stream(numbers)
    assert len(parsed) == 20  # the first batch, which shows the layout


def test_context_packets_are_counted_and_say_what_to_set(each_batch, vita):
    sent = [packet(number) for number in range(100)]
    for at in (70, 33, 0):
        sent.insert(at, context(2_000_000, 433_920_000, 1 << 29 | 0x0E << 24 | 31 << 6 | 31))
    got = vita(sent, group=30)
    assert (got.data, got.lost, got.packets.discarded, got.packets.unplaced) == (stream(range(100)), 0, 3, 0)
    assert "--sample-rate 2000000 --centre-frequency 433920000 --dtype cf32" in got.news


@pytest.mark.parametrize(("bits", "words"), [(32, "--dtype ci32"), (12, "cannot read")])
def test_context_that_names_another_type_than_the_default_ends_the_run(vita, bits, words):
    with pytest.raises(BadInput, match=words):
        vita([context(RATE, 0, 1 << 29 | bits - 1 << 6 | bits - 1), packet(0)], dtype=None)


def test_context_that_matches_the_settings_gives_no_notice(vita):
    assert "call for" not in vita([context(RATE, 0, 1 << 29 | 15 << 6 | 15), packet(0)]).news


@pytest.mark.parametrize(("trailer", "is_fault"), [(0x0100_1000, True), (0x4000_0000, True), (0x0000_1000, False)])
def test_a_trailer_that_reports_lost_or_invalid_samples_flags_the_record(vita, trailer, is_fault):
    got = vita([packet(number, trailer=trailer * (number == 30)) for number in range(50)], group=20)
    assert (got.data, got.holes) == (stream(range(50)), [(480, 480)] * is_fault)


@pytest.mark.parametrize(("options", "unplaced"), [({}, 40), ({"source_options": "stream-id=0x7"}, 0)])
def test_one_stream_of_several_is_taken(vita, options, unplaced):
    got = vita([one for n in range(40) for one in (packet(n), packet(n + 500, stream_id=8))], group=20, **options)
    assert (got.data, got.packets.discarded, got.packets.unplaced) == (stream(range(40)), 40, unplaced)


def test_little_endian_samples_can_be_asked_for(vita):
    got = vita([packet(number, order="<") for number in range(50)], group=20, source_options="byte-order=little")
    assert got.data == stream(range(50))


@pytest.mark.parametrize("seed", range(10))
def test_damaged_packets_are_each_stored_or_discarded(vita, seed):
    chance = random.Random(seed)
    sent = [bytearray(packet(number, has_class=True, trailer=0)) for number in range(200)]
    for one in chance.sample(sent[20:], 40):
        one[chance.randrange(28)] = chance.randrange(256)
    got = vita(sent, group=50)
    edges = [0, *(edge for hole in got.holes for edge in hole)]
    assert edges == sorted(edges)
    assert got.packets.received == 200
    assert sum(samples(n).astype("<i2").tobytes() in got.data for n in range(200)) >= 160 - got.packets.discarded
