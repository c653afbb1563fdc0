"""The pipe operations that differ between Windows and POSIX systems. Each works on a file descriptor."""

import contextlib
import os
import sys
import time

_BUFFER_BYTES = 1 << 20
_SHELL_PIPE_BYTES = 4 << 10 if sys.platform == "win32" else 64 << 10
_FULL_SHARE = 0.7  # writes that do not fill whole pages leave room unused

if sys.platform == "win32":
    import _winapi
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW  # `os.open` hides why it failed
    _create_file.argtypes = (LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
    _create_file.restype = ctypes.c_ssize_t
    _ERROR_PIPE_NOT_CONNECTED = 233
    _SPIN_S, _POLL_S = 2e-4, 1e-3

    def large_pipe() -> tuple[int, int]:
        """Like `os.pipe`, whose buffer on Windows holds only 4 KiB."""
        read, write = _winapi.CreatePipe(None, _BUFFER_BYTES)
        return msvcrt.open_osfhandle(read, os.O_RDONLY | os.O_NOINHERIT), msvcrt.open_osfhandle(write, os.O_NOINHERIT)

    def connect(name: str) -> int:
        """Open a named pipe for reading. Raises FileNotFoundError if it is absent, or BlockingIOError if it is busy."""
        if (handle := _create_file(name, _winapi.GENERIC_READ, 0, None, _winapi.OPEN_EXISTING, 0, None)) != -1:
            return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
        if (code := ctypes.get_last_error()) == _winapi.ERROR_PIPE_BUSY:
            raise BlockingIOError
        raise ctypes.WinError(code, ctypes.FormatError(code).rstrip("."))

    def prepare(descriptor: int) -> bool:
        """Make a pipe ready for reading samples. Returns whether reads are now non-blocking."""
        msvcrt.setmode(descriptor, os.O_BINARY)
        return False

    def wait_until_readable(descriptor: int, timeout_s: float) -> bool:
        """Polls, because Windows cannot select on a pipe.

        It spins briefly before it sleeps. A shell's pipe holds 4 KiB, so sleeping 1 ms whenever the pipe is empty
        would limit the sender to a few MB/s.
        """
        start_s = time.perf_counter()
        with contextlib.suppress(OSError):  # closed, or a file: either way a read returns at once
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]:
                if (waited_s := time.perf_counter() - start_s) > timeout_s:
                    return False
                time.sleep(0 if waited_s < _SPIN_S else _POLL_S)
        return True

    def waiting_bytes(descriptor: int) -> int:
        try:
            return int(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0])
        except OSError:  # closed, or a file
            return 0

    def _capacity_bytes(descriptor: int) -> int:
        return _SHELL_PIPE_BYTES

    def is_disconnected(descriptor: int) -> bool:
        """Whether a read failed only because the writer closed the pipe or called DisconnectNamedPipe."""
        try:
            _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))
        except OSError as error:
            return error.winerror in (_winapi.ERROR_BROKEN_PIPE, _ERROR_PIPE_NOT_CONNECTED)
        return False

else:
    import fcntl
    import select
    import stat
    import termios
    from pathlib import Path

    _PIPE_LIMIT = Path("/proc/sys/fs/pipe-max-size")

    def large_pipe() -> tuple[int, int]:
        return os.pipe()  # `prepare` enlarges it

    def connect(name: str) -> int:
        """Open a named pipe without waiting for a writer, since Stop would not work during that wait."""
        return os.open(name, os.O_RDONLY | os.O_NONBLOCK)

    def prepare(descriptor: int) -> bool:
        """Make a pipe ready for reading samples. Returns whether reads are now non-blocking."""
        if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            return False
        if hasattr(fcntl, "F_SETPIPE_SZ"):  # only Linux can
            _enlarge(descriptor)
        os.set_blocking(descriptor, False)
        return True

    def _enlarge(descriptor: int) -> None:
        try:
            nbytes = int(_PIPE_LIMIT.read_text())
        except OSError:
            nbytes = _BUFFER_BYTES
        while nbytes > fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ):
            with contextlib.suppress(OSError):  # the user's pipes together have a limit too
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, nbytes)
            nbytes //= 2

    def wait_until_readable(descriptor: int, timeout_s: float) -> bool:
        return bool(select.select([descriptor], [], [], timeout_s)[0])

    def waiting_bytes(descriptor: int) -> int:
        mode = os.fstat(descriptor).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):  # for a file, the call gives all the rest of it
            return 0
        return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)

    def _capacity_bytes(descriptor: int) -> int:
        can_ask = hasattr(fcntl, "F_GETPIPE_SZ") and stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        return fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ) if can_ask else _SHELL_PIPE_BYTES

    def is_disconnected(descriptor: int) -> bool:
        return False  # the end of a pipe is an empty read, never an error


def blocking_bytes(descriptor: int) -> int:
    """What waits in a pipe if that is enough to block its writer, or else 0."""
    nbytes = waiting_bytes(descriptor)
    return nbytes if nbytes >= _FULL_SHARE * _capacity_bytes(descriptor) else 0
