"""Computations on successive line plots: running average, maximum hold, peaks and waterfall."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qmon.analysis.history.signal import Point
from qmon.analysis.history.subjects import Subject
from qmon.model.results.preview import Preview
from qmon.model.results.tiles import Array, Crop, Tile

_COVERED_PREVIEWS = 24
_GAP_FACTOR = 4  # of the usual time between previews
_BURST_PREVIEWS = 32  # the most that the engine takes from one burst
_MAX_BURST_PERIOD_S = 1.0  # after a longer silence, the status is NO DATA
_SPANS_S = [step * 10**power for power in range(6) for step in (1, 2, 5)]


class Coverage:
    """The share of the recently processed records that a plot has shown."""

    def __init__(self) -> None:
        self._ordinals = deque[int](maxlen=_COVERED_PREVIEWS)

    def add(self, preview: Preview) -> None:
        ordinal = preview.ordinal or 0
        if not self._ordinals or ordinal > self._ordinals[-1]:
            self._ordinals.append(ordinal)

    def __str__(self) -> str:
        """Records from before the plot was opened do not count. One record alone says nothing."""
        if len(self._ordinals) < 2:
            return ""
        return coverage(self._ordinals[-1] - self._ordinals[0], len(self._ordinals) - 1)


def coverage(records: int, shown: int) -> str:
    if records <= shown:
        return "every result"
    if records < 2 * shown:
        return f"showing {100 * shown // records}% of results"
    return f"showing 1 result in {float(f'{records / shown:.2g}'):,.0f}"


def trend_coverage(points: Sequence[Point], latest: Preview) -> str:
    """The share of the records since a trend's first point that its points include."""
    first = points[0][1]
    last = points[-1][1]
    records = (latest.ordinal or 0) + 1  # older recordings do not say where a trend began
    if first.end_ordinal is not None and last.end_ordinal is not None:
        records = first.records + last.end_ordinal - first.end_ordinal
    return coverage(records, sum(summary.records for _, summary in points))


def same_points(one: Tile, other: Tile) -> bool:
    return (one.plane, one.first, one.step, one.values.shape) == (
        other.plane,
        other.first,
        other.step,
        other.values.shape,
    )


class Accumulator:
    """A running average and a maximum. Both restart when the line's x values change."""

    def __init__(self, length: int = 1) -> None:
        self.length = length
        self.count = 0
        self.average: Tile | None = None
        self.maximum: Tile | None = None

    def add(self, line: Tile) -> None:
        kind = np.result_type(line.values, np.float64)
        line = replace(
            line, values=line.values.astype(kind), lows=None if line.lows is None else line.lows.astype(kind)
        )
        if self.average is None or self.maximum is None or not same_points(self.average, line):
            self.average, self.maximum, self.count = line, replace(line, lows=None), 1
            return
        self.count += 1
        before = self.average
        lows = None if line.lows is None or before.lows is None else self._blend(before.lows, line.lows)
        self.average = replace(line, values=self._blend(before.values, line.values), lows=lows)
        self.maximum = replace(self.maximum, values=np.fmax(self.maximum.values, line.values))

    def _blend(self, old: Array, new: Array) -> Array:
        if self.length == 1:
            return new
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(old), old + (new - old) / min(self.count, self.length), new)


def peaks(values: Array, most: int, apart: int) -> list[int]:
    """The highest local maxima, none within `apart` points of a higher one."""
    padded = np.concatenate([[-np.inf], np.where(np.isfinite(values), values, -np.inf), [-np.inf]])
    tops = np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:]))
    found: list[int] = []
    while len(tops) and len(found) < most:
        found.append(int(tops[values[tops].argmax()]))
        tops = tops[np.abs(tops - found[-1]) > apart]
    return found


def _usual_pauses_s(previews: Sequence[Preview], times_s: Array) -> Array:
    """For each preview, the longest time since the one before that does not mean missing data."""
    if not len(pauses_s := np.diff(times_s)):
        return np.zeros(1)
    usual_s = float(np.median(pauses_s))
    # A source that delivers in bursts has a long pause in most groups of previews.
    groups = np.array_split(pauses_s, min(len(pauses_s), max(3, len(pauses_s) // _BURST_PREVIEWS)))
    between_bursts_s = sorted(group.max() for group in groups)[(len(groups) - 1) // 2]
    follows_loss = np.diff([0 if one.ordinal is None else one.record - one.ordinal for one in previews]) > 0
    allowed_s = np.where(follows_loss, 0, min(_MAX_BURST_PERIOD_S, _GAP_FACTOR * between_bursts_s))
    return np.append(usual_s, np.maximum(_GAP_FACTOR * usual_s, allowed_s))


class Waterfall:
    """Lines against time. Where several values share a pixel it shows the highest, so that no burst drops out."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._crop: Crop | None = None
        self._rows: dict[int, Array] = {}  # by record

    def columns(self, crop: Crop) -> Array:
        """The index at which each column begins, and the end."""
        step = max(1, -(-(crop.end[1] - crop.first[1]) // crop.pixels[1]))
        return np.arange(crop.first[1] - crop.first[1] % step, crop.end[1] + step, step)

    def _row(self, preview: Preview, crop: Crop, edges: Array) -> Array:
        details = tuple(one for one in preview.details if one.crop and replace(one.crop, record=None) == crop)
        row = np.full(len(edges) - 1, np.nan, np.float32)
        if line := self._subject.line(replace(preview, details=details), crop):
            at = (edges - line.first[1]) // line.step[1]
            inside = (at[:-1] >= 0) & (at[:-1] < line.values.shape[1])
            values = line.values[0, : max(at[-1], at[-2] + 1)]
            row[inside] = self._subject.displayed(np.maximum.reduceat(values, at[:-1][inside]))
        return row

    def image(self, previews: Sequence[Preview], crop: Crop, height: int) -> tuple[Array, float]:
        """Rows from the oldest to the newest, NaN where nothing was seen, and the seconds that they span."""
        if (crop := replace(crop, record=None)) != self._crop:
            self._crop, self._rows = crop, {}
        edges, known = self.columns(crop), self._rows
        self._rows = {
            one.record: known[one.record] if one.record in known else self._row(one, crop, edges) for one in previews
        }
        times_s = np.array([one.time_ns or 0 for one in previews]) / 1e9
        span_s = next((one for one in _SPANS_S if one >= 0.8 * (times_s[-1] - times_s[0])), _SPANS_S[-1])
        row_s = span_s / height
        starts_s = (times_s[-1] // row_s - np.arange(height)[::-1]) * row_s
        firsts = np.minimum(np.searchsorted(times_s, starts_s), len(times_s) - 1)
        rows, counts = np.array(list(self._rows.values())), np.diff(firsts, append=len(times_s))
        image = rows[firsts]
        for later in range(1, counts.max()):  # several times faster than `np.fmax.reduceat` along this axis
            at = np.flatnonzero(counts > later)
            image[at] = np.fmax(image[at], rows[firsts[at] + later])
        image[times_s[firsts] - starts_s > row_s + _usual_pauses_s(previews, times_s)[firsts]] = np.nan
        return image, span_s
