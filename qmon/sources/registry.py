"""Opens the source that a name stands for. Each is imported only when it is opened, since some need large libraries."""

import os
import re
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

from qmon.model.errors import BadInput, Failure
from qmon.model.settings import Settings
from qmon.model.source_kinds import FILE, KINDS, UNKNOWN, kind_of, names_a_file
from qmon.sources.interface.library_warnings import LibraryWarnings
from qmon.sources.interface.source import Replay, Source


def _likely_source(name: str) -> str | None:
    """The source that was probably meant by a name that is no file."""
    if match := re.fullmatch(r"(?i)(udp|spead|zmq\+tcp|zmq)?[:/]*((?:[\w.-]+|\[[\w:]+\]):\d+)", name):
        scheme = (match[1] or "udp").lower()
        return f"{'zmq+tcp' if scheme == 'zmq' else scheme}://{match[2]}"
    simulated = [kind.example for kind in KINDS if kind.nature == "SIMULATED"]
    if f"sim:{name}" in simulated:
        return f"sim:{name}"
    if Path(name).suffix:
        return None
    return next(iter(get_close_matches(name.lower(), simulated, n=1, cutoff=0.66)), None)


def _open_file(module: ModuleType, settings: Settings) -> Replay:
    with LibraryWarnings().listening() as heard:
        source: Replay = module.open_source(settings)
    source.info = replace(source.info, notices=source.info.notices + heard.notices(source.info.name))
    if source.info.frames == 0:
        source.close()
        raise BadInput(f"{settings.source} holds no samples. Check that it is the right file.")
    return source


def open_source(settings: Settings) -> Source:
    try:
        kind = kind_of(settings.source)
        if kind is UNKNOWN:
            examples = ", ".join(one.example for one in KINDS)
            raise BadInput(f"qmon has no source for {settings.source[:80]!r}. Give one like {examples}.")
        module = import_module(f"qmon.sources.{kind.module}")
        source: Source = _open_file(module, settings) if kind is FILE else module.open_source(settings)
    except OSError as error:
        if settings.source.startswith("/dev/"):
            raise Failure(f"Cannot open {settings.source}: {error.strerror}. Check that it is on, and free.") from None
        is_no_file = names_a_file(settings.source) and not os.path.lexists(Path(settings.source).expanduser())
        likely = _likely_source(settings.source) if is_no_file else None
        advice = f"Did you mean {likely}?" if likely else "Check its name."
        raise BadInput(f"Cannot open the source {settings.source}: {error.strerror or error}. {advice}") from None
    return source
