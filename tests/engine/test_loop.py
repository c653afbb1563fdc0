from itertools import pairwise
from queue import SimpleQueue
from unittest.mock import Mock

import pytest

from qmon.engine import loop
from qmon.engine.reporter import REPORT_NS


@pytest.mark.parametrize("spins", [False, True])
@pytest.mark.parametrize("step_ms", [1, 10, 100])
def test_reports_stay_frequent_while_every_scheduler_step_is_slow(monkeypatch, step_ms, spins):
    now_ns, reports_ns = 0, [0]

    def step(_):
        nonlocal now_ns
        if busy := now_ns < 5e9:
            now_ns += step_ms * 1_000_000
        return busy

    def report_steps():
        nonlocal now_ns
        while True:
            for _ in range(40):
                now_ns += 100_000
                yield 0
            reports_ns.append(now_ns)
            yield now_ns + REPORT_NS

    monkeypatch.setattr(loop, "perf_counter_ns", lambda: now_ns)
    producer, scheduler = Mock(), Mock(step=step, is_busy=False, started=0)
    producer.instrument.ring.waiting = ()
    monkeypatch.setattr(loop.Loop, "_may_spin", lambda _: spins)
    loop.Loop(producer, scheduler, Mock(busy=False), Mock(waiting=()), Mock(steps=report_steps), Mock(epoch_ns=0)).run(
        SimpleQueue(), Mock()
    )
    longest_ms = max(after - before for before, after in pairwise([*reports_ns, now_ns])) / 1e6
    assert longest_ms < (200 if spins else 150) + 2 * step_ms
