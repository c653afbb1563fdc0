"""A file that is written straight from the result blocks' memory, with the interpreter lock released."""

import errno
import io
import os
import select
import shutil
import stat
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.samples import Bytes
from qmon.storage.files import is_device, is_windows_pipe, retry_while_open
from qmon.storage.locks import lock_past_the_end

Buffers = Sequence[Bytes]  # each contiguous, of any shape

PAGE_BYTES = 4096  # a write within one page of a file is atomic, even if the process is killed
LARGE_BYTES = 1 << 20  # whole pages of at least this size bypass the system's cache, which measured 17% faster

_HOT_BYTES = 8 << 20  # the end of a file stays in the cache, since parts of it are written again
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP)
_PIPE_BYTES = 1 << 20
_MAX_BUFFERS = 1024  # per system call
_POLL_S = 0.05


class Abandoned(OSError):
    """The operator chose not to wait for the remaining writes."""


class Vanished(OSError):
    """Another program has deleted, moved, replaced or truncated the file."""


class Unsynced(OSError):
    """The system could not put on the disk what it had accepted."""


def as_bytes(data: bytes | bytearray | NDArray[Any]) -> Bytes:
    return np.frombuffer(data, np.uint8)


def split(buffers: Buffers, nbytes: int) -> tuple[Buffers, Buffers]:
    """Splits the buffers after `nbytes`, without copying."""
    for at, buffer in enumerate(buffers):
        if nbytes < buffer.nbytes:
            flat = buffer.reshape(-1)
            return [*buffers[:at], flat[:nbytes]], [flat[nbytes:], *buffers[at + 1 :]]
        nbytes -= buffer.nbytes
    return buffers, []


