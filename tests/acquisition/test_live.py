"""The ring rule for streams, with arrivals and the clock given by the test."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qmon.acquisition.arena import Arena
from qmon.acquisition.buffers import Ring
from qmon.acquisition.live import Arrival, Intake, LiveInstrument
from qmon.acquisition.pace import INTAKE_NS, StreamPace
from qmon.acquisition.sizing import chain_limit

MS = 10**6


class Stream:
    """Stands for the receiving thread. Each record is its own number, so that blocks can be checked."""

    def __init__(self, policy="drop", buffers=2, spare=32, rate=100, batch=1, declared=True):
        self.auto, batch = batch == "auto", 1 if batch == "auto" else batch
        records = (buffers + spare) * batch
        self.arena = Arena([np.zeros(8 * records, np.uint8)], records, 8)
        self.intake, self.ring = Intake(self.arena, True), Ring(buffers, chain_limit(buffers, 8) * self.auto)
        self.instrument = LiveInstrument(self.ring, batch, policy, self.intake, rate if declared else None)
        self.ledger, self.period_ns = self.ring.ledger, round(1e9 / rate)
        self.record = self.position = 0
        self.good = []

    def arrive(self, count, time_ns):
        while count:
            room = self.arena.freed + self.arena.capacity - self.position
            kept = min(count, room, self.arena.left_in_piece(self.position))
            self.arena.view(self.position, kept).view(np.int64)[:] = range(self.record, self.record + kept)
            where = self.position if kept else None
            self.intake.arrivals.append(Arrival(self.record, self.arena, where, time_ns, time_ns, kept or count))
            self.record, self.position, count = (
                self.record + (kept or count),
                self.position + kept,
                count - (kept or count),
            )
        self.intake.heard_ns = time_ns

    def serve(self, now_ns, blocks=1):
        for _ in range(blocks):
            self.instrument.advance(now_ns)
            while self.ring.abandoned:
                self.arena.release((block := self.ring.abandoned.pop()).position, block.count)
            if block := self.ring.next_ready(now_ns):
                numbers = self.arena.view(block.position, block.count).view(np.int64)
                assert numbers.tolist() == list(range(block.record, block.record + block.count))
                self.ring.take(block)
                self.arena.release(block.position, block.count)
                self.good.append(block)
            assert self.ledger.balanced

    def steady(self, start_ns, end_ns, served=True):
        for now_ns in range(start_ns, end_ns, self.period_ns):
            self.arrive(1, now_ns)
            if served:
                self.serve(now_ns, 2)


def test_a_burst_is_no_overrun():
    stream = Stream(spare=128)
    stream.arrive(100, 0)
    for now_ns in range(0, 1000 * MS, 9 * MS):
        stream.serve(now_ns)
    assert (stream.ledger.processed, stream.ledger.lost) == (100, 0)


@pytest.mark.parametrize(("policy", "dropped", "overwritten"), [("drop", 4, 0), ("overwrite", 0, 4), ("wait", 0, 0)])
def test_records_overrun_once_they_began_longer_ago_than_the_intake_allows(policy, dropped, overwritten):
    stream = Stream(policy, spare=64)
    stream.arrive(16, 0)
    stream.instrument.advance(INTAKE_NS + 45 * MS)
    ledger = stream.ledger
    assert (ledger.dropped, ledger.overwritten, ledger.balanced) == (dropped, overwritten, True)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("batch", [1, 4, "auto"])
@pytest.mark.parametrize(("rate", "spare"), [(100, 512), (2000, 32), (2000, 1024)])
@pytest.mark.parametrize(("share", "loses"), [(0.8, False), (1.25, True)])
def test_the_stated_deadline_is_the_true_one(declared, batch, rate, spare, share, loses):
    stream = Stream(buffers=16, spare=spare, rate=rate, batch=batch, declared=declared)
    stream.steady(0, start_ns := 200 * stream.period_ns)
    end_ns = start_ns + round(share * stream.good[-1].deadline_ns / stream.period_ns) * stream.period_ns
    stream.steady(start_ns, end_ns, served=False)
    stream.serve(end_ns, 4)
    stream.steady(end_ns, 2 * end_ns)
    assert (stream.ledger.lost > 0) == loses


def test_a_writer_that_started_early_leaves_one_deadline():
    stream = Stream(buffers=16, spare=512)
    stream.arrive(300, 0)
    stream.steady(10 * MS, 5000 * MS)
    assert stream.ledger.lost == 0
    assert stream.good[-1].deadline_ns == 150 * MS + INTAKE_NS


def test_a_batch_that_silence_leaves_unfinished_goes_through_within_its_deadline():
    stream = Stream(buffers=4, spare=2, rate=10_000, batch=256)
    stream.arrive(100, 0)
    stream.serve(50 * MS)
    assert stream.ledger.processed == 0
    stream.serve(130 * MS)
    assert stream.ledger.processed == 100


def test_a_slow_stream_still_fills_its_batches():
    stream = Stream(rate=2, batch=4)
    for now_ns in range(0, 8000 * MS, 50 * MS):
        if now_ns % (500 * MS) == 0:
            stream.arrive(1, now_ns)
        stream.serve(now_ns)
    assert [block.count for block in stream.good] == [4] * 4


@given(
    st.sampled_from(["drop", "overwrite"]),
    st.sampled_from([1, 3, "auto"]),
    st.integers(1, 12),
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 400), st.integers(0, 3)), max_size=40),
)
def test_every_record_is_counted_once_and_comes_from_its_own_memory(policy, batch, buffers, steps):
    stream, now_ns = Stream(policy, buffers, spare=9, batch=batch), 0
    for count, pause_ms, blocks in steps:
        stream.arrive(count, now_ns := now_ns + pause_ms * MS)
        stream.serve(now_ns, blocks)
    stream.intake.finished = True
    stream.serve(now_ns, 150)
    assert stream.instrument.exhausted(now_ns)
    seen = [(block.record, block.count) for block in stream.good] + [loss[:2] for loss in stream.ring.losses]
    assert sorted(one for first, count in seen for one in range(first, first + count)) == list(range(stream.record))
    assert stream.arena.freed == stream.position


def test_records_stranded_in_the_intake_count_as_aborted():
    stream = Stream("wait")
    stream.arrive(5, 0)
    stream.instrument.advance(1)
    stream.instrument.close()
    stream.ledger.abort()
    assert (stream.ledger.produced, stream.ledger.aborted) == (5, 5)


def test_a_flooded_intake_does_not_keep_a_run_from_ending():
    stream = Stream("wait", spare=1000)
    stream.arrive(1000, 0)
    stream.instrument.stop(0)
    stream.intake.finished, now_ns = True, 0
    while stream.ring.waiting or not stream.instrument.exhausted(now_ns):
        stream.serve(now_ns := now_ns + 100 * MS)
    stream.instrument.close()
    assert now_ns < 4000 * MS
    assert stream.ledger.processed + stream.ledger.aborted == stream.ledger.produced == 1000


@pytest.mark.parametrize("end", ["stopping", "finished"])
def test_a_sender_is_not_called_quiet_while_the_intake_drains(end):
    stream = Stream("wait", spare=1000)
    stream.arrive(1000, 0)
    stream.serve(5 * MS)
    assert stream.instrument.silent_ns(5 * MS) == 5 * MS
    setattr(stream.intake, end, True)
    stream.serve(10 * MS)
    stream.serve(2500 * MS)
    assert stream.instrument.silent_ns(2500 * MS) == 10 * MS


def test_a_silence_does_not_lengthen_the_measured_period():
    pace = StreamPace(None)
    for record in range(1000):
        pace.see(record + 1, record * 10 * MS + (record >= 900) * 3600_000 * MS, 0)
    assert pace.period_ns == 10 * MS


def test_a_record_that_never_completes_is_withdrawn_so_that_its_armed_chain_can_end():
    stream = Stream()
    stream.intake.filling = Arrival(0, stream.arena, 0, 0)
    stream.instrument.advance(0)
    armed = stream.ring.arm(lambda block: True)
    stream.instrument.advance(10_000 * MS)
    assert stream.ring.writing is armed
    stream.intake.filling, stream.intake.finished = None, True
    stream.instrument.advance(10_001 * MS)
    assert (stream.ring.writing, armed.count, stream.ledger.produced) == (None, 0, 0)
