"""A script's keyword arguments as the text that the command line would get, so both have the same checks and words."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.settings import OPTIONS, Settings, find_option
from qmon.station.permissions import code_in
from qmon.storage.settings_file import load_settings


def as_text(name: str, value: Any) -> str:
    """None and an empty text mean the default."""
    match value:
        case None:
            return ""
        case Mapping():
            return ",".join(f"{key}={as_text(name, one)}" for key, one in value.items())
        case (row, column, rows, columns) if name == "region":
            return f"{row},{column},{rows}x{columns}"
        case tuple() | list():
            return ("x" if name == "shape" else ",").join(as_text(name, one) for one in value)
        case os.PathLike():
            return os.fsdecode(value)
        case np.ndarray():
            return as_text(name, value.tolist())
        case np.generic():
            return str(value.item())
    return str(value)


def as_texts(options: Mapping[str, Any]) -> dict[str, str]:
    names = (find_option(key).name for key in options)
    return {name: as_text(name, value) for name, value in zip(names, options.values(), strict=True)}


def take_arrays(options: dict[str, Any]) -> dict[str, NDArray[Any]]:
    """Removes the tables that are given as values, which no text can hold, and returns them."""
    tables = options.get("table")
    if not isinstance(tables, Mapping):
        return {}
    files = {name: one for name, one in tables.items() if isinstance(one, str | os.PathLike | None)}
    options["table"] = files
    if not files:
        del options["table"]
    return {name: _table_values(name, one) for name, one in tables.items() if name not in files}


def _table_values(name: str, values: Any) -> NDArray[Any]:
    with suppress(ValueError):
        array = np.asarray(values)
        if array.dtype.kind in "biufc":
            return array
    raise BadInput(f"The table {name} needs an array of numbers, or a file's name.")


def settings_from(config: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> Settings:
    if not isinstance(config, str | os.PathLike | None):
        raise BadInput("config is the name of a settings file. Give options by name, as in start(**options).")
    texts = as_texts(options)
    settings = load_settings(Path(config)) if config else Settings()
    for name, text in texts.items():
        settings = settings.with_text(name, text)
    for name, code in code_in(settings).items():
        if name not in texts:
            key = OPTIONS[name].key
            raise BadInput(f"{config} would run this on your computer: {code!r}. To allow that, give the same {key}.")
    if settings.engine == "thread":
        raise BadInput("A script's run needs an engine process of its own. Leave out engine.")
    return settings
