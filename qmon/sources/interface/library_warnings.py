"""What a library warns of while it opens or reads a source, kept for the operator."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

_MOST_NOTICES = 5
_MOST_KEPT = 1000
_LONGEST_TEXT = 300

_listeners: ContextVar[tuple["LibraryWarnings", ...]] = ContextVar("listeners", default=())


class LibraryWarnings:
    """Collects Python's warnings and logged warnings, from the threads that are inside `listening`.

    Listeners nest, and each hears everything. So a reader can refuse a file for one warning, and need not pass on
    the others: whoever opened it hears them too.
    """

    def __init__(self) -> None:
        self.texts: list[str] = []  # each once
        self.has_errors = False  # whether any was logged as an error
        self._told = 0

    @contextmanager
    def listening(self) -> Iterator["LibraryWarnings"]:
        token = _listeners.set((*_listeners.get(), self))
        try:
            with _HOOKS.installed():
                yield self
        finally:
            _listeners.reset(token)

    def add(self, text: str, is_error: bool) -> None:
        text = " ".join(text.split())[:_LONGEST_TEXT].rstrip(".")
        self.has_errors |= is_error
        if len(self.texts) < _MOST_KEPT and text not in self.texts:
            self.texts.append(text)

    def notices(self, name: str) -> tuple[str, ...]:
        """Those that have not been returned yet. A damaged file can give a warning for each of its parts."""
        first = self._told
        new = self.texts[first : _MOST_NOTICES + 1]
        self._told += len(new)
        notices = [f"While reading {name}, a library warned: {text}." for text in new[: _MOST_NOTICES - first]]
        if len(new) > len(notices):
            notices.append(f"{name} gives more warnings than these {_MOST_NOTICES}.")
        return tuple(notices)


class _Hooks(logging.Handler):
    """Python's hooks are the whole process's. They are installed while any thread listens, and pass on the rest."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()
        self._show_elsewhere = warnings.showwarning

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._install()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()

    def _install(self) -> None:
        self._undo.enter_context(warnings.catch_warnings())
        for category in (UserWarning, RuntimeWarning):  # by default, only the first file would give each warning
            warnings.simplefilter("always", category)
        self._show_elsewhere = warnings.showwarning
        warnings.showwarning = self._show
        logging.root.addHandler(self)
        self._undo.callback(logging.root.removeHandler, self)

    def _show(self, message: Warning | str, *place: Any, **more: Any) -> None:
        if not _hear(str(message), is_error=False):
            self._show_elsewhere(message, *place, **more)

    def emit(self, record: logging.LogRecord) -> None:
        is_heard = _hear(record.getMessage(), record.levelno >= logging.ERROR)
        if not is_heard and logging.root.handlers == [self] and logging.lastResort:
            logging.lastResort.handle(record)


def _hear(text: str, is_error: bool) -> bool:
    listeners = _listeners.get()
    for listener in listeners:
        listener.add(text, is_error)
    return bool(listeners)


_HOOKS = _Hooks()
