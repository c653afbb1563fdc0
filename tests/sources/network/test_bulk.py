"""Batches of numbered packets, through real sockets."""

import random
import socket
import struct
import sys

import numpy as np
import pytest

from qmon.model.counts import PacketCounts
from qmon.model.errors import BadInput
from qmon.sources.network import udp as udp_module
from qmon.sources.network.sequence import Sequence
from tests.notices import news_of

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a socket's drops")


def body(number, size=16):
    return struct.pack("<II", 1, number) * (size // 8)


def packets(numbers, form="<Q", size=16):
    return [struct.pack(form, number) + body(number, size) for number in numbers]


def in_groups(items, size=150):
    return [items[at : at + size] for at in range(0, len(items), size)]


def flagged(holes, record_bytes):
    return {
        one for start, stop in holes for one in range(start // record_bytes, max(start, stop - 1) // record_bytes + 1)
    }


def shrink(source):
    source.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)


@pytest.fixture
def singly(monkeypatch):
    """The packets that were handled one at a time."""
    seen, add = [], Sequence.add
    monkeypatch.setattr(Sequence, "add", lambda self, packet: (seen.append(packet), add(self, packet)))
    return seen


@pytest.mark.parametrize("seed", range(12))
def test_any_loss_reordering_repeats_and_noise_give_the_stream_and_exact_counts(each_batch, play, seed):
    chance = random.Random(seed)
    loss, spread, noise = chance.choice([0, 0.01, 0.4]), chance.choice([0, 3, 100]), chance.choice([0, 5, 100])
    kept = [number for number in range(21, 1500) if chance.random() >= loss] + [1500]
    sent = packets(sorted(kept, key=lambda number: number + chance.uniform(0, spread)), ">Q")
    for at in sorted(chance.sample(range(1, len(sent), 2), noise), reverse=True):
        sent.insert(at, chance.choice([sent[at - 1], b"runt", *packets([10**9 + 5000 * at], ">Q")]))
    kept = [*range(1, 21), *kept]
    got = play(
        packets(range(1, 21), ">Q"), *in_groups(sent, chance.choice([7, 200])), header="seq-be", dtype="u16",
        room=chance.choice([11, 100, 1 << 20]), prepare=lambda source: setattr(source, "record_bytes", 40),
    )  # fmt: skip
    assert got.data == b"".join(body(number) if number in kept else b"\0\x80" * 8 for number in range(1, 1501))
    assert (got.lost, got.packets.received, got.packets.discarded) == (1500 - len(kept), len(kept) + noise, noise)
    missing = set(range(1, 1501)) - set(kept)
    assert flagged(got.holes, 40) == flagged([(16 * number - 16, 16 * number) for number in missing], 40)


def test_gaps_in_every_batch_keep_the_handling_in_bulk(each_batch, play, singly):
    numbers = [*range(1, 11), *range(12, 3000, 2), *range(6000, 9000, 3)]
    got = play(*in_groups(packets(numbers)), header="seq")
    assert (got.lost, got.packets.discarded) == (numbers[-1] - len(numbers), 0)
    assert len(singly) < 300


def overtaking(first, end):
    """As two sending threads leave them."""
    return [
        number for at in range(first, end, 8) for number in (at + 4, at + 5, at, at + 1, at + 6, at + 2, at + 7, at + 3)
    ]


@pytest.mark.parametrize("group", [5, 150])
def test_packets_may_overtake_each_other_around_a_long_gap(each_batch, play, singly, group):
    numbers = [*range(1, 17), *overtaking(17, 417), *overtaking(3001, 3401), *overtaking(9001, 9401)]
    got = play(packets(numbers[:16]), *in_groups(packets(numbers[16:]), group), header="seq")
    assert got.data == b"".join(body(number) if number in numbers else bytes(16) for number in range(1, 9401))
    assert (got.lost, got.packets.discarded) == (9400 - len(numbers), 0)
    assert len(singly) <= (16 if group == 150 else 64)


@pytest.mark.parametrize("seed", range(12))
def test_two_senders_that_flood_the_socket_are_counted_exactly_from_their_first_packet(play, seed):
    chance, numbers, first = random.Random(seed), [], 1
    for _ in range(3):
        length, spread = chance.choice([64, 320, 640]), chance.choice([0, 40, 200])
        numbers += sorted(range(first, first + length), key=lambda number: number + chance.uniform(0, spread))
        first += length + chance.choice([0, 100, 1100, 5000])
    numbers += range(first, first + 8)
    got = play(*in_groups(packets(numbers), chance.choice([7, 200])), header="seq", room=chance.choice([100, 1 << 20]))
    kept = [number for (number,) in struct.iter_unpack("<4xI8x", got.data) if number]
    assert kept == sorted(set(kept)) and len(kept) == got.packets.received - got.packets.discarded
    assert (len(kept) + got.lost, got.packets.unplaced) == (numbers[-1], got.packets.discarded)


@linux_only
@pytest.mark.parametrize("seed", range(12))
def test_packets_that_the_system_joins_are_split_again(play, seed):
    chance, messages, number = random.Random(seed), [], 17
    counts, size = chance.choice([[32], [1, 32], [1, 2, 7, 40]]), 16
    while number < 1500:
        size = 24 if seed % 4 == 3 and number > 700 else size
        numbers = range(number, number + chance.choice(counts))
        messages.append([struct.pack("<QH6x", one, 16 + size) + body(one, size) for one in numbers])
        number = numbers.stop
    if seed % 2:  # a message may end with a shorter packet
        messages[5][-1] = messages[5][-1][:8] + struct.pack("<H6x", 24) + messages[5][-1][16:24]
    first = [struct.pack("<QH6x", one, 32) + body(one) for one in range(1, 17)]
    expected = b"".join(packet[16:] for message in (first, *messages) for packet in message)
    spread = chance.choice([0, 3])
    order = sorted(range(len(messages)), key=lambda at: at + chance.uniform(0, spread))
    got = play(first, *in_groups([messages[at] for at in order], 9), header="seq-size", room=(300, 1 << 20)[seed > 2])
    assert (got.data, got.says_lost, got.packets.received) == (expected, False, number - 1)


@linux_only
def test_a_dropped_message_counts_as_the_packets_that_it_held(play):
    flood = in_groups(packets(range(9, 3209)), 32)
    got = play([packets(range(1, 9))], flood[:1], flood[1:], packets(range(3209, 3217)), header="seq", prepare=shrink)
    assert got.lost == got.packets.socket_dropped == 3216 - got.packets.received > 32
    assert "before they reached" not in got.news


def test_a_flood_is_stored_in_place_with_its_gaps_counted_and_flagged(play, monkeypatch):
    monkeypatch.setattr(udp_module.NumberedUdp, "_is_flooded", True)
    numbers = [*range(1, 17), *overtaking(17, 417), *overtaking(3001, 3401), *range(3402, 4000, 2), *range(4000, 4700)]
    got = play(packets(numbers[:16]), *in_groups(packets(numbers[16:]), 700), packets([3005, 4700]), header="seq")
    assert got.data == b"".join(map(body, [*sorted(numbers), 4700]))
    assert (got.lost, got.packets.discarded, got.packets.unplaced) == (4699 - len(numbers), 1, 0)
    assert flagged(got.holes, 1) == {416 * 16, *range(816 * 16, 1116 * 16, 16)}


def test_a_repeat_does_not_stand_in_for_a_missing_packet(play):
    got = play(packets(range(1, 17)), packets([18, 18, 19, 20]), header="seq")
    assert got.data == b"".join(map(body, range(1, 17))) + bytes(16) + body(18) + body(19) + body(20)
    assert (got.lost, got.packets.discarded, got.packets.unplaced) == (1, 1, 0)


@pytest.mark.parametrize("run", [1, 32])
def test_packets_that_were_overtaken_at_the_start_are_counted_as_lost(play, run):
    interleaved = [first + at + step for at in range(0, 32, run) for first in (1, 41) for step in range(run)]
    got = play(packets([*range(33, 41), *interleaved]), header="seq")
    assert got.data == b"".join(map(body, range(33, 73)))
    assert (got.lost, got.packets.received, got.packets.discarded, got.packets.unplaced) == (32, 72, 32, 32)


def test_a_late_packet_is_unplaced_and_its_repeat_is_not(play):
    got = play(packets([*range(1, 10), 11]), 0.2, packets([10, 12, 10, 11, 13]), header="seq")
    assert (got.lost, got.packets.discarded, got.packets.unplaced) == (1, 3, 1)


def test_a_jump_that_only_two_packets_follow_is_accepted(play):
    got = play(packets([*range(1, 51), 3051, 3052]), header="seq")
    assert got.data == b"".join(map(body, range(1, 51))) + bytes(48_000) + body(3051) + body(3052)
    assert (got.lost, got.packets.received, got.packets.discarded) == (3000, 52, 0)


def test_a_last_packet_with_a_corrupt_number_is_counted_as_unplaced(play):
    got = play(packets([*range(1, 51), 3051]), header="seq")
    assert (got.lost, got.packets.received, got.packets.discarded, got.packets.unplaced) == (0, 51, 1, 1)
    assert "out of sequence" in got.news


@pytest.mark.parametrize("length", [1, 2, 30])
@pytest.mark.parametrize("pause_s", [0.0, 0.15, 1.0])
def test_shots_that_are_each_numbered_from_one_are_all_kept(play, length, pause_s):
    shots = [[struct.pack("<Q", at + 1) + body(100 * shot + at) for at in range(length)] for shot in range(8)]
    got = play(*(event for shot in shots for event in (shot, pause_s)), header="seq")
    assert got.data == b"".join(packet[8:] for shot in shots for packet in shot)
    assert (got.lost, got.packets.discarded, len(got.holes)) == (0, 0, 7)


@pytest.mark.parametrize(("pause_s", "kept"), [(1.0, 16), (0.0, 2)])
def test_identical_shots_are_told_from_repeats_by_a_pause(play, pause_s, kept):
    got = play(*[packets([1, 2]), pause_s] * 8, header="seq")
    assert got.packets.received == 16
    assert len(got.data) // 16 == 16 - got.packets.discarded >= kept


@pytest.mark.parametrize("gap", [803, 5003])
def test_a_gap_longer_than_the_ring_can_take_is_shortened_by_whole_records(play, gap):
    def prepare(source):
        source.max_hole_bytes, source.record_bytes = 1600, 64

    before, after = range(1, 21), range(21 + gap, 41 + gap)
    got = play(packets(before), packets(after), header="seq", prepare=prepare)
    assert got.data == b"".join(map(body, before)) + bytes(48) + b"".join(map(body, after))
    assert (got.lost, got.holes) == (gap, [(320, 368)])
    assert "later samples shift earlier" in got.news


def test_a_flood_spends_no_time_on_silence_and_still_counts(opened, link, monkeypatch):
    name, send = link
    monkeypatch.setattr(udp_module, "buffer_bytes", lambda udp: 1 << 16)
    monkeypatch.setattr(udp_module, "BATCH", 50)
    monkeypatch.setattr(udp_module, "monotonic", lambda: 10.0)
    source, into, stored = opened(name, header="seq"), np.empty(1 << 20, np.uint8), []
    source.receive(into)
    send(*packets(range(1, 51)))
    for first in range(52, 2000, 100):  # each batch is full, so the socket is never found empty
        stored.append(source.receive(into))
        send(*packets(range(first, first + 100, 2)))
    assert stored[-1] == 50 * 16
    assert source.lost_upstream == sum(stored) // 16 - 50
    assert "faster than qmon can read" in " ".join(news_of(source))


@linux_only
def test_loss_in_the_socket_is_told_from_loss_on_the_way(each_batch, play):
    first, flood, last = packets(range(1, 9)), packets(range(9, 200)), packets(range(200, 208))
    got = play(first, flood, last, header="seq", prepare=shrink)
    assert got.lost == got.packets.socket_dropped == 207 - got.packets.received > 0
    assert "This host dropped" in got.news
    assert "before they reached" not in got.news
    got = play(first, last, header="seq", prepare=shrink)
    assert (got.lost, got.packets) == (191, PacketCounts(16, 0, 0))
    assert "before they reached" in got.news
    assert "This host dropped" not in got.news


@linux_only
def test_loss_in_the_socket_is_counted_and_flagged_with_no_header(play):
    got = play([body(0)] * 5, [body(1)] * 200, [body(2)] * 5, prepare=shrink)
    assert got.packets.lost == 210 - got.packets.received > 0
    assert got.holes == [(got.data.index(body(2)),) * 2]


def spead(number):
    return b"\x53\x04\x02\x06\0\0\0\x04" + struct.pack(">Q", 0x8001 << 48 | number) + bytes(40)


def vita(number):
    return struct.pack(">II", 0x1000_0006 | number % 16 << 16, 7) + body(number)


def vita_without_id(number):
    return struct.pack(">I", 0x0000_0005 | number % 16 << 16) + bytes(16)


@pytest.mark.parametrize(
    ("header", "sent", "cure"),
    [
        ("seq", [*map(spead, range(9))], "Use --source spead://127.0.0.1:"),
        ("seq", [*map(vita, range(9))], "Use --header vita49"),
        ("seq", [*map(vita_without_id, range(9))], "Use --header vita49"),
        ("seq", packets(range(9), ">Q"), "Use --header seq-be"),
        ("seq-be", packets(range(9)), "Use --header seq\\."),
        ("vita49", packets(range(9)), "Use --header seq\\."),
        ("seq", [random.Random(seed).randbytes(24) for seed in range(40)], "use --header none"),
        ("vita49", [random.Random(seed).randbytes(24) for seed in range(40)], "use --header none"),
    ],
)
def test_a_header_that_does_not_fit_is_refused_with_the_one_that_does(play, header, sent, cure):
    with pytest.raises(BadInput, match=f"The header does not fit.*{cure}"):
        play(sent, header=header)


def test_a_header_is_played_as_samples_only_on_request(play):
    sent = [*map(vita, range(9))]
    with pytest.raises(BadInput, match="Use --header vita49"):
        play(sent)
    assert play(sent, header="raw").data == b"".join(sent)


def test_quiet_samples_are_not_taken_for_sequence_numbers(play):
    sent = [struct.pack("<8h", first, *[0] * 7) for first in (0, 1, 2, 1, 0, 3, 2, 1, 0)]
    assert play(sent).data == b"".join(sent)


def test_heavy_loss_from_the_start_is_not_taken_for_a_wrong_header(play):
    assert play(packets(range(1, 200, 3)), header="seq").lost == 132
