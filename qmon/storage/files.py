"""Creating files without harming the ones that are there.

Do not use `tempfile` in a folder that the user has named. On Windows, Python 3.11 and 3.12 retry 2**31 times in a
folder that denies access, and files made in a folder from `mkdtemp` stay readable by their owner alone.
"""

import errno
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qmon.model.errors import BadInput, Failure
from qmon.storage.locks import being_written, is_locked

_WRONG_PLACE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.EROFS)
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32  # Windows gives either for a file that another program has open
_NOT_IN_WINDOWS_NAMES = frozenset('<>:"|?*')  # after a colon, NTFS would silently write a hidden data stream
_OPEN_TIMEOUT_S, _RETRY_S = 1.0, 0.02


def is_windows_pipe(path: Path) -> bool:
    """Judged by name. `stat`, `exists` and `resolve` connect to such a pipe, and use up its server's connection."""
    return sys.platform == "win32" and str(path).lower().startswith("\\\\.\\pipe\\")


def is_device(path: Path) -> bool:
    """Whether the path is a device, such as /dev/null or NUL, or a Windows pipe. No file can be put beside these."""
    return is_windows_pipe(path) or path.is_char_device()


def _may_be_open(error: OSError) -> bool:
    return getattr(error, "winerror", None) in (_ACCESS_DENIED, _SHARING_VIOLATION)


def retry_while_open(action: Callable[[], object]) -> None:
    """Windows cannot replace or delete an open file, and virus scanners and indexers open new files for a moment."""
    end_s = time.monotonic() + _OPEN_TIMEOUT_S
    while True:
        try:
            action()
            return
        except OSError as error:
            if not _may_be_open(error) or time.monotonic() > end_s:
                raise
        time.sleep(_RETRY_S)


def _scratch_name() -> str:
    return f".qmon-{secrets.token_hex(6)}"


def check_writable(folder: Path) -> None:
    """Raises OSError unless a file can be created there. `os.access` ignores access control lists on Windows."""
    (probe := folder / _scratch_name()).touch(exist_ok=False)
    with suppress(OSError):
        retry_while_open(probe.unlink)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder whose files get the rights that they would get in `parent`."""
    (folder := parent / _scratch_name()).mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def claim(name: str, force: bool, own_lock: bool = False) -> Path:
    """Checks that a path may be written: it holds no data, or `force` allows replacing it.

    A file that a run has locked is refused even with `force`, unless the caller holds that lock (`own_lock`).
    """
    path = Path(name).expanduser()
    try:
        if is_device(path):
            return path
        if sys.platform == "win32" and (found := sorted(set(path.name) & _NOT_IN_WINDOWS_NAMES)):
            raise BadInput(f"Cannot write {path}: a file name on Windows cannot contain {found[0]}. Name another file.")
        if path.is_dir():
            raise BadInput(f"{path} is a folder. Name a file.")
        if not path.parent.is_dir():
            raise BadInput(f"The folder {path.parent} does not exist. Create it, or name another.")
        if not own_lock and is_locked(path):
            raise being_written(path)
        if not path.exists():
            check_writable(path.resolve().parent)
        elif not force and path.is_file() and path.stat().st_size:
            raise BadInput(f"{path} already exists. Name another file, or add --force to replace it.")
        elif sys.platform == "win32":
            retry_while_open(lambda: path.rename(path))  # changes nothing, but fails if the file is open
    except OSError as error:
        raise write_refusal(path, error) from None
    return path


def _cannot_write(path: Path, error: OSError, cure: str) -> str:
    if _may_be_open(error) and path.exists():
        cure = "If another program or a qmon window has it open, close it there. Otherwise name another file"
    return f"Cannot write {path}: {str(error.strerror or error).rstrip('.')}. {cure}."


def write_refusal(path: Path, error: OSError) -> BadInput | Failure:
    """For a file that cannot be created. That is bad input, unless the disk is full."""
    if error.errno in DISK_FULL:
        return write_failure(path, error)
    return BadInput(_cannot_write(path, error, "Name another file"))


def write_failure(path: Path, error: OSError) -> Failure:
    """For a write that fails later."""
    if isinstance(error, BrokenPipeError):
        cure = "The program that was reading it has exited or closed it"
    elif error.errno in DISK_FULL:
        cure = "Free some space there, or name another place"
    elif error.errno in _WRONG_PLACE:
        cure = "Name another place"
    else:
        cure = "Check the disk or its connection, or name another place"
    return Failure(_cannot_write(path, error, cure))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path. If the block succeeds, that file replaces `path` atomically."""
    try:
        if is_device(path) or path.is_fifo():
            raise BadInput(f"{path} is a device or a pipe. Name an ordinary file.")
        real = path.resolve()
        with scratch_folder(real.parent) as folder:
            yield (scratch := folder / path.name)
            retry_while_open(lambda: scratch.replace(real))
    except OSError as error:
        raise write_failure(path, error) from None
