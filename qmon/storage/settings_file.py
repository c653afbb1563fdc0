"""Settings as a TOML file. Its keys are the names of the options."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import tomli_w

from qmon.model.errors import BadInput
from qmon.model.files import read_toml
from qmon.model.settings import OPTIONS, Settings, find_option
from qmon.model.source_kinds import names_a_file
from qmon.model.text import is_valid
from qmon.storage.files import replacing
from qmon.workloads.file import BUILT_IN

VERSION = 1
_QUOTED = "percent-encoded"  # the key of a value with bytes that are not UTF-8, which TOML cannot hold


def with_paths(settings: Settings, change: Callable[[Path], str]) -> Settings:
    names = ["output", "record", "trigger_folder"]
    names += ["source"] * names_a_file(settings.source) + ["workload"] * (settings.workload not in BUILT_IN)
    changes: dict[str, Any] = {
        name: change(Path(one).expanduser()) for name in names if (one := getattr(settings, name))
    }
    tables = []
    for name, place in settings.table:
        file, mark, dataset = place.partition("#")
        tables.append((name, change(Path(file).expanduser()) + mark + dataset))
    return replace(settings, table=tuple(tables), **changes)


def _text(key: str, value: Any) -> str:
    if isinstance(value, dict):
        if _QUOTED in value:
            return unquote(str(value[_QUOTED]), errors="surrogateescape")
        if find_option(key).kind.placeholder.startswith("NAME="):
            return ",".join(f"{name}={one}" for name, one in value.items())
    elif not isinstance(value, list):
        return str(value)
    raise BadInput(f"{key} cannot be a list or a table. Give it one value.")


def from_options(table: dict[str, Any], base: Settings | None = None) -> Settings:
    """The reverse of `Settings.as_options`."""
    names = [find_option(key).key for key in table]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"{twice} is given twice. Remove one.")
    return (base or Settings()).with_options({key: _text(key, value) for key, value in table.items()})


def load_settings(path: Path) -> Settings:
    """Relative paths in the file are resolved against the file's own folder."""
    table = read_toml(path, VERSION)
    try:
        settings = from_options(table)
    except BadInput as error:
        raise BadInput(f"{path.name}: {error}") from None
    return with_paths(settings, lambda one: str(path.parent.absolute() / one))


def save_settings(settings: Settings, path: Path, chosen: Iterable[str] = ()) -> None:
    """Saves what the user set: the options that differ from their defaults, and those named in `chosen`.

    `force` is not saved, since permission to replace files applies to one run only.
    """
    folder = Path(os.path.abspath(path.parent))  # noqa: PTH100

    def relative(one: Path) -> str:
        whole = Path(os.path.abspath(one))  # noqa: PTH100
        return f"./{whole.relative_to(folder).as_posix()}" if whole.is_relative_to(folder) else str(whole)

    options = with_paths(settings, relative).as_options()
    names = {*settings.differences(Settings()), *chosen} - {"force"}
    keys = {OPTIONS[name].key for name in names}
    options = {key: value for key, value in options.items() if key in keys}
    for key, value in options.items():
        if not is_valid(text := _text(key, value)):
            options[key] = {_QUOTED: quote(text, errors="surrogateescape")}
    with replacing(path) as scratch:
        scratch.write_text(tomli_w.dumps({"version": VERSION, **options}), encoding="utf-8")
