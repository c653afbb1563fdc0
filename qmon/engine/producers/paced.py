"""Sources that qmon paces itself, as if a digitiser wrote their records."""

from time import perf_counter_ns

from qmon.acquisition.buffers import Ring
from qmon.acquisition.instrument import PacedInstrument
from qmon.acquisition.schedule import Schedule
from qmon.engine.pipeline.build import Build
from qmon.engine.producers.producer import Producer, Terms
from qmon.model.settings import MAX_RATE, Settings
from qmon.model.trace import NEVER

# The instrument's clock starts this much later, so that the remaining setup cannot overrun a short ring.
_LEAD_NS = 10_000_000


class PacedProducer(Producer):
    instrument: PacedInstrument
    _default_rate = MAX_RATE

    def terms(self, settings: Settings) -> Terms:
        info = self.source.info
        rate = settings.rate
        if rate is None:
            rate = info.sample_rate / self.frames if info.sample_rate and not info.rate_is_inferred else None
        rate = rate or self._default_rate
        if rate == MAX_RATE:
            return Terms(rate, "wait")
        # With a rate of the user's, a file stands in for an instrument. Otherwise its output should be whole.
        converts_file = info.kind == "REPLAY" and settings.output is not None and settings.rate is None
        return Terms(rate, settings.on_overrun or ("wait" if converts_file else "drop"))

    def _records(self, settings: Settings) -> int:
        """The most records that the run may produce."""
        return settings.records or NEVER

    def start(self, build: Build) -> int:
        setup = build.setup
        settings = build.setup.settings
        schedule = Schedule(setup.rate or MAX_RATE, settings.fill, settings.jitter, settings.burst, settings.seed)
        end_ns = round(settings.duration * 1e9) if settings.duration else NEVER
        self.instrument = PacedInstrument(Ring(1), setup.batch, setup.policy, schedule, self._records(settings), end_ns)
        self.resume(build)
        self._epoch_ns = perf_counter_ns() + _LEAD_NS
        return self._epoch_ns

    def first_record_after(self, asked_ns: int) -> int | None:
        return self.instrument.first_after(asked_ns)

    def wait_to_play(self) -> None:
        if self.source.info.kind == "REPLAY":
            self.instrument.wait_to_play()

    def play(self) -> None:
        self.instrument.play(perf_counter_ns() - self._epoch_ns + _LEAD_NS)
