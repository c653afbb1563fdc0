import numpy as np
import pytest
from scipy import stats

from qmon.experiments.compare.ratio import CONFIDENCE, LOOKS, estimate, judge

TRIALS = 2 * LOOKS[-1]
NOISES = {
    "even": lambda rng: rng.normal(0, 0.2, TRIALS),
    "stalls": lambda rng: rng.normal(0, 0.01, TRIALS) - (rng.random(TRIALS) < 0.2) * rng.exponential(1, TRIALS),
    "two speeds": lambda rng: 0.5 * rng.integers(0, 2, TRIALS) + rng.normal(0, 0.01, TRIALS),
    "warming": lambda rng: 0.03 * np.arange(TRIALS) + rng.normal(0, 0.02, TRIALS),
    "wandering": lambda rng: np.cumsum(rng.normal(0, 0.1, TRIALS)),
    "second is slower": lambda rng: -0.2 * (np.arange(TRIALS) % 2) + rng.normal(0, 0.05, TRIALS),
}


def verdict(logs, ratio, smallest):
    """As `compare` goes about it: ABBA, and an end at the first clear look."""
    pairs = [pair if at % 2 == 0 else pair[::-1] for at, pair in enumerate(np.exp(logs).reshape(-1, 2))]
    verdicts = (judge(estimate([(a, b * ratio) for a, b in pairs[:count]])[1], smallest) for count in LOOKS)
    return next((one for one in verdicts if one != "inconclusive"), "inconclusive")


@pytest.mark.parametrize("noise", NOISES)
def test_identical_settings_name_a_winner_at_most_once_in_20_even_if_any_difference_matters(noise):
    rng = np.random.default_rng(1)
    assert sum(verdict(NOISES[noise](rng), 1, 0) in ("a", "b") for _ in range(2000)) <= 100


@pytest.mark.parametrize(("ratio", "wanted"), [(1.15, "b"), (0.85, "a"), (1.01, "same")])
def test_a_real_difference_is_found_despite_a_stall(ratio, wanted):
    rng = np.random.default_rng(2)
    verdicts = [verdict(rng.normal(0, 0.02, TRIALS) - (np.arange(TRIALS) == 3), ratio, 0.05) for _ in range(100)]
    assert verdicts.count(wanted) >= 95


@pytest.mark.parametrize("count", LOOKS)
def test_the_interval_ends_where_the_signed_rank_test_turns(count):
    logs = np.random.default_rng(count).normal(0.3, 0.1, count)
    _, (low, high) = estimate([(1, value) for value in np.exp(logs)])
    risk = (1 - CONFIDENCE) / len(LOOKS)
    for edge, outwards in ((np.log(low), -1e-9), (np.log(high), 1e-9)):
        outside, inside = (stats.wilcoxon(logs - edge - step, method="exact").pvalue for step in (outwards, -outwards))
        assert outside <= risk < inside


def test_a_sure_but_small_difference_names_no_winner():
    assert [judge(one, 0.05) for one in ((1.02, 1.04), (1.02, 1.2), (1.06, 1.2))] == ["same", "inconclusive", "b"]
