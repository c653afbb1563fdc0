"""The device time of each stage over a whole run, in constant memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.trace import NONE, Rows, Times


def _added(before: tuple[int, ...], stages: Times, weights: NDArray[Any] | None = None) -> tuple[int, ...]:
    sums = np.bincount(stages, weights, len(before)).astype(np.int64)
    sums[: len(before)] += np.array(before, np.int64)
    return tuple(sums.tolist())


@dataclass(frozen=True, slots=True)
class StageTimes:
    """Each field is indexed by stage, and may end before the last stages."""

    counts: tuple[int, ...] = ()
    totals_ns: tuple[int, ...] = ()
    estimated: tuple[int, ...] = ()  # commands that were counted but not timed

    def including(self, commands: Rows, lengths_ns: Times | None = None) -> "StageTimes":
        """Where some commands were only counted, `lengths_ns` has the measured or estimated length of each."""
        if not len(commands):
            return self
        stages = commands["stage"]
        estimated = self.estimated
        if lengths_ns is None:
            lengths_ns = commands["end"] - commands["start"]
        else:
            estimated = _added(estimated, stages[commands["start"] == NONE])
        return StageTimes(_added(self.counts, stages), _added(self.totals_ns, stages, lengths_ns), estimated)
