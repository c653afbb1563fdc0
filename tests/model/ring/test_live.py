import numpy as np
import pytest

from qmon.model.ring.buffers import Ring
from qmon.model.ring.live import GRACE_NS, Arrival, Intake, LiveInstrument, Pool

MS = 10**6


def live(policy, buffers=2, spare=32, rate=100):
    intake = Intake(Pool([np.zeros(4, np.uint8) for _ in range(buffers + spare)], 1, spare))
    return intake, LiveInstrument(Ring(buffers), policy, intake, rate)


def arrive(intake, records, time_ns):
    for record in records:
        intake.arrivals.append(Arrival(record, intake.pool, intake.pool.free.popleft(), time_ns, time_ns, 1))


def test_a_burst_is_no_overrun():
    intake, instrument = live("drop")
    arrive(intake, range(16), 0)
    for now_ns in range(0, 160 * MS, 9 * MS):
        instrument.advance(now_ns)
        if fill := instrument.ring.next_ready(now_ns):
            instrument.ring.take(fill)
    assert (instrument.ring.ledger.processed, instrument.ring.ledger.lost) == (16, 0)


@pytest.mark.parametrize(("policy", "dropped", "overwritten"), [("drop", 3, 0), ("overwrite", 0, 3), ("wait", 0, 0)])
def test_records_overrun_once_they_are_late_by_the_streams_own_pace(policy, dropped, overwritten):
    intake, instrument = live(policy)
    arrive(intake, range(16), 0)
    instrument.advance(GRACE_NS + 45 * MS)
    ledger = instrument.ring.ledger
    assert (ledger.dropped, ledger.overwritten, ledger.balanced) == (dropped, overwritten, True)


def test_a_full_intake_makes_room_at_once():
    intake, instrument = live("drop", spare=2)
    arrive(intake, range(4), 0)
    instrument.advance(1)
    assert (instrument.ring.ledger.dropped, len(intake.pool.free)) == (1, 1)


def test_records_stranded_in_the_intake_count_as_aborted():
    intake, instrument = live("wait")
    arrive(intake, range(5), 0)
    instrument.advance(1)
    instrument.close()
    instrument.ring.ledger.abort()
    assert (instrument.ring.ledger.produced, instrument.ring.ledger.aborted) == (5, 5)
