"""Messages between processes, as MessagePack.

A message is any value made of numbers, text, tuples, lists, sets, dicts, NumPy arrays and the model's dataclasses,
so a new field or message type needs no code here. Decoding builds only those types, so it runs no foreign code.

A compound value is sent as a list that starts with its tag. A large array follows in a frame of its own, which is
written straight from the array's memory: the engine process must not hold the interpreter lock for a copy.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.messages import RunEvent
from qmon.model.steps import Steps
from qmon.model.timing.histogram import Histogram

MAX_MESSAGE_BYTES = 1 << 30
_INLINE_BYTES = 256 << 10
# The only modules whose classes may be named in a message.
_DATA_MODULES = ("qmon.model.", "qmon.analysis.", "qmon.station.link.protocol")
_SCALARS = {type(None), bool, int, float, bytes}
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}


class BadMessage(OSError):
    """The received data is too large or is not a valid message. The connection can no longer be used."""


class Frames(Protocol):
    """A connection that preserves message boundaries, like a `multiprocessing` connection."""

    def send_bytes(self, buf: Any) -> None: ...

    def recv_bytes(self, maxlength: int | None = None) -> bytes: ...

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Encoded(RunEvent):
    """A message that is ready to be written. The other end receives the original message."""

    frames: tuple[Any, ...]


def _encoded(tree: Any, large: list[NDArray[np.uint8]]) -> Encoded:
    return Encoded((msgspec.msgpack.encode([len(large), tree]), *large))


def encode_in_steps(message: object) -> Steps[Encoded]:
    large: list[NDArray[np.uint8]] = []
    return _encoded((yield from _flatten_in_steps(message, large)), large)


def _flatten_in_steps(value: Any, large: list[NDArray[np.uint8]]) -> Steps[Any]:
    kind: Any = type(value)
    if kind is tuple:
        items = []
        for one in value:
            items.append((yield from _flatten_in_steps(one, large)))
        return ["tuple", *items]
    if not hasattr(kind, "__dataclass_fields__"):
        yield
        return _flatten(value, large)
    name, names = _layout(kind)
    values = {field: getattr(value, field) for field in names}
    for field, one in values.items():
        if type(one) not in _SCALARS:
            values[field] = yield from _flatten_in_steps(one, large)
    return ["object", name, values]


class Channel:
    """Sends and receives messages. One thread may send while another receives.

    Both methods raise OSError or EOFError once the other end has closed.
    """

    def __init__(self, frames: Frames, max_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self.frames, self._max_bytes = frames, max_bytes

    def send(self, message: object) -> None:
        if not isinstance(message, Encoded):
            large: list[NDArray[np.uint8]] = []
            message = _encoded(_flatten(message, large), large)
        for frame in message.frames:
            self.frames.send_bytes(frame)

    def receive(self) -> Any:
        head = self.frames.recv_bytes(self._max_bytes)
        try:
            count, tree = msgspec.msgpack.decode(head)
            room, large = self._max_bytes - len(head), []
            for _ in range(min(count, room // _INLINE_BYTES)):
                large.append(self.frames.recv_bytes(room))
                room -= len(large[-1])
            return _build(tree, iter(large))
        except (OSError, EOFError):
            raise
        except Exception as error:
            raise BadMessage(f"a message cannot be read: {error!r}"[:200]) from None

    def close(self) -> None:
        self.frames.close()


@cache
def _layout(kind: type) -> tuple[str, tuple[str, ...]]:
    """A class's name in messages, and its fields."""
    name = f"{kind.__module__}:{kind.__name__}"
    if _find_class(name) is not kind:
        raise TypeError(f"{name} cannot be sent")
    if is_dataclass(kind):
        return name, tuple(one.name for one in fields(kind))
    return name, getattr(kind, "__struct_fields__", ())


@cache
def _find_class(name: str) -> Any:
    module, _, attribute = name.partition(":")
    kind = getattr(import_module(module), attribute) if module.startswith(_DATA_MODULES) else None
    is_data = isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, msgspec.Struct | Enum))
    if not is_data or kind.__module__ != module:
        raise TypeError(f"{name} is not one of qmon's data classes")
    return kind


@cache
def _describe(dtype: np.dtype[Any]) -> bytes:
    return msgspec.msgpack.encode(dtype_to_descr(dtype))


@lru_cache(256)
def _find_dtype(description: bytes) -> np.dtype[Any]:
    return descr_to_dtype(msgspec.msgpack.decode(description))


def _flatten(value: Any, large: list[NDArray[np.uint8]]) -> Any:
    kind: Any = type(value)
    if kind in _SCALARS:
        return value
    if kind is str:  # a file's name may hold bytes that are not UTF-8
        return value if value.isascii() else ["text", value.encode(errors="surrogatepass")]
    if kind.__name__ in _COLLECTIONS:
        return [kind.__name__, *(_flatten(one, large) for one in value)]
    match value:
        case np.ndarray():
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            if is_large := data.nbytes >= _INLINE_BYTES:
                large.append(data)
            return ["array", _describe(value.dtype), value.shape, None if is_large else data.data]
        case np.generic():
            return value.item()
        case dict():
            return ["dict", *(_flatten(pair, large) for pair in value.items())]
        case Histogram():
            used = np.flatnonzero(value.counts)
            return ["histogram", _flatten((vars(value) | {"counts": None}, used, value.counts[used]), large)]
        case QmonError():
            return ["error", isinstance(value, BadInput), _flatten(str(value), large)]
        case Enum():
            return ["member", _layout(kind)[0], value.name]
        case type():
            return ["class", _layout(value)[0]]
    name, names = _layout(kind)
    return ["object", name, {field: _flatten(getattr(value, field), large) for field in names}]


def _build(tree: Any, large: Iterator[bytes]) -> Any:
    if type(tree) in _SCALARS or type(tree) is str:
        return tree
    match tree:
        case ["object", name, values]:
            return _find_class(name)(**{field: _build(one, large) for field, one in values.items()})
        case ["array", description, shape, data]:
            data = bytearray(next(large) if data is None else data)
            return np.frombuffer(data, _find_dtype(description)).reshape(shape)
        case [tag, *items] if tag in _COLLECTIONS:
            return _COLLECTIONS[tag]([_build(one, large) for one in items])
        case ["dict", *pairs]:
            return dict([_build(pair, large) for pair in pairs])
        case ["text", data]:
            return data.decode(errors="surrogatepass")
        case ["histogram", parts]:
            attributes, used, counts = _build(parts, large)
            histogram = Histogram(1)
            empty = histogram.counts
            vars(histogram).update({name: attributes[name] for name in vars(histogram)}, counts=empty)
            histogram.counts[used] = counts
            return histogram
        case ["error", is_bad_input, text]:
            return (BadInput if is_bad_input else Failure)(_build(text, large))
        case ["member", name, member]:
            return _find_class(name)[member]
        case ["class", name]:
            return _find_class(name)
    raise ValueError("unknown tag")
