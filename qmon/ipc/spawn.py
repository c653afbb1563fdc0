"""Starting a child process of the same qmon installation, connected to its parent by a pipe."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import connection
from pathlib import Path
from typing import Any

import qmon
from qmon.ipc.console import on_console_close
from qmon.model.heap import FEW_ARENAS

HELPER_FLAG = "--helper-process"
REHEARSAL_FLAG = "--rehearsal-process"
STATION_FLAG = "--station-process"
HANG_UP = getattr(signal, "SIGHUP", None)
CTRL_BREAK = getattr(signal, "SIGBREAK", None)
ENDING_SIGNALS = tuple(filter(None, (signal.SIGINT, signal.SIGTERM, HANG_UP, CTRL_BREAK)))

# The exit statuses that Windows gives a process which it ends for an exception.
WINDOWS_CRASHES = {
    0xC0000005: "access violation",
    0xC000001D: "illegal instruction",
    0xC0000094: "integer division by zero",
    0xC00000FD: "stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "aborted",
}

Helper = tuple[Any, "subprocess.Popen[bytes]"]  # the parent's end of the pipe, and the engine process


def own_command(*arguments: str) -> list[str]:
    """A command line that starts this installation of qmon, and never imports modules from the working folder."""
    if getattr(sys, "frozen", False):
        return [sys.executable, *arguments]
    start = (
        f"import sys; sys.path.append({str(Path(qmon.__file__).parents[1])!r}); from qmon.__main__ import main; main()"
    )
    return [sys.executable, "-P", "-c", start, *arguments]


def spawn(flag: str, handle: int, detached: bool = False, **options: Any) -> "subprocess.Popen[bytes]":
    """Unlike with `multiprocessing`, the child keeps standard input. A detached child outlives the terminal."""
    command = own_command(flag, str(handle))
    if sys.platform == "win32":
        if sys.prefix != sys.base_prefix and not getattr(sys, "frozen", False):
            # A virtual environment's python.exe starts the real one as a child, which would have another process ID.
            options["env"] = options.get("env", os.environ) | {"__PYVENV_LAUNCHER__": command[0]}
            command[0] = sys._base_executable
        os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | (subprocess.CREATE_NO_WINDOW if detached else 0)
        return subprocess.Popen(command, startupinfo=startup, creationflags=flags, **options)
    # The child inherits the signal mask, so no signal can end it before it calls `take_signals`.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        return subprocess.Popen(command, pass_fds=[handle], start_new_session=detached, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def start_helper() -> Helper:
    """Starts an engine process."""
    # A kernel's printf must not land in the JSON on standard output.
    output = 2 if sys.stderr else subprocess.DEVNULL
    environment = FEW_ARENAS | os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    ours, theirs = connection.Pipe()
    with theirs:
        return ours, spawn(HELPER_FLAG, theirs.fileno(), stdout=output, env=environment)


def inherited_pipe(handle: int) -> Any:
    """The child's end of the pipe that `spawn` passed to it."""
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, False)
        return connection.PipeConnection(handle)
    os.set_inheritable(handle, False)
    return connection.Connection(handle)


def take_signals(handler: Callable[[int], object]) -> None:
    """Calls `handler` for each signal that would end the process. Closing a Windows console counts as SIGTERM."""
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda number, frame: handler(number))
    on_console_close(lambda: handler(signal.SIGTERM))
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)


def describe_exit(status: int) -> str:
    if status < 0:
        return f"signal {signal.strsignal(-status)}"
    if status in WINDOWS_CRASHES:
        return f"exit status 0x{status:X}, {WINDOWS_CRASHES[status]}"
    return f"exit status 0x{status:X}" if status >> 31 else f"exit status {status}"
