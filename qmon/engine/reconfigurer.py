"""Changes settings during a run: builds a new pipeline beside the old one, drains, switches and frees the old one."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from threading import Thread
from typing import TypeVar

import pyopencl as cl

from qmon.engine.builder import PipelineSpec, build, specify, with_new_state
from qmon.engine.growth import Growth
from qmon.engine.opencl.devices import Device
from qmon.engine.opencl.waits import Hung
from qmon.engine.pipeline.build import Build
from qmon.engine.pipeline.tables import NO_EDIT, Edit
from qmon.engine.producers.camera import adjust_camera
from qmon.engine.producers.producer import Producer
from qmon.engine.rehearsal import Rehearsal, would_stall
from qmon.engine.scheduler import Scheduler
from qmon.engine.wiring import Wiring
from qmon.model.errors import BadInput, QmonError
from qmon.model.messages import Change, Changed, Notice, Refused, Report, RunEvent
from qmon.model.settings import LIVE_OPTIONS, OPTIONS, Settings
from qmon.model.steps import Steps
from qmon.model.trace import NEVER

T = TypeVar("T")


class Refusal(BadInput):
    """A change was refused, which a `Refused` message has logged."""


def in_background(work: Callable[[], T]) -> Steps[T]:
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    # A daemon, since a hanging kernel in a new workload must not keep the process alive.
    thread = Thread(target=run, name="qmon change", daemon=True)
    thread.start()
    while thread.is_alive():
        yield
    if errors:
        raise errors.pop()  # popped, or its traceback would hold the pipeline's memory in a reference cycle
    return results.pop()


def _why_results_differ(before: Settings, after: Settings, edit: Edit) -> str:
    """Empty if only scheduling options have changed."""
    names = [name for name in after.differences(before) if name in ("workload", "fft_size", "param", "region")]
    reasons = [f"{OPTIONS[name].key} is {after.text(name) or 'empty'}" for name in names]
    tables = {name: dict(after.table).get(name) for name, _ in sorted({*before.table} ^ {*after.table})}
    return "; ".join([*reasons, *replace(edit, tables={**tables, **edit.tables}).in_words()])


def _free(old: list[Build]) -> None:
    """Frees the arena piece by piece, pausing so that a stream's receiver can catch up. Pieces still in use stay."""
    pieces = list(old.pop().arena.pieces)
    while pieces:
        start_s = time.perf_counter()
        pieces.pop()
        if (took_s := time.perf_counter() - start_s) > 1e-3:
            time.sleep(2 * took_s)


