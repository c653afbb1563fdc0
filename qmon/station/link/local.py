"""This user's stations on this computer: their names, and the sockets that only this user can reach.

Each station has an entry file in a private folder. The file contains the address of the station's Unix socket or
Windows named pipe. A station keeps its entry locked while it runs, so a killed station's entry can be recognised and
removed.
"""

import os
import re
import secrets
import socket
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import connection
from pathlib import Path
from threading import Lock
from typing import IO, Any

from qmon.model.errors import BadInput, Failure, suggest

_NAME = re.compile(r"\w[\w.-]{0,47}")
_ENTRY = ".station"
_BACKLOG = 64
_STEM_LETTERS = 37  # leaves room in a name for a process ID

if sys.platform == "win32":

    def _private_folder(chosen: str | None) -> Path:
        path = Path(chosen or Path(os.environ["LOCALAPPDATA"], "qmon", "stations"))
        path.mkdir(parents=True, exist_ok=True)
        return path

    def _new_address(place: Path) -> str:
        """Other users can only read from a pipe, and a station sends no data unasked. The name cannot be guessed."""
        return rf"\\.\pipe\qmon-{secrets.token_hex(16)}"

    class _Socket:
        def __init__(self, address: str) -> None:
            self.address = address
            self._listener = connection.Listener(address, backlog=_BACKLOG)

        def accept(self) -> Any:
            return self._listener.accept()

        def touch(self) -> None:
            """A pipe has no file."""

        def close(self) -> None:
            with suppress(OSError):
                connection.Client(self.address).close()  # ends a wait in `accept`
            self._listener.close()

    def _create_entry(entry: Path, address: str) -> IO[bytes]:
        file = entry.open("xb")
        file.write(os.fsencode(address))
        file.flush()
        return file

    def _remove_if_abandoned(entry: Path) -> None:
        with suppress(OSError):  # an open file cannot be deleted
            entry.unlink()

    def _remove_entry(entry: Path, file: IO[bytes]) -> None:
        file.close()
        _remove_if_abandoned(entry)

    def _remove_empty_logs(place: Path) -> None:
        """A station cannot delete its own log while the log is its standard output."""
        for log in place.glob("*.log"):
            with suppress(OSError):
                if not log.stat().st_size:
                    log.unlink()

    def _interrupt(pipe: Any) -> None:
        pipe.close()

else:
    import fcntl

    def _private_folder(chosen: str | None) -> Path:
        """Not under XDG_RUNTIME_DIR or TMPDIR: those differ between a desktop, ssh and a service, and end at logout."""
        path = Path(chosen or f"/tmp/qmon-{os.getuid()}").absolute()
        with suppress(FileExistsError):
            path.mkdir(mode=0o700)
        found = path.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            reason = (
                f"its mode is {stat.S_IMODE(found.st_mode):o} ({stat.filemode(found.st_mode)}) and its owner is user "
                f"{found.st_uid}. It must be a folder that you own and no one else can enter (mode 700)"
            )
            raise PermissionError(0, reason, str(path))
        return path

    def _new_address(place: Path) -> str:
        return str(place / f"{secrets.token_hex(6)}.sock")

    class _Socket:
        """Unlike the listener of `multiprocessing`, it can be closed after its file has been deleted."""

        def __init__(self, address: str) -> None:
            self.address = address
            self._socket = socket.socket(socket.AF_UNIX)
            try:
                self._socket.bind(address)
                self._socket.listen(_BACKLOG)
            except OSError:
                self._socket.close()
                raise

        def accept(self) -> Any:
            peer, _ = self._socket.accept()
            peer.setblocking(True)
            return connection.Connection(peer.detach())

        def touch(self) -> None:
            os.utime(self.address)

        def close(self) -> None:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # ends a wait in `accept`
            self._socket.close()
            with suppress(OSError):
                Path(self.address).unlink()

    def _create_entry(entry: Path, address: str) -> IO[bytes]:
        """The entry is locked and written before it gets its final name."""
        draft = Path(address).with_suffix(".new")
        file = draft.open("xb")
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(os.fsencode(address))
            file.flush()
            os.link(draft, entry)
        except OSError:
            file.close()
            raise
        finally:
            draft.unlink(missing_ok=True)
        return file

    def _remove_if_abandoned(entry: Path) -> None:
        with suppress(OSError), entry.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _is_same_file(entry, file):
                entry.unlink()
                entry.with_name(Path(os.fsdecode(file.read())).name).unlink()

    def _remove_entry(entry: Path, file: IO[bytes]) -> None:
        with suppress(OSError):
            if _is_same_file(entry, file):
                entry.unlink()
        file.close()

    def _interrupt(pipe: Any) -> None:
        with socket.socket(fileno=os.dup(pipe.fileno())) as same:
            same.shutdown(socket.SHUT_RDWR)


def _is_same_file(entry: Path, file: IO[bytes]) -> bool:
    return os.path.samestat(os.fstat(file.fileno()), entry.stat())


