"""Looking at a run every second or so: is it in trouble, why, and what explains each episode."""

from collections import Counter

from qmon.analysis.advice import Assessment, assess
from qmon.analysis.detail import Slice
from qmon.analysis.episodes import Episode, Episodes
from qmon.analysis.history import History
from qmon.analysis.load import measure_load
from qmon.analysis.path import critical_path
from qmon.analysis.predict import Predictor
from qmon.analysis.pressure import RISKY_SHARE
from qmon.analysis.profile import measure_profile
from qmon.analysis.status import headroom, shortfall
from qmon.analysis.waits import explain
from qmon.model.messages import Totals
from qmon.model.settings import MAX_RATE
from qmon.model.trace import NONE, Outcome
from qmon.model.units import format_ns

_INTERVAL_NS = 1_000_000_000
_WINDOW_NS = 3_000_000_000
_WINDOW_PERIODS = 30
_WINDOW_COMMANDS = 6000
_SETTLING_NS = 300_000_000


def window(history: History, around_ns: int | None = None) -> Slice:
    """A stretch under the present settings that is quick to analyse: the latest, or one around a moment."""
    table, since_ns, end_ns = history.detail.commands, history.setups[-1][0], history.report.settled_ns
    length_ns = max(_WINDOW_NS, round(_WINDOW_PERIODS * history.period_ns))
    if around_ns is not None:
        if (last := table.index(around_ns) + _WINDOW_COMMANDS // 2) < len(table):
            end_ns = min(end_ns, int(table.rows["start"][last]))
        length_ns = max(length_ns, end_ns - around_ns + length_ns // 3)
    start_ns = max(since_ns, end_ns - length_ns)
    if (first := table.index(end_ns) - _WINDOW_COMMANDS) > 0:
        start_ns = max(start_ns, int(table.rows["start"][first]))
    return history.slice(min(start_ns, end_ns), end_ns)


def predictor_for(history: History, piece: Slice) -> Predictor | None:
    setup = history.setup
    profile = measure_profile(piece, explain(piece), setup) if setup else None
    return None if profile is None else Predictor(profile, saturated=piece.flat_out)


def what_held(history: History, episode: Episode) -> str:
    """Empty until the record that held the buffer has come through."""
    fills = history.detail.fills.between(episode.start_ns - 1, episode.start_ns)
    if not len(fills := fills[fills["record"] == episode.holder]):
        return ""
    start_ns, complete_ns, end_ns = (int(fills[name][0]) for name in ("start", "complete", "end"))
    text = f"Buffer {episode.buffer} was held by record {episode.holder:,} for {format_ns(end_ns - complete_ns)}"
    if fills["deadline"][0] != NONE:
        text += f", past a deadline of {format_ns(fills['deadline'][0])}"
    piece = history.slice(start_ns, end_ns)
    if not (legs := critical_path(piece, explain(piece), episode.holder)):
        return f"{text}."
    longest = max(legs, key=lambda leg: leg.length_ns)
    return f"{text}. The longest part, {format_ns(longest.length_ns)}: {longest.text}."


class Analyst:
    def __init__(self, history: History) -> None:
        self._history = history
        self.current = Assessment()  # of the present settings; what a loss called for stays until they change
        self._looked_ns, self._totals, self._since_ns, self._after_loss = 0, Totals(), 0, False
        self._lost_by_cause: Counter[str] = Counter()
        self._by_cause: dict[str, Assessment] = {}
        self._held_by: dict[int, str] = {}
        self._done = False

    @property
    def overall(self) -> Assessment:
        """What cost the most records in the whole run, or else how it stands at the end."""
        if self._lost_by_cause:
            return self._by_cause[self._lost_by_cause.most_common(1)[0][0]]
        return self.current

    def update(self, closing: bool = False) -> None:
        """`closing` says that the settings are about to change, so that there will be no later look at these."""
        history = self._history
        if not history.setups or self._done:
            return
        if (since_ns := history.setups[-1][0]) != self._since_ns:
            self._since_ns, self.current, self._after_loss = since_ns, Assessment(), False
            self._looked_ns, self._totals = history.now_ns, history.totals
        self._done = history.finished is not None
        if not (closing := closing or self._done) and history.now_ns - self._looked_ns < _INTERVAL_NS:
            return
        marks = history.episodes.marks
        marks = marks[marks["end"] >= max(since_ns, self._looked_ns - _SETTLING_NS)]
        lost = history.totals.ledger.lost - self._totals.ledger.lost if len(marks) else 0
        first_ns = int(marks["start"].min()) if lost else None
        # The rows that explain an overrun come in after it.
        if first_ns is not None and not closing and history.report.settled_ns < first_ns + _SETTLING_NS:
            return
        if lost or self._troubled():
            if assessment := self._assess(first_ns, lost):
                self._keep(assessment, lost)
            elif not self._done:
                return
        elif not self._after_loss and (history.now_ns - self._looked_ns >= _INTERVAL_NS or not self._looked_ns):
            self.current = Assessment("source" if shortfall(history) else "none")
        self._looked_ns, self._totals = history.now_ns, history.totals

    def _troubled(self) -> bool:
        history, totals = self._history, self._history.totals
        if history.setup and history.setup.rate == MAX_RATE:
            return True
        left = headroom(totals, history.recent[0][1])
        filling = history.pressure.time_left_s is not None
        return filling or totals.held_ns > self._totals.held_ns or (left is not None and left < 1 - RISKY_SHARE)

    def _assess(self, loss_ns: int | None, lost: int) -> Assessment | None:
        history, setup = self._history, self._history.setup
        piece = window(history, loss_ns)
        if setup is None or (predictor := predictor_for(history, piece)) is None:
            return None
        rate = setup.rate
        if rate is None or setup.source.kind == "LIVE":
            held = history.totals.held_ns - self._totals.held_ns > (history.now_ns - self._looked_ns) / 2
            rate = rate or (
                MAX_RATE if held or not history.period_ns else 1e9 * setup.settings.batch / history.period_ns
            )
        fills = piece.fills[piece.fills["outcome"] != Outcome.ABORTED]
        return assess(predictor, measure_load(piece), rate, float((fills["end"] - fills["complete"]).max(initial=0)))

    def _keep(self, assessment: Assessment, lost: int) -> None:
        history = self._history
        if lost or not self._after_loss:
            self.current, self._after_loss = assessment, lost > 0
        if not lost:
            return
        cause = assessment.advice[0].cause
        self._lost_by_cause[cause] += lost
        self._by_cause[cause] = assessment
        fresh_ns = self._looked_ns - Episodes.quiet_ns(history.period_ns)
        open_episodes = [episode for episode in history.episodes.all[-3:] if episode.end_ns >= fresh_ns]
        self._held_by = {
            one.start_ns: self._held_by.get(one.start_ns) or what_held(history, one) for one in open_episodes
        }
        for episode in open_episodes:
            if episode.end_ns >= self._looked_ns - _SETTLING_NS:
                episode.explanation = f"{self._held_by[episode.start_ns]} {assessment.outlook}".strip()
