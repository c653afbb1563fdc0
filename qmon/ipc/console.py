"""Where a Windows console behaves differently from a Unix terminal."""

import sys
from collections.abc import Callable
from typing import IO, Any


def set_output_encoding() -> None:
    """On Windows, Python writes to pipes and files in the ANSI code page, which lacks most characters."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8" if sys.platform == "win32" else None, errors="replace")


if sys.platform == "win32":
    import ctypes
    import msvcrt
    import subprocess
    import time
    from ctypes import wintypes
    from functools import cache

    # Options for `subprocess.Popen` that keep Ctrl-C from reaching the child.
    NO_CTRL_C: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

    _CLOSING_EVENTS = (2, 6)  # CTRL_CLOSE_EVENT and CTRL_SHUTDOWN_EVENT
    _LONGEST_CLOSE_S = 60
    _close_handler: Callable[[], object] | None = None

    def is_terminal(stream: IO[Any] | None) -> bool:
        """`isatty` alone is also true for NUL, where nobody can answer a question."""
        if stream is None or not stream.isatty():
            return False
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(wintypes.DWORD())))

    @ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)
    def _on_console_event(event: int) -> bool:
        if event not in _CLOSING_EVENTS or not (handler := _close_handler):
            return False
        handler()
        time.sleep(_LONGEST_CLOSE_S)  # Windows ends the process as soon as this callback returns
        return True

    @cache
    def _register_callback() -> None:
        """The callback is never removed, because removing it would block while it runs."""
        ctypes.windll.kernel32.SetConsoleCtrlHandler(_on_console_event, True)

    def on_console_close(handler: Callable[[], object] | None) -> None:
        """Calls `handler` on another thread when the console window closes. The process then has about 5 s to exit.

        Install signal handlers first: the C runtime's own callback must come after this one.
        """
        global _close_handler
        _close_handler = handler
        _register_callback()

else:
    NO_CTRL_C: dict[str, Any] = {"start_new_session": True}

    def is_terminal(stream: IO[Any] | None) -> bool:
        return stream is not None and stream.isatty()

    def on_console_close(handler: Callable[[], object] | None) -> None:
        """A Unix terminal sends SIGHUP instead."""
