import numpy as np
import pytest

from qmon.acquisition.holding import Holds

MS = 1_000_000
RATE = 100
RECORD_BYTES = 1 << 16  # so a pipe lasts 160 ms


def after_sending(per_s, records=600):
    holds = Holds(RATE, RECORD_BYTES)
    for record in range(1, records + 1):
        holds.see(record, round(record * 1e9 / per_s))
    return holds


def losses(holds, first_ms, count):
    """Holds of 20 ms, 30 ms apart."""
    starts = range(first_ms * MS, (first_ms + 30 * count) * MS, 30 * MS)
    return [at for at, start in enumerate(starts) if holds.begins_loss(start, start + 20 * MS)]


@pytest.mark.parametrize("per_s", [95, 100, 105])
def test_an_instrument_loses_once_in_each_episode_that_outlasts_the_pipe(per_s):
    holds = after_sending(per_s)
    assert losses(holds, 10_000, 100) == [8]
    assert losses(holds, 20_000, 8) == []
    assert losses(holds, 30_000, 100) == [8]


@pytest.mark.parametrize("per_s", [50, 200, 100_000])
def test_a_sender_at_another_pace_loses_nothing(per_s):
    assert losses(after_sending(per_s), 20_000, 100) == []


def after_arrivals(times_s):
    """Of a sender that declares no rate."""
    holds = Holds(None, RECORD_BYTES)
    for record, time_s in enumerate(times_s, 1):
        holds.see(record, round(time_s * 1e9))
    return holds


@pytest.mark.parametrize(
    "deliver",
    [
        lambda due_s: due_s + np.random.default_rng(0).uniform(0, 0.009, len(due_s)),
        lambda due_s: np.ceil(due_s / 0.125) * 0.125,
        lambda due_s: np.where(due_s % 10 < 1, np.floor(due_s) + 1, due_s),
    ],
    ids=["jitter", "bursts", "stalls"],
)
def test_an_instrument_that_declares_no_rate_is_known_by_its_schedule(deliver):
    holds = after_arrivals(deliver(np.arange(6000) / 99))
    assert losses(holds, 61_000, 100) == [8]
    assert losses(holds, 70_000, 100) == [8]


def test_a_program_that_works_flat_out_or_only_briefly_loses_nothing():
    periods_s = np.random.default_rng(0).normal(0.01, 0.001, 60).repeat(100)
    assert losses(after_arrivals(periods_s.cumsum()), 70_000, 100) == []
    assert losses(after_arrivals(np.arange(200) / RATE), 2000, 100) == []


def test_an_early_hold_does_not_hide_the_clock():
    holds = after_arrivals([0])
    assert losses(holds, 0, 100) == []
    for record in range(400, 1000):
        holds.see(record, record * 10 * MS + 1)
    assert losses(holds, 10_000, 9) == [8]
