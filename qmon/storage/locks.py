"""Preventing two runs from writing the same file.

The lock is taken on a hidden file next to the target, since the target may not exist yet, and HDF5 and SQLite readers
lock it themselves. The operating system releases the lock of a killed process.

filelock takes the lock, but qmon opens and removes the file: `filelock.FileLock` cannot test a lock without creating
its file, leaves that file behind, and refuses one that another user's run has left.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from qmon.model.errors import BadInput

# `is_locked` holds the lock for a moment, so one refusal proves nothing.
_TRIES = 5
_PAUSE_S = 0.02
_TEST_PAUSE_S = 0.001

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _EXCLUSIVE_AT_ONCE = 3
    _LOCKED_BYTE = 1 << 62
    _lock_file = ctypes.WinDLL("kernel32").LockFileEx
    _lock_file.argtypes = (wintypes.HANDLE, *[wintypes.DWORD] * 4, wintypes.LPVOID)

    class _Overlapped(ctypes.Structure):
        _fields_ = (("internal", wintypes.LPVOID * 2), ("offset", ctypes.c_uint64), ("event", wintypes.HANDLE))

    def lock_past_the_end(descriptor: int) -> None:
        """For a file with data. A Windows lock blocks reads of its bytes, and filelock would lock the first one."""
        where = _Overlapped(offset=_LOCKED_BYTE)
        _lock_file(msvcrt.get_osfhandle(descriptor), _EXCLUSIVE_AT_ONCE, 0, 1, 0, ctypes.byref(where))

else:

    def lock_past_the_end(descriptor: int) -> None:
        """Here a reader's lock never makes a write fail, so there is none to keep out."""


def _try_lock(descriptor: int) -> bool:
    from filelock import lock_descriptor  # takes 14 ms, and most commands lock nothing

    return lock_descriptor(descriptor, blocking=False)


def _open_lock_file(path: Path, flags: int = 0) -> int:
    try:
        return os.open(path, os.O_RDWR | flags, 0o666)
    except PermissionError:  # the lock file belongs to another user
        return os.open(path, os.O_RDONLY)


def being_written(path: Path) -> BadInput:
    return BadInput(f"{path} is being written by another run. Name another file, or stop that run first.")


def _lock_path(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    return real.parent / f".{real.name}.lock"


def _is_held(lock_path: Path) -> bool:
    with suppress(OSError), open(_open_lock_file(lock_path), "rb") as file:
        if _try_lock(file.fileno()):
            return False
        time.sleep(_TEST_PAUSE_S)
        return not _try_lock(file.fileno())
    return False


def is_locked(path: Path) -> bool:
    """Whether a run is writing the file, under this name or a hard link in the same folder. Creates no file."""
    names = [path]
    with suppress(OSError):
        if path.is_file() and path.stat().st_nlink > 1:
            others = (one.with_name(one.stem[1:]) for one in _lock_path(path).parent.glob(".?*.lock"))
            names += [other for other in others if other.exists() and other.samefile(path)]
    return any(_is_held(_lock_path(name)) for name in names)


class FileLock:
    """Raises BadInput if another run holds the lock. Does nothing in a read-only folder, or one without locking."""

    def __init__(self, path: Path) -> None:
        self._path = _lock_path(path)
        self._held: list[int] = []  # a list, so that of two threads only one releases it
        with suppress(OSError):
            for _ in range(_TRIES):
                if self._try():
                    return
                time.sleep(_PAUSE_S)
            raise being_written(path)

    def _try(self) -> bool:
        descriptor = _open_lock_file(self._path, os.O_CREAT)
        try:
            with suppress(FileNotFoundError):  # the previous holder has just removed the lock file
                if _try_lock(descriptor) and os.path.samestat(os.fstat(descriptor), self._path.stat()):
                    self._held.append(descriptor)
        finally:
            if not self._held:
                os.close(descriptor)
        return bool(self._held)

    def release(self) -> None:
        """May be called from any thread, any number of times."""
        try:
            descriptor = self._held.pop()
        except IndexError:
            return
        if sys.platform == "win32":  # Windows cannot delete an open file
            os.close(descriptor)
        with suppress(OSError):
            self._path.unlink()
        if sys.platform != "win32":
            os.close(descriptor)
