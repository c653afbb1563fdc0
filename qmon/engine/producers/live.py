"""Sources that set their own pace."""

from abc import abstractmethod
from threading import Thread
from time import perf_counter_ns

from qmon.acquisition.buffers import Block, Ring
from qmon.acquisition.live import Arrival, Intake, LiveInstrument
from qmon.engine.pipeline.build import Build
from qmon.engine.producers.producer import Producer
from qmon.model.trace import NEVER


class LiveProducer(Producer):
    """A producer for a live source. Records are already in the arena when the intake lists them."""

    instrument: LiveInstrument

    @property
    def _declared_rate(self) -> float | None:
        info = self.source.info
        return info.sample_rate / self.frames if info.sample_rate and not info.rate_is_inferred else None

    @abstractmethod
    def _open_intake(self, build: Build) -> Intake: ...

    def start(self, build: Build) -> int:
        setup = build.setup
        settings = build.setup.settings
        self._limit = settings.records or NEVER
        self._record = 0  # the next to arrive
        self._epoch_ns = perf_counter_ns()
        self._intake = self._open_intake(build)
        end_ns = round(settings.duration * 1e9) if settings.duration else NEVER
        self.instrument = LiveInstrument(Ring(1), setup.batch, setup.policy, self._intake, setup.rate, end_ns)
        self.resume(build)
        return self._epoch_ns

    def pause(self, build: Build, now_ns: int) -> None:
        self.instrument.pause(now_ns)
        self._intake.wanted_arena = build.arena

    def lend(self, block: Block) -> bool:
        if block is not self.instrument.ring.writing:  # the block being written already has its memory
            block.data = self._arena.view(block.position, block.count)
        return True

    def release(self, block: Block) -> None:
        self._arena.release(block.position, block.count)

    def close(self) -> None:
        self._intake.stopping = True
        self.instrument.close()

    def _now_ns(self) -> int:
        return perf_counter_ns() - self._epoch_ns


class ThreadedProducer(LiveProducer):
    """Receives on its own thread, so that nothing is missed while the scheduler is busy."""

    def start(self, build: Build) -> int:
        epoch_ns = super().start(build)
        self._thread = Thread(target=self._serve, name="qmon intake", daemon=True)
        self._thread.start()
        return epoch_ns

    def close(self) -> None:
        self._intake.stopping = True
        self._thread.join(5)
        super().close()

    def _serve(self) -> None:
        try:
            self._read()
        except Exception as error:
            self.instrument.error = error
        finally:
            self._intake.filling = None
            self._intake.finished = True

    def _deliver(self, arrival: Arrival, count: int) -> None:
        arrival.count = count
        arrival.complete_ns = self._now_ns()
        self._record += count
        self._intake.arrivals.append(arrival)
        self.doorbell.ring()

    @abstractmethod
    def _read(self) -> None:
        """Fills the intake until `stopping` is set, the source ends or the record limit is reached."""
