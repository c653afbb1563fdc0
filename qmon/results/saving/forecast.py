"""When the disks of a run's saves will be full."""

from collections import deque

from qmon.model.messages import Report, Setup
from qmon.model.results.saving import Disk
from qmon.model.units import format_ns
from qmon.results.saving.save import Save
from qmon.results.saving.series import BOOKKEEPING_BYTES

LOW_S = 1800  # the alarm comes this long before the disk is full

_RATE_NS = 10_000_000_000
_FIRST_RATE_NS = 500_000_000
_MIN_EVENTS_S = 10  # a condition's first event says little about its rate


def forecast(name: str, free_bytes: int, bytes_per_s: float, planned_s: float | None, was_low: bool) -> Disk:
    """`planned_s` is the time until the save ends by itself. A disk stays low until it has twice the time."""
    if not bytes_per_s:
        return Disk(name, free_bytes)
    full_in_s = free_bytes / bytes_per_s
    fits = planned_s is not None and planned_s < full_in_s
    return Disk(name, free_bytes, full_in_s, fits, not fits and full_in_s < LOW_S * (2 if was_low else 1))


def _run_seconds_left(setup: Setup, report: Report, records_per_s: float | None) -> list[float]:
    settings = setup.settings
    source = setup.source
    limits = [settings.records] if settings.records else []
    if source.kind == "REPLAY" and source.frames and not settings.loop:
        limits.append(-(-source.format.nbytes(source.frames) // setup.record_bytes))
    times_s = [(limit - report.totals.ledger.processed) / records_per_s for limit in limits if records_per_s]
    return [*times_s, settings.duration - report.time_ns / 1e9] if settings.duration else times_s


class Forecaster:
    """Adds up what the saves write to each disk, or takes the rate at which it has been filling if that is higher."""

    def __init__(self) -> None:
        self._processed: deque[tuple[int, int]] = deque()  # recent times and counts, from the first record on
        self._began_ns: dict[str, int] = {}  # by the key of a save
        self._disks: dict[str, Disk] = {}
        self._warned: set[str] = set()

    def see(self, report: Report) -> None:
        counts = self._processed
        if processed := report.totals.ledger.processed:
            counts.append((report.time_ns, processed))
            while counts[-1][0] - counts[0][0] > _RATE_NS:
                counts.popleft()

    def records_per_s(self, setup: Setup) -> float | None:
        if setup.paced:
            return setup.rate
        counts = self._processed
        if not counts or (took_ns := counts[-1][0] - counts[0][0]) < _FIRST_RATE_NS:
            return None
        return (counts[-1][1] - counts[0][1]) * 1e9 / took_ns or None

    def _bytes_per_s(self, save: Save, rate: float | None, now_ns: int) -> float:
        took_s = (now_ns - self._began_ns.setdefault(save.request.key, now_ns)) / 1e9
        if save.is_stopped or save.request.snapshot:
            return 0
        if save.keeps_all:
            return (rate or 0) * (save.row_bytes + BOOKKEEPING_BYTES)
        return save.writer.series.saved_bytes / max(took_s, _MIN_EVENTS_S)

    def update(self, saves: list[Save], setup: Setup, report: Report) -> list[str]:
        """Returns any new warnings."""
        rate = self.records_per_s(setup)
        spaces = {save: space for save in saves if (space := save.writer.series.space) and space.is_known}
        rates = {save: self._bytes_per_s(save, rate, report.time_ns) for save in spaces}
        disks = {}
        warnings = []
        for save, space in spaces.items():
            key = save.request.key
            times_s = _run_seconds_left(setup, report, rate)
            if (left_s := save.limit.seconds_left(report.time_ns)) is not None:
                times_s.append(left_s)
            if rates[save] and (left := save.limit.records_left) is not None:
                times_s.append(left * (save.row_bytes + BOOKKEEPING_BYTES) / rates[save])
            planned_s = min(times_s, default=None)
            total = sum(rates[other] for other in spaces if spaces[other].name == space.name) if rates[save] else 0
            if not (save.is_stopped or save.request.snapshot):
                total = max(total, space.fall_bytes_per_s)
            was_low = key in self._disks and self._disks[key].is_low
            disk = disks[key] = forecast(space.name, space.free_bytes, total, planned_s, was_low)
            is_too_long = planned_s is not None and disk.full_in_s is not None and not disk.fits
            if planned_s is not None and is_too_long and key not in self._warned:
                self._warned.add(key)
                warnings.append(f"{save.request.file} will not fit: it has {format_ns(planned_s * 1e9)} to go. {disk}")
            elif disk.is_low and not was_low:
                warnings.append(str(disk))
        self._disks = disks
        self._began_ns = {key: self._began_ns[key] for key in disks}
        return warnings

    def disk_of(self, save: Save) -> Disk | None:
        return self._disks.get(save.request.key)
