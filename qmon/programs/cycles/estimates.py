"""How long the commands ran that a layer counted but did not time."""

import numpy as np

from qmon.model.trace import NONE, Rows

_MEMORY = 512  # earlier commands weigh at most as much as this many new ones


class Estimates:
    """Gives such a command the recent mean of the timed ones with its name and about its size."""

    def __init__(self) -> None:
        self._means: dict[int, tuple[float, int]] = {}  # with their weights

    def fill_in(self, steps: Rows) -> None:
        keys, which = np.unique(steps["symbol"] << 8 | np.frexp(steps["size"])[1], return_inverse=True)
        timed = steps["end"] != NONE
        counts = np.bincount(which[timed], minlength=len(keys)).tolist()
        sums_ns = np.bincount(which[timed], steps["length"][timed], len(keys)).tolist()
        firsts_ns = np.zeros(len(keys), np.int64)
        firsts_ns[which[timed][::-1]] = steps["length"][timed][::-1]  # with repeated indices, the last assignment wins
        means_ns = list(map(self._mean_ns, keys.tolist(), counts, sums_ns, firsts_ns.tolist()))
        steps["length"][~timed] = np.rint(means_ns)[which[~timed]]

    def _mean_ns(self, key: int, count: int, sum_ns: float, first_ns: int) -> float:
        if key not in self._means:
            if not count:
                return 0.0
            self._means[key] = first_ns, 0  # the very first may have set something up, so it has no weight
            count -= 1
            sum_ns -= first_ns
        mean_ns, weight = self._means[key]
        if count:
            mean_ns = (mean_ns * weight + sum_ns) / (weight + count)
            self._means[key] = mean_ns, min(_MEMORY, weight + count)
        return mean_ns
