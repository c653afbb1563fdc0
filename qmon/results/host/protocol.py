"""What the engine and a worker process say to each other."""

from typing import Any, NamedTuple

from qmon.model.samples import Bytes

WORKER_FLAG = "--host-stage-process"
_CHUNK_BYTES = 256 << 10  # copying this much holds the interpreter lock for some tens of microseconds


class Load(NamedTuple):
    """The first message. The answer is `Loaded` or `Failed`."""

    file: str
    function: str
    code: str
    timeout_s: float


class Loaded(NamedTuple):
    place: str  # of the function's definition
    has_reset: bool


class Borrow(NamedTuple):
    """Shared memory follows."""

    name: str
    nbytes: int


class Forget(NamedTuple):
    name: str


class Array(NamedTuple):
    """An array in borrowed memory. If it names none, its bytes follow the message."""

    dtype: str
    shape: tuple[int, ...]
    memory: str = ""
    offset: int = 0


class Apply(NamedTuple):
    """The answer is an `Array` or `Failed`."""

    args: list[Array | int | float]
    timeout_s: float
    resets: int  # how often the run's state has been reset before these records


class Failed(NamedTuple):
    what: str  # such as "raised ValueError: no peak"
    place: str = ""  # such as "steps.py, line 3"
    kind: str = ""  # what failures with the same cause have in common

    def __str__(self) -> str:
        return f"{self.what} ({self.place})" if self.place else self.what


def send_bytes(connection: Any, data: Bytes) -> None:
    for start in range(0, len(data), _CHUNK_BYTES):
        connection.send_bytes(data[start : start + _CHUNK_BYTES])


def receive_bytes(connection: Any, into: Bytes) -> None:
    for start in range(0, len(into), _CHUNK_BYTES):
        connection.recv_bytes_into(into, start)
