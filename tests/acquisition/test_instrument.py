"""The ring rule, against a reference that looks at every record at the moment when it begins."""

import itertools

import pytest
from hypothesis import given
from hypothesis import settings as tries
from hypothesis import strategies as st

from qmon.acquisition.buffers import Ring
from qmon.acquisition.instrument import PacedInstrument
from qmon.acquisition.schedule import Schedule
from qmon.acquisition.sizing import chain_limit
from qmon.model.trace import LOSS, NEVER, to_rows

T = 1000


def play(buffers, policy, services, records=60, batch=1, schedule=None):
    return drive(PacedInstrument(Ring(buffers), batch, policy, schedule or Schedule(1e9 / T), records), services)


def drive(instrument, services):
    """A host that works on one block at a time, and looks at the instrument only between them."""
    ring = instrument.ring
    now, good, services = 0, [], itertools.cycle(services)
    while True:
        instrument.advance(now)
        assert ring.ledger.balanced
        if block := ring.next_ready(now):
            now += next(services)
            instrument.advance(now)
            if ring.take(block):
                good.append((block, now))
        elif instrument.exhausted(now):
            return instrument, good
        else:
            now = instrument.next_event_ns(now)
            assert now != NEVER


def reference_drop(buffers, services, records, batch, schedule):
    freed, kept, services = [], [], itertools.cycle(services)
    for record in range(0, records, batch):
        if sum(time >= schedule.begin_ns(record) for time in freed) < buffers:
            complete = schedule.complete_ns(record, min(batch, records - record))
            freed.append(max([complete, *freed]) + next(services))
            kept.append(record)
    return kept


SERVICES = st.lists(st.integers(1, 3 * T) | st.integers(1, 40 * T), min_size=1, max_size=12)
SCHEDULES = st.tuples(st.sampled_from([1, 0.5, 0.1]), st.sampled_from([0, 0.4, 1]), st.sampled_from([1, 1, 7]))


@tries(max_examples=400)
@given(st.integers(1, 6), SERVICES, st.integers(1, 4), SCHEDULES)
def test_drop_keeps_exactly_the_records_that_the_reference_keeps(buffers, services, batch, shape):
    instrument, good = play(buffers, "drop", services, 90, batch, Schedule(1e9 / T, *shape))
    assert [block.record for block, _ in good] == reference_drop(
        buffers, services, 90, batch, Schedule(1e9 / T, *shape)
    )
    ledger = instrument.ring.ledger
    assert (ledger.produced, ledger.in_flight, ledger.processed + ledger.dropped) == (90, 0, 90)


@tries(max_examples=400)
@given(st.integers(1, 6), SERVICES, st.integers(1, 4))
def test_overwrite_counts_each_record_once_and_passes_on_no_spoiled_one(buffers, services, batch):
    instrument, good = play(buffers, "overwrite", services, 90, batch)
    for block, taken in good:
        lap = block.record + buffers * batch
        assert lap >= 90 or taken < lap * T
    lost = [range(row["record"], row["record"] + row["count"]) for row in to_rows(instrument.ring.losses, LOSS)]
    kept = [range(block.record, block.record + block.count) for block, _ in good]
    assert sorted(itertools.chain(*lost, *kept)) == list(range(90))
    assert instrument.ring.ledger.dropped == 0


@given(st.integers(1, 6), SERVICES, st.integers(1, 4))
def test_wait_loses_nothing_and_reports_the_whole_slip(buffers, services, batch):
    instrument, good = play(buffers, "wait", services, 60, batch)
    assert [block.record for block, _ in good] == list(range(0, 60, batch))
    assert good[-1][0].complete_ns == 60 * T + instrument.held_ns


@given(st.integers(1, 6), SERVICES)
def test_stop_ends_at_the_first_overrun(buffers, services):
    kept = reference_drop(buffers, services, 60, 1, Schedule(1e9 / T))
    first_lost = next((record for record in range(60) if record not in kept), None)
    instrument, good = play(buffers, "stop", services)
    assert instrument.overran == (first_lost is not None)
    assert len(good) == (60 if first_lost is None else first_lost)
    assert instrument.ring.ledger.dropped == instrument.overran


