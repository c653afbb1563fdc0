"""`--on-alarm`: the operator's command, run once for each episode, on a thread of its own."""

import os
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from threading import Thread

import psutil

from qmon.analysis.history.episodes import Episodes
from qmon.analysis.history.history import History
from qmon.analysis.history.silences import FIRST_RECORD_NS
from qmon.analysis.saving import describe_unsaved
from qmon.analysis.status import HELD_WARNING, awaited_source, describe_upstream, lost_packets, upstream_losses
from qmon.analysis.upstream import upstream_unit
from qmon.ipc.console import NO_CTRL_C
from qmon.ipc.spawn import describe_exit
from qmon.model.messages import Notice, Totals
from qmon.model.settings import Settings
from qmon.model.units import counted, format_ns
from qmon.sources.interface.stream import COMMAND_FAILED

TIMEOUT_S = 60
MAX_RUNNING = 8
_MAX_VALUE = 4000
_NOTICE_LEAD_NS = 1_000_000_000  # a notice is dated by the report before it


def _kill_with_children(pid: int) -> None:
    with suppress(psutil.Error):
        shell = psutil.Process(pid)
        for process in (*shell.children(recursive=True), shell):
            with suppress(psutil.Error):
                process.kill()


class Alarms:
    """Runs the alarm command, if there is one. The station calls `update` whenever the history may have changed."""

    def __init__(
        self,
        command: str | None,
        station: str,
        history: History,
        tell: Callable[[Notice], None],
        timeout_s: float = TIMEOUT_S,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._command, self._station, self._history, self._tell = command, station, history, tell
        self._timeout_s, self._clock = timeout_s, clock
        self._waiting_since_s: float | None = None
        self._overrun_ns = -1  # the start of the last episode that raised an alarm
        self._upstream: tuple[float, Totals] = (float("-inf"), Totals())  # the time and totals at the last such loss
        self._unsaved = self._upstream  # the same for records that saving skipped
        self._held = self._upstream  # and for the time that a live source was made to wait
        self._ended_early = False
        self._silent = False
        self._failures: set[str] = set()
        self._threads: list[Thread] = []

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def update(self, recording_failure: str | None = None) -> None:
        if self._command is None:
            return
        history = self._history
        quiet_ns = Episodes.quiet_ns(history.period_ns)
        for episode in history.episodes.all[-MAX_RUNNING:]:
            if episode.start_ns > self._overrun_ns:
                self._overrun_ns = episode.start_ns
                self._start_command(
                    "overrun", f"An overrun has begun, with {counted(episode.records, 'record')} lost so far."
                )
        last_ns, before = self._upstream
        if upstream_losses(history.totals) > upstream_losses(before):
            self._upstream = history.now_ns, history.totals
            if history.now_ns - last_ns > quiet_ns:
                self._start_command("upstream", describe_upstream(history.totals, before, upstream_unit(history.setup)))
        last_ns, before = self._unsaved
        if history.totals.unsaved > before.unsaved:
            self._unsaved = history.now_ns, history.totals
            if history.now_ns - last_ns > quiet_ns:
                self._start_command("failure", describe_unsaved(history, before))
        if history.setup and history.setup.source.kind == "LIVE":
            self._check_live_source(history.setup.settings, quiet_ns)
        silent_ns = history.report.silent_ns
        silent = silent_ns > max(quiet_ns, 0 if history.totals.ledger.produced else FIRST_RECORD_NS)
        words = f"The sender has been quiet for {silent_ns / 1e9:.0f} s."
        if awaited := awaited_source(history):
            if self._waiting_since_s is None:
                self._waiting_since_s = self._clock()
            waited_s = self._clock() - self._waiting_since_s
            silent, words = waited_s * 1e9 > FIRST_RECORD_NS, f"No data has arrived for {waited_s:.0f} s. {awaited}"
        if silent and not self._silent:
            self._start_command("silence", f"{words} {self._command_failure()}".strip())
        self._silent = silent
        for failure in filter(None, (recording_failure, history.finished and history.finished.error)):
            if str(failure) not in self._failures:
                self._failures.add(str(failure))
                self._start_command("failure", str(failure))

    def _command_failure(self) -> str:
        """The notice about a `cmd:` source that failed as the present silence began, or an empty string."""
        history = self._history
        since_ns = history.now_ns - history.report.silent_ns - _NOTICE_LEAD_NS
        recent = (entry.text for entry in reversed(history.log) if entry.time_ns >= since_ns)
        return next((text for text in recent if text.startswith(COMMAND_FAILED)), "")

    def _check_live_source(self, settings: Settings, quiet_ns: float) -> None:
        history = self._history
        last_ns, before = self._held
        if history.totals.held_ns > before.held_ns:
            self._held = history.now_ns, history.totals
            if history.now_ns - last_ns > quiet_ns:
                self._start_command("held", f"The ring is full, so qmon is making the source wait. {HELD_WARNING}")
        ran_out = history.finished is not None and history.finished.ended == "end of source"
        if ran_out and (settings.duration or settings.records) and not self._ended_early:
            self._ended_early = True
            limit = "time" if settings.duration else "record"
            self._start_command(
                "ended", f"The source ended by itself after {format_ns(history.now_ns)}, before the {limit} limit."
            )

    def _start_command(self, event: str, message: str) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= MAX_RUNNING and event not in ("failure", "ended"):
            self._tell(Notice(f"The {event} alarm was skipped: {MAX_RUNNING} earlier commands are still running."))
            return
        totals, packets = self._history.totals, lost_packets(self._history.totals)
        details = {
            "EVENT": event,
            "MESSAGE": message,
            "STATION": self._station,
            "HOST": socket.gethostname(),
            "TIME": datetime.fromtimestamp(time.time()).astimezone().isoformat(timespec="seconds"),
            "PRODUCED": totals.ledger.produced,
            "PROCESSED": totals.ledger.processed,
            "LOST": totals.ledger.lost,
            "LOST_UPSTREAM": "" if packets is None else packets,
        }
        variables = {f"QMON_{name}": str(value).replace("\0", " ")[:_MAX_VALUE] for name, value in details.items()}
        self._threads.append(Thread(target=self._run, args=(event, variables), name="qmon alarm", daemon=True))
        self._threads[-1].start()

    def _run(self, event: str, variables: dict[str, str]) -> None:
        """The command's output goes to standard error, to stay out of the JSON. Ctrl-C does not reach the command."""
        try:
            with subprocess.Popen(
                self._command or "",
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=2,
                env=os.environ | variables,
                **NO_CTRL_C,
            ) as process:
                try:
                    status = process.wait(self._timeout_s)
                    trouble = f"ended with {describe_exit(status)}" if status else ""
                except subprocess.TimeoutExpired:
                    _kill_with_children(process.pid)
                    trouble = f"timed out after {self._timeout_s:g} s and was killed"
        except (OSError, ValueError) as error:
            trouble = f"could not be started: {error}"
        if trouble:
            self._tell(Notice(f"The alarm command for {event} {trouble}."))

    def close(self) -> None:
        for thread in self._threads:
            thread.join()
