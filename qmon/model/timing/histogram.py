"""Distributions of a whole run in constant memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_BINS_PER_OCTAVE = 48


class Histogram:
    """Counts of positive values in bins 1.5% wide, over 40 octaves from `lowest` up. The maximum is exact."""

    def __init__(self, lowest: float) -> None:
        self._lowest = lowest
        self.counts = np.zeros(40 * _BINS_PER_OCTAVE, np.int64)
        self.maximum = 0.0

    def add(self, values: NDArray[Any], weights: NDArray[np.int64]) -> None:
        if values.size:
            bins = np.log2(np.maximum(values / self._lowest, 1)) * _BINS_PER_OCTAVE
            np.add.at(self.counts, np.minimum(bins.astype(np.intp), len(self.counts) - 1), weights)
            self.maximum = max(self.maximum, float(values.max()))

    def copy(self) -> "Histogram":
        twin = Histogram(self._lowest)
        twin.counts, twin.maximum = self.counts.copy(), self.maximum
        return twin

    def quantile(self, share: float, since: "Histogram | None" = None) -> float | None:
        """The value that this share of the counts stays within. `since` is an earlier copy, to be left out."""
        running = np.cumsum(self.counts if since is None else self.counts - since.counts)
        if not running[-1]:
            return None
        index = int(np.searchsorted(running, share * running[-1]))
        return min(self.maximum, float(self._lowest * 2 ** ((index + 0.5) / _BINS_PER_OCTAVE)))
