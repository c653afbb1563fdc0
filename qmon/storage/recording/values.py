"""Where a recording differs from the live objects: fields that it leaves out, older forms, and settings as text."""

import math
from dataclasses import replace
from typing import Any

import msgspec

from qmon.model import codec
from qmon.model.settings import OPTIONS, Settings
from qmon.storage.recording import schema


def stored_fields(kind: type) -> list[str]:
    left_out = schema.NOT_STORED.get(kind.__name__, "").split()
    return [name for name in codec.field_types(kind) if name not in left_out]


def to_stored(value: Any) -> Any:
    """What the codec is given to write."""
    match value:
        case Settings():
            return {option.key: _option_value(value, name) for name, option in OPTIONS.items()}
        case tuple() | list():
            return [to_stored(one) for one in value]
        case dict():
            return {key: to_stored(one) for key, one in value.items()}
        case _ if codec.is_data_class(type(value)):
            return {name: to_stored(getattr(value, name)) for name in stored_fields(type(value))}
    return value


def from_stored(stored: Any, kind: Any) -> Any:
    """Raises ValueError, TypeError or LookupError for a value that does not fit the type."""
    return codec.Builder(upgrade=_upgrade).build(stored, kind)


def _upgrade(kind: type, stored: Any) -> Any:
    if kind is Settings:
        return _settings(stored)
    if kind.__name__ in schema.UPGRADES:
        return schema.UPGRADES[kind.__name__](stored)
    return stored


def _option_value(settings: Settings, name: str) -> Any:
    """As typed on the command line, except where that text would round a number."""
    match value := getattr(settings, name):
        case None | float() | ((str(), _), *_):
            return value
    return settings.text(name)


def _option_text(value: Any) -> str:
    """Version 1 stores integers and flags as values instead of text."""
    if isinstance(value, list):
        return ",".join(f"{name}={one}" for name, one in value)
    return "max" if value == math.inf else str(value)


def _settings(stored: Any) -> Settings:
    values: dict[str, Any] = {}
    for key, value in msgspec.convert(stored, dict[str, Any]).items():
        if option := OPTIONS.get(key.replace("-", "_")):
            values[option.name] = None if value is None else option.kind.parse(_option_text(value))
    return replace(Settings(), **values)
