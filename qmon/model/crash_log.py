"""Puts the tracebacks of unexpected exceptions, and of crashes, into the diagnostic log."""

import faulthandler
import sys
import threading
import traceback
from contextlib import suppress
from types import TracebackType

from qmon.model import diagnostic_log
from qmon.model.errors import Failure


def _log(who: str, error: BaseException) -> bool:
    lines = traceback.format_exception(error)
    return diagnostic_log.write(f"{who} failed, in {diagnostic_log.versions()}\n{''.join(lines)}")


def unexpected(who: str, error: BaseException) -> Failure:
    """A failure that names the log file with the traceback."""
    if _log(who, error):
        return Failure(f"{who} failed: {error!r}. Please report this, with the traceback in {diagnostic_log.path()}")
    traceback.print_exception(error)
    return Failure(f"{who} failed: {error!r}. Please report this, with the traceback from standard error.")


def log_uncaught(who: str) -> None:
    """For qmon's own processes, never for a lab's program. The exceptions are still printed."""
    logged: set[str] = set()  # a fault in painting comes back with every frame

    def log_once(error: BaseException | None) -> None:
        if isinstance(error, Exception):
            place = "".join(traceback.format_tb(error.__traceback__))
            if place not in logged:
                logged.add(place)
                _log(who, error)

    def on_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        log_once(error)
        sys.__excepthook__(kind, error, trace)

    def on_thread_exception(failed: threading.ExceptHookArgs) -> None:
        log_once(failed.exc_value)
        threading.__excepthook__(failed)

    sys.excepthook = on_exception
    threading.excepthook = on_thread_exception
    # On Windows it would also log the exceptions that drivers catch, and an open log could not be renamed.
    if sys.platform != "win32":
        with suppress(OSError):
            faulthandler.enable(diagnostic_log.open_to_append())
