"""Messages between processes, as MessagePack.

A message is any value made of numbers, text, collections, NumPy arrays and qmon's data classes, so a new field or
message class needs no code here. Decoding builds only those types, so it runs no foreign code.

The codec reads a field by its annotation. Where that leaves the class open, as a union, a base class or `Any` does,
the value goes in a list that starts with a label. A large array goes in a frame of its own, which is written
straight from the array's memory: the engine process must not hold the interpreter lock for a copy.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, EnumType
from functools import cache
from importlib import import_module
from types import NoneType
from typing import Any, Literal, Protocol, get_args

import msgspec
import numpy as np

from qmon.model import codec
from qmon.model.messages import Report, RunEvent, Totals
from qmon.model.steps import Steps

MAX_MESSAGE_BYTES = 1 << 30
# The only modules whose classes may be named in a message.
_DATA_MODULES = ("qmon.model.", "qmon.analysis.", "qmon.station.link.protocol")
_SCALARS = (NoneType, bool, int, float, str, bytes)
_COLLECTIONS = {kind.__name__: kind for kind in codec.COLLECTIONS}
_HOOKED_TYPES = {kind.__name__: kind for kind in codec.HOOKED_TYPES}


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


def encode(message: object) -> Encoded:
    return _frame(_label(message), [])


def encode_in_steps(report: Report) -> Steps[Encoded]:
    """Takes a step for each histogram, table and preview. One call for all would hold up a record for too long."""
    large: list[memoryview] = []
    label, name, typed, labelled = _label(report)
    typed = yield from _encode_parts(typed, large)
    yield
    return _frame([label, name, typed, labelled], large)


def _encode_parts(fields: dict[str, Any], large: list[memoryview]) -> Steps[dict[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, codec.HOOKED_TYPES):
            yield
            fields[name] = msgspec.Raw(codec.encode(value, large))
        elif isinstance(value, Totals):
            fields[name] = yield from _encode_parts(_field_values(value), large)
        elif name == "previews":
            fields[name] = []
            for preview in value:
                yield
                fields[name].append(msgspec.Raw(codec.encode(preview, large)))
    return fields


def _field_values(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    return {name: getattr(value, name) for name in codec.field_types(kind)}


def _frame(body: Any, large: list[memoryview]) -> Encoded:
    """A message's frame is `[0, body]`. Any large arrays go before it, after a frame of `[their count, None]`.

    Every release frames its greeting so, and can therefore read that of any other.
    """
    frame = codec.encode([0, body], large)
    if large:
        return Encoded((codec.encode([len(large), None]), *large, frame))
    return Encoded((frame,))


class Channel:
    """Sends and receives messages. One thread may send while another receives.

    Both methods raise OSError or EOFError once the other end has closed.
    """

    def __init__(self, frames: Frames, max_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self.frames = frames
        self._max_bytes = max_bytes

    def send(self, message: object) -> None:
        if not isinstance(message, Encoded):
            message = encode(message)
        for frame in message.frames:
            self.frames.send_bytes(frame)

    def receive(self) -> Any:
        frame = self.frames.recv_bytes(self._max_bytes)
        try:
            count, body = codec.decode(frame)
            large: list[bytes] = []
            if count:
                *large, frame = self._receive_frames(count + 1)
                _, body = codec.decode(frame)
            return _build(body, codec.Builder(large))
        except (OSError, EOFError):
            raise
        except Exception as error:
            raise BadMessage(f"a message cannot be read: {error!r}"[:200]) from None

    def _receive_frames(self, count: int) -> Iterator[bytes]:
        room_bytes = self._max_bytes
        if count > room_bytes // codec.LARGE_BYTES + 1:
            raise BadMessage("a message is too large")
        for _ in range(count):
            frame = self.frames.recv_bytes(room_bytes)
            room_bytes -= len(frame)
            yield frame

    def close(self) -> None:
        self.frames.close()


@cache
def _name_class(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__name__}"
    if _find_class(name) is not kind:
        raise TypeError(f"{name} cannot be sent")
    return name


@cache
def _find_class(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if module.startswith(_DATA_MODULES):
        kind = getattr(import_module(module), attribute)
        if (codec.is_data_class(kind) or isinstance(kind, EnumType)) and kind.__module__ == module:
            return kind
    raise TypeError(f"{name} is not one of qmon's data classes")


def _needs_label(annotation: Any) -> bool:
    base = codec.class_of(annotation)
    parts = [part for part in get_args(annotation) if part not in (NoneType, ...)]
    if base in (*_SCALARS, *codec.HOOKED_TYPES, Literal):
        return False
    if codec.is_union(annotation) and len(parts) > 1:
        return not all(part in _SCALARS for part in parts)
    if codec.is_union(annotation) or base in codec.COLLECTIONS:
        return not parts or any(map(_needs_label, parts))
    if isinstance(annotation, EnumType):
        return not issubclass(annotation, int | str)
    if codec.is_data_class(annotation):
        is_base_class = annotation.__subclasses__() or not codec.field_types(annotation)
        return bool(is_base_class or _labelled_fields(annotation))
    return True


@cache
def _labelled_fields(kind: type) -> frozenset[str]:
    return frozenset(name for name, annotation in codec.field_types(kind).items() if _needs_label(annotation))


def _label(value: Any) -> Any:
    kind: Any = type(value)
    if kind in _SCALARS or isinstance(value, np.generic):
        return value
    if codec.is_data_class(kind):
        typed = _field_values(value)
        labelled = {name: _label(typed.pop(name)) for name in _labelled_fields(kind)}
        return ["object", _name_class(kind), typed, labelled]
    if isinstance(value, dict):
        return ["dict", *map(_label, value.items())]
    if kind in codec.COLLECTIONS:
        return [kind.__name__, *map(_label, value)]
    if isinstance(value, Enum):
        return ["member", _name_class(kind), value.name]
    for label, hooked_type in _HOOKED_TYPES.items():
        if isinstance(value, hooked_type):
            return [label, value]
    if isinstance(value, type):
        return ["class", _name_class(value)]
    raise TypeError(f"{kind.__name__} cannot be sent")


def _build(plain: Any, builder: codec.Builder) -> Any:
    if type(plain) in _SCALARS:
        return plain
    match plain:
        case ["object", name, typed, labelled]:
            kind = _find_class(name)
            values = {field: _build(one, builder) for field, one in labelled.items()}
            return kind(**builder.build_fields(typed, kind), **values)
        case [label, *items] if label in _COLLECTIONS:
            return _COLLECTIONS[label]([_build(one, builder) for one in items])
        case ["member", name, member]:
            return _find_class(name)[member]
        case [label, value] if label in _HOOKED_TYPES:
            return builder.build(value, _HOOKED_TYPES[label])
        case ["class", name]:
            return _find_class(name)
    raise ValueError("unknown label")


_label(Report())  # fills the caches, which takes too long for a step of the scheduling thread
