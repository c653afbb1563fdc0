"""One live run: it starts the engine, passes changes on, and keeps the history."""

import time
from collections.abc import Callable

from qmon.analysis.advice import Assessment
from qmon.analysis.analyst import Analyst
from qmon.analysis.history import History
from qmon.analysis.summary import Summary, summarise
from qmon.control.engines import Engine, start_engine
from qmon.control.watched import Watched
from qmon.model.messages import Change, Changed, Finished, Message, Note, Notice, Refused, Start, Stop
from qmon.model.settings import Settings

THREAD_WARNING = "The engine shares this process, so painting and analysis can themselves cause overruns."
_PUMP_S = 0.03
_LONGEST_LOOK_S = 0.25
_SILENCE_MARGIN_S = 2


class Session(Watched):
    """An engine that is passed in is left running for the next session, unless it has failed."""

    def __init__(
        self, settings: Settings, engine: Engine | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.settings = settings  # the latest that were asked for and not refused
        self.history = History()
        self.analyst = Analyst(self.history)
        self._owns_engine, self._clock = engine is None, clock
        self.engine = engine or start_engine(settings.engine)
        self._silent_s, self._looked_s, self.stopping = 0.0, clock(), False
        self._taps: tuple[Callable[[Message], None], ...] = ()
        self.engine.tap = self._tap
        if self.engine.kind == "thread":
            self.tell(Notice(THREAD_WARNING))
        self.engine.send(Start(settings))

    def _tap(self, message: Message) -> None:
        for tap in self._taps:
            tap(message)

    def add_tap(self, tap: Callable[[Message], None]) -> None:
        """It is called for each message from now on, on another thread, however busy this one is."""
        self._taps += (tap,)

    def remove_tap(self, tap: Callable[[Message], None]) -> None:
        self._taps = tuple(one for one in self._taps if one != tap)

    @property
    def running(self) -> bool:
        return self.history.finished is None

    def tell(self, message: Notice | Note) -> None:
        self._tap(message)
        self.engine.inbox.put(message)

    def change(self, settings: Settings, reload: bool = False) -> None:
        self.settings = settings
        self.engine.send(Change(settings, reload))

    def stop(self) -> None:
        """Drain and end. Asked a second time, end without draining."""
        if self.stopping:
            self.engine.kill("The run was cut short before it had drained.")
        else:
            self.stopping = True
            self.engine.send(Stop())

    def pump(self, timeout_s: float = 0) -> list[Message]:
        messages: list[Message] = []
        end_s = self._clock() + timeout_s + _PUMP_S
        while self.running and (not messages or self._clock() < end_s):
            if (message := self.engine.inbox.get(0 if messages else timeout_s)) is None:
                break
            self._note(message)
            messages.append(message)
            self.analyst.update()
        self._watch(bool(messages))
        return messages

    def _note(self, message: Message) -> None:
        if isinstance(message, Changed):
            self.analyst.update(closing=True)
        self.history.add(message)
        if isinstance(message, Refused | Changed) and self.history.setup:
            asked = message.settings if isinstance(message, Refused) else message.setup.settings
            if asked == self.settings:
                self.settings = self.history.setup.settings
        if isinstance(message, Finished):
            self.engine.tap = None
            if message.error is not None and message.error.exit_status == 1:  # its device may be in any state
                self.engine.kill("The engine was given up after a failure.")

    def _watch(self, heard: bool) -> None:
        """Only time in which this process ran counts, so that waking from a suspension kills no engine."""
        elapsed_s, self._looked_s = self._clock() - self._looked_s, self._clock()
        self._silent_s = 0 if heard else self._silent_s + min(elapsed_s, _LONGEST_LOOK_S)
        setup = self.history.setup
        if self.running and setup and self.engine.alive and self._silent_s > setup.patience_s + _SILENCE_MARGIN_S:
            self.engine.kill(
                f"The engine has not answered for {self._silent_s:.0f} s, and was given up. "
                "Look for an endless loop in the kernels, or raise hang-timeout."
            )

    @property
    def silent_s(self) -> float:
        """How long a running engine has said nothing."""
        return self._silent_s if self.running and self.history.setup else 0.0

    def wait(self) -> None:
        while self.running:
            self.pump(0.1)

    @property
    def assessment(self) -> Assessment:
        return self.analyst.current

    def summary(self) -> Summary:
        return summarise(self.history, self.analyst.overall)

    def close(self) -> None:
        if self._owns_engine or self.running or not self.engine.alive:
            self.engine.close()
            while self.running and self.pump():
                pass
