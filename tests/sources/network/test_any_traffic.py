"""Under any mix of faults, every distinct sample is in its place, or the source says that data was lost."""

import struct

import pytest

from qmon.model.stamps import stamps_by_record
from tests.sources.network.traffic import FAULTS, SAMPLE_BYTES, Sent, traffic

SEEDS = 20


def vita(sent, is_timed):
    stamp = struct.pack(">IQ", 1_700_000_000, sent.number * 10**7) * is_timed
    words = 2 + (len(stamp) + SAMPLE_BYTES) // 4
    return struct.pack(">HHI", 0x1000 | 0x60 * is_timed | sent.number % 16, words, 7) + stamp


HEADERS = {
    "seq": lambda sent: struct.pack("<Q", sent.number),
    "seq-be": lambda sent: struct.pack(">Q", sent.number),
    "seq-size": lambda sent: struct.pack("<QH6x", sent.number, 16 + SAMPLE_BYTES),
    "vita49": lambda sent: vita(sent, True),
    "vita49 untimed": lambda sent: vita(sent, False),
    "none": lambda sent: b"",
}


@pytest.fixture
def receive(play):
    def receive(header, events, group=50, **options):
        groups = [[]]
        for event in events:
            if isinstance(event, float):
                groups += [event, []]
                continue
            if len(groups[-1]) == group:
                groups.append([])
            groups[-1].append((event.socket, HEADERS[header](event) + event.samples))
        return play(*groups, header=header.split()[0], dtype="i8", **options)

    return receive


def shot(numbers, shot=0, socket=0):
    return [Sent(socket, shot, number) for number in numbers]


def samples(*shots):
    return b"".join(sent.samples for one in shots for sent in one)


@pytest.mark.parametrize("header", ["seq", "seq-be", "seq-size", "vita49"])
def test_numbered_packets(receive, header):
    for seed in range(SEEDS):
        sent = traffic(f"{header} {seed}")
        got = receive(header, sent.events, group=(3, 50, 500)[seed % 3], room=(100, 1 << 20)[seed % 2])
        sent.check(got.data, got.says_lost)
        assert sent.missing(got.data) <= got.packets.unplaced, seed
        assert got.packets.received == len(sent.arrived)


def test_vita_49_with_only_its_counter(receive):
    """Four bits cannot show a packet that is sixteen or more from its place."""
    for seed in range(SEEDS):
        sent = traffic(seed, spread=2, lateness=12)
        got = receive("vita49 untimed", sent.events)
        assert got.says_lost or got.data == sent.stream, seed