class Reconfigurer:
    """Carries out the operator's changes, and automatic growth of the ring and intake.

    It runs on the scheduling thread, a small step for each call of `step`, and leaves slow work to other threads.
    """

    def __init__(
        self,
        device: Device,
        producer: Producer,
        scheduler: Scheduler,
        wiring: Wiring,
        validate: Callable[[Settings, Settings], None],
        announce: Callable[[RunEvent], None],
    ) -> None:
        self._device = device
        self._producer = producer
        self._scheduler = scheduler
        self._wiring = wiring
        self._send = wiring.send
        self._validate = validate
        self._announce = announce
        self._jobs: deque[Steps[None]] = deque()
        self._growth = Growth(producer)
        self._steps: Steps[None] | None = None
        self._now_ns = 0
        self._is_changing = False
        self._switched_at = 0  # the first record of the latest pipeline
        self.busy = False

    @property
    def has_queue(self) -> bool:
        return bool(self._jobs)

    def do_next(self, job: Steps[None]) -> None:
        """Queues a job to run after the earlier ones. Requests therefore take effect one at a time, in order."""
        self._jobs.append(job)
        self.busy = True

    def change(self, change: Change) -> Steps[int]:
        """Returns the first record that the change affects. Raises BadInput if it is refused."""
        before = self._scheduler.build.setup.settings
        settings = change.changes.applied_to(before)
        # A table that is named is read again, even if its file's name is the same.
        edit = Edit(change.reload, tables=change.changes.entries("table"), is_awaited=True)
        if settings == before and not (edit.reload or edit.tables):
            return self._scheduler.next_record
        return (yield from self._change(settings, edit))

    def edit(self, edit: Edit, gate: Iterable[None] = ()) -> Steps[int]:
        """The same for a change of the running workload's tables or state. It takes effect as `gate` ends."""
        settings = self._scheduler.build.setup.settings
        files = {name: file for name, file in settings.table if name not in edit.tables}
        files |= {name: file for name, file in edit.tables.items() if isinstance(file, str)}
        return (yield from self._change(replace(settings, table=tuple(sorted(files.items()))), edit, gate))

    def vet(self, settings: Settings) -> Steps[None]:
        """Raises BadInput if a new run could not start with these settings."""
        before = self._scheduler.build.setup.settings
        yield from self._as_a_change(settings, in_background(lambda: self._validate(before, settings)))

    def prepare(self, work: Callable[[], T]) -> Steps[T]:
        """Runs work that may stall the device, such as compiling. Records wait meanwhile, as during a change."""
        self._begin_changeover()
        return (yield from in_background(work))

    def review(self, report: Report) -> None:
        """Grow the ring or the intake, if the report shows a need."""
        if not self.busy and (reason := self._growth.review(report, self._scheduler.build.setup)):
            self._steps, self.busy = self._grow(reason), True

    def step(self, now_ns: int) -> None:
        self._now_ns = now_ns
        if self._steps is None:
            self._steps = self._jobs.popleft()
        if next(self._steps, self) is not self:
            return
        self._steps = None
        if self._is_changing:
            self._is_changing = False
            self._steps = self._catch_up()
        self.busy = self._steps is not None or bool(self._jobs)

    def _change(self, settings: Settings, edit: Edit, gate: Iterable[None] = ()) -> Steps[int]:
        yield from self._as_a_change(settings, self._apply(settings, edit, gate))
        return self._switched_at

    def _apply(self, settings: Settings, edit: Edit, gate: Iterable[None]) -> Steps[None]:
        if fixed := set(settings.differences(self._scheduler.build.setup.settings)) - LIVE_OPTIONS:
            raise BadInput(f"{OPTIONS[min(fixed)].key} cannot change during a run. Start a new one.")
        if edit.is_only_reset:
            spec = with_new_state(self._scheduler.build)
        else:
            spec = yield from self._specify(settings, edit)
        yield from self._rebuild(spec, edit, gate)

    def _as_a_change(self, settings: Settings, work: Steps[None]) -> Steps[None]:
        """Excuses the delay that the work causes, and logs its refusal."""
        self._begin_changeover()
        try:
            yield from work
        except Hung:
            raise
        except (QmonError, cl.Error) as error:
            self._send(Refused(self._now_ns, settings, str(error)))
            raise Refusal(f"The change was refused, and the run goes on. {error}") from None

    def _grow(self, reason: str) -> Steps[None]:
        before = self._scheduler.build.setup
        try:
            spec = yield from self._specify(before.settings)
            if grows := self._growth.is_worth(before, spec.setup):
                self._begin_changeover()
                yield from self._rebuild(spec)
            if text := self._growth.outcome(reason, before, spec.setup if grows else before):
                self._send(Notice(text))
        except Hung:
            raise
        except (QmonError, cl.Error) as error:
            self._growth.give_up()
            self._send(Notice(f"{reason} The ring could not grow. {error}"))

    def _specify(self, settings: Settings, edit: Edit = NO_EDIT) -> Steps[PipelineSpec]:
        device, producer, needs = self._device, self._producer, self._growth.needs
        return in_background(
            lambda: specify(device, producer, settings, needs, self._scheduler.build, edit, self._wiring.read_array)
        )

    def _begin_changeover(self) -> None:
        self._is_changing = True
        self._producer.instrument.changeover.open()
        self._scheduler.disturbed_until_ns = NEVER

    def _rebuild(self, spec: PipelineSpec, edit: Edit = NO_EDIT, gate: Iterable[None] = ()) -> Steps[None]:
        old = [self._scheduler.build]
        if would_stall(old[0].setup, spec.setup):
            yield from in_background(
                lambda: self._wiring.rehearse(Rehearsal(spec.setup, spec.tables, spec.warm_up_sizes))
            )
        new = yield from in_background(lambda: build(self._device, self._producer, spec, old[0]))
        instrument, setup = self._producer.instrument, new.setup
        adjusted_at = yield from adjust_camera(self._producer, old[0].setup.settings, setup.settings, self._announce)
        if setup.rate is not None and setup.rate != old[0].setup.rate:
            instrument.set_rate(setup.rate, self._now_ns)
        instrument.policy = setup.policy
        if not (spec.keeps_pipeline and spec.keeps_arena):
            self._producer.pause(new, self._now_ns)
            while not instrument.is_quiet(self._now_ns) or instrument.ring.occupied or self._scheduler.is_busy:
                yield
            self._producer.resume(new)
        yield from gate
        self._scheduler.switch(new, _why_results_differ(old[0].setup.settings, setup.settings, edit))
        setup = self._scheduler.build.setup  # with the shapes that host stages have given
        self._switched_at = self._scheduler.next_record
        if edit.reset:
            self._scheduler.host_stages.reset(self._switched_at)
        if adjusted_at is not None:
            is_only_camera = {*setup.settings.differences(old[0].setup.settings)} <= {"exposure", "gain"}
            self._switched_at = adjusted_at if is_only_camera else min(adjusted_at, self._switched_at)
        self._growth.forget()
        if (capture := self._scheduler.capture) is not None and capture.table not in setup.plan.tables:
            self._scheduler.capture = None
            self._send(Notice(f"The workload has changed, so the capture of {capture.table.array.name} was cancelled."))
        for name in old[0].shared.given:
            if name in spec.tables and spec.tables[name].is_set_aside:
                self._send(Notice(f"The table {name} is set aside until a workload runs that it fits."))
        is_edit = bool(edit.reset or edit.tables)
        only_edit = is_edit and (setup.settings, setup.plan) == (old[0].setup.settings, old[0].setup.plan)
        if edit.is_awaited or not only_edit:
            self._send(Changed(self._now_ns, setup))
        if only_edit and not edit.is_quiet:
            words = "; ".join(edit.in_words())
            self._send(Notice(f"{words[0].upper()}{words[1:]}."))
        for text in setup.plan.notices if edit.reload or setup.plan.notices != old[0].setup.plan.notices else ():
            self._send(Notice(text))
        yield from in_background(lambda: _free(old))

    def _catch_up(self) -> Steps[None]:
        instrument, period_ns = self._producer.instrument, self._scheduler.build.setup.period_ns
        instrument.changeover.close(self._now_ns, instrument.lag_ns(self._now_ns), period_ns)
        while not self._jobs and instrument.changeover.excused_ns(self._now_ns) and instrument.lag_ns(self._now_ns):
            yield
        self._scheduler.disturbed_until_ns = self._now_ns