@pytest.mark.parametrize(("buffers", "service", "lost"), [(1, 1, 30), (2, T - 1, 0), (2, T + 1, 20)])
def test_one_buffer_loses_half_and_two_leave_one_period(buffers, service, lost):
    instrument, good = play(buffers, "drop", [service])
    assert instrument.ring.ledger.dropped == pytest.approx(lost, abs=1 if service > T else 0)
    assert good[0][0].deadline_ns == (buffers - 1) * T


def test_a_pause_between_records_lets_one_buffer_keep_up():
    instrument, good = play(1, "drop", [T // 4], schedule=Schedule(1e9 / T, fill=0.5))
    assert (instrument.ring.ledger.lost, good[0][0].deadline_ns) == (0, T // 2)


def test_a_lapped_host_resumes_at_the_newest_complete_record():
    _, good = play(4, "overwrite", [20 * T + 1] + [1] * 100)
    assert good[0][0].record == 20


@pytest.mark.parametrize("policy", ["drop", "overwrite"])
def test_a_day_long_stall_is_counted_at_once_and_past_32_bits(policy):
    ring = Ring(8)
    PacedInstrument(ring, 1, policy, Schedule(1e9 / T)).advance(86400 * 10**9)
    assert ring.ledger.balanced
    assert ring.ledger.produced == pytest.approx(86400 * 10**6, abs=1)
    assert len(ring.losses) < 30


def test_a_changeover_holds_records_back_but_hides_no_overload():
    ring, period = Ring(2), 10**7
    instrument = PacedInstrument(ring, 1, "drop", Schedule(100))
    instrument.changeover.open()
    instrument.advance(30 * period)
    assert ring.ledger.lost == 0
    instrument.changeover.close(30 * period, instrument.lag_ns(30 * period), period)
    instrument.advance(40 * period + 1)
    assert ring.ledger.dropped == 5  # the growth beyond 50 ms and a period, at once
    instrument.advance(125 * period)
    assert (ring.ledger.produced, ring.ledger.dropped) == (126, 124)


@pytest.mark.parametrize("policy", ["drop", "overwrite"])
def test_a_stall_after_a_changeover_does_not_lose_the_backlog_that_the_change_caused(policy):
    ring, period = Ring(16), 10**7
    instrument = PacedInstrument(ring, 1, policy, Schedule(100), records=1000)
    instrument.changeover.open()
    instrument.advance(now := 250 * period)
    instrument.changeover.close(now, instrument.lag_ns(now), period)
    now += 10 * period
    while not instrument.exhausted(now) or ring.waiting:
        instrument.advance(now)
        if block := ring.next_ready(now):
            ring.take(block)
        now += period // 4
    assert ring.ledger.balanced and 0 < ring.ledger.lost <= (5 if policy == "drop" else 5 + ring.buffers)


def test_a_new_rate_carries_on_from_the_position_reached():
    ring = Ring(100)
    instrument = PacedInstrument(ring, 1, "drop", Schedule(1e9 / T))
    instrument.set_rate(1e9 / (T // 10), 5 * T + T // 2)
    instrument.advance(6 * T + T // 2)
    assert ring.ledger.produced == 15


def test_stopping_keeps_the_complete_records_of_a_batch():
    ring = Ring(4)
    instrument = PacedInstrument(ring, 10, "drop", Schedule(1e9 / T))
    instrument.stop(13 * T + 1)
    instrument.advance(99 * T)
    assert [block.count for block in ring.waiting] == [10, 3]


@given(st.integers(0, 10**7), SCHEDULES, st.integers(0, 5))
def test_the_schedule_keeps_its_order_and_its_mean_rate(record, shape, seed):
    schedule = Schedule(1e9 / T, *shape, seed)
    assert schedule.begin_ns(record) <= schedule.complete_ns(record, 1) <= schedule.begin_ns(record + 1)
    assert abs(schedule.begin_ns(record) - record * T) <= shape[2] * T
    assert schedule.begun_by(schedule.begin_ns(record)) >= record + 1


def play_slots(buffers, policy, services, records, schedule, piece_records=NEVER):
    """As `play`, with an automatic batch."""
    ring = Ring(buffers, chain_limit(buffers, 1))
    instrument = PacedInstrument(ring, 1, policy, schedule, records)
    instrument.piece_records = piece_records
    return drive(instrument, services)


def reference_slots(buffers, services, records, schedule):
    """The chains under `drop`, as (first record, count). Each record is judged when it begins."""
    services, chains = itertools.cycle(services), []
    kept, freed_ns = [], []  # of the records that got a buffer; the second only for those that have had a chain

    def serve(until_ns):
        while len(freed_ns) < len(kept):
            first = len(freed_ns)
            start_ns = max([schedule.complete_ns(kept[first], 1), *freed_ns[-1:]])
            if start_ns > until_ns:
                return
            count = 1
            while (
                count < max(1, buffers // 4)
                and (first + count) % buffers
                and kept[first + count : first + count + 1] == [kept[first] + count]
                and schedule.complete_ns(kept[first] + count, 1) <= start_ns
            ):
                count += 1
            chains.append((kept[first], count))
            freed_ns.extend([start_ns + next(services)] * count)

    for record in range(records):
        serve(begin_ns := schedule.begin_ns(record))
        if len(kept) - sum(time_ns < begin_ns for time_ns in freed_ns) < buffers:
            kept.append(record)
    serve(NEVER)
    return chains


@tries(max_examples=300)
@given(st.integers(1, 24), SERVICES, SCHEDULES)
def test_an_automatic_batch_makes_exactly_the_chains_that_the_reference_makes(buffers, services, shape):
    instrument, good = play_slots(buffers, "drop", services, 120, Schedule(1e9 / T, *shape))
    expected = reference_slots(buffers, services, 120, Schedule(1e9 / T, *shape))
    assert [(block.record, block.count) for block, _ in good] == expected
    assert instrument.ring.ledger.processed + instrument.ring.ledger.dropped == 120


@given(st.sampled_from(["drop", "overwrite", "wait"]), st.integers(1, 24), SERVICES, st.integers(1, 40))
def test_an_automatic_batch_counts_each_record_once_and_crosses_no_piece(policy, buffers, services, piece):
    instrument, good = play_slots(buffers, policy, services, 120, Schedule(1e9 / T), piece)
    lost = [range(row["record"], row["record"] + row["count"]) for row in to_rows(instrument.ring.losses, LOSS)]
    kept = [range(block.record, block.record + block.count) for block, _ in good]
    assert sorted(itertools.chain(*lost, *kept)) == list(range(120))
    assert all(one[0] // piece == one[-1] // piece for one in kept)
    assert not (lost and policy == "wait")
    if policy == "overwrite":
        assert all(block.record + buffers >= 120 or taken < (block.record + buffers) * T for block, taken in good)


def test_records_go_alone_until_they_wait_and_then_together():
    _, good = play_slots(64, "drop", [T // 2] * 10 + [10 * T] + [T // 2] * 100, 40, Schedule(1e9 / T))
    assert [block.count for block, _ in good][:14] == [1] * 11 + [10, 1, 1]


@pytest.mark.parametrize("auto", [False, True])
@pytest.mark.parametrize(("share", "loses"), [(0.8, False), (1.25, True)])
def test_the_stall_that_a_run_survives_is_its_deadline_less_its_latency(auto, share, loses):
    def run(stall):
        services = [T // 2] * 20 + [T // 2 + stall] + [T // 2] * 1000
        return play_slots(32, "drop", services, 200, Schedule(1e9 / T)) if auto else play(32, "drop", services, 200)

    block, taken = run(0)[1][-1]
    instrument, _ = run(round(share * (block.deadline_ns - (taken - block.complete_ns))))
    assert (instrument.ring.ledger.lost > 0) == loses
