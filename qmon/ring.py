"""Hand records to qmon through shared memory, for `qmon --source shm:NAME`.

    with Writer("cam1", record_bytes=65536, slots=64, dtype="i16") as ring:
        slot = ring.claim()
        if slot is not None:
            slot[:] = data
            ring.publish()

Only `Writer` is public. This file needs NumPy alone, and can be copied into another program.
docs/reference/shared-ring.md gives the layout and the protocol, and resources/qmon_ring.h is the same writer in C.
"""

import contextlib
import errno
import math
import mmap
import operator
import os
import re
import struct
import sys
import threading
import time
import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

__all__ = ["Writer"]

MAGIC, VERSION = b"QMONRING", 1
MAX_SLOTS, MAX_RECORD_BYTES, MAX_CHANNELS = 1 << 20, 1 << 30, 1024
# Offsets of the counters, in 64-bit words. The writer's and the reader's counters are in separate cache lines.
PUBLISHED, DROPPED, WRITERS, CLOSED = 16, 17, 18, 19
RELEASED, READING, REPORTED, REPORTED_DROPS = range(32, 36)
# After the header, each slot has a label of four words: record number, writer number, claim time, publish time.
LABELS, LABEL_WORDS = 512, 4
# Offsets of the one-byte file locks. The operating system releases them when their holder exits or is killed.
GUARD_LOCK, WRITER_LOCK, READER_LOCK, READY_LOCK, LOOP_LOCK, WAITING_LOCK = range(1024, 1030)

_FIELDS = struct.Struct("<8sIIQQd8sIIQ")
DESCRIPTION_BYTES = _FIELDS.size + 4
_HANDOVER_S = 2
_FILE_CHECK_NS = 100_000_000  # between a writer's checks that its file is still there
_ALIGNMENT = 65536  # a whole number of pages on every system
_COMPONENT_BYTES = {"i8": 1, "u8": 1, "i16": 2, "u16": 2, "i32": 4, "f32": 4, "f64": 8}
# The pixels that are packed together, and their bytes.
_PACKED = {
    **dict.fromkeys(("u10p", "u10mipi", "u10msb"), (4, 5)),
    **dict.fromkeys(("u12p", "u12mipi", "u12msb", "u10gige", "u12gige"), (2, 3)),
    **dict.fromkeys(("u14p", "u14mipi", "u14msb"), (4, 7)),
}


@dataclass(frozen=True)
class Layout:
    """The size and format of a ring's records. A ring's layout never changes."""

    record_bytes: int
    slots: int
    dtype: str
    channels: int
    shape: tuple[int, ...]
    sample_rate: float  # 0 if unknown

    def __post_init__(self) -> None:
        if self.dtype.removeprefix("c") not in _COMPONENT_BYTES and self.dtype not in _PACKED:
            raise ValueError(
                f"dtype is {self.dtype!r}; use {', '.join(_COMPONENT_BYTES)}, with a c before it for I/Q, "
                f"or for packed pixels {', '.join(_PACKED)}"
            )
        for name, most in (("record_bytes", MAX_RECORD_BYTES), ("slots", MAX_SLOTS), ("channels", MAX_CHANNELS)):
            if not 1 <= operator.index(getattr(self, name)) <= most:
                raise ValueError(f"{name} is {getattr(self, name):,}, and must be from 1 to {most:,}")
        components = 2 if self.dtype.startswith("c") else 1
        samples, nbytes = _PACKED.get(self.dtype) or (1, _COMPONENT_BYTES[self.dtype.removeprefix("c")] * components)
        frames, rest = divmod(self.record_bytes * samples, nbytes * self.channels)
        if rest:
            raise ValueError(f"record_bytes must hold whole {self.dtype} samples for {self.channels} channel(s)")
        if self.shape and (len(self.shape) != 2 or min(self.shape) < 1 or math.prod(self.shape) != frames):
            raise ValueError(f"shape is {self.shape}, and must be the rows and columns of a record's {frames:,} pixels")
        if not 0 <= self.sample_rate < math.inf:
            raise ValueError(f"sample_rate is {self.sample_rate}, and must be a positive number")

    @property
    def records_offset(self) -> int:
        return _aligned(8 * (LABELS + LABEL_WORDS * self.slots))

    @property
    def total_bytes(self) -> int:
        return self.records_offset + _aligned(self.slots * self.record_bytes)

    def pack(self, identity: int) -> bytes:
        fields = _FIELDS.pack(
            MAGIC, VERSION, self.channels, self.record_bytes, self.slots, self.sample_rate, self.dtype.encode(),
            *(self.shape or (0, 0)), identity,
        )  # fmt: skip
        return fields + zlib.crc32(fields).to_bytes(4, "little")

    @classmethod
    def unpack(cls, description: bytes) -> Self:
        """Raises ValueError, whose text is the reason, if the description is invalid."""
        if len(description) < DESCRIPTION_BYTES or not description.startswith(MAGIC):
            raise ValueError("it does not start with a ring header")
        _, version, channels, record_bytes, slots, rate, dtype, rows, columns, _ = _FIELDS.unpack_from(description)
        if version != VERSION:
            raise ValueError(f"its layout has version {version}, and this qmon reads version {VERSION}")
        if zlib.crc32(description[: _FIELDS.size]).to_bytes(4, "little") != description[_FIELDS.size :]:
            raise ValueError("its checksum is wrong")
        shape = (rows, columns) if rows or columns else ()
        return cls(record_bytes, slots, dtype.rstrip(b"\0").decode(), channels, shape, rate)


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


