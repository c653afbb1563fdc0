"""Values as MessagePack, for messages between processes and for recordings.

msgspec writes the data classes, and checks what it reads against their annotations, so a new field or class needs no
code here. The hooks add what it lacks: arrays, histograms, errors, and text that is not UTF-8.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache, partial
from types import UnionType
from typing import Any, ClassVar, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.text import is_valid
from qmon.model.timing.histogram import Histogram

LARGE_BYTES = 256 << 10
HOOKED_TYPES = (np.ndarray, Histogram, QmonError)
COLLECTIONS = (tuple, list, set, frozenset, dict)
_RAW_TEXT = 1  # a MessagePack extension type
_NUMBER = bool | int | float  # NumPy hides the difference from the type checker, so a number is read as it was written

Upgrade = Callable[[type, Any], Any]


class _StoredArray(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]
    data: bytes | int  # or its place among the large arrays


class _StoredHistogram(NamedTuple):
    maximum: float
    counts: list[int]
    lowest: float
    first_bin: int = 0


class _RawText:
    """Text with bytes that are not UTF-8, as a file's name may have."""

    def __init__(self, text: str) -> None:
        self.data = text.encode(errors="surrogatepass")


class _Hooked(type):
    """Stands for a data class in an annotation. msgspec would build the class itself, without calling a hook."""

    kind: type

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.kind)


def is_data_class(kind: Any) -> bool:
    return isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, msgspec.Struct))


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def class_of(annotation: Any) -> Any:
    """An annotation without its arguments. From NumPy 2.5 on, `NDArray` is an alias that must be resolved."""
    base = get_origin(annotation) or annotation
    if hasattr(base, "__value__"):
        return class_of(base.__value__)
    return base


@cache
def field_types(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    if is_dataclass(kind):
        return {field.name: hints[field.name] for field in fields(kind)}
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def encode(value: Any, large: list[memoryview] | None = None) -> bytes:
    """Given `large`, this appends the memory of each large array to it, and does not copy that array."""
    hook = partial(_write_hooked, large)
    large_count = len(large or ())
    try:
        return msgspec.msgpack.encode(value, enc_hook=hook)
    except UnicodeEncodeError:
        if large:
            del large[large_count:]
        plain = msgspec.to_builtins(value, builtin_types=(bytes, bytearray, memoryview, msgspec.Raw), enc_hook=hook)
        return msgspec.msgpack.encode(_mark_raw_text(plain), enc_hook=hook)


def _mark_raw_text(plain: Any) -> Any:
    match plain:
        case str() if not is_valid(plain):
            return _RawText(plain)
        case tuple() | list():
            return tuple(map(_mark_raw_text, plain))
        case dict():
            return dict(map(_mark_raw_text, plain.items()))
    return plain


_describe_dtype = cache(dtype_to_descr)


def _write_hooked(large: list[memoryview] | None, value: Any) -> Any:
    match value:
        case np.ndarray():
            data = value.ravel().view(np.uint8).data
            if large is None or data.nbytes < LARGE_BYTES:
                return _describe_dtype(value.dtype), value.shape, data
            large.append(data)
            return _describe_dtype(value.dtype), value.shape, len(large) - 1
        case np.generic():
            return value.item()
        case Histogram():
            used = (value.counts != 0).tobytes()
            first_bin = max(0, used.find(1))
            return value.maximum, value.counts[first_bin : used.rfind(1) + 1].tolist(), value._lowest, first_bin
        case QmonError():
            return str(value), value.exit_status
        case _RawText():
            return msgspec.msgpack.Ext(_RAW_TEXT, value.data)
    raise TypeError(f"{type(value).__name__} cannot be encoded")


def decode(data: bytes) -> Any:
    """Plain maps, lists, numbers and text, from which a `Builder` makes objects."""
    return msgspec.msgpack.decode(data, ext_hook=_read_raw_text)


def _read_raw_text(code: int, data: memoryview) -> str:
    if code != _RAW_TEXT:
        raise ValueError(f"extension type {code} is unknown")
    return str(data, "utf-8", "surrogatepass")


@cache
def _stand_in(kind: type) -> type:
    return _Hooked(kind.__name__, (), {"kind": kind})


@cache
def _readable(annotation: Any) -> Any:
    """The annotation that msgspec is given: with a stand-in for each data class, and any number for a number."""
    base = class_of(annotation)
    parts = get_args(annotation)
    if annotation in (bool, int, float):
        return _NUMBER
    if base in HOOKED_TYPES:
        return base
    if is_data_class(annotation):
        return _stand_in(annotation)
    if is_union(annotation):
        return Union[tuple(map(_readable, parts))]  # noqa: UP007
    if base in COLLECTIONS and parts:
        return base[tuple(map(_readable, parts))]
    return annotation


@cache
def _layout(kind: type, names: tuple[str, ...]) -> Any:
    types = field_types(kind)
    return msgspec.defstruct(kind.__name__, [(name, _readable(types[name])) for name in names])


class Builder:
    """Makes objects from decoded data: those of the classes that an annotation names, and no others.

    Data that does not fit raises ValueError, TypeError or LookupError. `large` holds the bytes of the arrays that
    `encode` set apart. `upgrade` gets each data class with its decoded form, and returns today's form or the object.
    """

    def __init__(self, large: list[bytes] | None = None, upgrade: Upgrade | None = None) -> None:
        self._large = dict(enumerate(large or ()))
        self._upgrade = upgrade

    def build(self, plain: Any, annotation: Any) -> Any:
        return msgspec.convert(plain, _readable(annotation), dec_hook=self._read_hooked)

    def build_fields(self, plain: Any, kind: type) -> dict[str, Any]:
        """Skips names that the class lacks. Fields that the data lacks are left to their defaults."""
        names = tuple(name for name in field_types(kind) if name in plain)
        checked = msgspec.convert(plain, _layout(kind, names), dec_hook=self._read_hooked)
        return msgspec.structs.asdict(checked)

    def _read_hooked(self, kind: type, plain: Any) -> Any:
        if isinstance(kind, _Hooked):
            return self._read_object(kind.kind, plain)
        if kind is np.ndarray:
            return self._read_array(msgspec.convert(plain, _StoredArray))
        if kind is Histogram:
            return _read_histogram(msgspec.convert(plain, _StoredHistogram))
        if kind is QmonError:
            return _read_error(*msgspec.convert(plain, tuple[str, int]))
        raise TypeError(f"{kind.__name__} cannot be decoded")

    def _read_object(self, kind: type, plain: Any) -> Any:
        if self._upgrade:
            plain = self._upgrade(kind, plain)
        if isinstance(plain, kind):
            return plain
        return kind(**self.build_fields(plain, kind))

    def _read_array(self, stored: _StoredArray) -> NDArray[Any]:
        data = stored.data
        if isinstance(data, int):
            data = self._large.pop(data)
        return np.frombuffer(data, descr_to_dtype(stored.dtype)).reshape(stored.shape).copy()


def _read_histogram(stored: _StoredHistogram) -> Histogram:
    histogram = Histogram(stored.lowest)
    histogram.maximum = stored.maximum
    histogram.counts[stored.first_bin : stored.first_bin + len(stored.counts)] = stored.counts
    return histogram


def _read_error(text: str, exit_status: int) -> QmonError:
    if exit_status == BadInput.exit_status:
        return BadInput(text)
    return Failure(text)
