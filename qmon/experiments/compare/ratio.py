"""A ratio of paired measurements, with an interval that assumes no shape of their noise."""

from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

Verdict = Literal["a", "b", "same", "inconclusive"]
CONFIDENCE = 0.95
LOOKS = (8, 16, 24)  # the numbers of pairs at which a comparison may end


@cache
def _beyond(pairs: int) -> int:
    """Each look gets an equal part of the risk, so that ending at the first clear one keeps the confidence."""
    chances = np.ones(1)  # of each sum of ranks, when every sign is the toss of a coin
    for rank in range(1, pairs + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    beyond = int(np.searchsorted(np.cumsum(chances), (1 - CONFIDENCE) / len(LOOKS) / 2, "right"))
    assert beyond, "too few pairs for this confidence"
    return beyond


def estimate(pairs: Sequence[tuple[float, float]]) -> tuple[float, tuple[float, float]]:
    """The second of each pair over the first: the Hodges-Lehmann estimate, and the exact signed-rank interval."""
    logs, beyond = np.log([b / a for a, b in pairs]), _beyond(len(pairs))
    first, second = np.triu_indices(len(logs))
    means = np.sort(logs[first] + logs[second]) / 2
    ratio, low, high = np.exp([np.median(means), means[beyond - 1], means[-beyond]]).tolist()
    return ratio, (low, high)


def judge(interval: tuple[float, float], smallest: float) -> Verdict:
    """A winner needs the whole interval beyond the smallest difference that matters."""
    (low, high), bound = interval, 1 + smallest
    if low > bound:
        return "b"
    if high < 1 / bound:
        return "a"
    return "same" if low >= 1 / bound and high <= bound else "inconclusive"