class Barrier:
    """A memory barrier: a call orders this thread's earlier memory accesses before its later ones, on ARM too.

    Python has no fence. `with lock: pass` is not one, because earlier and later accesses may both move between the
    acquire and the release, and be reordered there. A release followed by an acquire works: no earlier access moves
    after a release, no later access moves before an acquire, and ARMv8 keeps an acquiring exchange after a release.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def __call__(self) -> None:
        self._lock.release()
        self._lock.acquire()


# On Linux the ring's file is its memory. Elsewhere a mapped file would be written to disk, so the file holds only the
# description and the locks, and the memory is an object named after the identity in the description.
def _memory_name(description: bytes) -> str:
    return f"qmon-{_FIELDS.unpack_from(description)[-1]:016x}"


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    # Not `_winapi.CreateFile`, which before Python 3.13 garbles a path that is not ASCII.
    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.argtypes = (LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
    _create_file.restype = ctypes.c_ssize_t

    def _open(path: Path, shared: bool) -> int:
        read_write, share_all, open_always = 0xC0000000, 7, 4  # os.open would not let the other side delete the file
        if (handle := _create_file(str(path), read_write, share_all, None, open_always, 0, None)) == -1:
            code = ctypes.get_last_error()
            raise OSError(None, ctypes.FormatError(code).rstrip("."), str(path), code)
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

    def _set_lock(descriptor: int, byte: int, locked: bool) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

    def _map(descriptor: int, description: bytes, nbytes: int, create: bool) -> mmap.mmap:
        return mmap.mmap(-1, nbytes, tagname=f"Local\\{_memory_name(description)}")

else:
    import fcntl

    def _open(path: Path, shared: bool) -> int:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        if os.fstat(descriptor).st_uid == os.geteuid():
            os.fchmod(descriptor, 0o660 if shared else 0o600)
        elif not shared:
            os.close(descriptor)
            raise PermissionError(errno.EACCES, "The ring's file belongs to another user", str(path))
        return descriptor

    def _set_lock(descriptor: int, byte: int, locked: bool) -> None:
        """Uses open file description locks, so that a writer and a reader can be in the same process."""
        kind = fcntl.F_WRLCK if locked else fcntl.F_UNLCK
        if sys.platform == "darwin":
            fcntl.fcntl(descriptor, 90, struct.pack("qqihh", byte, 1, 0, kind, os.SEEK_SET))  # F_OFD_SETLK
        else:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, 1, 0))

    if sys.platform == "darwin":
        import _posixshmem

        def _map(descriptor: int, description: bytes, nbytes: int, create: bool) -> mmap.mmap:
            flags = os.O_RDWR | (os.O_CREAT | os.O_EXCL if create else 0)
            memory = _posixshmem.shm_open(f"/{_memory_name(description)}", flags, 0o600)
            try:
                if create:
                    os.ftruncate(memory, nbytes)
                return mmap.mmap(memory, nbytes)
            finally:
                os.close(memory)

    else:

        def _map(descriptor: int, description: bytes, nbytes: int, create: bool) -> mmap.mmap:
            if create:
                os.ftruncate(descriptor, nbytes)
                os.posix_fallocate(descriptor, 0, nbytes)  # otherwise a full /dev/shm would cause SIGBUS later
            return mmap.mmap(descriptor, nbytes, mmap.MAP_SHARED | mmap.MAP_POPULATE)


def path_of(name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", name):
        raise ValueError(
            f"the ring name {name[:120]!r} is invalid; use 1 to 100 letters, digits, dots, dashes or underscores"
        )
    if folder := os.environ.get("QMON_RING_DIR"):
        return Path(folder, f"qmon-{name}.ring")
    if sys.platform == "win32":  # the order of GetTempPath, which the C writer uses; `tempfile` has another
        folder = os.environ.get("TMP") or os.environ.get("TEMP") or str(Path.home())
        return Path(folder, f"qmon-{name}.ring")
    return Path("/dev/shm" if sys.platform == "linux" else "/tmp", f"qmon-{os.geteuid()}-{name}.ring")


class RingFile:
    """The file that both the writer and the reader open. Its locks show who is connected; the last one deletes it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = _open(path, shared=bool(os.environ.get("QMON_RING_DIR")))
        self._locks: set[int] = set()

    @classmethod
    @contextlib.contextmanager
    def joining(cls, path: Path, role: int, waits: bool = True) -> Iterator[Self]:
        """Opens or creates the file and takes the role's lock. The guard lock is held throughout the `with` block."""
        while True:
            file = cls(path)
            try:
                if not file.lock(GUARD_LOCK, timeout_s=30 * waits):
                    raise TimeoutError(errno.ETIMEDOUT, "Another program has had the ring locked for 30 s", str(path))
                if file.is_linked():
                    if not file.lock(role, timeout_s=0.2 * waits):  # the other side's `is_held` takes it briefly
                        who = "writer" if role == WRITER_LOCK else "reader"
                        raise FileExistsError(errno.EEXIST, f"The ring has a {who} already", str(path))
                    yield file
                    file.unlock(GUARD_LOCK)
                    return
            except BaseException:
                file.close()
                raise
            file.close()

    def lock(self, byte: int, timeout_s: float = 0) -> bool:
        end_s = time.monotonic() + timeout_s
        while True:
            with contextlib.suppress(BlockingIOError, PermissionError):
                _set_lock(self.descriptor, byte, True)
                self._locks.add(byte)
                return True
            if time.monotonic() >= end_s:
                return False
            time.sleep(0.002)

    def unlock(self, byte: int) -> None:
        _set_lock(self.descriptor, byte, False)
        self._locks.remove(byte)

    def is_held(self, byte: int) -> bool:
        if not self.lock(byte):
            return True
        self.unlock(byte)
        return False

    def is_linked(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self.descriptor), self.path.stat())
        except FileNotFoundError:
            return False

    def description(self) -> bytes:
        """The packed layout. Empty until a writer has created the ring."""
        os.lseek(self.descriptor, 0, os.SEEK_SET)
        return os.read(self.descriptor, DESCRIPTION_BYTES)

    def create(self, layout: Layout) -> mmap.mmap:
        description = layout.pack(int.from_bytes(os.urandom(8)))
        os.lseek(self.descriptor, 0, os.SEEK_SET)
        os.write(self.descriptor, description)
        try:
            memory = _map(self.descriptor, description, layout.total_bytes, create=True)
        except OSError as error:
            self.remove()
            os.ftruncate(self.descriptor, 0)  # so that a waiting reader keeps waiting
            message = f"Cannot make a ring of {layout.total_bytes:,} bytes: {error.strerror}"
            raise OSError(error.errno, message, str(self.path)) from None
        memory[:DESCRIPTION_BYTES] = description
        return memory

    def map(self) -> tuple[Layout, mmap.mmap]:
        """Map an existing ring. Raises ValueError, whose text is the reason, if the ring is invalid."""
        description = self.description()
        layout = Layout.unpack(description)
        if sys.platform == "linux" and os.fstat(self.descriptor).st_size < layout.total_bytes:
            raise ValueError("its file is truncated")
        memory = _map(self.descriptor, description, layout.total_bytes, create=False)
        if memory[:DESCRIPTION_BYTES] != description:
            raise ValueError("its shared memory no longer exists, or is in another Windows session")
        return layout, memory

    def remove(self) -> None:
        """Call only with the guard lock held. Existing mappings of the ring stay valid."""
        if sys.platform == "darwin":
            with contextlib.suppress(OSError, struct.error):
                _posixshmem.shm_unlink(f"/{_memory_name(self.description())}")
        if not self.is_linked():
            return
        if sys.platform == "win32":  # a deleted file can keep its name until every handle is closed
            self.path.rename(self.path.with_suffix(f".{os.urandom(8).hex()}")).unlink()
        else:
            self.path.unlink()

    def leave(self, other_role: int) -> None:
        try:
            if self.lock(GUARD_LOCK, timeout_s=1) and not self.is_held(other_role):
                self.remove()
        finally:
            self.close()

    def close(self) -> None:
        # Unlock explicitly, the guard lock last: a mapping keeps the file open, and with it the locks.
        for byte in sorted(self._locks, reverse=True):
            self.unlock(byte)
        _writers_files.discard(self)
        os.close(self.descriptor)


