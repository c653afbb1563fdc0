"""Ends an engine that has stopped answering, and says why it may have."""

from collections.abc import Callable
from contextlib import suppress

import psutil

from qmon.model.messages import Setup
from qmon.model.results.saving import CUT_SHORT
from qmon.station.engines import Engine

_LONGEST_STEP_S = 0.25
_MARGIN_S = 2
_ABANDON_S = 3  # time for the engine to list its unwritten results, before it is killed
_LONGEST_START_S = 60


class EngineWatch:
    """Measures the engine's silence. Time in which this process was itself suspended does not count."""

    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self.silent_s = 0.0
        self._engine = engine
        self._clock = clock
        self._looked_s = clock()
        self._kill_at_s: float | None = None

    @property
    def is_abandoning(self) -> bool:
        return self._kill_at_s is not None

    def kill_soon(self) -> None:
        self._kill_at_s = self._clock() + _ABANDON_S

    def kill_now(self) -> None:
        self._engine.kill(CUT_SHORT)

    def check(self, setup: Setup | None, was_heard: bool, is_stopping: bool) -> None:
        now_s = self._clock()
        self.silent_s = 0 if was_heard else self.silent_s + min(now_s - self._looked_s, _LONGEST_STEP_S)
        self._looked_s = now_s
        if not self._engine.alive:
            return
        if self._kill_at_s is not None and now_s > self._kill_at_s:
            self.kill_now()
        elif setup is None:
            if is_stopping and self.silent_s > _LONGEST_START_S:
                self._engine.kill(f"The run was stopped, and had still not started after {self.silent_s:.0f} s.")
        elif self.silent_s > setup.patience_s + _MARGIN_S:
            silence = f"The engine has not answered for {self.silent_s:.0f} s, so qmon ended it."
            self._engine.kill(f"{silence} {self._cause(setup)}")

    def _cause(self, setup: Setup) -> str:
        with suppress(psutil.Error):
            state = psutil.Process(self._engine.pid).status()
            if state in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                return "Its process had been suspended, by a signal such as SIGSTOP or by a debugger."
        return setup.hang_advice
