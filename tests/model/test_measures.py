import numpy as np
import pytest

from qmon.model.timing.clock_fit import ClockFit
from qmon.model.timing.histogram import Histogram
from qmon.model.trace import LOSS, merge_losses


def test_a_drifting_clock_is_followed_for_an_hour_despite_slow_brackets():
    random, fit, epoch_ns, worst_ns = np.random.default_rng(1), ClockFit(), 1_700_000_000 * 10**9, 0
    for host_ns in range(0, 3600 * 10**9, 10**9 // 2):
        delay_ns = 3_000_000 if random.random() < 0.1 else int(random.integers(8000))
        fit.add(epoch_ns + round(host_ns * (1 + 12.6e-6)), host_ns - int(random.integers(8000)), host_ns + delay_ns)
        later_ns = host_ns + 10**9 // 4
        if host_ns > 5 * 10**9:
            stamp = np.array([epoch_ns + round(later_ns * (1 + 12.6e-6))])
            worst_ns = max(worst_ns, abs(int(fit.to_host(stamp)[0]) - later_ns))
    assert worst_ns < 10_000


def test_a_device_clock_that_is_set_is_picked_up_at_the_next_marker():
    fit = ClockFit()
    for second in range(20):
        fit.add(second * 10**9 + (3600 * 10**9 if second >= 19 else 0), second * 10**9 - 5, second * 10**9 + 5)
    assert fit.to_host(np.array([3620 * 10**9]))[0] == pytest.approx(20 * 10**9, abs=100)


def test_quantiles_are_within_a_bin_and_the_maximum_is_exact():
    values, histogram = np.random.default_rng(2).lognormal(12, 2, 20000), Histogram(100)
    histogram.add(values, np.ones(len(values), np.int64))
    for share in (0.5, 0.99):
        assert histogram.quantile(share) == pytest.approx(np.quantile(values, share), rel=0.015)
    assert histogram.maximum == values.max()
    assert histogram.quantile(0.5, since=histogram.copy()) is None


def test_merged_losses_keep_every_record_and_every_moment():
    losses = np.zeros(1000, LOSS)
    losses["start"] = losses["end"] = np.sort(np.random.default_rng(3).integers(10**9, size=1000))
    losses["count"] = 3
    merged = merge_losses(losses, 10)
    assert (len(merged), merged["count"].sum()) == (10, 3000)
    assert all(((merged["start"] <= at) & (at <= merged["end"])).any() for at in losses["start"])
