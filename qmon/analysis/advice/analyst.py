"""Analyses a run about once a second, to update its advice and explain each overrun."""

from collections import Counter
from dataclasses import replace

import numpy as np

from qmon.analysis.advice.advice import Assessment, Case, calm_times, overloaded
from qmon.analysis.advice.cures import assess
from qmon.analysis.advice.host_stages import RESTART_CAUSE, assess_host_stages
from qmon.analysis.advice.packets import packet_advice
from qmon.analysis.advice.predict import Predictor
from qmon.analysis.advice.profile import measure_profile
from qmon.analysis.advice.untimed import UNTIMED, assess_untimed
from qmon.analysis.events import cause_sentence
from qmon.analysis.explain.load import measure_load
from qmon.analysis.explain.path import critical_path
from qmon.analysis.explain.waits import explain
from qmon.analysis.history.detail import Slice
from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.history import History
from qmon.analysis.history.pressure import RISKY_SHARE
from qmon.analysis.history.table import pick
from qmon.analysis.status import headroom, shortfall
from qmon.model.messages import Setup, Totals
from qmon.model.settings import MAX_RATE
from qmon.model.trace import CARD_STOPPED, NONE, Outcome, Rows
from qmon.model.units import format_ns

_INTERVAL_NS = 1_000_000_000
_WINDOW_NS = 3_000_000_000
_WINDOW_PERIODS = 30
_WINDOW_COMMANDS = 4000
_SETTLING_NS = 300_000_000
_SENDING_NS = 300_000_000  # a shorter transmission is a burst, and gives no usable rate
_DRAIN_MARGIN = 1.5
_CARD_STOPPED = "settings change"
_ENOUGH_NS, _LEAST_NS, _LEAST_CHAINS = 500_000_000, 50_000_000, 16


def _narrow(history: History, start_ns: int, end_ns: int, since_ns: int = 0) -> Slice:
    """Only the chains that ran in the window and were enqueued after `since_ns`. A long ring holds many more."""
    piece = history.slice(start_ns, end_ns)
    commands = piece.commands
    ran = (commands["end"] >= start_ns) & (commands["start"] <= end_ns)
    kept = np.isin(commands["record"], commands["record"][ran])
    return replace(piece, commands=pick(commands, kept & (commands["call_start"] >= since_ns) if since_ns else kept))


