"""The status line: whether the run is keeping up, and the reason if it is not."""

from dataclasses import dataclass
from enum import StrEnum

from qmon.analysis.endings import CUT_SHORT, ending_text
from qmon.analysis.history.history import History
from qmon.analysis.history.pressure import RISKY_SHARE
from qmon.analysis.program_rates import current_rates
from qmon.analysis.saving import describe_unsaved
from qmon.analysis.upstream import upstream_unit
from qmon.model.counts import PacketCounts
from qmon.model.messages import Totals
from qmon.model.settings import MAX_RATE
from qmon.model.timing.clock_time import format_moment
from qmon.model.units import counted, format_ns, format_rate

_RATE_WINDOW_NS = 1_000_000_000
_SILENT_NS = 1e9
_SHORTFALLS = ((0.95, 4e9), (0.8, 1.5e9))  # a share of the declared rate, and the time needed to confirm it
_RATIOS = {0.25: "a quarter of", 0.5: "half", 2: "twice", 4: "four times"}
_RATIO_TOLERANCE = 0.04
_FORMAT_HINT_NS = 3e9
HELD_WARNING = "An instrument that is made to wait may lose data that qmon cannot count."


class State(StrEnum):
    STARTING = "STARTING"
    KEEPING_UP = "KEEPING UP"
    FLAT_OUT = "FULL SPEED"
    AT_RISK = "AT RISK"
    OVERRUN = "OVERRUN"
    DATA_LOST = "DATA LOST"
    NO_DATA = "NO DATA"
    NO_ANSWER = "NO ANSWER"
    STALE = "STALE"  # the link to the station is broken
    WATCHING = "WATCHING"
    STOPPED = "STOPPED"
    FAILED = "FAILED"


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


def headroom(totals: Totals, since: Totals | None = None) -> float | None:
    used = totals.deadline_used.quantile(0.99, since.deadline_used if since else None)
    return None if used is None else max(0.0, 1 - used)


def losses(history: History) -> int:
    """A counter that rises on any kind of loss. The operator acknowledges its current value."""
    return history.totals.ledger.lost + upstream_losses(history.totals) + history.totals.unsaved


def upstream_losses(totals: Totals) -> int:
    """A counter that rises whenever data is lost before the ring."""
    return totals.holed + (totals.lost_upstream or 0) + (totals.packets.lost if totals.packets else 0)


def lost_packets(totals: Totals) -> int | None:
    """Where packets are numbered, `lost_upstream` includes those that the socket dropped."""
    return max(totals.lost_upstream or 0, totals.packets.lost) if totals.packets else totals.lost_upstream


def status(history: History, acknowledged: Totals | None = None) -> Status:
    totals, setup, now_ns = history.totals, history.setup, history.now_ns
    state, reason = _state(history, acknowledged or Totals())
    if state in (State.OVERRUN, State.DATA_LOST) and not history.finished:  # these states are latched
        reason = f"{reason} {_silence(history)}".strip()
    since = None if history.finished else history.recent[0][1]
    if observed := history.observed:
        return Status(
            state, reason, *current_rates(history, observed.program), headroom=headroom(totals, since),
            latency_p99_ns=totals.latency_ns.quantile(0.99, since.latency_ns if since else None),
            lost=totals.ledger.lost if observed.reports_overruns else None,
        )  # fmt: skip
    if setup is None:
        return Status(state, reason)
    if history.finished:
        rates = [
            count * 1e9 / now_ns if now_ns else None for count in (totals.ledger.processed, totals.ledger.produced)
        ]
    else:
        start_ns = now_ns - max(_RATE_WINDOW_NS, round(3 * history.period_ns))
        rates = [history.trends.rate(name, start_ns, now_ns) for name in ("processed", "produced")]
    return Status(
        state, reason, rates[0], None if rates[0] is None else rates[0] * setup.record_bytes, rates[1],
        headroom(totals, since), totals.latency_ns.quantile(0.99, since.latency_ns if since else None),
        totals.ledger.lost, lost_packets(totals),
    )  # fmt: skip


def unanswered(last: Status, silent_s: float) -> Status:
    return Status(State.NO_ANSWER, f"The engine process has not responded for {silent_s:.0f} s.", lost=last.lost)


def _state(history: History, acknowledged: Totals) -> tuple[State, str]:
    totals, setup, finished = history.totals, history.setup, history.finished
    if finished and finished.error:
        return State.FAILED, str(finished.error)
    if finished and finished.ended == CUT_SHORT:
        when = format_moment(history.wall_time_s, history.now_ns / 1e9)
        return State.FAILED, f"The run or its recording was cut off at {when}. Nothing is known after that time."
    if lost := totals.ledger.lost - acknowledged.ledger.lost:
        ago_ns = history.now_ns - history.episodes.all[-1].end_ns if history.episodes.all else 0
        when = f", most recently {format_ns(ago_ns)} ago" if ago_ns > 2e9 and not finished else ""
        ending = f" Ended: {ending_text(finished.ended)}." if finished else ""
        since = " since the last acknowledgement" if acknowledged.ledger.lost else ""
        return State.OVERRUN, f"{counted(lost, 'record')} lost{since}{when}.{ending}"
    missing = describe_upstream(totals, acknowledged, upstream_unit(setup))
    if missing := missing or describe_unsaved(history, acknowledged):
        return State.DATA_LOST, missing
    if finished:
        clean = setup and totals.ledger.processed and not losses(history)
        return State.STOPPED, f"Ended: {ending_text(finished.ended)}." + (" No record was lost." if clean else "")
    if setup is None:
        return (
            (State.WATCHING, "Another program's trace.") if history.observed else (State.STARTING, _starting(history))
        )
    if setup.rate == MAX_RATE:
        return State.FLAT_OUT, "The rate is max, so there is no deadline."
    if silence := _silence(history):
        return State.NO_DATA, silence
    if risk := _risk(history):
        return State.AT_RISK, risk
    return State.KEEPING_UP, ""


def awaited_source(history: History) -> str:
    """The engine's notice that it is waiting for the source, for as long as the run has not started."""
    if history.setup or history.finished:
        return ""
    return next((entry.text for entry in reversed(history.log) if entry.text.startswith("Waiting for ")), "")


def _starting(history: History) -> str:
    notice = history.log[-1].text if history.log and history.log[-1].kind == "notice" else ""
    return awaited_source(history) or notice or "Opening the source and building kernels."


def describe_upstream(totals: Totals, since: Totals, unit: str = "packet") -> str:
    """A sentence about the data lost before the ring after `since`, or an empty string."""
    packets, earlier = totals.packets or PacketCounts(), since.packets or PacketCounts()
    if lost := (packets.socket_dropped or 0) - (earlier.socket_dropped or 0):
        return f"{counted(lost, 'packet')} lost because this computer's socket buffer was full."
    if lost := (totals.lost_upstream or 0) - (since.lost_upstream or 0):
        return f"{counted(lost, unit)} lost before reaching qmon."
    if lost := packets.unplaced - earlier.unplaced:
        return f"{counted(lost, 'packet')} discarded: bad header or sequence number."
    if holed := totals.holed - since.holed:
        return describe_gaps(holed)
    return ""


def describe_gaps(records: int) -> str:
    return f"The input has a gap in or just before {counted(records, 'record')}, so data is missing."


def _silence(history: History) -> str:
    silent_ns = history.report.silent_ns
    return f"The sender has been quiet for {silent_ns / 1e9:.0f} s." if silent_ns > _SILENT_NS else ""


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
