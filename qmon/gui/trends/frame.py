"""What the trend plots show at one moment. This module does not use Qt."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qmon.analysis.history.history import History
from qmon.analysis.history.trends import Series, Values
from qmon.gui.timeline.marks import Mark, marks_between
from qmon.gui.timeline.view import View
from qmon.model.trace import Times
from qmon.model.units import format_ns, format_rate

_MOST_POINTS = 300
_POINT_PERIODS = 4  # with fewer records in a point, a rate would flicker
_FIRST_RANGE_NS = 10**10  # the range at the start of a run
_ROOM_ABOVE = 1.12
_HIGHEST_SPIKE = 1.4  # of the offered rate
_ROUND_TOPS = (1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10)


@dataclass(frozen=True, slots=True)
class Curve:
    name: str
    values: Values  # NaN where nothing was measured


@dataclass(frozen=True, slots=True)
class Trend:
    """One plot: a measured curve against its limit."""

    title: str
    help: str
    measured: Curve
    limit: Curve
    low: float
    high: float
    ticks: dict[float, str]
    show_value: Callable[[float], str]
    is_logarithmic: bool = False

    def heights(self, values: Values) -> Values:
        """From 0 at the bottom of the plot to 1 at its top."""
        if not self.is_logarithmic:
            return (values - self.low) / (self.high - self.low)
        with np.errstate(all="ignore"):
            heights: Values = np.log(np.maximum(values, self.low) / self.low) / math.log(self.high / self.low)
        return heights


@dataclass(frozen=True, slots=True)
class TrendFrame:
    """The plots share one time axis. Each point describes the time since the point before it."""

    history: History
    start_ns: int
    end_ns: int
    times_ns: Values
    trends: list[Trend]
    loss_starts_ns: Times
    loss_ends_ns: Times
    marks: list[Mark]
    viewed_ns: tuple[int, int] | None  # the range of a frozen timeline


def trend_range_ns(history: History, length_ns: int | None) -> tuple[int, int]:
    """The latest `length_ns` of the run, or all of it. A young run gets a shorter range, so that it fills the plots."""
    end_ns = history.now_ns
    if not (history.finished and end_ns):
        end_ns = max(end_ns, _FIRST_RANGE_NS)
    return max(0, end_ns - (length_ns or end_ns)), end_ns


def make_frame(history: History, start_ns: int, end_ns: int, view: View, with_latency: bool) -> TrendFrame:
    points = int((end_ns - start_ns) / max(1, _POINT_PERIODS * history.period_ns))
    series = history.trends.series(start_ns, end_ns, max(1, min(_MOST_POINTS, points)))
    trends = [_throughput(series), _buffers(series)]
    if with_latency:
        trends.append(_latency(series))
    losses = history.episodes.marks
    losses = losses[(losses["end"] >= start_ns) & (losses["start"] <= end_ns)]
    upstream_ns = np.array([entry.time_ns for entry in history.log if entry.kind == "upstream"], np.int64)
    viewed_ns = None
    if not (view.follows or view.whole):
        viewed_ns = (view.start_ns, view.end_ns)
    return TrendFrame(
        history,
        start_ns,
        end_ns,
        series.time_s * 1e9,
        trends,
        np.concatenate([losses["start"], upstream_ns]),
        np.concatenate([losses["end"], upstream_ns]),
        marks_between(history, start_ns, end_ns),
        viewed_ns,
    )


def _known(*curves: Values) -> Values:
    values = np.concatenate(curves)
    known: Values = values[np.isfinite(values)]
    return known


def _throughput(series: Series) -> Trend:
    """A ring that drains gives a short spike far above the offered rate, which is cut off to keep the rest large."""
    offered = _known(series.offered_per_s).max(initial=0)
    processed = _known(series.processed_per_s).max(initial=0)
    most = _ROOM_ABOVE * (max(offered, min(processed, _HIGHEST_SPIKE * offered)) or processed or 1)
    decade = 10.0 ** math.floor(math.log10(most))
    top = next(decade * one for one in _ROUND_TOPS if decade * one >= most)
    return Trend(
        "Throughput",
        "Offered: the rate at which the source produced records. Processed: the rate of good results.",
        Curve("processed", series.processed_per_s),
        Curve("offered", series.offered_per_s),
        0,
        top,
        {tick: format_rate(tick) for tick in (0, top / 2, top)},
        lambda per_s: f"{format_rate(per_s)} records/s",
    )


def _buffers(series: Series) -> Trend:
    sizes = np.maximum(series.buffers, np.append(0, series.buffers[:-1]))  # the largest in each interval
    size = float(_known(series.occupied, series.buffers).max(initial=1))
    return Trend(
        "Buffers in use",
        "The most buffers in use at once, and the size of the ring. When the two meet, the next record is lost.",
        Curve("in use", series.occupied),
        Curve("ring size", sizes),
        0,
        _ROOM_ABOVE * size,
        {tick: f"{tick:,.0f}" for tick in (0, size // 2, size)},
        "{:,.0f}".format,
    )


def _latency(series: Series) -> Trend:
    known_s = _known(series.latency_s, series.deadline_s)
    known_s = known_s[known_s > 0]
    if not len(known_s):
        known_s = np.array([1e-3, 1e-1])
    first = math.floor(math.log10(known_s.min()))
    last = math.ceil(math.log10(_ROOM_ABOVE * known_s.max()))
    return Trend(
        "Latency",
        "The longest time from a record's arrival to its result, on a log scale. Past the deadline, records are lost.",
        Curve("longest", series.latency_s),
        Curve("deadline", series.deadline_s),
        10.0**first,
        10.0**last,
        {10.0**power: format_ns(10.0**power * 1e9) for power in range(first, last + 1)},
        lambda time_s: format_ns(time_s * 1e9),
        is_logarithmic=True,
    )
