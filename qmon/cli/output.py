"""Results go to standard output and everything else to standard error. No text is interpreted as markup."""

import errno
import json
import os
import shutil
import signal
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TextIO

import typer

from qmon.analysis.summary import exit_status
from qmon.analysis.summary_text import summary_rows
from qmon.experiments.job import Job
from qmon.ipc.console import is_terminal, on_console_close
from qmon.ipc.spawn import ENDING_SIGNALS, HANG_UP
from qmon.model.errors import Failure, QmonError
from qmon.model.summary import Summary
from qmon.model.timing.clock_time import format_time

_LOG_INTERVAL_S = 10
_READER_GONE = (errno.EPIPE, errno.EIO, errno.EINVAL)


def replace_closed_streams() -> None:
    """If a standard stream is closed at the start, the next file or pipe would get its file descriptor."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: PTH123, SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115


def _write(stream: TextIO, text: str) -> None:
    """A closed terminal or pipe must not end the run, so later output is discarded."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is sys.stdout and error.errno not in _READER_GONE:
            raise Failure(f"Cannot write to standard output: {error.strerror}.") from None


def _clear_line() -> str:
    """What erases the progress line. The classic Windows console would print an escape sequence as text."""
    return f"\r{' ' * (shutil.get_terminal_size().columns - 1)}\r" if sys.platform == "win32" else "\r\x1b[K"


def say(text: str) -> None:
    _write(sys.stderr, f"{_clear_line() if is_terminal(sys.stderr) else ''}{text}\n")


def say_with_time(text: str) -> None:
    """A log is read hours later, so there the line starts with the date and time."""
    say(text if is_terminal(sys.stderr) else f"{format_time(time.time())}  {text}")


def confirm(question: str) -> bool:
    """False if standard input is not a terminal."""
    return is_terminal(sys.stdin) and typer.confirm(question, err=True)


def print_text(text: str) -> None:
    _write(sys.stdout, text)


def print_json(value: Any) -> None:
    print_text(json.dumps(value, indent=2, allow_nan=False) + "\n")


def print_summary(summary: Summary, as_json: bool) -> None:
    if as_json:
        print_json(summary)
    else:
        print_rows(summary_rows(summary))


def exit_after_run(summary: Summary, error: QmonError | None = None) -> NoReturn:
    if error:
        say(str(error))
        raise typer.Exit(error.exit_status)
    raise typer.Exit(exit_status(summary))


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    rows = list(rows)
    indent = max((len(label) for label, _ in rows), default=0) + 2
    for label, text in rows:
        width = max(indent + 40, shutil.get_terminal_size((110, 0)).columns)
        words = textwrap.fill(
            text, width, initial_indent=label.ljust(indent), subsequent_indent=" " * indent, break_on_hyphens=False
        )
        _write(sys.stdout, f"{words}\n")


class Progress:
    """Progress on standard error: one line that is rewritten on a terminal, or a line every 10 s in a log."""

    def __init__(self) -> None:
        self._terminal = is_terminal(sys.stderr)
        self._next_s = time.monotonic() + (0 if self._terminal else 1)

    def show(self, text: Callable[[], str]) -> None:
        if time.monotonic() >= self._next_s:
            self._next_s = time.monotonic() + (0.2 if self._terminal else _LOG_INTERVAL_S)
            width = shutil.get_terminal_size().columns - 1
            _write(sys.stderr, _clear_line() + text()[:width] if self._terminal else f"{text()}\n")

    def clear(self) -> None:
        if self._terminal:
            _write(sys.stderr, _clear_line())


@contextmanager
def interrupts(hang_up: bool = False) -> Iterator[list[int]]:
    """Collects Ctrl-C, Ctrl-Break and SIGTERM in a list, for the command to handle when it is ready.

    With `hang_up`, closing the terminal or console window is collected too.
    """
    received: list[int] = []
    numbers = [number for number in ENDING_SIGNALS if number != HANG_UP]
    if hang_up and HANG_UP and signal.getsignal(HANG_UP) != signal.SIG_IGN:  # nohup ignores it
        numbers.append(HANG_UP)
    before = [signal.signal(number, lambda number, frame: received.append(number)) for number in numbers]
    if hang_up:
        on_console_close(lambda: received.append(signal.SIGTERM))
    try:
        yield received
    finally:
        if hang_up:
            on_console_close(None)
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


@contextmanager
def terminal_job() -> Iterator[Job]:
    """An experiment's progress goes to standard error, and Ctrl-C cancels it."""
    progress = Progress()
    with interrupts() as received:
        try:
            yield Job(lambda share, text: progress.show(lambda: f"{share:4.0%}  {text}"), lambda: bool(received))
        finally:
            progress.clear()
