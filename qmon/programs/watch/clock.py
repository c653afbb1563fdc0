"""A watched device's clock: checking it and converting it to the host's, from the program's own commands alone."""

import numpy as np

from qmon.model.timing.clock_fit import ClockFit
from qmon.model.timing.timestamp_check import Reading, TimestampCheck, is_conclusive, judge
from qmon.model.trace import NEVER, NONE, Rows, Times
from qmon.programs.watch.channel import IS_BLOCKING

FALSE_TIMESTAMP = 1000  # no real timestamp is this small. Rusticl's are always 0, 1, 2 and 3.
_TIMESTAMPS = ("queued", "submitted", "start", "end")
_TIGHTER = 4
_READINGS_PER_BATCH = 4
_MAX_READINGS = 48
_SLACK_NS = 50_000  # for the resolution of the device's timer
_MAX_HOLD_NS = 900_000_000
_GROSS_ERROR = 2  # a factor that shows even in a few readings


class WatchedClock:
    """A command's QUEUED timestamp is taken during its enqueue call, so each call brackets a reading of the clock."""

    def __init__(self) -> None:
        self.check = TimestampCheck()
        self.is_checked = False  # until then, `check` is provisional
        self.fit, self._width_ns = ClockFit(), NEVER
        self._readings: list[Reading] = []
        self._first_call_ns = NEVER

    def examine(self, finished: Rows, now_ns: int) -> None:
        """Updates `check` from commands that had finished by now."""
        self._first_call_ns = int(finished["call_start"].min(initial=self._first_call_ns))
        # The layer reads QUEUED for only some of a busy program's commands, and Intel's CPU runtime for no marker.
        usable = (finished["start"] > 0) & ((finished["queued"] > 0) | (finished["end"] < FALSE_TIMESTAMP))
        if not usable.any():
            return
        finished = finished.compress(usable)
        for part in np.array_split(finished, min(len(finished), _READINGS_PER_BATCH)):
            tightest = part[(part["call_end"] - part["call_start"]).argmin()]
            queued, start, end = (int(tightest[name]) for name in ("queued", "start", "end"))
            before_ns, after_ns = int(tightest["call_start"]) - _SLACK_NS, int(tightest["call_end"])
            self._readings.append(Reading(queued, before_ns, after_ns, start, end, now_ns))
        self._readings.sort(key=lambda reading: reading.before_ns)
        if len(self._readings) > _MAX_READINGS:  # keep the oldest, since a longer baseline gives a more precise tick
            del self._readings[_MAX_READINGS // 2 : -_MAX_READINGS // 2]
        check = judge(self._readings)
        is_false = all(reading.end < FALSE_TIMESTAMP for reading in self._readings)
        self.is_checked = is_false or is_conclusive(self._readings)
        if self.is_checked or not 1 / _GROSS_ERROR < check.tick_ns < _GROSS_ERROR:
            if check.tick_ns != self.check.tick_ns:
                self.fit, self._width_ns = ClockFit(check.tick_ns), NEVER
            self.check = check

    def held_from_ns(self, now_ns: int) -> int:
        """The first commands wait a moment for the check, so that they too are converted with the right tick."""
        return NEVER if self.is_checked or now_ns - self._first_call_ns > _MAX_HOLD_NS else self._first_call_ns

    def notice(self, device: str) -> str | None:
        if self.check.fault:
            return (
                f"The timestamps of the driver of {device} cannot be trusted: {self.check.fault}. Only the program's "
                "calls are shown. To see device times, update the driver or choose another device."
            )
        notice = self.check.notice(f"of {device}")
        return notice if self.is_checked or not notice else f"{notice} The program ended before the tick was precise."

    def to_host(self, entries: Rows) -> dict[str, Times]:
        """The timestamps of these commands by name, with NONE for those that were not read."""
        self._add(entries)
        return {
            name: np.where(entries[name] > 0, np.maximum(0, self.fit.to_host(entries[name])), NONE)
            for name in _TIMESTAMPS
        }

    def _add(self, entries: Rows) -> None:
        """Updates `fit` from the tightest bracket among these commands."""
        known = np.where(entries["queued"] > 0, entries["queued"], entries["start"])
        blocked_ns = np.where(entries["flags"] & IS_BLOCKING, (entries["end"] - known) * self.check.tick_ns, 0)
        after_ns = entries["call_end"] - blocked_ns.astype(np.int64)
        widths_ns = np.where(entries["queued"] > 0, np.abs(after_ns - entries["call_start"]), NEVER // _TIGHTER - 1)
        best = int(widths_ns.argmin())
        if _TIGHTER * (width_ns := int(widths_ns[best])) < self._width_ns:  # a program's first calls are slow
            self.fit, self._width_ns = ClockFit(self.check.tick_ns), width_ns
        if width_ns <= _TIGHTER * self._width_ns:
            self.fit.add(int(known[best]), *sorted((int(entries["call_start"][best]), int(after_ns[best]))))
        else:
            self._width_ns += self._width_ns // 8 + 1


class HostClock(WatchedClock):
    """For timestamps that the layer has converted already, as CUDA's does."""

    def __init__(self, epoch_ns: int) -> None:
        super().__init__()
        self.is_checked = True
        self._epoch_ns = epoch_ns

    def to_host(self, entries: Rows) -> dict[str, Times]:
        return {name: np.maximum(0, entries[name] - self._epoch_ns) for name in ("start", "end")}
