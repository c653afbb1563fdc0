"""When `--on-alarm` fires. Each alarm is one row of `ALARMS`, and fires once for each episode."""

import math
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from qmon.analysis.history.episodes import Episodes
from qmon.analysis.history.history import History
from qmon.analysis.saving import latest_skipping, low_disk_warning, open_saves
from qmon.analysis.status import HELD_WARNING, describe_new_losses, lost_packets
from qmon.model.endings import Ending
from qmon.model.losses import ABORTED, Place, losses_since
from qmon.model.messages import FIRST_RECORD_NS
from qmon.model.results.saving import OUTPUT
from qmon.model.units import counted, format_ns
from qmon.station.alarm_command import AlarmCommand

_NOTICE_LEAD_NS = 1_000_000_000  # a notice is dated by the report before it


@dataclass(frozen=True, slots=True)
class Look:
    """What an alarm's condition gets: the run now, and how it stood at the previous look."""

    history: History
    losses: dict[str, int]
    held_ns: int
    faults: int
    waited_s: float  # for a source that has yet to appear


@dataclass(frozen=True, slots=True)
class Alarm:
    event: str  # the value of QMON_EVENT
    condition: Callable[[Look], str]  # the message while it holds, and otherwise an empty string
    needs_quiet: bool = False  # it fires again only after a quiet spell, and not as soon as it has stopped holding
    is_momentary: bool = False  # each message is an episode of its own


def _overrun(look: Look) -> str:
    rises = losses_since(look.history.account.losses, look.losses, [Place.RING])
    lost = sum(count for kind, count in rises.items() if kind is not ABORTED)
    return f"An overrun has begun, with {counted(lost, 'record')} lost so far." if lost else ""


def _held(look: Look) -> str:
    setup = look.history.setup
    if setup and setup.source.kind == "LIVE" and look.history.totals.held_ns > look.held_ns:
        return f"The ring is full, so qmon is making the source wait. {HELD_WARNING}"
    return ""


def _silence(look: Look) -> str:
    history = look.history
    if look.waited_s * 1e9 > FIRST_RECORD_NS:
        return f"No data has arrived for {look.waited_s:.0f} s. {history.account.awaited}"
    if not history.report.is_silence(history.period_ns):
        return ""
    silent_ns = history.report.silent_ns
    words = f"The sender has been quiet for {silent_ns / 1e9:.0f} s."
    failure = history.account.command_failure
    if failure and failure[0] >= history.now_ns - silent_ns - _NOTICE_LEAD_NS:
        return f"{words} {failure[1]}"
    return words


def _ended_early(look: Look) -> str:
    history = look.history
    setup = history.setup
    if not (setup and setup.source.kind == "LIVE" and history.finished):
        return ""
    if history.finished.ending != Ending.END_OF_SOURCE or not (setup.settings.duration or setup.settings.records):
        return ""
    limit = "time" if setup.settings.duration else "record"
    return f"The source ended by itself after {format_ns(history.now_ns)}, before the {limit} limit."


def _run_failed(look: Look) -> str:
    """Records are aborted by the way in which a run ends, so they belong here, and are no overrun."""
    history = look.history
    if not history.finished:
        return ""
    sentences = [str(history.finished.error)] if history.finished.error else []
    if aborted := ABORTED.count(history.totals):
        sentences.append(ABORTED.describe(aborted, history.loss_unit))
    return " ".join(sentences)


def _part_failed(look: Look) -> str:
    return " ".join(fault.text for fault in look.history.account.faults[look.faults :])


def _lost_upstream(look: Look) -> str:
    return describe_new_losses(look.history, look.losses, Place.UPSTREAM)


def _lost_results(look: Look) -> str:
    """What a failed save leaves unsaved belongs to the alarm for that failure."""
    history = look.history
    since = look.losses
    save = latest_skipping(history)
    if save and save.error and save.key != OUTPUT and not _is_other_save_open(history, save.key):
        since = since | {"unsaved": history.totals.unsaved}
    return describe_new_losses(history, since, Place.RESULTS)


def _is_other_save_open(history: History, key: str) -> bool:
    return any(one.key != key and one.key != OUTPUT for one in open_saves(history))


ALARMS = (
    Alarm(Place.RING.value, _overrun, needs_quiet=True),
    Alarm(Place.UPSTREAM.value, _lost_upstream, needs_quiet=True),
    Alarm("held", _held, needs_quiet=True),
    Alarm("silence", _silence),
    Alarm("disk", lambda look: low_disk_warning(look.history)),
    Alarm("ended", _ended_early),
    Alarm("failure", _run_failed),
    Alarm("failure", _part_failed, is_momentary=True),
    Alarm(Place.RESULTS.value, _lost_results, needs_quiet=True),
)


class Alarms:
    """Watches a run's history, and starts the operator's command whenever an alarm's episode begins."""

    def __init__(
        self, command: AlarmCommand, station: str, history: History, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._command = command
        self._station = station
        self._history = history
        self._clock = clock
        self._next_look = Look(history, {}, 0, 0, 0.0)
        self._waiting_since_s: float | None = None
        self._holding: dict[Alarm, str] = {}  # the messages at the previous look
        self._last_held_ns: dict[Alarm, float] = dict.fromkeys(ALARMS, -math.inf)

    def update(self) -> None:
        messages: dict[str, list[str]] = {}
        for alarm, message in self._beginning(self._look()):
            messages.setdefault(alarm.event, []).append(message)
        for event, parts in messages.items():
            self._command.start(event, self._details(event, " ".join(parts)))

    def _look(self) -> Look:
        history = self._history
        if not history.account.awaited or history.setup or history.finished:
            self._waiting_since_s = None
        elif self._waiting_since_s is None:
            self._waiting_since_s = self._clock()
        waited_s = 0.0 if self._waiting_since_s is None else self._clock() - self._waiting_since_s
        look = replace(self._next_look, waited_s=waited_s)
        account = history.account
        self._next_look = Look(history, account.losses, history.totals.held_ns, len(account.faults), 0.0)
        return look

    def _beginning(self, look: Look) -> Iterator[tuple[Alarm, str]]:
        now_ns = self._history.now_ns
        quiet_ns = Episodes.quiet_ns(self._history.period_ns)
        for alarm in ALARMS:
            message = alarm.condition(look)
            if alarm.needs_quiet:
                is_new = self._began_ns(alarm) - self._last_held_ns[alarm] > quiet_ns
            else:
                is_new = alarm.is_momentary or not self._holding.get(alarm)
            self._holding[alarm] = message
            if message:
                self._last_held_ns[alarm] = now_ns
            if message and is_new:
                yield alarm, message

    def _began_ns(self, alarm: Alarm) -> int:
        """An overloaded engine reports seldom, so the time between its reports need not have been quiet."""
        episodes = self._history.episodes.all
        if alarm.event == Place.RING.value and episodes and episodes[-1].end_ns > self._last_held_ns[alarm]:
            return episodes[-1].start_ns
        return self._history.now_ns

    def _details(self, event: str, message: str) -> dict[str, object]:
        totals = self._history.totals
        packets = lost_packets(totals)
        return {
            "EVENT": event,
            "MESSAGE": message,
            "STATION": self._station,
            "HOST": socket.gethostname(),
            "TIME": datetime.now().astimezone().isoformat(timespec="seconds"),
            "PRODUCED": totals.ledger.produced,
            "PROCESSED": totals.ledger.processed,
            "LOST": totals.ledger.lost,
            "LOST_UPSTREAM": "" if packets is None else packets,
        }
