"""One interface to an engine, whether it runs in its own process or on a thread of this one."""

import contextlib
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from queue import SimpleQueue
from threading import Lock, Thread

from qmon.ipc.channel import BadMessage, Channel
from qmon.ipc.mailbox import Mailbox
from qmon.ipc.spawn import WINDOWS_CRASHES, Helper, describe_exit, start_helper
from qmon.model.endings import Ending
from qmon.model.errors import Failure
from qmon.model.messages import DeviceInfo, Devices, Finished, ListDevices, Message, Request, Stop
from qmon.station.killed_output import OutputWatch

_CLOSE_S = 4
_LIST_S = 60
_CRASHES = {getattr(signal, name, None) for name in ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP")}


class Engine(ABC):
    """The station's handle on an engine. Requests go in through `send`, and messages come out through `inbox`.

    `tap` is called with each message before it is queued, on a thread that is never blocked by painting.
    """

    kind: str
    pid: int | None = None  # of the engine process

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
        """Abandons the engine at once. A `Finished` message with this reason follows."""

    @abstractmethod
    def close(self) -> None: ...


def _why_it_died(status: int) -> str:
    if sys.platform == "win32":  # a program that ends another chooses its exit status; `abort` gives 3
        crashed = status in WINDOWS_CRASHES or status == 3
    else:
        crashed = status >= 0 or -status in _CRASHES
    advice = "If it runs your own kernels, check their indexing; then start again."
    if not crashed:
        advice = "Another program ended it, or the system ran out of memory."
    return f"The engine died ({describe_exit(status)}). {advice}"


class ProcessEngine(Engine):
    kind = "process"

    def __init__(self, helper: Helper | None = None) -> None:
        super().__init__()
        pipe, self.process = helper or start_helper()
        self._channel = Channel(pipe)
        self.pid = self.process.pid
        self._reason: str | None = None
        self._sending = Lock()
        self._reader = Thread(target=self._read, name="qmon reader", daemon=True)
        self._reader.start()

    def _read(self) -> None:
        output = OutputWatch()
        try:
            while True:
                output.see(message := self._channel.receive())
                self._receive(message)
        except BadMessage as error:
            self.kill(f"The engine process was stopped because {error}. Please report this as a bug.")
        except (EOFError, OSError):
            pass
        status = self.process.wait()
        self.alive = False
        for message in output.after_death():
            self._receive(message)
        self._receive(Finished(Ending.ERROR, Failure(self._reason or _why_it_died(status))))

    def send(self, request: Request | None) -> None:
        with self._sending, contextlib.suppress(OSError):  # the reader thread reports a dead engine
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
        from qmon.engine.process.wiring import serve

        super().__init__()
        self._requests: SimpleQueue[Request | None] = SimpleQueue()
        self._thread = Thread(target=serve, args=(self._requests, self._forward), name="qmon engine", daemon=True)
        self._thread.start()

    def _forward(self, message: Message) -> None:
        if self.alive:
            self._receive(message)

    def send(self, request: Request) -> None:
        self._requests.put(request)

    def kill(self, reason: str) -> None:
        """A thread cannot be killed, so it is asked to stop and its later messages are ignored."""
        self.alive = False
        self._requests.put(Stop())
        self._requests.put(None)
        self._receive(Finished(Ending.ERROR, Failure(reason)))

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
