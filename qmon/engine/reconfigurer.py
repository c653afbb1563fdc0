"""Changing settings under a running instrument: build beside the old pipeline, drain, switch, free."""

from collections.abc import Callable, Generator
from dataclasses import replace
from threading import Thread
from typing import TypeVar

import pyopencl as cl

from qmon.engine.feeds.feed import Feed
from qmon.engine.opencl.devices import Device, Hung
from qmon.engine.pipeline.builder import Build, build, draft
from qmon.engine.scheduler import Scheduler
from qmon.model.errors import BadInput, QmonError
from qmon.model.messages import Change, Changed, Message, Refused, SettingsAccepted
from qmon.model.ring.schedule import NEVER
from qmon.model.settings import LIVE_OPTIONS, OPTIONS, Settings

T = TypeVar("T")
Steps = Generator[None, None, T]


def _in_background(work: Callable[[], T]) -> Steps[T]:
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
        raise errors.pop()  # left in reach of its own traceback, it would keep the pipeline's memory in a cycle
    return results.pop()


class Reconfigurer:
    """Runs on the scheduling thread, a small step for each call of `step`."""

    def __init__(
        self, device: Device, feed: Feed, scheduler: Scheduler, send: Callable[[Message], None],
        vet: Callable[[Settings, Settings], None],
    ) -> None:  # fmt: skip
        self._device, self._feed, self._scheduler, self._send, self._vet = device, feed, scheduler, send, vet
        self._wanted: Change | None = None
        self._steps: Steps[None] | None = None
        self._now_ns = 0
        self.busy = False

    def request(self, change: Change) -> None:
        """Of the requests that come in during one change, the last one counts."""
        self._wanted = replace(change, reload=change.reload or (self._wanted is not None and self._wanted.reload))
        self.busy = True

    def step(self, now_ns: int) -> None:
        self._now_ns = now_ns
        if self._steps is None and self._wanted is not None:
            self._steps, self._wanted = self._change(self._wanted), None
        if self._steps is None or next(self._steps, self) is self:
            self._steps, self.busy = None, self._wanted is not None

    def _change(self, change: Change) -> Steps[None]:
        self._feed.instrument.changeover.open()
        self._scheduler.disturbed_until_ns = NEVER
        try:
            new = yield from self._prepare(change)
        except Hung:
            raise
        except (QmonError, cl.Error) as error:
            self._send(Refused(self._now_ns, change.settings, str(error)))
        else:
            if new is None:
                self._send(SettingsAccepted(change.settings))
            else:
                old = [self._scheduler.build]
                yield from self._switch(old[0], new)
                yield from _in_background(old.clear)
        yield from self._catch_up()

    def _prepare(self, change: Change) -> Steps[Build | None]:
        device, feed, running = self._device, self._feed, self._scheduler.build
        if change.vets:
            yield from _in_background(lambda: self._vet(running.setup.settings, change.settings))
            return None
        if fixed := set(running.setup.settings.differences(change.settings)) - LIVE_OPTIONS:
            raise BadInput(f"{OPTIONS[min(fixed)].key} cannot change during a run. Start a new one.")
        wanted = yield from _in_background(lambda: draft(device, feed, change.settings, running, change.reload))
        return (yield from _in_background(lambda: build(device, feed, wanted, running)))

    def _switch(self, old: Build, new: Build) -> Steps[None]:
        instrument, setup = self._feed.instrument, new.setup
        if setup.rate is not None and setup.rate != old.setup.rate:
            instrument.set_rate(setup.rate, self._now_ns)
        instrument.policy = setup.policy
        if new.pipeline is not old.pipeline:
            self._feed.pause(setup, new.blocks, self._now_ns)
            while not instrument.quiet or instrument.ring.occupied or self._scheduler.chains:
                yield
            self._feed.resume(setup, new.blocks)
        self._scheduler.switch(new)
        self._send(Changed(self._now_ns, setup))

    def _catch_up(self) -> Steps[None]:
        instrument = self._feed.instrument
        instrument.changeover.close(
            self._now_ns, instrument.lag_ns(self._now_ns), self._scheduler.build.setup.period_ns
        )
        while self._wanted is None and instrument.changeover.excuses(self._now_ns) and instrument.lag_ns(self._now_ns):
            yield
        self._scheduler.disturbed_until_ns = self._now_ns
