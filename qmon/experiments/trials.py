"""Trials: the short runs that doctor, compare and tune make. They write no files."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from qmon.analysis.advice.analyst import Analyst
from qmon.analysis.history.history import History
from qmon.analysis.status import headroom
from qmon.experiments.job import Job
from qmon.model.errors import BadInput
from qmon.model.messages import Setup
from qmon.model.settings import AUTO, MAX_RATE, NOT_SET, Settings
from qmon.model.source_kinds import kind_of
from qmon.model.trace import Outcome
from qmon.model.units import counted
from qmon.station.engines import Engine, start_engine
from qmon.station.session import Session

_FILLING_SHARE = 0.01


def is_live(source: str) -> bool:
    return kind_of(source).is_live


def as_seen(history: History, settings: Settings) -> Settings:
    """The settings plus a running live source's measured format and rate, so that the simulator can imitate it."""
    if (setup := history.setup) is None or not is_live(settings.source):
        return settings
    source = setup.source
    rate = 1e9 * setup.batch / history.period_ns if history.period_ns else None
    return replace(
        setup.with_sizes(settings),
        dtype=source.format.dtype,
        channels=source.format.channels,
        sample_rate=source.sample_rate,
        rate=rate,
        record_size=setup.record_bytes,
        shape=(source.shape[0], source.shape[1]) if source.shape else settings.shape,
    )


def for_trials(settings: Settings) -> tuple[Settings, tuple[str, ...]]:
    """Returns settings that write no file and open no instrument, and notices that say what the trials leave out."""
    trial = replace(
        settings.with_counts(),
        output=None,
        record=None,
        trigger="off",
        trigger_folder=None,
        metrics_port=None,
        duration=None,
        on_overrun="drop",
        loop=True,
    )
    notices = []
    if is_live(settings.source):
        trial = replace(trial, source="sim", header="none", source_options=())
        notices.append(
            f"The trials ran on the simulator in place of {settings.source}, with {settings.dtype or 'i16'} samples "
            f"in {counted(settings.channels or 1, 'channel')}, so they leave out the cost of receiving."
        )
    if settings.output or settings.record:
        notices.append("The trials wrote no output or recording, so they leave out the cost of writing.")
    return trial, tuple(notices)


@dataclass(frozen=True, slots=True)
class Trial:
    """The figures of one finished trial."""

    setup: Setup
    history: History
    length_s: float = 0.0  # until the last result was taken
    records: int = 0  # processed
    loss: float = 0.0  # the share of the records
    headroom: float | None = None
    latency_p99_s: float = 0.0  # of a record, with the wait for its batch
    held_s: tuple[float, float] = (0.0, 0.0)  # how long a complete buffer stayed in use: p99 and maximum
    filling: bool = False  # the backlog grew, so a longer run would overrun

    @property
    def settings(self) -> Settings:
        return self.setup.settings

    @property
    def records_per_s(self) -> float:
        return self.records / self.length_s if self.records else 0.0

    @property
    def buffer_bytes(self) -> int:
        """What one buffer of the ring takes, on the host and the device together."""
        setup = self.setup
        return setup.record_bytes * setup.batch + setup.plan.result_bytes + sum(setup.plan.buffers.values())


def measure(history: History) -> Trial:
    setup = history.setup
    totals = history.totals
    fills = history.detail.fills.rows
    assert setup is not None
    fills = fills[fills["outcome"] == Outcome.PROCESSED]
    held_ns = fills["end"] - fills["complete"] if len(fills) else np.zeros(1)
    # A stall raises some latencies. Only an overload raises the minimum latency from each third of the run to the next.
    least_ns = [part.min() for part in np.array_split(held_ns, 3) if len(part)]
    growth_ns = 2 * np.diff(least_ns).min() if len(least_ns) == 3 else 0
    return Trial(
        setup,
        history,
        totals.processed_at_ns / 1e9,
        totals.ledger.processed,
        totals.ledger.lost / max(1, totals.ledger.produced),
        headroom(totals),
        (totals.latency_ns.quantile(0.99) or 0) / 1e9,
        (float(np.percentile(held_ns, 99)) / 1e9, float(held_ns.max()) / 1e9),
        setup.paced and bool(growth_ns > max(setup.period_ns, _FILLING_SHARE * totals.processed_at_ns)),
    )


class Bench:
    """Runs trials. Engine processes are reused between trials, so that kernels are built once."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._engines: dict[tuple[str, str | None], Engine] = {}

    def run(self, settings: Settings, until_loss: bool = False) -> Trial:
        self._job.check()
        if (key := (settings.engine, settings.device)) not in self._engines:
            self._engines[key] = start_engine(settings.engine)
        with closing(Session(settings, self._engines[key])) as session:
            session.analyst = Analyst(History())  # turns off advice, which would take longer than the trial
            while session.running:
                session.pump(0.05)
                if self._job.cancelled():
                    session.engine.kill("Cancelled.")  # nothing is written, so nothing needs to drain
                    self._job.check()
                if until_loss and session.history.totals.ledger.lost and session.running and not session.stopping:
                    session.stop()
        if (finished := session.history.finished) and finished.error:
            raise finished.error
        return measure(session.history)

    def with_default_counts(self, settings: Settings) -> Settings:
        """The settings with the buffers and batch that a run of their own source would get, for the simulator."""
        kind = kind_of(settings.source)
        if not kind.is_live:
            return settings
        if settings.batch == NOT_SET and not kind.pauses_for_ring:
            automatic = settings.with_counts(AUTO, AUTO)
            with suppress(BadInput):  # the workload may refuse it
                self.run(replace(for_trials(automatic)[0], rate=MAX_RATE, records=1))
                return automatic
        return settings.with_counts(AUTO)

    def close(self) -> None:
        for engine in self._engines.values():
            engine.close()
