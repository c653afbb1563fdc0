"""Decides when a run needs a longer ring or a larger intake than it started with."""

from dataclasses import replace

from qmon.acquisition.live import LiveInstrument
from qmon.acquisition.sizing import Needs, StallWatch, stall_to_survive
from qmon.engine.producers.producer import Producer
from qmon.model.messages import Report, Setup
from qmon.model.settings import AUTO
from qmon.model.units import format_bytes, format_ns, format_rate

_MEASURED_NS = 300_000_000  # how long a stream's rate must be measured before it is used
_FASTER = 1.25
_STALL = "A stall"


class Growth:
    """Updates the run's `needs` from each report. The reconfigurer allocates the memory for them."""

    def __init__(self, producer: Producer) -> None:
        self.needs = Needs()
        self._producer = producer
        self._stalls = StallWatch()
        self._lost = self._strained_ns = 0
        self._strained_share = 0.0  # of the intake, when it last rose or records were lost
        self._at_limit = False

    def review(self, report: Report, setup: Setup) -> str | None:
        """Returns the reason as a sentence if `needs` has risen."""
        instrument = self._producer.instrument
        lost = report.totals.ledger.lost
        overran = lost > self._lost
        self._lost = lost
        keeps_up = self._keeps_up(report.intake_share or 0, overran, report.time_ns)
        pace = instrument.pace if isinstance(instrument, LiveInstrument) else None
        is_auto = setup.resolved.buffers == AUTO
        if self._at_limit or not (is_auto or pace) or not setup.can_grow:
            return None
        ring_share = report.occupied / setup.buffers
        if is_auto and (latency_ns := self._stalls.see(report.fills, ring_share, overran, report.time_ns)):
            period_ns = pace.period_ns * setup.batch if pace else setup.period_ns
            self.needs = replace(self.needs, stall_ns=stall_to_survive(setup.buffers * period_ns, latency_ns))
            return f"{_STALL} delayed records by {format_ns(latency_ns)}, more than half of the deadline."
        # A held stream delivers at the pipeline's rate, so its own rate cannot be measured.
        if pace and setup.rate is None and setup.policy != "wait" and pace.measured_ns > _MEASURED_NS:
            rate = 1e9 / pace.period_ns
            if rate > _FASTER * (self.needs.measured_rate or 0) and keeps_up:
                self.needs = replace(self.needs, measured_rate=rate)
                return f"The stream delivers {format_rate(rate)} records/s."
        return None

    def _keeps_up(self, intake_share: float, overran: bool, now_ns: int) -> bool:
        """A fast stream can keep its first, small intake more than half full with no overload."""
        if overran or intake_share > self._strained_share:
            self._strained_ns = now_ns
            self._strained_share = intake_share
        return intake_share < 0.5 or now_ns - self._strained_ns > _MEASURED_NS

    @staticmethod
    def is_worth(before: Setup, after: Setup) -> bool:
        return after.buffers > before.buffers or after.intake_records > _FASTER * before.intake_records

    def outcome(self, reason: str, before: Setup, after: Setup) -> str | None:
        """The event log's entry, if there is anything to report."""
        if after.buffers > before.buffers:
            return f"{reason} The ring has grown from {before.buffers:,} to {after.buffers:,} buffers."
        if after.intake_records > before.intake_records:
            return f"{reason} The intake has grown to {format_bytes(after.intake_records * after.record_bytes)}."
        if not reason.startswith(_STALL):
            return None
        self.give_up()
        limit = format_bytes(before.settings.memory_limit)
        return f"{reason} The ring is at its limit of {before.buffers:,} buffers, with max-memory at {limit}."

    def give_up(self) -> None:
        """Requests no more growth until the settings change."""
        self._at_limit = True

    def forget(self) -> None:
        """Starts again after the pipeline has changed."""
        self._stalls = StallWatch()
        self._at_limit = False