class LocalFrames:
    """One end of a local connection."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self._closing = Lock()

    def send_bytes(self, buf: Any) -> None:
        self._transfer(self._pipe.send_bytes, buf)

    def recv_bytes(self, maxlength: int | None = None) -> bytes:
        frame: bytes = self._transfer(self._pipe.recv_bytes, maxlength)
        return frame

    def _transfer(self, call: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return call(argument)
        except TypeError:  # on Windows, `hang_up` takes the handle away in the middle of a call
            if self._pipe.closed:
                raise EOFError from None
            raise

    def hang_up(self) -> None:
        """Makes a send or receive on another thread fail at once."""
        with self._closing, suppress(OSError):
            _interrupt(self._pipe)

    def why_broken(self) -> str:
        return "The station is no longer running."

    def close(self) -> None:
        with self._closing:
            self._pipe.close()


def folder() -> Path:
    try:
        return _private_folder(os.environ.get("QMON_STATIONS"))
    except OSError as error:
        place = f" {error.filename}" if error.filename else ""
        raise Failure(
            f"The stations folder{place} cannot be used: {error.strerror}. Set QMON_STATIONS to another folder."
        ) from None


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise BadInput(f"A station cannot be named {name[:60]!r}. Use up to 48 letters, digits, dots and dashes.")
    return name


def new_name() -> str:
    return f"run-{secrets.token_hex(3)}"


def log_path(name: str) -> Path:
    """A station's log. It is kept after the station ends, unless it is empty."""
    return folder() / f"{name}.log"


def names() -> list[str]:
    place = folder()
    for entry in place.glob(f"*{_ENTRY}"):
        _remove_if_abandoned(entry)
    if sys.platform == "win32":
        _remove_empty_logs(place)
    return sorted(entry.stem for entry in place.glob(f"*{_ENTRY}"))


def connect(name: str) -> LocalFrames:
    try:
        address = os.fsdecode((folder() / f"{check_name(name)}{_ENTRY}").read_bytes())
        return LocalFrames(connection.Client(address))
    except (OSError, ValueError):
        others = [one for one in names() if one != name]
        cure = suggest(name, others) if others else "No other station is running."
        if (log := log_path(name)).exists() and log.stat().st_size:
            cure = f"It has ended, and left a log in {log}"
        raise BadInput(f"There is no station {name}. {cure}") from None


class _Listing:
    """A station's socket, and the entry that leads to it. Raises FileExistsError if the name is taken."""

    def __init__(self, entry: Path) -> None:
        self.entry = entry
        _remove_if_abandoned(entry)
        self.socket = _Socket(_new_address(entry.parent))
        try:
            self._file = _create_entry(entry, self.socket.address)
        except OSError:
            self.socket.close()
            raise

    def touch(self) -> bool:
        """Returns False if a file has gone. Systems delete files in /tmp that are unused for some days."""
        with suppress(OSError):
            if not self._file.closed and _is_same_file(self.entry, self._file):
                os.utime(self.entry)
                self.socket.touch()
                return True
        return False

    def free_name(self) -> None:
        """Leaves alone an entry of the same name that another station has made."""
        if not self._file.closed:
            _remove_entry(self.entry, self._file)


class Listener:
    """Reserves a station's name, and accepts its clients."""

    def __init__(self, name: str) -> None:
        self._name = check_name(name)
        self._folder = folder()
        self._closed = False
        try:
            self._listing = self._list_as(name)
        except FileExistsError:
            raise Failure(f"A station named {name} is running. Choose another name, or stop it first.") from None
        except OSError as error:
            raise Failure(
                f"Cannot listen in {self._folder}: {error.strerror or error}. Set QMON_STATIONS to another folder."
            ) from None

    def _list_as(self, name: str) -> _Listing:
        return _Listing(self._folder / f"{name}{_ENTRY}")

    def accept(self) -> LocalFrames | None:
        """Returns None once it is closed."""
        while not self._closed:
            listing = self._listing
            try:
                pipe = listing.socket.accept()
            except OSError:
                if self._closed or listing is not self._listing:
                    continue
                raise
            if not self._closed:
                return LocalFrames(pipe)
            pipe.close()
        return None

    def refresh(self) -> None:
        """Lists the station again if its files have been deleted. If that fails, the next call tries again."""
        old = self._listing
        if self._closed or old.touch():
            return
        old.free_name()
        with suppress(OSError):
            _private_folder(str(self._folder))
            try:
                self._listing = self._list_as(self._name)
            except FileExistsError:  # a namesake has started meanwhile
                self._listing = self._list_as(f"{self._name[:_STEM_LETTERS]}-{os.getpid()}")
            old.socket.close()

    def close(self) -> None:
        """Also unblocks a thread that is waiting in `accept`."""
        if not self._closed:
            self._closed = True
            self._listing.free_name()
            self._listing.socket.close()
