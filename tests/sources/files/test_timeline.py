import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qmon.sources.files.timeline import read_timeline

GAPS = st.dictionaries(st.integers(1, 499), st.integers(1, 10_000), max_size=4)


@given(GAPS, st.floats(0.01, 1e5), st.sampled_from([0.0, -0.3, 1.7e9]))
def test_every_gap_is_found_and_counted(gaps, rate, start_s):
    steps = np.ones(500)
    steps[list(gaps)] += list(gaps.values())
    timeline = read_timeline("a", start_s + steps.cumsum() / rate, "s")
    assert (timeline.gaps.frames, timeline.notices) == (tuple(sorted(gaps)), ())
    assert timeline.gaps.missing == pytest.approx(sum(gaps.values()), rel=1e-3)
    assert timeline.rate == pytest.approx(rate, rel=1e-3)


@pytest.mark.parametrize(
    ("form", "rate"), [("%.3f", 960), ("%.3f", 750), ("%.3f", 300), ("%.2f", 1000), ("%.2e", 40_000), ("%.0f", 10)]
)
def test_too_few_digits_are_no_gaps(form, rate):
    times = np.char.mod(form, (np.arange(2000) - 1000) / rate).astype(float)
    timeline = read_timeline("a", times, "s")
    assert (timeline.gaps.frames, timeline.notices) == ((), ())
    assert timeline.rate == pytest.approx(rate, rel=0.005)


def test_times_in_float32_have_no_gaps():
    timeline = read_timeline("a", (100 + np.arange(5000) / 100_000).astype("f4"), "s")
    assert (timeline.gaps.frames, timeline.notices) == ((), ())


def test_a_loggers_jitter_is_no_gap_but_its_pause_is():
    times = np.r_[0:1000, 1100:2000] + np.random.default_rng(0).uniform(-0.45, 0.45, 1900)
    timeline = read_timeline("a", times, "ms")
    assert (timeline.gaps.frames, timeline.rate) == ((1000,), pytest.approx(1000, rel=0.001))
    assert "not evenly spaced" in timeline.notices[0]


def test_events_have_no_rate():
    timeline = read_timeline("a", np.random.default_rng(0).exponential(1, 2000).cumsum(), "s")
    assert (timeline.rate, timeline.gaps.frames) == (None, ())
    assert "not evenly spaced" in timeline.notices[0]


def test_each_segment_of_a_sequence_follows_a_gap():
    timeline = read_timeline("a", np.tile(np.arange(100) / 1e3, 3), "s")
    assert (timeline.rate, timeline.gaps.frames) == (1000, (100, 200))
    assert "go back in 2 places" in timeline.notices[0]


def test_whole_numbers_with_no_unit_are_not_seconds_in_silence():
    assert "taken as seconds" in read_timeline("a", np.arange(0, 500, 10), "").notices[0]
    assert read_timeline("a", np.arange(500), "", stated_rate=1e6).rate == 1e6


def test_rows_in_pairs_give_their_mean_rate():
    """As an oscilloscope saves the minimum and the maximum of each interval."""
    timeline = read_timeline("a", np.repeat(np.arange(1000) * 0.0012, 2), "s")
    assert (timeline.gaps.frames, timeline.rate) == ((), pytest.approx(2 / 0.0012, rel=0.001))
    assert "not evenly spaced" in timeline.notices[0]
