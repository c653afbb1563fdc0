"""Runs the operator's `--on-alarm` command, on threads of its own, and for a limited time."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from threading import Thread

import psutil

from qmon.ipc.console import NO_CTRL_C
from qmon.ipc.spawn import describe_exit
from qmon.model.messages import Notice

TIMEOUT_S = 60
MAX_RUNNING = 8
_GRACE_S = 5  # once the operator has stopped the station
_POLL_S = 0.1
_MAX_VALUE = 4000
_NEVER_SKIPPED = ("failure", "ended")
# If the station is killed, its end of standard input closes with no line, and a watchdog enforces the time limit.
_WITH_WATCHDOG = """
exec 3<&0 </dev/null
( (read -r line <&3 || { sleep "$2"; kill -KILL 0; }) >/dev/null 2>&1 & )
exec /bin/sh -c "$1" 3<&-
"""


def _kill_with_children(pid: int) -> None:
    """The shell goes first, or it would print that its child was killed."""
    children = []
    with suppress(psutil.Error):
        children = psutil.Process(pid).children(recursive=True)
    with suppress(psutil.Error, OSError):
        if sys.platform == "win32":
            psutil.Process(pid).kill()
        else:
            os.killpg(pid, signal.SIGKILL)
    for child in children:
        with suppress(psutil.Error):
            child.kill()


class AlarmCommand:
    """The command's output goes to standard error, to stay out of the JSON. Ctrl-C does not reach it."""

    def __init__(self, command: str, tell: Callable[[Notice], None], timeout_s: float = TIMEOUT_S) -> None:
        self._command = command
        self._tell = tell
        self._timeout_s = timeout_s
        self._hurried_s: float | None = None
        self._threads: list[Thread] = []

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def start(self, event: str, details: Mapping[str, object]) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= MAX_RUNNING and event not in _NEVER_SKIPPED:
            self._tell(Notice(f"The {event} alarm was skipped: {MAX_RUNNING} earlier commands are still running."))
            return
        variables = {f"QMON_{name}": str(value).replace("\0", " ")[:_MAX_VALUE] for name, value in details.items()}
        thread = Thread(target=self._run, args=(event, variables), name="qmon alarm", daemon=True)
        thread.start()
        self._threads.append(thread)

    def hurry(self) -> None:
        """The operator is waiting, so a command now gets only a few seconds."""
        self._hurried_s = self._hurried_s or time.monotonic()

    def wait(self) -> None:
        for thread in self._threads:
            thread.join()

    def _run(self, event: str, variables: dict[str, str]) -> None:
        try:
            with self._spawn(variables) as process:
                trouble = self._await(process)
                if process.stdin:
                    with suppress(OSError):
                        process.stdin.write(b"\n")
        except (OSError, ValueError) as error:
            trouble = f"could not be started: {error}"
        if trouble:
            self._tell(Notice(f"The alarm command for {event} {trouble}."))

    def _spawn(self, variables: dict[str, str]) -> "subprocess.Popen[bytes]":
        options = {"stdout": 2, "env": os.environ | variables, "bufsize": 0, **NO_CTRL_C}
        if sys.platform == "win32":
            return subprocess.Popen(self._command, shell=True, stdin=subprocess.DEVNULL, **options)
        arguments = ["/bin/sh", "-c", _WITH_WATCHDOG, "sh", self._command, f"{self._timeout_s:g}"]
        return subprocess.Popen(arguments, stdin=subprocess.PIPE, **options)

    def _await(self, process: "subprocess.Popen[bytes]") -> str:
        """Returns the trouble with the command, as the rest of a sentence."""
        started_s = time.monotonic()
        while True:
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(_POLL_S)
                return f"ended with {describe_exit(status)}" if status else ""
            now_s = time.monotonic()
            if now_s - started_s > self._timeout_s:
                _kill_with_children(process.pid)
                return f"timed out after {self._timeout_s:g} s and was killed"
            if self._hurried_s and now_s - max(started_s, self._hurried_s) > _GRACE_S:
                _kill_with_children(process.pid)
                return f"was killed, as it was still running {_GRACE_S} s after the station was stopped"
