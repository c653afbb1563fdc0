"""The host stages of a workload: as its file states them, and as a plan holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from qmon.model.arrays import ArrayInfo
from qmon.model.errors import suggest
from qmon.model.files import read_text
from qmon.model.host_stages import MAX_WORKERS, HostStage
from qmon.workloads.formula import Formula

if TYPE_CHECKING:  # it imports the file's specifications, which import this
    from qmon.workloads.scope import Scope

_MAX_STAGES = 16
_RESERVED = ("input", "results")


class HostStageSpec(msgspec.Struct, frozen=True):
    name: str
    python: str
    args: tuple[Formula, ...]
    workers: Formula = 1
    when: Formula = 1
    after: str | tuple[str, ...] = ()  # of no effect, since it runs after every download and earlier host stage


@dataclass(frozen=True, slots=True)
class LoadedStage:
    spec: HostStageSpec
    file: Path
    function: str
    code: str


def split_stages(table: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The workload's table without its host stages, and those."""
    stages = table.get("stages")
    if not isinstance(stages, list):
        return table, []
    on_host = [stage for stage in stages if isinstance(stage, dict) and "python" in stage]
    return table | {"stages": [stage for stage in stages if stage not in on_host]}, on_host


def python_file(stage: dict[str, Any], folder: Path) -> Path:
    file = str(stage["python"]).rpartition(":")[0]
    return (folder / Path(file).expanduser()).resolve()


def load_host_stages(stages: list[dict[str, Any]], folder: Path, version: int) -> tuple[LoadedStage, ...]:
    """Reads their files, and runs none of them. Raises ValueError for a mistake."""
    if stages and version < 2:
        raise ValueError("a Python stage needs format version 2. Add version = 2 at the top.")
    if len(stages) > _MAX_STAGES:
        raise ValueError(f"the workload has {len(stages)} Python stages. It may have {_MAX_STAGES}.")
    return tuple(_load(stage, folder) for stage in stages)


def _load(stage: dict[str, Any], folder: Path) -> LoadedStage:
    place = f"stage {stage.get('name', stage['python'])!r}"
    keys = HostStageSpec.__struct_fields__
    for key in stage:
        if key not in keys:
            raise ValueError(f"{place} runs Python, and cannot have the key `{key}`. {suggest(key, keys)}")
    try:
        spec = msgspec.convert(stage, HostStageSpec)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object missing required field", "missing key").replace("`$.", "`")
        raise ValueError(f"{place}: {problem}. Correct it there.") from None
    if not spec.name.isidentifier() or spec.name in _RESERVED:
        raise ValueError(f"{place} gives its name to its result. Choose another, of letters, digits and underscores.")
    file_name, _, function = spec.python.rpartition(":")
    if not (file_name and function.isidentifier()):
        raise ValueError(f'{place} must name a file and a function, as in python = "steps.py:peak".')
    file = python_file(stage, folder)
    code = read_text(file)
    try:
        compile(code, str(file), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise ValueError(f"{place} has a syntax error: {error.msg} ({file.name}, line {error.lineno}).") from None
    return LoadedStage(spec, file, function, code)


def plan_host_stages(
    stages: Sequence[LoadedStage], downloads: Sequence[ArrayInfo], scope: "Scope"
) -> tuple[HostStage, ...]:
    """The enabled stages. Each may read the downloads, and the results of the stages before it."""
    known = [array.name for array in downloads]
    planned = []
    for stage in stages:
        spec = stage.spec
        place = f"stage {spec.name!r}"
        if not scope.number(spec.when, place):
            continue
        if spec.name in known:
            raise ValueError(f"{place} would give a second result of that name. Rename it.")
        args = tuple(_argument(arg, known, scope, place) for arg in spec.args)
        if not any(isinstance(arg, str) for arg in args):
            raise ValueError(f"{place} reads no result. {_hint('', known)}")
        workers = scope.whole(spec.workers, f"workers of {place}")
        if workers > MAX_WORKERS:
            raise ValueError(f"{place} has {workers:,} workers. It may have 1 to {MAX_WORKERS}.")
        planned.append(HostStage(spec.name, str(stage.file), stage.function, stage.code, workers, args))
        known.append(spec.name)
    return tuple(planned)


def _argument(arg: Formula, known: list[str], scope: "Scope", place: str) -> str | int | float:
    if isinstance(arg, str):
        if arg in known:
            return arg
        if arg.isidentifier() and arg not in scope.names:
            raise ValueError(f"{place} reads {arg[:60]!r}, which is not downloaded. {_hint(arg, known)}")
    number = scope.number(arg, place)
    return int(number) if number == int(number) else number


def _hint(name: str, known: list[str]) -> str:
    download = f'Add a stage with download = "{name or "ARRAY"}"'
    return f"{download}, or name one of {', '.join(known)}." if known else f"{download}."
