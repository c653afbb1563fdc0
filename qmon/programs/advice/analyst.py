"""Selects the part of another program's trace on which advice is based."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from threading import Thread

import numpy as np

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.history import History
from qmon.analysis.history.pressure import RISKY_SHARE
from qmon.analysis.status import headroom
from qmon.model.errors import QmonError
from qmon.model.messages import ExternalTraceInfo, Report
from qmon.model.trace import COMMAND, NONE, SPAN, Rows, join
from qmon.programs.advice.advice import assess
from qmon.programs.advice.loop import Loop
from qmon.programs.cycles.numbering import called_ns

Detail = Callable[[int, int], Iterable[Report]]
Sample = tuple[ExternalTraceInfo, Rows, Rows] | str  # or why there is none

_LEAST_RECORDS, _USUAL_RECORDS, _MOST_RECORDS = 3, 8, 600
_USUAL_COMMANDS, _MOST_COMMANDS = 2500, 60_000
_REFRESH_NS = 3_000_000_000
_REFRESH_NS_PER_COMMAND = 1_500_000  # about ten times the cost of the replays, which slow the window


def _whole_records(detail: Detail, start_ns: int, end_ns: int, length: int) -> Rows:
    commands = join([np.empty(0, COMMAND), *(piece.commands for piece in detail(start_ns, end_ns))])
    records, counts = np.unique(commands["record"][commands["record"] != NONE], return_counts=True)
    whole = records[counts >= min(length, counts.max(initial=0))]
    if len(whole) < _LEAST_RECORDS:
        return commands[:0]
    return commands.compress((commands["record"] >= whole[0]) & (commands["record"] <= whole[-1]))


def _sample(history: History, detail: Detail) -> Sample:
    """The latest cycles of a running program. For a finished one, the most typical of three intervals."""
    info = history.observed
    if info is None or (pace := info.program.pace).records < _LEAST_RECORDS:
        return "Advice needs a loop that repeats the same commands four times or more, and none was found."
    spare = headroom(history.totals, None if history.finished else history.recent[0][1])
    if spare is not None and spare > 1 - RISKY_SHARE:
        return "The program keeps up with its instrument."
    length = max(1, round(pace.commands / pace.records))
    count = min(_MOST_RECORDS, max(_USUAL_RECORDS, _USUAL_COMMANDS // length), _MOST_COMMANDS // length)
    whole_ns = pace.until_ns - pace.since_ns
    span_ns = min(whole_ns, round((count + 1) * history.period_ns))
    shares = (0.3, 0.6, 0.9) if history.finished else (1.0,)
    starts_ns = {pace.since_ns + round(share * (whole_ns - span_ns)) for share in shares}
    stretches = [_whole_records(detail, start_ns, start_ns + span_ns, length) for start_ns in sorted(starts_ns)]
    commands = min(stretches, key=lambda rows: abs(len(rows) - count * length))
    if not 0 < len(commands) <= 2 * _MOST_COMMANDS:
        return "The trace has too few complete cycles with detailed timing."
    first_ns, last_ns = int(called_ns(commands).min()), int(called_ns(commands).max())
    spans = join([np.empty(0, SPAN), *(piece.spans for piece in detail(first_ns, last_ns))])
    return info, commands, spans[spans["start"] >= first_ns]


def _assess(sample: Sample) -> Assessment:
    """Where there is no advice, the outlook says why."""
    return Assessment(outlook=sample) if isinstance(sample, str) else assess(Loop(*sample))


def _command_count(sample: Sample) -> int:
    return 0 if isinstance(sample, str) else len(sample[1])


class ProgramAnalyst:
    """Keeps the advice for one trace up to date."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._latest, self._refresh_ns = Assessment(), _REFRESH_NS
        self._coming: Future[Assessment] | None = None
        self._state: tuple[int, bool] | None = None  # of the trace, when it was last sampled

    def _take_sample(self, detail: Detail) -> Sample:
        self._state = self._history.now_ns, self._history.finished is not None
        try:
            sample = _sample(self._history, detail)
        except QmonError:  # the view itself reports a damaged file
            return "The trace's detail could not be read."
        self._refresh_ns = max(_REFRESH_NS, _REFRESH_NS_PER_COMMAND * _command_count(sample))
        return sample

    @property
    def has_news(self) -> bool:
        return self._coming is not None and self._coming.done()

    def current(self, detail: Detail) -> Assessment:
        """The replays run on a thread, except for quick ones when the trace has just been opened."""
        history = self._history
        if self._coming and self._coming.done():
            self._latest, self._coming = self._coming.result(), None
        sampled_ns, ended = self._state or (-_REFRESH_NS, False)
        if not self._coming and (history.now_ns - sampled_ns >= self._refresh_ns or ended != bool(history.finished)):
            is_first, sample = self._state is None, self._take_sample(detail)
            if is_first and _command_count(sample) < 2 * _USUAL_COMMANDS:
                self._latest = _assess(sample)
            else:
                self._coming = Future()
                Thread(target=_assess_into, args=(self._coming, sample), name="qmon advice").start()
        return self._latest

    def overall(self, detail: Detail) -> Assessment:
        if self._state != (self._history.now_ns, self._history.finished is not None):
            self._latest = _assess(self._take_sample(detail))
        elif self._coming:
            self._latest = self._coming.result()
        self._coming = None
        return self._latest


def _assess_into(outcome: Future[Assessment], sample: Sample) -> None:
    try:
        outcome.set_result(_assess(sample))
    except Exception as error:
        outcome.set_exception(error)
