"""The log that a bug report can attach: one file for all of a user's qmon processes, and an older one beside it.

Nothing here raises for a log that cannot be written.
"""

import atexit
import os
import platform
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import Full, Queue
from threading import Thread

from platformdirs import user_log_path

from qmon import __version__

MAX_FILE_BYTES = 1 << 20
_MAX_ENTRY_LETTERS = 20_000
_MAX_WAITING = 256  # entries
_PATIENCE_S = 1
_HIDDEN = "(not shown)"
_LEAST_SECRET_LETTERS = 4  # hiding a shorter text, such as "-" or "1", would garble every entry
_SECRET_WORD = re.compile(r"""[^\s'"=\\]{8,}""")

_secrets: dict[str, str] = {}  # each with what is written in its place


def path() -> Path:
    return Path(os.environ.get("QMON_LOG") or user_log_path("qmon", appauthor=False) / "qmon.log")


def _beside(suffix: str) -> Path:
    return path().with_name(path().name + suffix)


def keep_secret(text: str, after: str = "") -> None:
    """This process's later entries hold neither the text nor its longer words, which an error may quote alone.

    A very short text is hidden only where it follows `after`.
    """
    if text and after:
        _secrets[after + text] = after + _HIDDEN
    if len(text.strip()) >= _LEAST_SECRET_LETTERS:
        _secrets.update(dict.fromkeys((text, *_SECRET_WORD.findall(text)), _HIDDEN))


def _entry(text: str) -> bytes:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, _secrets[secret])
    if len(text) > _MAX_ENTRY_LETTERS:
        half = _MAX_ENTRY_LETTERS // 2
        text = f"{text[:half]} … {text[-half:]}"
    body = "\n    ".join(text.splitlines())
    return f"{time.strftime('%Y-%m-%d %H:%M:%S%z')} [{os.getpid()}] {body}\n".encode(errors="backslashreplace")


def open_to_append() -> int:
    """Returns a file descriptor. Raises OSError."""
    path().parent.mkdir(parents=True, exist_ok=True)
    return os.open(path(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def _append(entry: bytes) -> bool:
    from filelock import FileLock  # slow to import, and most commands log nothing

    try:
        with FileLock(_beside(".lock"), timeout=_PATIENCE_S):
            if path().is_file() and path().stat().st_size + len(entry) > MAX_FILE_BYTES:
                path().replace(_beside(".old"))
            with os.fdopen(open_to_append(), "ab") as file:
                file.write(entry)
    except OSError:
        return False
    return True


def write(text: str) -> bool:
    """Waits for the disk, and returns whether the text is in the log."""
    return _append(_entry(text))


class _Writer(Thread):
    def __init__(self) -> None:
        super().__init__(name="diagnostic log", daemon=True)
        self.entries: Queue[bytes | None] = Queue(_MAX_WAITING)

    def run(self) -> None:
        while entry := self.entries.get():
            _append(entry)

    def finish(self) -> None:
        with suppress(Full):
            self.entries.put_nowait(None)
        self.join(_PATIENCE_S)


@cache
def _writer() -> _Writer:
    writer = _Writer()
    writer.start()
    atexit.register(writer.finish)
    return writer


def write_soon(text: str) -> None:
    """Never waits. If the disk is far behind, the text is dropped."""
    with suppress(Full):
        _writer().entries.put_nowait(_entry(text))


def versions() -> str:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return f"qmon {__version__}, Python {platform.python_version()}, {system}"


def report() -> str:
    """What a bug report should attach: the installed packages, and the whole log."""
    from importlib.metadata import distributions

    packages = sorted({f"{one.name} {one.version}" for one in distributions()}, key=str.lower)
    parts = [f"{versions()}\nPackages: {', '.join(packages)}\n\n"]
    for file in (_beside(".old"), path()):
        with suppress(OSError):
            parts.append(file.read_text(encoding="utf-8", errors="replace"))
    return "".join(parts)
