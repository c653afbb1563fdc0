"""The figures of a part of a run, as opposed to its totals."""

from dataclasses import dataclass

import numpy as np

from qmon.analysis.history.history import History
from qmon.model.trace import NONE, Outcome

_MAX_FILLS = 200_000


@dataclass(frozen=True, slots=True)
class Figures:
    """None where nothing was measured."""

    records_per_s: float | None  # of the results in the range; the latency is of the records that arrived in it
    lost: int  # in the overruns that touch the range
    longest_latency_ns: float | None
    least_headroom: float | None


def figures_between(history: History, start_ns: int, end_ns: int) -> Figures:
    """From the records themselves where the history still has them, and otherwise from the trends."""
    start_ns = max(0, start_ns)
    end_ns = max(start_ns + 1, min(end_ns, history.now_ns))
    losses = history.episodes.marks
    lost = int(losses["count"][(losses["end"] > start_ns) & (losses["start"] < end_ns)].sum())
    fills = history.detail.fills.near(start_ns, end_ns)
    lacks_detail = history.detail.missing.covered(np.array([start_ns]), np.array([end_ns])).any()
    if lacks_detail or not 0 < len(fills) <= _MAX_FILLS:
        series = history.trends.series(start_ns, end_ns, 100)
        per_s = history.trends.rate("processed", start_ns, end_ns)
        latencies_ns = series.latency_s * 1e9
        deadlines_ns = series.deadline_s * 1e9
    else:
        fills = fills[fills["outcome"] == Outcome.PROCESSED]
        finished = (fills["end"] >= start_ns) & (fills["end"] < end_ns)
        per_s = float(fills["count"][finished].sum()) * 1e9 / (end_ns - start_ns) or None
        fills = fills[(fills["complete"] >= start_ns) & (fills["complete"] < end_ns)]
        latencies_ns = (fills["end"] - fills["complete"]).astype(float)
        deadlines_ns = np.where(fills["deadline"] == NONE, np.nan, fills["deadline"])
    with np.errstate(all="ignore"):
        used = np.where(deadlines_ns == 0, 1, latencies_ns / deadlines_ns)
    headroom = None
    if lost:
        headroom = 0.0
    elif np.isfinite(used).any():
        headroom = max(0.0, 1 - float(np.nanmax(used)))
    longest_ns = None
    if np.isfinite(latencies_ns).any():
        longest_ns = float(np.nanmax(latencies_ns))
    return Figures(per_s, lost, longest_ns, headroom)
