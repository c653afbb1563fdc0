"""The engine's side of a host stage's worker processes."""

import math
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import connection
from queue import SimpleQueue
from threading import Thread
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.ipc.spawn import describe_exit, spawn
from qmon.model.errors import BadInput
from qmon.model.host_stages import HostStage
from qmon.model.units import format_bytes, format_ns
from qmon.results.host import memory
from qmon.results.host.places import place_in_dump
from qmon.results.host.protocol import (
    WORKER_FLAG,
    Apply,
    Array,
    Borrow,
    Failed,
    Forget,
    Load,
    Loaded,
    receive_bytes,
    send_bytes,
)

_LOAD_TIMEOUTS = 6  # importing a large library takes longer than any call
_MARGIN_S = 5  # beyond a timeout, before the engine ends a process that has not ended itself
_EXIT_S = 2
_MAX_RESULT_BYTES = 4 << 30


@dataclass(slots=True, eq=False)
class Call:
    """One call of the function. A worker's thread fills in the rest, and sets `outcome` last."""

    args: list[NDArray[Any] | int | float]
    timeout_s: float
    resets: int
    when_done: Callable[[], None]
    worker: int = 0
    start_ns: int = 0  # on the clock of `perf_counter_ns`
    end_ns: int = 0
    restart_ns: int = 0  # how much of that time went on starting a new process
    outcome: NDArray[Any] | Failed | None = None


class Worker:
    """One process, which is started again after a crash or a hang. Only `kill` may be called from a second thread."""

    def __init__(self, stage: HostStage, timeout_s: float) -> None:
        self._stage = stage
        self._load_s = _LOAD_TIMEOUTS * timeout_s
        self._killed = False
        self._start()

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._lent: set[str] = set()
        self._connection, theirs = connection.Pipe()
        output = 2 if sys.stderr else subprocess.DEVNULL  # a print must not land in the JSON on standard output
        with theirs:
            self._process = spawn(WORKER_FLAG, theirs.fileno(), stdin=self._log, stdout=output)

    def load(self) -> Loaded | Failed:
        stage = self._stage
        try:
            self._connection.send(Load(stage.file, stage.function, stage.code, self._load_s))
            answer: Loaded | Failed = self._receive(self._load_s)
        except (EOFError, OSError):
            return self._last_words(self._load_s)
        if isinstance(answer, Failed):
            self.close()
        return answer

    def apply(self, call: Call) -> NDArray[Any] | Failed:
        if self._killed:
            return Failed("was stopped")
        if self._connection.closed or self._process.poll() is not None:
            self.close()
            self._start()
            answer = self.load()
            call.restart_ns = perf_counter_ns() - call.start_ns
            if isinstance(answer, Failed):
                return answer
        try:
            self._send(call)
            return self._result(call.timeout_s)
        except (EOFError, OSError):
            return self._last_words(call.timeout_s)

    def _send(self, call: Call) -> None:
        for name in [name for name in self._lent if not memory.exists(name)]:
            self._lent.remove(name)
            self._connection.send(Forget(name))
        args = [self._describe(one) if isinstance(one, np.ndarray) else one for one in call.args]
        self._connection.send(Apply(args, call.timeout_s, call.resets))
        for described, values in zip(args, call.args, strict=True):
            if isinstance(described, Array) and not described.memory:
                send_bytes(self._connection, np.reshape(values, -1).view(np.uint8))

    def _describe(self, values: NDArray[Any]) -> Array:
        place = memory.place_of(values)
        if place is None:
            return Array(values.dtype.name, values.shape)
        if place.memory.name not in self._lent:
            self._lent.add(place.memory.name)
            self._connection.send(Borrow(place.memory.name, len(place.memory)))
            memory.lend(place.memory, self._connection, self._process.pid)
        return Array(values.dtype.name, values.shape, place.memory.name, place.offset)

    def _result(self, timeout_s: float) -> NDArray[Any] | Failed:
        answer: Array | Failed = self._receive(timeout_s)
        if isinstance(answer, Failed):
            return answer
        nbytes = math.prod(answer.shape) * np.dtype(answer.dtype).itemsize
        if nbytes > _MAX_RESULT_BYTES:
            self._process.kill()
            self.close()
            return Failed(f"returned {format_bytes(nbytes)}, over the limit of 4 GiB for one call", kind="size")
        data = np.empty(nbytes, np.uint8)
        receive_bytes(self._connection, data)
        return data.view(answer.dtype).reshape(answer.shape)

    def _receive(self, timeout_s: float) -> Any:
        if not self._connection.poll(timeout_s + _MARGIN_S):
            self._log.write(b"Timeout")
            self._log.flush()
            self._process.kill()
            raise EOFError
        return self._connection.recv()

    def _last_words(self, timeout_s: float) -> Failed:
        """Why the process has ended."""
        self._wait()
        self._log.seek(0)
        dump = self._log.read(1 << 16).decode("ascii", "replace")
        self.close()
        place = place_in_dump(dump, self._stage.file)
        if dump.startswith("Timeout"):
            return Failed(f"was ended after {format_ns(timeout_s * 1e9)} with no answer", place, "hang")
        return Failed(f"crashed with {describe_exit(self._process.returncode)}", place, "crash")

    def _wait(self) -> None:
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_S)
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """Gives the process time to exit by itself, so that it can close the lab's files."""
        self._wait()
        self._log.close()

    def kill(self) -> None:
        self._killed = True
        self._process.kill()


class Workers:
    """The workers of one stage. Each has a thread in the engine, which takes calls from one queue."""

    def __init__(self, stage: HostStage, timeout_s: float) -> None:
        """Returns once the lab's file is loaded. Raises BadInput if it cannot be."""
        self.stage = stage
        self._workers = [Worker(stage, timeout_s) for _ in range(stage.workers)]
        with ThreadPoolExecutor(stage.workers, "qmon host stage") as pool:
            answers = list(pool.map(Worker.load, self._workers))
        for answer in answers:
            if isinstance(answer, Failed):
                for worker in self._workers:
                    worker.close()
                raise BadInput(f"The stage {stage.title} cannot be loaded: it {str(answer).rstrip('. ')}.")
            self.place = answer.place  # of the function's definition
            self.has_reset = answer.has_reset
        self._calls: SimpleQueue[Call | None] = SimpleQueue()
        self._threads = [
            Thread(target=_serve, args=(worker, number, self._calls), name="qmon host stage", daemon=True)
            for number, worker in enumerate(self._workers)
        ]
        for thread in self._threads:
            thread.start()
        # Also ends workers whose run never started.
        self.dismiss = weakref.finalize(self, self._calls.put, None)

    @property
    def have_ended(self) -> bool:
        return not any(thread.is_alive() for thread in self._threads)

    def submit(self, call: Call) -> None:
        self._calls.put(call)

    def close(self, abandon: bool) -> None:
        """Waits until the processes have ended. With `abandon`, their calls are not finished first."""
        if abandon:
            for worker in self._workers:
                worker.kill()
        self.dismiss()
        for thread in self._threads:
            thread.join()


def _serve(worker: Worker, number: int, calls: SimpleQueue[Call | None]) -> None:
    while (call := calls.get()) is not None:
        call.worker = number
        call.start_ns = perf_counter_ns()
        try:
            outcome = worker.apply(call)
        except (OSError, MemoryError) as error:
            worker.close()
            outcome = Failed(f"could not be run: {error}", kind="system")
        call.end_ns = perf_counter_ns()
        call.args = []
        call.outcome = outcome
        call.when_done()
    calls.put(None)  # for the next thread
    worker.close()
