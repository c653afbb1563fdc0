"""The status line: whether the run is keeping up, and the reason if it is not."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from qmon.analysis.history.episodes import Episodes
from qmon.analysis.history.history import History
from qmon.analysis.history.pressure import RISKY_SHARE
from qmon.analysis.program_rates import current_rates
from qmon.analysis.saving import low_disk_warning, why_unsaved
from qmon.model.endings import Ending, ending_text
from qmon.model.losses import Counts, Place, describe_losses, losses_since
from qmon.model.messages import Totals
from qmon.model.notices import Subsystem
from qmon.model.settings import MAX_RATE
from qmon.model.timing.clock_time import format_moment
from qmon.model.units import counted, format_ns, format_rate

_RATE_WINDOW_NS = 1_000_000_000
_SILENT_NS = 1e9
_SLOW_CHANGE_NS = 5e8
_SHORTFALLS = ((0.95, 4e9), (0.8, 1.5e9))  # a share of the declared rate, and the time needed to confirm it
_RATIOS = {0.25: "a quarter of", 0.5: "half", 2: "twice", 4: "four times"}
_RATIO_TOLERANCE = 0.04
_FORMAT_HINT_NS = 3e9
HELD_WARNING = "An instrument that is made to wait may lose data that qmon cannot count."


class State(StrEnum):
    STARTING = "STARTING"
    KEEPING_UP = "KEEPING UP"
    FLAT_OUT = "FULL SPEED"
    CHANGING = "CHANGING"
    AT_RISK = "AT RISK"
    OVERRUN = "OVERRUN"
    DATA_LOST = "DATA LOST"
    NOT_SAVING = "NOT SAVING"
    NOT_RECORDING = "NOT RECORDING"
    NO_DATA = "NO DATA"
    NO_ANSWER = "NO ANSWER"
    STALE = "STALE"  # the link to the station is broken
    WATCHING = "WATCHING"
    STOPPED = "STOPPED"
    FAILED = "FAILED"

    @property
    def is_latched(self) -> bool:
        """Whether it stays until the operator acknowledges it."""
        return self in (State.OVERRUN, State.DATA_LOST, State.NOT_SAVING, State.NOT_RECORDING)


@dataclass(frozen=True, slots=True)
class Status:
    """The figures cover the last few seconds of a running acquisition, or the whole of one that has ended."""

    state: State
    reason: str
    records_per_s: float | None = None
    bytes_per_s: float | None = None
    input_per_s: float | None = None  # records
    headroom: float | None = None
    latency_p99_ns: float | None = None
    lost: int | None = None
    lost_upstream: int | None = None
    is_losing: bool = False  # data is being lost now, and was not only lost earlier


def headroom(totals: Totals, since: Totals | None = None) -> float | None:
    used = totals.deadline_used.quantile(0.99, since.deadline_used if since else None)
    return None if used is None else max(0.0, 1 - used)


def lost_packets(totals: Totals) -> int | None:
    """Where packets are numbered, `lost_upstream` includes those that the socket dropped."""
    return max(totals.lost_upstream or 0, totals.packets.lost) if totals.packets else totals.lost_upstream


def status(history: History) -> Status:
    state, reason = _state(history)
    if state.is_latched and not history.finished:
        reason = f"{reason} {_silence(history)}".strip()
    if not (history.setup or history.observed):
        return Status(state, reason)
    totals = history.totals
    since = Totals() if history.finished else history.recent[0][1]
    common = Status(
        state,
        reason,
        headroom=headroom(totals, since),
        latency_p99_ns=totals.latency_ns.quantile(0.99, since.latency_ns),
        lost=totals.ledger.lost if history.tells.overruns else None,
        is_losing=_is_losing(history),
    )
    if history.observed:
        records_per_s, bytes_per_s = current_rates(history, history.observed.program)
        return replace(common, records_per_s=records_per_s, bytes_per_s=bytes_per_s)
    assert history.setup
    records_per_s = _rate(history, "processed")
    return replace(
        common,
        records_per_s=records_per_s,
        bytes_per_s=records_per_s and records_per_s * history.setup.record_bytes,
        input_per_s=_rate(history, "produced"),
        lost_upstream=lost_packets(totals),
    )


def _rate(history: History, count: Literal["processed", "produced"]) -> float | None:
    now_ns = history.now_ns
    if history.finished:
        return getattr(history.totals.ledger, count) * 1e9 / now_ns if now_ns else None
    return history.trends.rate(count, now_ns - max(_RATE_WINDOW_NS, round(3 * history.period_ns)), now_ns)


def _is_losing(history: History) -> bool:
    last_loss_ns = history.account.last_loss_ns
    if last_loss_ns is None or history.finished:
        return False
    return history.now_ns - last_loss_ns <= Episodes.quiet_ns(history.period_ns)


def unanswered(last: Status, silent_s: float) -> Status:
    return Status(State.NO_ANSWER, f"The engine process has not responded for {silent_s:.0f} s.", lost=last.lost)


def _state(history: History) -> tuple[State, str]:
    setup = history.setup
    finished = history.finished
    if finished and finished.error:
        return State.FAILED, str(finished.error)
    if finished and finished.ending == Ending.NEVER_CLOSED:
        when = format_moment(history.wall_time_s, history.now_ns / 1e9)
        return State.FAILED, f"The run or its recording was cut off at {when}. Nothing is known after that time."
    if warnings := _warnings(history):
        return warnings[0][0], " ".join(reason for _, reason in warnings)
    if finished:
        reason = f"Ended: {ending_text(finished.ended)}."
        if setup and history.totals.ledger.processed and not any(history.account.losses.values()):
            reason += " No record was lost."
        return State.STOPPED, reason
    if history.observed:
        return State.WATCHING, "Another program's trace."
    if setup is None:
        return State.STARTING, _starting(history)
    if disk := low_disk_warning(history):
        return State.AT_RISK, f"{disk} {_silence(history)}".strip()
    if setup.rate == MAX_RATE:
        return _slow_change(history) or (State.FLAT_OUT, "The rate is max, so there is no deadline.")
    if silence := _silence(history):
        return State.NO_DATA, silence
    if risk := _risk(history):
        return State.AT_RISK, risk
    return _slow_change(history) or (State.KEEPING_UP, "")


def _slow_change(history: History) -> tuple[State, str] | None:
    """Records may be waiting unprocessed, so the run cannot be said to keep up."""
    changing_ns = history.report.changing_ns
    if changing_ns < _SLOW_CHANGE_NS:
        return None
    return State.CHANGING, f"A change has been under way for {changing_ns / 1e9:.0f} s. Records may wait until it ends."


def _warnings(history: History) -> list[tuple[State, str]]:
    """Everything that the operator has yet to acknowledge, with the gravest first."""
    account = history.account
    warnings = []
    if overrun := _describe_overrun(history):
        warnings.append((State.OVERRUN, overrun))
    for fault in account.new_faults:
        warnings.append((State.NOT_SAVING if fault.subsystem == Subsystem.SAVING else State.NOT_RECORDING, fault.text))
    for place in (Place.UPSTREAM, Place.RESULTS):
        if text := describe_new_losses(history, account.acknowledged, place):
            warnings.append((State.DATA_LOST, text))
    if account.carried_over and history.setup:
        warnings.append((State.DATA_LOST, f"An earlier run lost data. {account.carried_over}"))
    return warnings


def _describe_overrun(history: History) -> str:
    account = history.account
    lost = sum(losses_since(account.losses, account.acknowledged, [Place.RING]).values())
    if not lost:
        return ""
    text = f"{counted(lost, 'record')} lost"
    if lost < history.totals.ledger.lost:
        text += " since the last acknowledgement"
    if history.finished:
        return f"{text}. Ended: {ending_text(history.finished.ended)}."
    if history.episodes.all and (ago_ns := history.now_ns - history.episodes.all[-1].end_ns) > 2e9:
        text += f", most recently {format_ns(ago_ns)} ago"
    return f"{text}."


def describe_new_losses(history: History, since: Counts, place: Place) -> str:
    """Words for what was lost in one place after the counts were `since`, or an empty string."""
    rises = losses_since(history.account.losses, since, [place])
    if not rises:
        return ""
    text = describe_losses(rises, history.loss_unit)
    return f"{text} {why_unsaved(history)}".strip() if place == Place.RESULTS else text


def _starting(history: History) -> str:
    notices = (entry.text for entry in reversed(history.log) if entry.kind == "notice")
    return history.account.awaited or next(notices, "Opening the source and building kernels.")


def _silence(history: History) -> str:
    """A run that has had no record yet is not keeping up with anything, so it says so sooner."""
    report = history.report
    has_had_none = not report.totals.ledger.produced and report.silent_ns > _SILENT_NS
    if has_had_none or report.is_silence(history.period_ns):
        return f"The sender has been quiet for {report.silent_ns / 1e9:.0f} s."
    return ""


def _risk(history: History) -> str:
    if history.totals.held_ns > history.recent[-2 if len(history.recent) > 1 else 0][1].held_ns:
        return f"qmon is making the source wait. {HELD_WARNING}"
    if (left_s := history.pressure.time_left_s) is not None:
        return f"The ring is filling: overrun in about {format_ns(left_s * 1e9)}."
    if (peak := history.pressure.peak) > RISKY_SHARE:
        return f"A record used {min(peak, 1):.0%} of its deadline."
    if (left := headroom(history.totals, history.recent[0][1])) is not None and left < 1 - RISKY_SHARE:
        return f"Headroom fell to {left:.0%} in the last few seconds."
    return shortfall(history)


def _delivered(history: History) -> tuple[float, int]:
    """A live source's recent rate as a share of its declared rate, and the time over which that was measured."""
    setup, totals = history.setup, history.totals
    if setup is None or setup.source.kind != "LIVE" or not setup.rate or not setup.source.sample_rate:
        return 1.0, 0
    since_ns, earlier = history.now_ns, totals
    for time_ns, then in reversed(history.recent):  # stop at the start or at a pause, which is not a low rate
        if not then.ledger.produced or time_ns - then.produced_at_ns > _SILENT_NS + 4 * setup.period_ns:
            break
        since_ns, earlier = time_ns, then
    if (length_ns := totals.produced_at_ns - max(since_ns, earlier.produced_at_ns)) <= 0:
        return 1.0, 0
    records = totals.ledger.produced - earlier.ledger.produced
    return records * 1e9 / (totals.produced_at_ns - earlier.produced_at_ns) / setup.rate, length_ns


def shortfall(history: History) -> str:
    """A warning if a live source delivers less than its declared sample rate, or an empty string."""
    share, length_ns = _delivered(history)
    if not (history.setup and any(share < least and length_ns >= needs_ns for least, needs_ns in _SHORTFALLS)):
        return ""
    measured, declared = (format_rate(one * (history.setup.source.sample_rate or 0)) for one in (share, 1))
    return f"The source delivers {measured} samples/s, short of the declared {declared}. {format_hint(history)}".strip()


def format_hint(history: History) -> str:
    """A wrong sample size changes the rate of a byte stream by a power of two. Empty for any other rate."""
    setup, (share, length_ns) = history.setup, _delivered(history)
    if setup is None or not setup.intake_ns or setup.source.shape or length_ns < _FORMAT_HINT_NS:
        return ""
    words = next((words for ratio, words in _RATIOS.items() if abs(share / ratio - 1) < _RATIO_TOLERANCE), "")
    return words and f"The stream runs at {words} its declared rate, so check --dtype and --channels."
