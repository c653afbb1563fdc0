"""Traces with exactly known times: slices written row by row, and whole runs of a make-believe engine.

Times are in microseconds here, unless a name says otherwise.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np

from qmon.acquisition.buffers import Ring
from qmon.acquisition.instrument import PacedInstrument
from qmon.acquisition.schedule import Schedule
from qmon.acquisition.sizing import ORDINARY_STALL_NS, chain_limit, wanted_buffers
from qmon.analysis.advice.analyst import Analyst, predictor_for, window
from qmon.analysis.history.detail import Slice
from qmon.analysis.history.history import History
from qmon.engine.collector import Collector
from qmon.model.endings import Ending
from qmon.model.messages import Changed, DeviceInfo, Finished, Setup, Started
from qmon.model.plan import Plan, Step, assign_queues
from qmon.model.samples import SampleFormat
from qmon.model.settings import AUTO, MAX_RATE, Settings
from qmon.model.source_kinds import SourceInfo
from qmon.model.trace import COMMAND, FILL, LOSS, NEVER, NONE, SPAN, Activity, Outcome, Stage, to_rows

US = 1000
UPLOAD, KERNEL, DOWNLOAD = range(3)
STAGES = (Stage("upload", "upload"), Stage("kernel", "kernel", (0,)), Stage("download", "download", (1,)))
GPU = DeviceInfo(0, "Paper GPU", "GPU", "Paper", "1", 100, 16 << 30, 4 << 30)
_REPORT_NS = 33_000_000
_CHANGE_NS = 100_000_000


def _ns(time):
    return NONE if time is None else time * US


def command(record, stage, start, end, call=None, call_end=None, queue=0, queued=None):
    call_end = call if call_end is None else call_end
    return record, 0, queue, stage, 0, _ns(call), _ns(call_end), _ns(queued), NONE, _ns(start), _ns(end)


def fill(record, start, complete, end, buffer=None):
    return record, 1, record if buffer is None else buffer, Outcome.PROCESSED, *map(_ns, (start, complete, end)), NONE


def span(activity, start, end, record=NONE):
    return record, NONE, NONE, NONE, activity, _ns(start), _ns(end)


def piece(start, end, commands=(), fills=(), spans=(), stages=STAGES, **more):
    tables = [to_rows(list(rows), dtype) for rows, dtype in ((commands, COMMAND), (fills, FILL), (spans, SPAN))]
    tables = [rows[np.argsort(rows["start"], kind="stable")] for rows in tables]
    return Slice(start * US, end * US, stages, *tables, np.empty(0, LOSS), **more)


@dataclass
class Rig:
    """A device with one upload engine, one download engine, and room for any number of kernels side by side.

    A stage's time is a number, or a function of the record. Copies take longer with the batch, kernels do not.
    """

    stages: tuple = (("upload", 100), ("kernel", 1000), ("download", 100))
    call: int = 0
    take: int = 0
    launch: int = 0
    spent: dict = field(default_factory=dict)  # by activity, for each buffer
    pageable_factor: int = 4
    stalls: tuple = ()  # when the host stops, and for how long
    live: bool = False  # its source declares no rate
    can_grow: bool = True

    def setup(self, settings, earlier=()):
        settings = replace(settings.with_counts(), record_size=settings.record_size or 65536)
        batch, is_auto = settings.batch or 1, settings.batch == AUTO
        buffers = settings.buffers or min(
            wanted_buffers(ORDINARY_STALL_NS, settings.rate, batch, settings.record_size * is_auto),
            max(2, settings.memory_limit // (3 * settings.record_size * batch)),
        )
        chain_records = chain_limit(buffers, settings.record_size) * is_auto
        records, workspaces = chain_records or batch, max(2, settings.queues) if is_auto else buffers
        nbytes, first = settings.record_size * records, len(earlier)
        steps = tuple(
            Step(f"{kind} {at}", kind, "", (at - 1,) * (at > 0), nbytes * (kind != "kernel"), global_size=(1,))
            for at, (kind, _) in enumerate(self.stages)
        )
        stages = tuple(Stage(step.name, step.kind, tuple(first + at for at in step.after)) for step in steps)
        pinned = [time * US * records for kind, time in self.stages if kind == "upload"]
        return Setup(
            settings, GPU, SourceInfo("LIVE" if self.live else "SIMULATED", "paper", SampleFormat(), None),
            Plan("paper", "", "", "", (), {}, steps, {}, frozenset(), False), earlier + stages, first,
            settings.record_size, None if self.live else settings.rate,
            settings.on_overrun or ("wait" if settings.rate == MAX_RATE else "drop"), 0, nbytes * workspaces,
            pinned[0] if pinned and settings.memory == "pageable" else None,
            ring_buffers=buffers, chain_records=chain_records, can_grow=self.can_grow,
        )  # fmt: skip


class Run:
    """Runs a rig to its end at once. `then` is a time in seconds, and the rig that takes over at that time."""

    def __init__(self, rig=None, then=None, watch=None, **options):
        texts = {name: str(value) for name, value in ({"duration": 2} | options).items()}
        self.rig, self.options, self._watch = rig or Rig(), options, watch
        self.settings = settings = Settings(record_size=65536).with_options(texts).with_counts()
        self.history, self._setup = History(), self.rig.setup(settings)
        self.analyst, self._ring = Analyst(self.history), Ring(self._setup.buffers, self._setup.chain_records)
        schedule = Schedule(settings.rate, settings.fill, settings.jitter, settings.burst, settings.seed)
        self._instrument = PacedInstrument(
            self._ring, self._setup.batch, self._setup.policy, schedule, settings.records or NEVER,
            round(settings.duration * 1e9),
        )  # fmt: skip
        clock = SimpleNamespace(fit=SimpleNamespace(to_host=lambda stamps: stamps))
        self._collector, self._free_ns, self._chains, self._now_ns = (
            Collector(self._instrument, clock, 0),
            {},
            deque(),
            0,
        )
        self.messages, self._disturbed_ns, self._started = [], 0, 0
        self._tell(Started(self._setup, 0.0))
        self._loop(then)
        self._report()
        self._tell(Finished(Ending.DURATION))

    @property
    def lost(self):
        return self.history.totals.ledger.lost

    @property
    def records_per_s(self):
        return self.history.totals.ledger.processed * 1e9 / self.history.now_ns

    @property
    def first(self):
        return self.analyst.overall.advice[0]

    def predictor(self):
        return predictor_for(self.history, window(self.history))

    def again(self, **options):
        return Run(self.rig, **self.options | {name.replace("-", "_"): value for name, value in options.items()})

    def predict(self, **changes):
        settings = replace(self.settings, **changes)
        return self.predictor().predict(settings, settings.rate)

    def _tell(self, message):
        self.messages.append(message)
        if isinstance(message, Changed):
            self.analyst.update(closing=True)
        self.history.add(message)
        self.analyst.update()
        if self._watch:
            self._watch(self)

    def _report(self):
        settled_ns = self._chains[0][1][0][5] if self._chains else self._now_ns

        def steps():
            self._tell((yield from self._collector.report(self._now_ns, settled_ns, self._setup)))

        list(steps())

    def _loop(self, then):
        instrument, ring, chains, stalls = self._instrument, self._ring, self._chains, deque(self.rig.stalls)
        while True:
            if stalls and self._now_ns >= stalls[0][0] * US:
                self._spend(Activity.STALL, stalls.popleft()[1])
            if then and self._now_ns >= then[0] * 1e9:
                self._report()
                self.rig, self._setup, then = then[1], then[1].setup(self.settings, self._setup.stages), None
                self._tell(Changed(self._now_ns, self._setup))
                instrument.changeover.close(self._now_ns, 0, self._setup.period_ns)
                self._disturbed_ns = self._now_ns + _CHANGE_NS
            instrument.advance(self._now_ns)
            if self._now_ns >= self.history.now_ns + _REPORT_NS:
                self._report()
            is_full = self._setup.chain_records and len(chains) == self._setup.workspaces
            if ready := None if is_full else ring.next_ready(self._now_ns):
                self._start(ready)
            while ring.abandoned:
                spoiled = ring.abandoned.pop()
                self._collector.fill(spoiled, Outcome.OVERWRITTEN, spoiled.spoiled_ns)
            if chains and chains[0][1][-1][-1] <= self._now_ns:
                self._take(*chains.popleft())
            elif not ready:
                if not chains and instrument.exhausted(self._now_ns):
                    return
                self._now_ns = min(
                    NEVER if is_full else instrument.next_event_ns(self._now_ns),
                    chains[0][1][-1][-1] if chains else NEVER,
                    self.history.now_ns + max(_REPORT_NS, round(self._setup.period_ns / 10)),
                )  # fmt: skip

    def _spend(self, activity, time, owner=None):
        if time:
            self._collector.span(activity, self._now_ns, self._now_ns + round(time * US), owner)
            self._now_ns += round(time * US)

    def _start(self, ready):
        rig, settings, free_ns, rows = self.rig, self.settings, self._free_ns, []
        self._spend(Activity.READ, rig.spent.get(Activity.READ), ready)
        if settings.allocate == "per-record":
            self._spend(Activity.ALLOCATE, rig.spent.get(Activity.ALLOCATE), ready)
        turn = self._started % self._setup.workspaces if self._setup.chain_records else ready.buffer
        self._started += 1
        places = assign_queues([kind for kind, _ in rig.stages], settings.layout, settings.queues, turn)
        for at, ((kind, time), queue) in enumerate(zip(rig.stages, places, strict=True)):
            length_ns, call_ns = round(US * (time(ready.record) if callable(time) else time)), self._now_ns
            start_ns = max(call_ns + rig.launch * US, free_ns.get(queue, 0), rows[-1][-1] if rows else 0)
            if kind != "kernel":
                length_ns *= settings.batch or ready.count
                length_ns *= rig.pageable_factor if settings.memory == "pageable" else 1
                start_ns = max(start_ns, free_ns.get(kind, 0))
            free_ns[queue] = free_ns[kind] = end_ns = start_ns + length_ns
            self._now_ns = max(call_ns + rig.call * US, end_ns if settings.submit == "blocking" else 0)
            where = ready.record, ready.buffer, queue, self._setup.first_stage + at, 0
            rows.append((*where, call_ns, self._now_ns, call_ns, call_ns, start_ns, end_ns))
        self._chains.append((ready, rows))

    def _take(self, taken, rows):
        self._spend(Activity.OUTPUT, self.rig.spent.get(Activity.OUTPUT), taken)
        self._spend(Activity.WORK, self.settings.host_time * 1e6, taken)
        self._spend(Activity.TAKE, self.rig.take, taken)
        self._instrument.advance(self._now_ns)
        self._collector.processed_at_ns = self._now_ns
        if taken.begin_ns < self._disturbed_ns:
            taken.deadline_ns = NONE
        self._collector.fill(taken, Outcome.PROCESSED if self._ring.take(taken) else Outcome.OVERWRITTEN, self._now_ns)
        for row in rows:
            self._collector.chains.extend((*row[:2], 1, 1))
            self._collector.places.extend(row[2:5])
            self._collector.calls.extend(row[5:7])
            for column, stamp in zip(self._collector.stamps, row[7:], strict=True):
                column.append(stamp)


def kernel(time, **more):
    """A rig with one stage."""
    return Rig((("kernel", time),), **more)


def replay(messages):
    history = History()
    analyst = Analyst(history)
    for message in messages:
        history.add(message)
        analyst.update()
    return history, analyst