class DiskFile:
    """A file, a named pipe or a device. One thread writes it. Another may call `sync`, and set `abandoned`."""

    def __init__(self, path: Path, mode: str = "w") -> None:
        self.path = path
        self.abandoned = False  # ends a wait for a pipe's reader
        self.written_bytes = 0  # through the system's cache
        self.synced_bytes = 0  # of those
        self._changes = 0
        self._synced_changes = 0
        self._uncached_bytes = 0
        self._direct: int | None = None  # a descriptor that bypasses the cache
        self._pipe: Any = None  # a WindowsPipe, in place of `_file`
        if sys.platform == "win32" and is_windows_pipe(path):
            from qmon.results.formats.windows_pipe import WindowsPipe

            self._pipe, self.is_regular, self.size = WindowsPipe(path), False, 0
            return
        if mode == "w" and path.is_file() and path.stat().st_nlink > 1:
            path.resolve().unlink()  # other hard links keep the old content
        self._file = io.FileIO(path, mode)
        self._descriptor = self._file.fileno()
        status = os.fstat(self._descriptor)
        self.is_regular = stat.S_ISREG(status.st_mode)
        self.size = status.st_size  # includes the part of a failed `append` that was written
        if sys.platform == "linux" and self.is_regular:
            with suppress(OSError):  # the file system refuses direct I/O
                self._direct = os.open(f"/proc/self/fd/{self._descriptor}", os.O_WRONLY | os.O_DIRECT)
        if sys.platform != "win32" and stat.S_ISFIFO(status.st_mode):
            import fcntl

            os.set_blocking(self._descriptor, False)
            with suppress(OSError, AttributeError):  # only Linux can enlarge a pipe
                fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def _write_direct(self, offset: int, buffers: Sequence[Any]) -> int:
        """Writes the leading buffers that are whole pages, if they are large. Returns 0 if it wrote nothing."""
        if self._direct is None or offset % PAGE_BYTES or buffers[0].nbytes < PAGE_BYTES:
            return 0
        pages = list(takewhile(lambda one: not (one.ctypes.data | one.nbytes) % PAGE_BYTES, buffers))
        if sum(one.nbytes for one in pages) < LARGE_BYTES:
            return 0
        try:
            return os.pwritev(self._direct, pages, offset)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EFAULT):
                raise
        self._close_direct()  # the file system needs another alignment, or the driver's memory cannot be used
        return 0

    def _close_direct(self) -> None:
        if self._direct is not None:
            os.close(self._direct)
            self._direct = None

    def _write_some(self, offset: int, buffers: Sequence[Any]) -> int:
        if self._pipe:
            if self.abandoned:
                raise Abandoned
            return int(self._pipe.write(buffers[0].reshape(-1).data, lambda: self.abandoned))
        if sys.platform == "win32":
            if self.is_regular:
                self._file.seek(offset)
            return self._file.write(buffers[0].data)
        if self.is_regular:
            return os.pwritev(self._descriptor, buffers, offset)
        while not self.abandoned:
            try:
                return os.writev(self._descriptor, buffers)
            except BlockingIOError:
                select.select([], [self._descriptor], [], _POLL_S)
        raise Abandoned

    def write_at(self, offset: int, buffers: Buffers) -> None:
        """If the process is killed, a write can stop only at a page boundary of the file."""
        end = offset + sum([buffer.nbytes for buffer in buffers])
        if end >= self.size:
            self._check_size()
        while offset < end:
            if not (written := self._write_direct(offset, buffers[:_MAX_BUFFERS])):
                written = self._write_some(offset, buffers[:_MAX_BUFFERS])
                self.written_bytes += written
            self._changes += 1
            offset += written
            self.size = max(self.size, offset)
            if offset < end:
                buffers = split(buffers, written)[1]

    def append(self, buffers: Buffers) -> None:
        self.write_at(self.size, buffers)

    def resize(self, nbytes: int) -> None:
        self._check_size()
        self._file.truncate(nbytes)
        self._changes += 1
        self.size = nbytes

    def sync(self) -> None:
        """Puts what has been written on the disk, and drops it from the system's cache."""
        changes = self._changes
        written_bytes = self.written_bytes
        cold_bytes = self.size - _HOT_BYTES
        if self.is_regular and changes != self._synced_changes:
            _sync(self._descriptor, self.path)
            if sys.platform == "linux" and cold_bytes > self._uncached_bytes:
                os.posix_fadvise(self._descriptor, 0, cold_bytes, os.POSIX_FADV_DONTNEED)
                self._uncached_bytes = cold_bytes
        self._synced_changes = changes
        self.synced_bytes = written_bytes

    def _check_size(self) -> None:
        """Call this before changing the size, since that would hide a truncation by another program."""
        if self.is_regular and os.lseek(self._descriptor, 0, os.SEEK_END) != self.size:
            raise Vanished(0, "overwritten", str(self.path))

    def check(self) -> None:
        """Raises Vanished unless the path still refers to this file, with everything that was written."""
        if not self.is_regular:
            return
        own = os.fstat(self._descriptor)
        try:
            named = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise Vanished(0, "deleted or moved", str(self.path)) from None
        if not os.path.samestat(own, named):
            raise Vanished(0, "replaced", str(self.path))
        self._check_size()

    def block_readers_locks(self) -> None:
        """The HDF5 library locks all of a file that it reads. On Windows, that lock would make qmon's writes fail.

        Holding a lock first makes such a reader fail instead. One that opens the file without locking still can.
        """
        lock_past_the_end(self._descriptor)

    def close(self) -> None:
        """Returns once the content is on the disk."""
        with closing(self._pipe or self._file):
            self._close_direct()
            self.sync()


def _sync(descriptor: int, path: Path) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise Unsynced(error.errno, error.strerror, str(path)) from None


def sync_folder(folder: Path) -> None:
    """Puts the names of its files on the disk. Windows cannot open a folder, and needs no such call."""
    with suppress(PermissionError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor, folder)
        finally:
            os.close(descriptor)


def create_whole(path: Path, content: bytes | bytearray) -> None:
    """Creates the file atomically, so that the path never refers to a partial file."""
    if is_device(path) or (path.exists() and not path.is_file()):
        raise BadInput(f"{path} is a pipe or a device, which can take only raw bytes. Name an ordinary file.")
    real = path.resolve()
    scratch = real.with_name(f".{real.name}.new")
    scratch.unlink(missing_ok=True)  # left by a run that was killed at this point
    try:
        with closing(DiskFile(scratch, "x")) as file:
            file.append([as_bytes(content)])
        if real.exists():
            real.open("r+b").close()  # a read-only file is not replaced
            shutil.copymode(real, scratch)
        retry_while_open(lambda: scratch.replace(real))
    finally:
        scratch.unlink(missing_ok=True)
