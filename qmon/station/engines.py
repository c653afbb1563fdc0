"""The two places where an engine can live, behind one interface."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread

import qmon
from qmon.model.errors import Failure
from qmon.model.messages import DeviceInfo, Devices, Finished, ListDevices, Message, Request, Stop
from qmon.station.helper import HELPER_FLAG
from qmon.station.mailbox import Mailbox

_CLOSE_S = 4
_LIST_S = 60


class Engine(ABC):
    """Messages wait in `inbox`. `tap` sees each one first, on a thread that painting does not hold up."""

    kind: str

    def __init__(self) -> None:
        self.inbox = Mailbox()
        self.tap: Callable[[Message], None] | None = None
        self.alive = True

    def _receive(self, message: Message) -> None:
        if tap := self.tap:
            tap(message)
        self.inbox.put(message)

    @abstractmethod
    def send(self, request: Request) -> None: ...

    @abstractmethod
    def kill(self, reason: str) -> None:
        """Give the engine up at once. A `Finished` with this reason follows."""

    @abstractmethod
    def close(self) -> None: ...


@contextlib.contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A child keeps the mask, so Ctrl-C cannot end it before it has had time to ignore that."""
    if sys.platform == "win32":
        yield
    else:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def own_command(*arguments: str) -> list[str]:
    """A command line that starts this very qmon, and finds no module that happens to lie in the working folder."""
    if getattr(sys, "frozen", False):
        return [sys.executable, *arguments]
    start = (
        f"import sys; sys.path.append({str(Path(qmon.__file__).parents[1])!r}); from qmon.__main__ import main; main()"
    )
    return [sys.executable, "-P", "-c", start, *arguments]


def _spawn(handle: int) -> "subprocess.Popen[bytes]":
    """Unlike `multiprocessing`, this leaves the child its standard input."""
    command = own_command(HELPER_FLAG, str(handle))
    # A kernel's printf must not land in the JSON on standard output.
    output = 2 if sys.stderr else subprocess.DEVNULL
    # glibc gives each short-lived thread another heap, and every one of them keeps the most that it ever held.
    environment = {"MALLOC_ARENA_MAX": "2"} | os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with _interrupts_blocked():
        if sys.platform == "win32":
            os.set_handle_inheritable(handle, True)
            startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
            return subprocess.Popen(command, stdout=output, env=environment, startupinfo=startup, creationflags=flags)
        return subprocess.Popen(command, stdout=output, env=environment, pass_fds=[handle])


class ProcessEngine(Engine):
    kind = "process"

    def __init__(self) -> None:
        super().__init__()
        self._channel, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = _spawn(theirs.fileno())
        self._reason: str | None = None
        self._sending = Lock()
        self._reader = Thread(target=self._read, name="qmon reader", daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._receive(self._channel.recv())
        status = self.process.wait()
        self.alive = False
        cause = f"signal {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
        died = f"The engine died ({cause}). If it runs your own kernels, check their indexing; then start again."
        self._receive(Finished("error", Failure(self._reason or died)))

    def send(self, request: Request | None) -> None:
        with self._sending, contextlib.suppress(OSError):  # the reader reports a dead engine
            self._channel.send(request)

    def kill(self, reason: str) -> None:
        self._reason, self.alive = reason, False
        self.process.kill()

    def close(self) -> None:
        self.send(None)
        self._reader.join(_CLOSE_S)
        self.kill("The engine was closed before it had drained.")
        self._reader.join(_CLOSE_S)
        self._channel.close()


class ThreadEngine(Engine):
    kind = "thread"

    def __init__(self) -> None:
        from qmon.station.wiring import serve

        super().__init__()
        self._requests: SimpleQueue[Request | None] = SimpleQueue()
        self._thread = Thread(target=serve, args=(self._requests, self._pass_on), name="qmon engine", daemon=True)
        self._thread.start()

    def _pass_on(self, message: Message) -> None:
        if self.alive:
            self._receive(message)

    def send(self, request: Request) -> None:
        self._requests.put(request)

    def kill(self, reason: str) -> None:
        """A thread cannot be killed, only left behind."""
        self.alive = False
        self._requests.put(Stop())
        self._requests.put(None)
        self._receive(Finished("error", Failure(reason)))

    def close(self) -> None:
        self._requests.put(Stop())
        self._requests.put(None)
        self._thread.join(_CLOSE_S)
        self.alive = False


def start_engine(kind: str = "process") -> Engine:
    return ThreadEngine() if kind == "thread" else ProcessEngine()


def list_devices() -> tuple[DeviceInfo, ...]:
    with contextlib.closing(start_engine()) as engine:
        engine.send(ListDevices())
        answer = engine.inbox.get(_LIST_S)
    if isinstance(answer, Devices | Finished) and answer.error:
        raise answer.error
    if not isinstance(answer, Devices):
        raise Failure(f"No OpenCL driver answered within {_LIST_S} s. Check the GPU and its driver.")
    return answer.devices
