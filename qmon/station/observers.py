"""Runs whatever observes a run, so that none of it can end the run or hold up its station."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Event, Thread

from qmon.model.crash_log import unexpected
from qmon.model.messages import Message, Notice
from qmon.model.notices import NoticeKind, Subsystem

PATIENCE_S = 10.0
_STEP_S = 0.25

Job = tuple[Subsystem, Callable[[], object]]


@dataclass(slots=True)
class _Round:
    waiting: list[Job]
    running: Subsystem | None = None
    done: Event = field(default_factory=Event)


class Observers:
    """Gives advice, the trigger, the alarms and the like their turns, on a thread of their own.

    The history is frozen while they look: the caller of `run`, who alone adds to it, waits. An observer that raises an
    exception or exhausts the caller's patience is reported, and gets no further turn.
    """

    def __init__(self, tell: Callable[[Notice], None], patience_s: float = PATIENCE_S) -> None:
        self.stopped: set[Subsystem] = set()
        self._tell = tell
        self._patience_s = patience_s
        self._is_closed = False
        self._start_thread()

    def _start_thread(self) -> None:
        self._rounds: SimpleQueue[_Round | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, args=(self._rounds,), name="qmon observers", daemon=True)
        self._thread.start()

    def run(self, jobs: Iterable[Job]) -> None:
        """Returns when each job has finished, failed or been abandoned."""
        waiting = [job for job in jobs if job[0] not in self.stopped]
        while waiting and not self._is_closed:
            turn = _Round(waiting)
            self._rounds.put(turn)
            # In steps, so that time in which this process was suspended does not count.
            if any(turn.done.wait(_STEP_S) for _ in range(max(1, round(self._patience_s / _STEP_S)))):
                return
            waiting = turn.waiting
            turn.waiting = []
            if turn.running:
                self._stop(turn.running, f"It took more than {self._patience_s:g} s over one step.")
            self._rounds.put(None)
            self._start_thread()

    def guarded(self, subsystem: Subsystem, tap: Callable[[Message], None]) -> Callable[[Message], None]:
        """For an observer that only queues each message, on the thread that receives it."""
        return lambda message: self._attempt(subsystem, lambda: tap(message))

    def _serve(self, rounds: "SimpleQueue[_Round | None]") -> None:
        while (turn := rounds.get()) is not None:
            with suppress(IndexError):
                while True:
                    turn.running, work = turn.waiting.pop(0)
                    self._attempt(turn.running, work)
            turn.done.set()

    def _attempt(self, subsystem: Subsystem, work: Callable[[], object]) -> None:
        if subsystem in self.stopped:
            return
        try:
            work()
        except Exception as error:
            self._stop(subsystem, str(unexpected("It", error)))

    def _stop(self, subsystem: Subsystem, reason: str) -> None:
        if subsystem not in self.stopped:
            self.stopped.add(subsystem)
            self._tell(Notice.of(NoticeKind.FAILED, subsystem=subsystem.value, reason=f"{reason} The run goes on."))

    def close(self) -> None:
        self._is_closed = True
        self._rounds.put(None)
        self._thread.join(_STEP_S)
