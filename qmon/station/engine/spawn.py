"""Starting another process of this very qmon, with one end of a pipe."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import connection
from pathlib import Path
from typing import Any

import qmon

HELPER_FLAG = "--helper-process"
STATION_FLAG = "--station-process"
HANG_UP = getattr(signal, "SIGHUP", None)
ENDING_SIGNALS = tuple(filter(None, (signal.SIGINT, signal.SIGTERM, HANG_UP)))

Helper = tuple[Any, "subprocess.Popen[bytes]"]


def own_command(*arguments: str) -> list[str]:
    """A command line that starts this very qmon, and finds no module that happens to lie in the working folder."""
    if getattr(sys, "frozen", False):
        return [sys.executable, *arguments]
    start = (
        f"import sys; sys.path.append({str(Path(qmon.__file__).parents[1])!r}); from qmon.__main__ import main; main()"
    )
    return [sys.executable, "-P", "-c", start, *arguments]


def spawn(flag: str, handle: int, detached: bool = False, **options: Any) -> "subprocess.Popen[bytes]":
    """Unlike `multiprocessing`, this leaves the child its standard input. A detached child outlives the terminal."""
    command = own_command(flag, str(handle))
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | (subprocess.CREATE_NO_WINDOW if detached else 0)
        return subprocess.Popen(command, startupinfo=startup, creationflags=flags, **options)
    # The child keeps the mask, so that no signal ends it before `take_signals`.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        return subprocess.Popen(command, pass_fds=[handle], start_new_session=detached, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def start_helper() -> Helper:
    """The engine's process, and this end of its pipe."""
    # A kernel's printf must not land in the JSON on standard output.
    output = 2 if sys.stderr else subprocess.DEVNULL
    # glibc gives each short-lived thread another heap, and every one of them keeps the most that it ever held.
    environment = {"MALLOC_ARENA_MAX": "2"} | os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    ours, theirs = connection.Pipe()
    with theirs:
        return ours, spawn(HELPER_FLAG, theirs.fileno(), stdout=output, env=environment)


def inherited_pipe(handle: int) -> Any:
    """The child's end."""
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, False)
        return connection.PipeConnection(handle)
    os.set_inheritable(handle, False)
    return connection.Connection(handle)


def take_signals(handler: Callable[[int], object]) -> None:
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda number, frame: handler(number))
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)


def describe_exit(status: int) -> str:
    return f"signal {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
