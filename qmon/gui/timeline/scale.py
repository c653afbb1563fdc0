"""Where each time lies on the timeline. This module does not use Qt."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from qmon.model.trace import NONE, Rows, Times

_FOLD_PX = 30
_MAX_FOLDS = 8
_MARGIN = 0.06  # of a chain's length, which stays to scale on each side of it


@dataclass(frozen=True, slots=True)
class Fold:
    """A long time without any command, drawn short."""

    start_ns: int
    end_ns: int


class TimeScale:
    """Linear, except that each fold has the same small width. All other time is drawn to one scale."""

    def __init__(self, start_ns: int, end_ns: int, left: float, width: float, folds: list[Fold]) -> None:
        self.folds = folds
        fold_px = min(_FOLD_PX, width / (4 * len(folds) + 1))
        unfolded_ns = end_ns - start_ns - sum(fold.end_ns - fold.start_ns for fold in folds)
        self.px_per_ns = (width - fold_px * len(folds)) / unfolded_ns
        # From each of these times on, the position and the slope.
        self._times_ns = [start_ns]
        self._xs = [left]
        self._slopes = [self.px_per_ns]
        for fold in folds:
            x = self._xs[-1] + (fold.start_ns - self._times_ns[-1]) * self.px_per_ns
            self._times_ns += (fold.start_ns, fold.end_ns)
            self._xs += (x, x + fold_px)
            self._slopes += (fold_px / (fold.end_ns - fold.start_ns), self.px_per_ns)
        self._end_ns = end_ns
        self._right = left + width

    def x(self, time_ns: float) -> float:
        at = bisect_right(self._times_ns, time_ns, 1) - 1
        return self._xs[at] + (time_ns - self._times_ns[at]) * self._slopes[at]

    def time_ns(self, x: float) -> int:
        at = bisect_right(self._xs, x, 1) - 1
        return self._times_ns[at] + round((x - self._xs[at]) / self._slopes[at])

    def edges_ns(self, pixels: int) -> Times:
        """The times between that many pixels of equal width."""
        start_ns = self._times_ns[0]
        offsets_ns = np.array([*self._times_ns, self._end_ns]) - start_ns
        xs = np.linspace(self._xs[0], self._right, pixels + 1)
        edges_ns: Times = start_ns + np.interp(xs, [*self._xs, self._right], offsets_ns).round().astype(np.int64)
        return edges_ns


def _begins_ns(commands: Rows) -> Times:
    """When each command was enqueued, unless that was long ahead, as for a pre-armed chain."""
    ahead_ns = commands["start"] - commands["call_start"]
    is_near = (commands["call_start"] != NONE) & (ahead_ns < 4 * (commands["end"] - commands["start"]).max())
    return np.where(is_near, np.minimum(commands["call_start"], commands["start"]), commands["start"])


def chain_length_ns(commands: Rows) -> float:
    """The median time from a record's first command to the end of its last, or 0 without commands."""
    if not len(commands):
        return 0.0
    order = np.argsort(commands["record"], kind="stable")
    firsts = np.flatnonzero(np.diff(commands["record"][order], prepend=NONE - 1))
    starts_ns = np.minimum.reduceat(commands["start"][order], firsts)
    return float(np.median(np.maximum.reduceat(commands["end"][order], firsts) - starts_ns))


def find_folds(commands: Rows, start_ns: int, end_ns: int) -> list[Fold]:
    """The times in the range that are far longer than a chain, and in which no command ran."""
    if not len(commands):
        return []
    chain_ns = chain_length_ns(commands)
    margin_ns = round(_MARGIN * chain_ns) + 1
    begins_ns = _begins_ns(commands)
    order = np.argsort(begins_ns)
    idle_from_ns = np.append(start_ns, np.maximum.accumulate(commands["end"][order]) + margin_ns)
    idle_until_ns = np.append(begins_ns[order] - margin_ns, end_ns)
    gaps = np.column_stack([idle_from_ns, idle_until_ns]).clip(start_ns, end_ns).tolist()
    folds = [Fold(first_ns, last_ns) for first_ns, last_ns in gaps if last_ns - first_ns > chain_ns]
    covers_all = sum(fold.end_ns - fold.start_ns for fold in folds) >= end_ns - start_ns
    return [] if covers_all or len(folds) > _MAX_FOLDS else folds
