"""The rate and the gaps that a file states by giving the time, or the number, of each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.units import counted
from qmon.sources.files.units import seconds_in
from qmon.sources.interface.gaps import Gaps

Floats = NDArray[np.floating[Any]]

_STEP_ERROR = 0.3  # of a step, by which an even time may be off
_MOST_BREAKS = 0.2  # of the steps; any more are a list of events
_MOST_SPREAD = 0.6  # of a step; a logger jitters less, and events at random times more
_MOST_WANDER = 1.5  # steps
_UNIX_TIMES_S = (9e8, 4e9)  # the years 1998 to 2096
_SPREADSHEET_DAYS = (36_000, 55_000)  # 1998 to 2050, or seconds since midnight


@dataclass(frozen=True, slots=True)
class Timeline:
    """Of one axis of an array. Its gaps count places along that axis."""

    rate: float | None = None
    gaps: Gaps = Gaps()  # noqa: RUF009
    notices: tuple[str, ...] = ()
    axis: int = 0


@dataclass(frozen=True, slots=True)
class Spacing:
    step: float  # the mean, between the breaks
    breaks: NDArray[np.intp]  # the rows that follow a pause, or at which the times go back
    missing: int  # rows, in the pauses
    wander: float  # how far the times stray from even steps
    spread: float  # the steps' standard deviation
    resolution: float

    @property
    def is_even(self) -> bool:
        """Between the breaks, and as far as the times' digits can show."""
        return self.wander <= max(_STEP_ERROR * self.step, self.resolution)

    @property
    def has_rate(self) -> bool:
        """Not so for events at random times. Rows in pairs, as of a minimum and a maximum, keep to their mean."""
        return self.is_even or self.spread < _MOST_SPREAD * self.step or self.wander < _MOST_WANDER * self.step

    def gaps(self) -> Gaps:
        return Gaps(tuple(self.breaks.tolist()), self.missing, unit="row")


def _resolution(times: Floats, steps: Floats, typical: float) -> float:
    """The error of the times themselves. Those with too few digits repeat, or step by one digit and then by two."""
    # Oscilloscopes count time in float32.
    noise = float(2 * np.spacing(np.abs(times).max()) + np.ptp(times) * np.finfo(np.float32).eps)
    if (steps == 0).any():
        rising = steps[steps > 0]
    elif np.count_nonzero(np.abs(steps - 2 * typical) < 0.01 * typical) >= 3:
        rising = np.full(3, typical)
    else:
        return noise
    powers = np.log10(rising)
    exact, counts = np.unique(powers.round()[np.abs(powers - powers.round()) < 0.001], return_counts=True)
    return noise + float(np.max(10.0 ** exact[counts >= 3], initial=0))


def _spacing(steps: Floats, longest: float, resolution: float) -> Spacing:
    is_break = (steps < 0) | (steps > longest)
    regular = steps[~is_break]
    step = float(regular.mean())
    missing = int((np.round(steps[steps > longest] / step) - 1).sum())
    wander = float(np.abs(np.cumsum(regular - step)).max())
    return Spacing(step, np.flatnonzero(is_break) + 1, missing, wander, float(regular.std()), resolution)


def spacing(times: Floats) -> Spacing | None:
    """None unless the values rise, apart from a few breaks."""
    if len(times) < 3 or not np.isfinite(times).all():
        return None
    steps = np.diff(times.astype(np.float64, copy=False))
    if not (steps > 0).any():
        return None
    typical = float(np.median(steps[steps > 0]))
    resolution = _resolution(times, steps, typical)
    usual = max(typical, resolution)
    found = _spacing(steps, 2.5 * usual, resolution)
    if not found.is_even:
        # Where a late time is followed by an early one, a step of twice the usual is no missing row.
        has_jitter = np.count_nonzero((steps >= 0) & (steps < typical / 2)) > len(steps) // 100
        found = _spacing(steps, (5 if has_jitter else 1.5) * usual, resolution)
    return found if len(found.breaks) <= max(1, _MOST_BREAKS * len(steps)) else None


def _unit_s(name: str, times: Floats, unit: str, stated_rate: float | None) -> tuple[float | None, tuple[str, ...]]:
    if unit:
        if seconds := seconds_in(unit):
            return seconds, ()
        remedy = "" if stated_rate else " Set sample-rate."
        return None, (f"The times in {name} have the unknown unit {unit[:40]!r}, so they give no rate.{remedy}",)
    for seconds in (1.0, 1e-3, 1e-6, 1e-9):
        if _UNIX_TIMES_S[0] < float(times[0]) * seconds < _UNIX_TIMES_S[1]:
            return seconds, ()
    may_be_days = _SPREADSHEET_DAYS[0] < times[0] < _SPREADSHEET_DAYS[1]
    if not (np.array_equal(times, times.round()) or may_be_days):
        return 1.0, ()
    if stated_rate:  # they may well count samples
        return None, ()
    return 1.0, (f"The times in {name} have no unit, and are taken as seconds. Set sample-rate if they are not.",)


def read_timeline(name: str, values: NDArray[Any], unit: str, stated_rate: float | None = None) -> Timeline:
    """`unit` is as the file writes it, or empty. `stated_rate` is what the file says of its rate elsewhere."""
    if len(values) < 3:
        return Timeline(stated_rate)
    if values.dtype.kind == "M":
        values = (values - values[0]) / np.timedelta64(1, "s")
        unit = "s"
    times = values if values.dtype.kind == "f" else values.astype(np.float64)
    found = spacing(times)
    if found is None or not found.has_rate:
        uneven = f"The times in {name} are not evenly spaced. Its rows are played as if they were."
        return Timeline(stated_rate, notices=(uneven,))
    unit_s, notices = _unit_s(name, times, unit, stated_rate)
    rate = stated_rate
    if unit_s:
        measured = 1 / (found.step * unit_s)
        # The times of a coarse column give the rate only roughly. A stated rate may be from before decimation.
        error = max(1e-3, max(found.resolution, found.wander) / (found.step * len(times)))
        if not (stated_rate and abs(stated_rate / measured - 1) < error):
            rate = float(f"{measured:.6g}")
    if not found.is_even:
        stray = f"They stray from their mean rate by up to {found.wander / found.step:,.1f} rows"
        notices += (f"The times in {name} are not evenly spaced. {stray}, and are played as if they did not.",)
    if restarts := int(np.count_nonzero(np.diff(times) < 0)):
        notices += (f"The times in {name} go back in {counted(restarts, 'place')}. Each is played as a gap.",)
    return Timeline(rate, found.gaps(), notices)