_writers_files: set[RingFile] = set()


def _close_inherited_files() -> None:
    """Runs in a forked child, which would otherwise keep a killed writer's lock and block the next writer."""
    while _writers_files:
        os.close(_writers_files.pop().descriptor)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_files)


class Writer:
    """Fills a ring of `slots` records that `qmon --source shm:NAME` reads. It never waits for qmon.

    `dtype` is one of qmon's: i8, u8, i16, u16, i32, f32 or f64, with a c before it for I/Q, or packed pixels such as
    u12p. `shape` gives the rows and columns where a record is an image. `sample_rate` is in samples per second in each
    channel.

    Raises ValueError for a bad argument, FileExistsError if the ring has a writer already, and OSError if there is no
    room for it. Use it from one thread at a time.
    """

    def __init__(
        self,
        name: str,
        record_bytes: int,
        slots: int = 64,
        dtype: str = "i16",
        channels: int = 1,
        shape: tuple[int, int] | None = None,
        sample_rate: float | None = None,
    ) -> None:
        self._layout = Layout(record_bytes, slots, str(dtype), channels, tuple(shape or ()), sample_rate or 0.0)
        self._slots = int(slots)
        self._claimed_ns: int | None = None
        self._file_checked_ns = time.perf_counter_ns()
        self._barrier = Barrier()
        self._open = True
        self._join(path_of(name).absolute(), waits=True)
        self._dropped_by_others = self._dropped

    def _join(self, path: Path, waits: bool) -> None:
        """If this raises, the writer is as it was."""
        layout = self._layout
        memory = None
        while memory is None:
            with RingFile.joining(path, WRITER_LOCK, waits) as file:
                # Map through a second file descriptor that holds no lock, because a forked child inherits the mapping.
                with contextlib.closing(RingFile(file.path)) as unlocked:
                    memory = _take_over(unlocked, layout) if file.description() else unlocked.create(layout)
                if memory is None:
                    file.remove()
                else:
                    self._words = memoryview(memory).cast("Q")
                    self._words[WRITERS] += 1
                    self._words[CLOSED] = 0
            if memory is None:
                file.close()
        self._file = file
        _writers_files.add(file)
        self._records = np.ndarray((layout.slots, layout.record_bytes), np.uint8, memory, layout.records_offset)
        self._published: int = self._words[PUBLISHED]
        self._dropped: int = self._words[DROPPED]
        self._writer = self._words[WRITERS]
        self._finish = weakref.finalize(self, _finish, file, self._words, os.getpid())

    def _replace_removed_file(self) -> None:
        """No later qmon could find a ring whose file is gone, and systemd removes a user's files at logout.

        A qmon that is reading keeps its ring. If there can be no new one yet, the next check tries again.
        """
        self._file_checked_ns = time.perf_counter_ns()
        file = self._file
        if self._claimed_ns is not None or file not in _writers_files:  # a forked child has closed the file
            return
        with contextlib.suppress(OSError):
            if file.is_linked() or file.is_held(READER_LOCK):
                return
            finish_old_ring = self._finish
            dropped = self.dropped
            self._join(file.path, waits=False)
            self._dropped_by_others = self._dropped - dropped
            finish_old_ring()

    @property
    def dropped(self) -> int:
        """The number of records that this writer dropped because the ring was full."""
        return self._dropped - self._dropped_by_others

    def wait_for_reader(self, timeout_s: float | None = None) -> bool:
        """Wait until qmon is ready for records, and return whether it is. With no timeout, wait for ever."""
        self._check_open()
        if self._file not in _writers_files:
            raise RuntimeError("wait_for_reader() works only in the process that made the Writer")
        end_s = math.inf if timeout_s is None else time.monotonic() + timeout_s
        while not self._file.is_held(READY_LOCK):
            self._replace_removed_file()
            if time.monotonic() >= end_s:
                return False
            time.sleep(0.005)
        return True

    def claim(self) -> NDArray[np.uint8] | None:
        """The next record's bytes, to fill and then `publish`. None if the ring is full: that record counts as dropped.

        Claiming again without publishing gives the same slot.
        """
        self._check_open()
        now_ns = time.perf_counter_ns()
        if now_ns - self._file_checked_ns > _FILE_CHECK_NS:
            self._replace_removed_file()
        has_room = 0 <= self._published - self._words[RELEASED] < self._slots
        self._barrier()
        if not has_room:
            self._claimed_ns = None
            self._dropped += 1
            self._words[DROPPED] = self._dropped
            return None
        self._claimed_ns = now_ns
        slot: NDArray[np.uint8] = self._records[self._published % self._slots]
        return slot

    def publish(self) -> None:
        """Hand the claimed slot to qmon. Do not write to it afterwards."""
        self._check_open()
        if self._claimed_ns is None:
            raise RuntimeError("publish() needs a slot from claim()")
        words, label = self._words, LABELS + LABEL_WORDS * (self._published % self._slots)
        words[label] = self._published + self._dropped
        words[label + 1] = self._writer
        words[label + 2] = self._claimed_ns
        words[label + 3] = time.perf_counter_ns()
        self._claimed_ns = None
        self._published += 1
        self._barrier()
        words[PUBLISHED] = self._published

    def close(self) -> None:
        """End the stream. qmon still processes what was published."""
        if self._open:
            self._open = False
            self._finish()
            del self._words, self._records  # the memory is unmapped once the caller has dropped its slot arrays too

    def _check_open(self) -> None:
        if not self._open:
            raise ValueError("the ring is closed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _take_over(file: RingFile, layout: Layout) -> mmap.mmap | None:
    """Map an earlier writer's ring if its layout matches and a reader awaits more records. Unread slots are kept."""
    if not file.is_held(READER_LOCK):
        return None
    try:
        found, memory = file.map()
    except ValueError:
        return None
    closed = memoryview(memory).cast("Q")[CLOSED]
    return memory if found == layout and (not closed or file.is_held(LOOP_LOCK)) else None


def _finish(file: RingFile, words: memoryview, process: int) -> None:
    if os.getpid() == process:  # a forked child that exits must not close the ring
        Barrier()()
        if file.description():  # if the file was truncated, writing to its mapping would crash
            words[CLOSED] = 1
        # On Windows the memory ends with its last handle, so let a waiting reader map it first.
        if sys.platform == "win32" and file.lock(WAITING_LOCK, timeout_s=_HANDOVER_S):
            file.unlock(WAITING_LOCK)
        file.leave(READER_LOCK)
