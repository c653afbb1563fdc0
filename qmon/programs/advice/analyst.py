"""Keeps the advice for another program's trace up to date."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Thread

from qmon.analysis.advice.advice import Advice, Assessment
from qmon.analysis.history.history import History
from qmon.analysis.history.pressure import RISKY_SHARE
from qmon.analysis.status import headroom
from qmon.analysis.top import by_name
from qmon.model.errors import QmonError
from qmon.model.program.info import Pace
from qmon.programs.advice.advice import assess
from qmon.programs.advice.loop import Loop
from qmon.programs.advice.sample import LEAST_RECORDS, USUAL_COMMANDS, Detail, Sample, is_sampled, take_sample

Task = Callable[[], Assessment]

_REFRESH_NS = 3_000_000_000
_REFRESH_NS_PER_COMMAND = 1_500_000  # about ten times the cost of the replays, which slow the window
_DOMINANT = 0.5  # of the time from the first command to the last


def _no_advice(why: str) -> Task:
    return partial(Assessment, outlook=why)


def _without_cycles(history: History, pace: Pace, why: str) -> Task:
    """One kernel may plainly be the limit, even where there is nothing to replay."""
    named = by_name(history.stages, history.totals.stage_times)
    length_ns = history.now_ns if pace.records else pace.until_ns - pace.since_ns
    if not named or named[0].kind != "kernel" or not 0 < _DOMINANT * length_ns < named[0].total_ns:
        return _no_advice(why)
    name = named[0].name
    evidence = f"{name} runs for {min(1, named[0].total_ns / length_ns):.0%} of the time."
    advice = Advice("kernel", "kernel", evidence, f"Make the kernel {name} faster", {}, "")
    return partial(Assessment, "kernel", (advice,))


class ProgramAnalyst:
    """Where there is no advice, an assessment's outlook says why."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.sample: Sample | None = None  # the latest
        self._latest = Assessment()
        self._coming: Future[Assessment] | None = None
        self._state: tuple[int, bool] | None = None  # of the trace, when it was last sampled

    def _prepare(self, detail: Detail) -> Task:
        """Takes from the history all that the advice needs, so that any thread can work it out."""
        history = self._history
        self._state = history.now_ns, history.finished is not None
        self.sample = None
        info = history.observed
        assert info
        pace = info.program.pace
        if info.program.unseen:
            return _no_advice(f"qmon cannot see the work that the program gives to {', '.join(info.program.unseen)}.")
        if not (history.totals.commands or pace.commands):
            return _no_advice("No commands have been seen.")
        if pace.records < LEAST_RECORDS:
            why = "Advice needs a loop that repeats four times or more, and none was found."
            return _without_cycles(history, pace, why)
        try:
            sample = self.sample = take_sample(history, info, detail)
        except QmonError:  # the view itself reports a damaged file
            return _no_advice("The trace's detail could not be read.")
        spare = headroom(history.totals, None if history.finished else history.recent[0][1])
        if spare is not None and spare > 1 - RISKY_SHARE:
            return _no_advice("The program keeps up with its instrument.")
        if sample is None:
            return _without_cycles(history, pace, "The trace has too few complete cycles with detailed timing.")
        return partial(_assess, sample, is_sampled(history), history.totals.latency_ns.maximum)

    @property
    def _sampled_commands(self) -> int:
        return len(self.sample.commands) if self.sample else 0

    @property
    def has_news(self) -> bool:
        return self._coming is not None and self._coming.done()

    def current(self, detail: Detail) -> Assessment:
        """The replays run on a thread, except for quick ones when the trace has just been opened."""
        history = self._history
        if self._coming and self._coming.done():
            self._latest = self._coming.result()
            self._coming = None
        sampled_ns, ended = self._state or (-_REFRESH_NS, False)
        refresh_ns = max(_REFRESH_NS, _REFRESH_NS_PER_COMMAND * self._sampled_commands)
        if not self._coming and (history.now_ns - sampled_ns >= refresh_ns or ended != bool(history.finished)):
            is_first = self._state is None
            task = self._prepare(detail)
            if is_first and self._sampled_commands < 2 * USUAL_COMMANDS:
                self._latest = task()
            else:
                self._coming = Future()
                Thread(target=_run_into, args=(self._coming, task), name="qmon advice").start()
        return self._latest

    def overall(self, detail: Detail) -> Assessment:
        if self._state != (self._history.now_ns, self._history.finished is not None):
            self._latest = self._prepare(detail)()
        elif self._coming:
            self._latest = self._coming.result()
        self._coming = None
        return self._latest


def _assess(sample: Sample, has_gaps: bool, latency_ns: float) -> Assessment:
    return assess(Loop(sample.info, sample.commands, sample.spans), has_gaps, latency_ns)


def _run_into(outcome: Future[Assessment], task: Task) -> None:
    try:
        outcome.set_result(task())
    except Exception as error:
        outcome.set_exception(error)
