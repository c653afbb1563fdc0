import math

import pytest

from qmon.acquisition.buffers import Ring
from qmon.acquisition.instrument import PacedInstrument
from qmon.acquisition.schedule import Schedule
from qmon.acquisition.sizing import ORDINARY_STALL_NS, StallWatch, chain_limit, wanted_buffers
from qmon.model.trace import FILL, Outcome, to_rows

MS = 10**6


def stalls_seen(service_ns, policy="drop", buffers=101, seconds=4):
    """One record a millisecond and so a deadline of 100 ms, with a report every 30 ms."""
    ring, watch, rows, seen = Ring(buffers), StallWatch(), [], []
    instrument = PacedInstrument(ring, 1, policy, Schedule(1000))
    now_ns = reported_ns = lost = fullest = 0
    while now_ns < seconds * 1e9:
        instrument.advance(now_ns)
        if block := ring.next_ready(now_ns):
            instrument.advance(now_ns := now_ns + service_ns(block.record))
            fullest = max(fullest, ring.occupied)
            outcome = Outcome.PROCESSED if ring.take(block) else Outcome.OVERWRITTEN
            rows.append((block.record, 1, 0, outcome, block.begin_ns, block.complete_ns, now_ns, block.deadline_ns))
        else:
            now_ns = instrument.next_event_ns(now_ns)
        if now_ns > reported_ns + 30 * MS:
            seen.append(watch.see(to_rows(rows, FILL), fullest / buffers, ring.ledger.lost > lost, now_ns))
            rows, fullest, reported_ns, lost = [], 0, now_ns, ring.ledger.lost
    return [round(one / MS) for one in seen if one], ring.ledger.lost


@pytest.mark.parametrize(("stall_ms", "seen", "loses"), [(30, [], False), (70, [71], False), (400, [401], True)])
def test_a_stall_past_half_the_deadline_is_seen_once_it_is_over(stall_ms, seen, loses):
    found, lost = stalls_seen(lambda record: stall_ms * MS if record == 500 else MS // 2)
    assert (found, lost > 0) == (seen, loses)


@pytest.mark.parametrize("policy", ["drop", "overwrite"])
@pytest.mark.parametrize("service_ms", [1.05, 1.5, 4, 60])
def test_an_overload_is_no_stall(policy, service_ms):
    found, lost = stalls_seen(lambda record: round(service_ms * MS), policy)
    assert (found, lost > 0) == ([], True)


@pytest.mark.parametrize(("rate", "batch"), [(2, 1), (1000, 1), (1e6, 1), (1e6, 4096)])
def test_the_first_ring_holds_an_ordinary_stall(rate, batch):
    buffers = wanted_buffers(ORDINARY_STALL_NS, rate, batch, 0)
    assert (buffers - 1) * batch / rate >= 0.1
    assert buffers == 16 or buffers * batch / rate < 0.21


def test_with_no_rate_slots_are_counted_in_bytes():
    assert [wanted_buffers(ORDINARY_STALL_NS, rate, 1, 4096) for rate in (None, math.inf)] == [8192, 8192]


def test_a_chain_takes_a_quarter_of_the_ring_within_its_limits():
    assert [chain_limit(*one) for one in [(3, 1), (64, 1), (1 << 20, 1), (1 << 20, 4096)]] == [1, 16, 65536, 16384]
