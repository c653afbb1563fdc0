"""Results go to standard output and everything else to standard error. Nothing is read as markup."""

import json
import shutil
import signal
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from qmon.experiments.job import Job

_LOG_INTERVAL_S = 10


def say(text: str) -> None:
    print(f"\r\x1b[K{text}" if sys.stderr.isatty() else text, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), flush=True)


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    rows = list(rows)
    indent = max((len(label) for label, _ in rows), default=0) + 2
    for label, text in rows:
        width = max(indent + 40, shutil.get_terminal_size((110, 0)).columns)
        print(
            textwrap.fill(
                text, width, initial_indent=label.ljust(indent), subsequent_indent=" " * indent, break_on_hyphens=False
            )
        )


class Progress:
    """One line that is rewritten on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._next_s = time.monotonic() + (0 if self._terminal else 1)

    def show(self, text: Callable[[], str]) -> None:
        if time.monotonic() >= self._next_s:
            self._next_s = time.monotonic() + (0.2 if self._terminal else _LOG_INTERVAL_S)
            line = f"\r\x1b[K{text()[: shutil.get_terminal_size().columns - 1]}" if self._terminal else f"{text()}\n"
            print(line, end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def interrupts() -> Iterator[list[int]]:
    """Ctrl-C and a request to terminate are noted in this list, for the command to act on when it is ready."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, lambda number, frame: received.append(number)) for number in numbers]
    try:
        yield received
    finally:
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
