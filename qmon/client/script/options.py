"""A script's keyword arguments as the text that the command line would get, so both have the same checks and words."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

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
        case np.ndarray() if value.ndim:
            raise BadInput(
                f"{name} cannot be an array here. Give a table its values with run.set, once it has started."
            )
        case np.generic():
            return str(value.item())
    return str(value)


def as_texts(options: Mapping[str, Any]) -> dict[str, str]:
    names = (find_option(key).name for key in options)
    return {name: as_text(name, value) for name, value in zip(names, options.values(), strict=True)}


def settings_from(config: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> Settings:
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
