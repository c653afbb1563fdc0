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