def window(history: History, around_ns: int | None = None, from_ns: int = 0) -> Slice:
    """A window under the current settings that is small enough to analyse quickly: the latest, or around a time."""
    table, end_ns = history.detail.commands, history.report.settled_ns
    since_ns = history.setups[-1][0] if history.setups else 0
    length_ns = max(_WINDOW_NS, round(_WINDOW_PERIODS * history.period_ns))
    if around_ns is not None:
        if (last := table.index(around_ns) + _WINDOW_COMMANDS // 2) < len(table):
            end_ns = min(end_ns, int(table.rows["start"][last]))
        length_ns = max(length_ns, end_ns - around_ns + length_ns // 3)
    start_ns = max(since_ns, from_ns, end_ns - length_ns)
    if (first := table.index(end_ns) - _WINDOW_COMMANDS) > 0:
        start_ns = max(start_ns, int(table.rows["start"][first]))
    return _narrow(history, min(start_ns, end_ns), end_ns, since_ns)


def predictor_for(history: History, piece: Slice) -> Predictor | None:
    """None for another program's trace, an untimed driver, and until these settings have processed a buffer."""
    setup = history.setup
    profile = measure_profile(piece, explain(piece), setup) if setup and setup.timed else None
    return None if profile is None else Predictor(profile, saturated=piece.flat_out or profile.backlogged)


def _describe_holder(history: History, episode: Episode) -> str:
    """Why the record that occupied the needed buffer was late. Empty until that record has finished."""
    if episode.holder == CARD_STOPPED:
        return f"{cause_sentence(_CARD_STOPPED)} The card was stopped for a change of settings."
    fills = history.detail.fills.between(episode.start_ns - 1, episode.start_ns)
    if not len(fills := fills[fills["record"] == episode.holder]):
        return ""
    complete_ns, end_ns, deadline_ns = (int(fills[name][0]) for name in ("complete", "end", "deadline"))
    text = f"Record {episode.holder:,} occupied buffer {episode.buffer} for {format_ns(end_ns - complete_ns)}"
    if fills["outcome"][0] == Outcome.ABORTED:
        return f"{text}, until the run failed."
    if deadline_ns != NONE and end_ns - complete_ns > deadline_ns:
        text += f", {format_ns(end_ns - complete_ns - deadline_ns)} past its deadline"
    piece = _narrow(history, complete_ns, end_ns)
    if not (legs := critical_path(piece, explain(piece), episode.holder)):
        return f"{text}."
    longest = max(legs, key=lambda leg: leg.length_ns)
    return f"{text}. Longest step ({format_ns(longest.length_ns)}): {longest.text}."


def _overruns(totals: Totals) -> int:
    return totals.ledger.dropped + totals.ledger.overwritten


class Analyst:
    """Keeps a history's advice and overrun explanations up to date. Call `update` after adding to the history."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._current = Assessment()  # advice given after a loss stays until the settings change
        self._since_ns, self._after_loss, self._buffers_needed = 0, False, 0  # reset when the settings change
        self._first_totals = Totals()  # when the current settings took effect
        # The values at the last analysis.
        self._analysed_ns, self._last_loss_ns, self._totals = 0, NONE, Totals()
        self._due_ns, self._done = _INTERVAL_NS, False
        self._lost_by_cause: Counter[str] = Counter()
        self._by_cause: dict[str, Assessment] = {}
        self._explained: dict[int, tuple[str, Assessment]] = {}  # by episode start: holder text and assessment
        self._overloaded: Setup | None = None  # the previous, overloaded setup, until its backlog has drained
        self._drained = 0, Totals()  # the time and the totals when that backlog had drained
        self._restart_seen_until_ns = 0  # until then, a host stage's restart distorts the window of the trace
        # Values, and not properties, so that reading them runs no analysis, and cannot fail.
        self.current = self._latest()
        self.overall = self._overall()

    def _latest(self) -> Assessment:
        assessment = self._with_packets(self._current)
        return assessment if assessment.advice else replace(assessment, outlook=self._why_no_advice())

    def _why_no_advice(self) -> str:
        """Empty unless records have been lost."""
        if (setup := self._history.setup) is None or not (lost := _overruns(self._history.totals)):
            return ""
        if not setup.timed:
            return UNTIMED
        if lost > _overruns(self._totals):
            return "qmon is working out why records were lost."
        if lost == _overruns(self._first_totals) or self._overloaded or lost == _overruns(self._drained[1]):
            return "The records were lost before the last change took effect."
        return "The trace shows no problem in the pipeline that explains the lost records. See the events."

    def _overall(self) -> Assessment:
        """The assessment for the cause that lost the most records in the run. With no losses, the current one."""
        if self._lost_by_cause:
            return self._with_packets(self._by_cause[self._lost_by_cause.most_common(1)[0][0]])
        return self._with_packets(self._current)

    def _with_packets(self, assessment: Assessment) -> Assessment:
        if not (more := packet_advice(self._history.totals, self._history.loss_unit)):
            return assessment
        advice = assessment.advice + more
        return replace(assessment, bottleneck=advice[0].bottleneck, advice=advice)

    def update(self, closing: bool = False) -> None:
        """`closing` says that the settings are about to change, so this is the last chance to analyse them."""
        self._update(closing)
        self.current = self._latest()
        self.overall = self._overall()

    def _update(self, closing: bool) -> None:
        history = self._history
        if (setup := history.setup) is None or self._done:
            return
        if (since_ns := history.setups[-1][0]) != self._since_ns:
            if self._current.sustained:
                self._overloaded = history.setup_at(since_ns - 1)
            self._since_ns, self._after_loss, self._buffers_needed, self._current = since_ns, False, 0, Assessment()
            self._first_totals = history.totals
            self._mark_analysed()
        self._done = history.finished is not None
        last = closing or self._done
        if (last or history.now_ns >= self._due_ns) and self._analyse(setup, last):
            self._mark_analysed()

    def _mark_analysed(self) -> None:
        history = self._history
        self._analysed_ns, self._due_ns, self._totals = history.now_ns, history.now_ns + _INTERVAL_NS, history.totals
        self._last_loss_ns = history.episodes.all[-1].end_ns if history.episodes.all else NONE

    def _analyse(self, setup: Setup, last: bool) -> bool:
        """Analyse the time since the last analysis. Returns False if it is too early."""
        history, marks = self._history, self._history.episodes.marks
        losses = pick(marks, marks["end"] > self._last_loss_ns)
        lost = _overruns(history.totals) - _overruns(self._totals)
        if len(losses) and losses["end"].max() < self._since_ns:  # so the headroom up to now is stale too
            self._drained = history.now_ns, history.totals
        # A stopped card, or a loss from before the last change that was reported late, is not these settings' fault.
        if (excused := (losses["holder"] == CARD_STOPPED) | (losses["end"] < self._since_ns)).any():
            lost, losses = lost - int(losses["count"][excused].sum()), pick(losses, ~excused)
            self._explain_episodes(Assessment())
        if self._analyse_host_stages(setup, lost):
            return True
        if self._overloaded and self._draining(setup, self._overloaded):
            self._explain_episodes(Assessment())
            return True
        if lost > 0 and len(losses):
            return self._analyse_losses(setup, losses, lost, last)
        if self._after_loss:
            return True
        if self._troubled(setup):
            if (case := self._case(setup, losses[:0], None)) and self._has_evidence(case):
                self._current = assess(case)
        elif history.now_ns >= self._due_ns or not self._current.advice:  # a brief calm must not clear advice
            self._current = Assessment("source" if shortfall(history) else "none")
        return True

    def _analyse_host_stages(self, setup: Setup, lost: int) -> bool:
        """Returns whether a host stage is the bottleneck. The device's trace then only shows it waiting."""
        history = self._history
        if not setup.plan.host_stages:
            return False
        length_ns = history.now_ns - self._analysed_ns
        rate = MAX_RATE if setup.policy == "wait" else self._rate(setup, backlogged=False)
        if (assessment := assess_host_stages(setup, self._totals, history.totals, length_ns, rate)) is None:
            is_draining = lost > 0 or self._done or history.now_ns < self._restart_seen_until_ns
            return self._current.bottleneck == "host stage" and is_draining
        self._current = assessment
        if assessment.cause == RESTART_CAUSE:
            self._restart_seen_until_ns = history.now_ns + _WINDOW_NS + _INTERVAL_NS
        if lost > 0:
            self._after_loss = True
            self._explain_episodes(assessment)
            self._lost_by_cause[assessment.cause] += lost
            self._by_cause[assessment.cause] = replace(assessment, settings_ns=self._since_ns)
        return True

    def _has_evidence(self, case: Case) -> bool:
        """A run's first moments, with cold caches and an empty ring, are not representative."""
        length_ns = self._history.now_ns - self._since_ns
        return length_ns >= _ENOUGH_NS or (length_ns >= _LEAST_NS and len(case.profile.records) >= _LEAST_CHAINS)

    def _draining(self, setup: Setup, before: Setup) -> bool:
        """Whether an earlier overload's backlog is still draining. Its losses say nothing about the new settings."""
        history, predictor = self._history, predictor_for(self._history, window(self._history))
        if predictor is not None:
            spare = predictor.capacity(replace(setup.resolved, buffers=setup.buffers)) - self._rate(
                setup, predictor.profile.backlogged
            )
            if spare <= 0:
                self._overloaded = None
                return False
            backlog_ns = _DRAIN_MARGIN * 1e9 * before.ring_records / spare
            if history.now_ns > self._since_ns + (before.deadline_ns or 0) + backlog_ns:
                self._overloaded, self._drained = None, (history.now_ns, history.totals)
        return True

    def _analyse_losses(self, setup: Setup, losses: Rows, lost: int, last: bool) -> bool:
        history, largest = self._history, losses[losses["count"].argmax()]
        # The rows that explain an overrun are reported later than the overrun.
        if not last and history.report.settled_ns < largest["end"] + _SETTLING_NS:
            return False
        if not setup.timed:
            self._analyse_untimed(setup, losses, lost)
            return True
        if (case := self._case(setup, losses, max(int(largest["start"]), self._analysed_ns))) is None:
            self._explain_episodes(Assessment())
            return True
        assessment = assess(case)
        cause, needed = assessment.advice[0].cause, case.buffers_needed if case.paced and not case.overloaded else 0
        # The advice after a shorter stall would not cover a longer one before it.
        if 0 < needed < self._buffers_needed:
            cause = self._current.advice[0].cause
        else:
            self._current, self._after_loss, self._buffers_needed = assessment, True, needed
        self._explain_episodes(self._current)
        self._lost_by_cause[cause] += lost
        self._by_cause[cause] = replace(self._current, settings_ns=self._since_ns)
        return True

    def _analyse_untimed(self, setup: Setup, losses: Rows, lost: int) -> None:
        assessment = assess_untimed(self._history, setup, losses)
        self._explain_episodes(assessment)
        if assessment.advice:
            cause = assessment.advice[0].cause
            self._current, self._after_loss = assessment, True
            self._lost_by_cause[cause] += lost
            self._by_cause[cause] = replace(assessment, settings_ns=self._since_ns)

    def _troubled(self, setup: Setup) -> bool:
        history, totals = self._history, self._history.totals
        if setup.rate == MAX_RATE or totals.held_ns > self._totals.held_ns:
            return True
        left = headroom(totals, max(history.recent[0], self._drained, key=lambda pair: pair[0])[1])
        return history.pressure.time_left_s is not None or (left is not None and left < 1 - RISKY_SHARE)

    def _rate(self, setup: Setup, backlogged: bool) -> float:
        """The declared rate, else the measured one. MAX_RATE if the pipeline itself sets the source's pace."""
        history = self._history
        if setup.rate:
            return setup.rate
        held = history.totals.held_ns - self._totals.held_ns > (history.now_ns - self._analysed_ns) / 2
        if held or (backlogged and setup.policy == "wait") or not history.period_ns:
            return MAX_RATE
        rate = 1e9 * setup.batch / history.period_ns
        # The mean of the last seconds includes the silence before a sender began, or after it ended.
        fills = history.detail.fills.between(history.recent[0][0], history.now_ns)
        if len(fills) and (sending_ns := int(np.ptp(fills["complete"]))) >= _SENDING_NS:
            rate = max(rate, 1e9 * int(np.ptp(fills["record"] + fills["count"])) / sending_ns)
        return rate

    def _case(self, setup: Setup, losses: Rows, around_ns: int | None) -> Case | None:
        history = self._history
        piece = window(history, around_ns)
        if (predictor := predictor_for(history, piece)) is None:
            return None
        rate = self._rate(setup, predictor.profile.backlogged)
        fills = history.detail.fills.between(min(piece.start_ns, self._analysed_ns), history.now_ns)
        fills = pick(
            fills, (fills["complete"] >= max(self._since_ns, self._drained[0])) & (fills["outcome"] != Outcome.ABORTED)
        )
        calm_ns = calm_times(fills)
        # An overload from which the run has recovered was brief, and the time since shows the real capacity.
        if len(losses) and len(calm_ns := calm_ns[calm_ns > losses["end"].max()]) and overloaded(predictor, rate):
            later = window(history, from_ns=int(calm_ns[0]))
            if recovered := predictor_for(history, later):
                piece, predictor = later, recovered
        return Case(predictor, measure_load(piece), rate, fills, losses, (self._first_totals, history.totals))

    def _explain_episodes(self, assessment: Assessment) -> None:
        """An episode once judged an overload keeps that verdict, though its last losses may suggest a short ring."""
        history, known, self._explained = self._history, self._explained, {}
        for episode in history.episodes.all[-3:]:
            held, verdict = known.get(episode.start_ns, ("", Assessment()))
            if episode.end_ns > self._last_loss_ns:
                held = held or _describe_holder(history, episode)
                if assessment.sustained or (assessment.outlook and not verdict.sustained):
                    verdict = assessment
                episode.explanation = f"{verdict.outlook} {held}".strip()
                episode.cause = verdict.cause or (_CARD_STOPPED if episode.holder == CARD_STOPPED else "")
            self._explained[episode.start_ns] = held, verdict
