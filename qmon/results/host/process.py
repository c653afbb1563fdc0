"""A worker's process. It loads the lab's file and applies its function, until the engine closes the pipe."""

import faulthandler
import inspect
import math
import mmap
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.ipc.spawn import inherited_pipe, take_signals
from qmon.model.errors import suggest
from qmon.results.host.memory import borrow
from qmon.results.host.places import place_among, place_text
from qmon.results.host.protocol import Apply, Array, Borrow, Failed, Forget, Load, Loaded, receive_bytes, send_bytes

_STORED_AS = {"bool": "uint8", "float16": "float32"}
_MAX_MESSAGE = 300


class Server:
    """Answers the engine. A crash or a hang ends the process, and leaves its traceback in the engine's log file."""

    def __init__(self, connection: Any, log: int) -> None:
        self._connection = connection
        self._log = log
        self._memories: dict[str, mmap.mmap] = {}
        # Lent memory is reused after the call, so a function that keeps its argument gets copies.
        self._copies: bool | None = None  # not known before the first call
        self._resets: int | None = None  # the same

    def serve(self) -> None:
        load = self._connection.recv()
        self._file = load.file
        answer = self._load(load)
        self._connection.send(answer)
        while isinstance(answer, Loaded):
            match self._connection.recv():
                case Borrow(name, nbytes):
                    self._memories[name] = borrow(name, nbytes, self._connection)
                case Forget(name):
                    del self._memories[name]
                case Apply() as request:
                    self._answer(self._apply(request))

    def _load(self, load: Load) -> Loaded | Failed:
        path = Path(load.file)
        sys.path.insert(0, str(path.parent))
        module = ModuleType(f"qmon_{path.stem}" if path.stem in sys.modules else path.stem)
        module.__file__ = load.file
        sys.modules[module.__name__] = module
        try:
            with self._timed(load.timeout_s):
                exec(compile(load.code, load.file, "exec"), vars(module))
        except BaseException as error:
            return self._failure(error)
        function = getattr(module, load.function, None)
        if not callable(function):
            names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            return Failed(f"has no function {load.function!r} in {path.name}. {suggest(load.function, names)}")
        self._function: Callable[..., Any] = function
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._place = place_text(code.co_filename, code.co_firstlineno) if code else path.name
        self._reset = vars(module).get("reset")
        return Loaded(self._place, callable(self._reset))

    def _apply(self, request: Apply) -> NDArray[Any] | Failed:
        args = [self._argument(one) if isinstance(one, Array) else one for one in request.args]
        # Every view of an argument refers to its base.
        bases = [weakref.ref(one.base) for one in args if isinstance(one, np.ndarray)]
        try:
            with self._timed(request.timeout_s):
                self._follow_resets(request.resets)
                result = _as_array(self._function(*args))
        except BaseException as error:
            return self._failure(error)
        del args
        if not result.flags.owndata:
            result = result.copy()
        self._copies = self._copies or any(base() is not None for base in bases)
        if result.dtype.kind not in "iufc" or result.dtype.char in "gG":
            return Failed(f"returned values of type {result.dtype}, where qmon needs numbers", self._place, "type")
        return result

    def _follow_resets(self, resets: int) -> None:
        is_due = self._resets not in (None, resets)
        self._resets = resets
        if is_due and callable(self._reset):
            self._reset()

    def _argument(self, array: Array) -> NDArray[Any]:
        values: NDArray[Any]
        if array.memory:
            values = np.frombuffer(self._memories[array.memory], array.dtype, math.prod(array.shape), array.offset)
            if self._copies is not False:
                values = values.copy()
        else:
            values = np.empty(math.prod(array.shape), array.dtype)
            receive_bytes(self._connection, values.view(np.uint8))
        values.flags.writeable = False
        return values.reshape(array.shape)

    def _answer(self, result: NDArray[Any] | Failed) -> None:
        if isinstance(result, Failed):
            self._connection.send(result)
        else:
            self._connection.send(Array(result.dtype.name, result.shape))
            send_bytes(self._connection, result.reshape(-1).view(np.uint8))

    @contextmanager
    def _timed(self, timeout_s: float) -> Iterator[None]:
        """The watchdog needs no interpreter lock, so it also ends a call that hangs in a library."""
        faulthandler.dump_traceback_later(timeout_s, exit=True, file=self._log)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _failure(self, error: BaseException) -> Failed:
        frames = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)]
        place = place_among(reversed(frames), self._file) or getattr(self, "_place", "")
        kind = type(error).__name__
        text = " ".join(str(error).split()).rstrip(".")[:_MAX_MESSAGE]
        return Failed(f"raised {kind}: {text}" if text else f"raised {kind}", place, kind)


def _as_array(value: Any) -> NDArray[Any]:
    if value is None:
        raise TypeError("the function returned None, and must return an array with one row for each record")
    if hasattr(value, "detach"):  # PyTorch
        value = value.detach().cpu()
        value = value.numpy()
    elif hasattr(value, "__cuda_array_interface__"):  # CuPy
        value = value.get()
    array = np.asarray(_unmasked(value))
    if _is_plain(value) and array.dtype.kind in "biufc" and not _has_long_integers(array):
        array = array.astype(np.promote_types(array.dtype, np.float64))
    return np.asarray(array, _STORED_AS.get(array.dtype.name, array.dtype.newbyteorder("=")), order="C")


def _unmasked(value: Any) -> Any:
    """Masked values become NaN. Integers become floats even if none is masked, so that every call gives one type."""
    if isinstance(value, list | tuple):
        return [_unmasked(one) for one in value]
    if not isinstance(value, np.ma.MaskedArray):
        return value
    if value.dtype.kind in "biu":
        value = value.astype(np.float64)
    return value.filled(np.nan)


def _is_plain(value: Any) -> bool:
    """Whether it has only single numbers. The type that NumPy finds for those differs from call to call."""
    if isinstance(value, list | tuple):
        return all(_is_plain(one) for one in value)
    return isinstance(value, int | float) or np.ndim(value) == 0


def _has_long_integers(array: NDArray[Any]) -> bool:
    """Such as times in nanoseconds, which float64 would round."""
    return array.dtype.kind in "iu" and bool((np.abs(array.astype(np.float64)) >= 2**53).any())


def serve_engine(handle: int) -> None:
    take_signals(lambda number: None)  # Ctrl-C reaches the whole group, and the results must still drain
    log = os.dup(0)  # the engine passes the log as standard input, which works on every system
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    faulthandler.enable(log)
    if sys.stdout is not None:
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with suppress(EOFError, ConnectionError):
        Server(inherited_pipe(handle), log).serve()
