"""Times through changes of settings, made as the reconfigurer makes them."""

import itertools
import math

from hypothesis import given
from hypothesis import settings as tries
from hypothesis import strategies as st

from qmon.acquisition.buffers import Ring
from qmon.acquisition.instrument import PacedInstrument
from qmon.acquisition.schedule import Schedule
from qmon.acquisition.sizing import chain_limit

MS = 1_000_000
RATES = st.sampled_from([10, 300, 1000, 20_000, math.inf])
POLICIES = st.sampled_from(["drop", "overwrite", "wait"])
SIZES = st.tuples(st.integers(1, 12), st.integers(0, 4))  # buffers, and a batch that may be automatic
SHAPES = st.tuples(st.sampled_from([1, 1, 0.5]), st.sampled_from([0, 0, 1]), st.sampled_from([1, 1, 7]))
CHANGES = st.lists(st.tuples(RATES, POLICIES, st.none() | SIZES, st.integers(0, 12), st.integers(0, 12)), max_size=5)


class Host:
    def __init__(self, rate, sizes, shape, service_ns):
        self.ring = Ring(1)
        self.instrument = PacedInstrument(self.ring, 1, "drop", Schedule(rate, *shape))
        self.resize(*sizes)
        self.service_ns = service_ns
        self.now_ns = 0
        self.results = []

    def resize(self, buffers, batch):
        self.ring.resize(buffers, 0 if batch else chain_limit(buffers, 1))
        self.instrument.resume(batch or 1)

    def work(self, steps):
        for _ in range(steps):
            self.instrument.advance(self.now_ns)
            block = self.ring.next_ready(self.now_ns)
            self.now_ns += self.service_ns
            self.instrument.advance(self.now_ns)
            if block and self.ring.take(block):
                self.results.append((block, self.now_ns))

    def change(self, rate, policy, sizes, building_steps):
        instrument = self.instrument
        instrument.changeover.open()
        self.work(building_steps)
        instrument.set_rate(rate, self.now_ns)
        instrument.policy = "wait" if rate == math.inf else policy
        if sizes:
            instrument.pause(self.now_ns)
            while not instrument.is_quiet(self.now_ns) or self.ring.occupied:
                self.work(1)
            self.resize(*sizes)
        instrument.changeover.close(self.now_ns, instrument.lag_ns(self.now_ns), 1e9 / rate)


@tries(max_examples=500)
@given(RATES, SIZES, SHAPES, st.sampled_from([MS // 2, 2 * MS, 70 * MS]), CHANGES)
def test_times_never_run_backwards(rate, sizes, shape, service_ns, changes):
    host = Host(rate, sizes, shape, service_ns)
    for *change, later_steps in changes:
        host.change(*change)
        host.work(later_steps)
    host.work(10)
    times_ns = [time_ns for block, _ in host.results for time_ns in block.times_ns()]
    assert all(before <= after for before, after in itertools.pairwise([0, *times_ns]))
    assert all(0 <= block.begin_ns <= block.complete_ns <= taken_ns for block, taken_ns in host.results)
    assert all(0 <= start_ns <= end_ns for *_, start_ns, end_ns in host.ring.losses)
    assert host.ring.ledger.balanced


def test_records_that_wait_through_a_change_of_rate_keep_their_times():
    host = Host(1000, (4, 1), (), 2 * MS)
    host.change(10, "drop", (12, 1), building_steps=50)
    host.work(200)
    complete_ms = [block.complete_ns / MS for block, _ in host.results]
    assert complete_ms[:102] == [*range(1, 101), 200, 300]
