"""Every file that a run reads, by whatever route, so that no output overwrites one."""

import glob
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from qmon import ring
from qmon.model.errors import BadInput
from qmon.model.plan import Plan
from qmon.model.settings import Settings
from qmon.model.source_kinds import STANDARD_INPUT, kind_named
from qmon.storage.files import is_windows_pipe
from qmon.workloads.file import BUILT_IN

Input = tuple[str, Path | int]  # a role, and a path or file descriptor

if sys.platform == "win32":  # cmd.exe gives no meaning to apostrophes and backslashes
    _WORDS, _QUOTING = re.compile(r'(?:"[^"]*"|[^\s<>|&()])+'), re.compile('"')
else:
    _WORDS = re.compile(r"""(?:"[^"]*"|'[^']*'|\\ |[^\s<>|&;()`])+""")
    _QUOTING = re.compile(r"""["']|\\(?= )""")


def _named_in(command: str) -> Iterator[str]:
    """Every path that a shell command might name: quoted, as a pattern or variable, after `if=`, or nested."""
    for word in _WORDS.findall(command):
        plain = os.path.expandvars(_QUOTING.sub("", word))
        for text in {
            plain,
            plain.partition("=")[2],
            plain[2:] if plain.startswith("-") else "",
            plain.strip("'"),
            *plain.split(),
        }:
            yield text
            if "**" not in text and not is_windows_pipe(Path(text)):
                yield from glob.glob(os.path.expanduser(text))  # noqa: PTH111, PTH207


def _source_names(source: str) -> Iterator[str]:
    kind = kind_named(source)
    argument = source.removeprefix(kind.prefix)
    match kind.argument:
        case "file":
            yield argument
        case "command":
            yield from _named_in(argument)
        case "module":
            module = argument.rpartition(":")[0]
            yield from (module, f"{module.replace('.', '/')}.py")
        case "ring":
            with suppress(ValueError):  # opening the source says what is wrong with the name
                yield str(ring.path_of(argument))


def files_read(settings: Settings, source_files: Iterable[Path] = (), plan: Plan | None = None) -> list[Input]:
    """The inputs that the settings name, and those that only the open source and the plan know about."""
    names = [("the source", name) for name in (*_source_names(settings.source), *map(str, source_files))]
    names += [("named in the source's options", value) for _, value in settings.source_options]
    names += [(f"the table {table}", name) for table, name in settings.table]
    workload = [] if settings.workload in BUILT_IN else [settings.workload]
    names += [("part of the workload", name) for name in (*workload, *(plan.files if plan else ()))]
    inputs: list[Input] = [(role, Path(os.path.expanduser(name))) for role, name in names if name]  # noqa: PTH111
    if settings.source == STANDARD_INPUT:
        inputs.append(("the source", 0))
    return inputs


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Input]) -> None:
    """Raises BadInput if an output is an input, even through a link. A device such as /dev/null can be both."""
    inputs = [(role, place) for role, place in inputs if isinstance(place, int) or not is_windows_pipe(place)]
    for output in filterfalse(is_windows_pipe, outputs):
        for role, place in inputs:
            with suppress(OSError):
                status = output.stat()
                if not stat.S_ISCHR(status.st_mode) and os.path.samestat(status, os.stat(place)):  # noqa: PTH116
                    raise BadInput(f"{output} is {role}. Name another output file.")