def test_packets_with_no_header(receive):
    """Only the senders' addresses show a fault."""
    for seed in range(SEEDS // 3):
        sent = traffic(seed, [fault for fault in FAULTS if fault in ("second sender", "stop")])
        got = receive("none", sent.events)
        assert got.data == samples(sent.arrived)
        is_mixed = len(sent.arrived) > 6 and len({one.socket for one in sent.arrived}) > 1
        assert got.says_lost >= is_mixed and got.says_lost <= ("second sender" in sent.faults)
        assert ("A second sender, 127.0.0.1:" in got.news) == got.says_lost


@pytest.mark.parametrize("header", ["seq", "vita49"])
@pytest.mark.parametrize("pause", [[], [1.0]])
@pytest.mark.parametrize("sockets", [1, 20])
def test_shots_that_share_their_numbers_are_all_kept(receive, header, pause, sockets):
    shots = [shot(range(100, 105), index, index % sockets) for index in range(20)]
    got = receive(header, [event for one in shots for event in one + pause])
    assert (got.data, got.lost, got.packets.discarded) == (samples(*shots), 0, 0)
    assert [start for start, _ in got.holes] == [index * 5 * SAMPLE_BYTES for index in range(1, 20)]


def test_a_shot_may_begin_with_the_same_samples_as_the_last(receive):
    first, second = shot(range(100, 130)), shot(range(100, 120)) + shot([120], 1) + shot(range(121, 130))
    assert receive("seq", first + second).data == samples(first, second)


@pytest.mark.parametrize("header", ["seq", "vita49"])
@pytest.mark.parametrize("back", [2, 20])
def test_a_restart_a_few_numbers_back_is_kept(receive, header, back):
    before, after = shot(range(100, 200)), shot(range(200 - back, 300), 1)
    got = receive(header, before + after)
    assert (got.data, got.lost, got.holes) == (samples(before, after), 0, [(len(samples(before)),) * 2])


@pytest.mark.parametrize("header", ["seq", "vita49", "vita49 untimed"])
@pytest.mark.parametrize("ahead", [0, 5, 3000])
def test_a_second_sender_is_named_and_shut_out_while_the_first_sends(each_batch, receive, header, ahead):
    first, second = shot(range(100, 300)), shot(range(150 + ahead, 400 + ahead), 1, 1)
    both = [one for pair in zip(first[50:], second, strict=False) for one in pair]
    got = receive(header, [*first[:50], *both, 1.0, *second[150:]])
    assert samples(first[70:]) in got.data and got.data.endswith(samples(second[150:]))
    assert got.packets.unplaced >= 130
    assert "A second sender, 127.0.0.1:" in got.news
    assert "Check for a second" not in got.news.partition("A second sender")[2]


@pytest.mark.parametrize("header", ["seq", "vita49", "vita49 untimed"])
@pytest.mark.parametrize(("before", "after"), [([], []), ([], [1.0]), ([1.0], [1.0])])
@pytest.mark.parametrize("rest", [0, 50])
def test_late_duplicates_are_discarded(receive, header, before, after, rest):
    sent = shot(range(1, 151 + rest))
    got = receive(header, [*sent[:150], *before, *sent[50:130], *after, *sent[150:]])
    assert (got.data, got.says_lost, got.packets.discarded) == (samples(sent), False, 80)


def test_packets_are_compared_where_they_were_stored(receive):
    sent = shot(range(1, 400))
    prepare = lambda source: setattr(source, "memory_lasts", True)  # noqa: E731
    got = receive("seq", [*sent[:300], *sent[100:180], *sent[300:], *shot([350], 1), *shot([400])], prepare=prepare)
    assert (got.data, got.packets.discarded, got.packets.unplaced) == (samples(sent, shot([400])), 81, 1)


@pytest.mark.parametrize("length", [2, 30])
def test_a_sender_that_plays_the_same_samples_again_is_followed(receive, length):
    sent = shot(range(1, 1 + length))
    got = receive("seq", [*sent, 1.0, *sent, *shot(range(1, 1 + length), 0, 1), 1.0, *sent[:2], 3.0])
    assert got.data == samples(sent, sent, sent, sent[:2])


@pytest.mark.parametrize("header", ["seq", "vita49"])
@pytest.mark.parametrize("record_bytes", [24, 80])
def test_each_record_has_the_stamp_of_the_packet_in_which_it_begins(receive, header, record_bytes):
    numbers = [*range(100, 160), 163, 162, *range(164, 300), *range(310, 700)]
    prepare = lambda source: setattr(source, "record_bytes", record_bytes)  # noqa: E731
    got = receive(header, shot(numbers), prepare=prepare)
    expected = []
    for start in range(0, len(got.data), record_bytes):
        number, offset = 100 + start // SAMPLE_BYTES, start % SAMPLE_BYTES
        stamp = (number, -1) if header == "seq" else (number % 16, 1_700_000_000 * 10**9 + number * 10**4)
        expected.append((*stamp, offset) if number in numbers else (-1, -1, -1))
    assert stamps_by_record(got.stamps, 0, len(expected), record_bytes).tolist() == expected
    assert stamps_by_record(got.stamps, 77, 5, record_bytes).tolist() == expected[77:82]
