"""How close the ring is to an overrun, and how fast it is getting closer."""

from collections import deque

import numpy as np

from qmon.model.messages import Report
from qmon.model.trace import Outcome

RISKY_SHARE = 0.8  # of the deadline
_WINDOW_NS = 2e9
_WINDOW_PERIODS = 8
_PARTS = 4
_HORIZON_S = 600


class Pressure:
    def __init__(self) -> None:
        self._finished: deque[tuple[int, float]] = deque()  # the least share of its deadline that a result used
        self._peaks: deque[tuple[int, float]] = deque()  # and the most, counting records still in flight

    def add(self, report: Report, period_ns: float) -> None:
        fills = report.fills
        judged = (fills["outcome"] == Outcome.PROCESSED) & (fills["deadline"] >= 0)
        used = ((fills["end"] - fills["complete"]) / np.maximum(fills["deadline"], 1))[judged]
        if len(used):
            self._finished.append((report.time_ns, float(used.min())))
        self._peaks.append(
            (report.time_ns, max(used.max(initial=0), report.oldest_used or 0, report.intake_share or 0))
        )
        for samples in (self._finished, self._peaks):
            while samples and report.time_ns - samples[0][0] > max(_WINDOW_NS, _WINDOW_PERIODS * period_ns):
                samples.popleft()

    @property
    def peak(self) -> float:
        """The most of a deadline that a record has lately used."""
        return max((used for _, used in self._peaks), default=0.0)

    @property
    def time_left_s(self) -> float | None:
        """Until the first overrun, if the backlog has grown steadily."""
        if len(self._finished) < _PARTS:
            return None
        times_ns, used = np.array(self._finished).T
        # Each part's lowest share is its standing backlog, which a passing delay does not raise.
        floors = np.array([part.min() for part in np.array_split(used, _PARTS)])
        rises = np.diff(floors)
        if rises.min() <= 0 or rises.min() < rises.max() / 4 or (floors[-1] < 1.5 * floors[0] and rises.sum() < 0.01):
            return None
        per_s = rises.mean() * _PARTS / ((times_ns[-1] - times_ns[0]) / 1e9)
        left_s = max(0.0, float((1 - used[-1]) / per_s))
        return left_s if left_s < _HORIZON_S else None
