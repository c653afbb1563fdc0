"""A workload as its TOML file states it: a graph of stages over OpenCL sources."""

import os
import re
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal

import msgspec

from qmon.model.errors import BadInput, suggest
from qmon.model.files import KERNELS, read_text, read_toml
from qmon.model.plan import Parameter
from qmon.model.settings import Settings
from qmon.workloads.formula import Formula

VERSION = 1
MAX_STAGES = 64
BUILT_IN = ("spectrum", "copy", "busy", "chain", "mixed")


class Requirement(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    that: Formula
    otherwise: str


class StageSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    upload: str | None = None
    kernel: str | None = None
    download: str | None = None
    args: tuple[Formula, ...] = ()
    global_size: Formula | tuple[Formula, ...] = ()
    local_size: Formula | tuple[Formula, ...] = ()
    after: str | tuple[str, ...] | None = None
    when: Formula = 1
    lasts: Formula | None = None


class Spec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    stages: tuple[StageSpec, ...]
    description: str = ""
    program: str | tuple[str, ...] = ()
    build_options: str | tuple[str, ...] = ()
    result: Literal["bytes", "spectrum"] = "bytes"
    parameters: dict[str, Parameter] = {}
    values: dict[str, Formula] = {}
    defines: dict[str, Formula] = {}
    buffers: dict[str, Formula] = {}
    requires: tuple[Requirement, ...] = ()


@dataclass(frozen=True, slots=True)
class Workload:
    path: Path
    spec: Spec
    code: str
    after: dict[str, tuple[str, ...]]  # by stage name, each after those that it depends on


def listed(value: Formula | tuple[Formula, ...]) -> tuple[Formula, ...]:
    return value if isinstance(value, tuple) else (value,)


def load_workload(name: str) -> Workload:
    path = KERNELS / f"{name}.toml" if name in BUILT_IN else Path(name).expanduser()
    if not path.suffix and not path.exists():
        raise BadInput(f"There is no workload {name!r}. {suggest(name, BUILT_IN)} A TOML file works too.")
    table = read_toml(path, VERSION)
    try:
        spec = msgspec.convert(table, Spec)
        _check_names(spec)
        after = _ordered(spec)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path.name}: {_explained(str(error), table)}") from None
    except ValueError as error:
        raise BadInput(f"{path.name}: {error}") from None
    files = [path.parent / str(file) for file in listed(spec.program)]
    # The directive makes the compiler's log name the user's own file and line.
    code = "".join(f'#line 1 "{file.name.replace(chr(34), "")}"\n{_source(file)}\n' for file in files)
    return Workload(path, spec, code, after)


def _source(file: Path) -> str:
    """Headers beside it are named in full: PoCL looks in the working folder first, and takes no space after -I."""

    def in_full(include: re.Match[str]) -> str:
        header = file.absolute().parent / include[2]
        return f'{include[1]}"{header.as_posix()}"' if os.path.isfile(header) else include[0]  # noqa: PTH113

    return re.sub(r'(?m)^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]', in_full, read_text(file))


def with_valid_parameters(settings: Settings) -> Settings:
    """Without the values that the workload's file, as it is now, has no place for."""
    if not settings.param:
        return settings
    known = load_workload(settings.workload).spec.parameters
    kept = (pair for pair in settings.param if (one := known.get(pair[0])) and one.min <= pair[1] <= one.max)
    return replace(settings, param=tuple(kept))


def _explained(problem: str, table: dict[str, Any]) -> str:
    problem = (
        problem.replace("`$.", "`").replace(" - at ", " in ").replace("Object contains unknown field", "unknown key")
    )
    if at := re.search(r"`stages\[(\d+)\]", problem):
        stage = table["stages"][int(at[1])]
        problem += f", the stage {stage['name']!r}" if isinstance(stage, dict) and "name" in stage else ""
    if unknown := re.match(r"unknown key `(.*?)`(?: in `(\w+))?", problem):
        tables: dict[str, type[msgspec.Struct]] = {
            "stages": StageSpec,
            "parameters": Parameter,
            "requires": Requirement,
        }
        return f"{problem}. {suggest(unknown[1], tables.get(unknown[2], Spec).__struct_fields__)}"
    return f"{problem.replace('Object missing required field', 'missing key')}. Correct it there."


def _check_names(spec: Spec) -> None:
    if not 1 <= len(spec.stages) <= MAX_STAGES:
        raise ValueError(f"it has {len(spec.stages)} stages. Give it 1 to {MAX_STAGES}.")
    for name in (*spec.parameters, *spec.values, *spec.defines, *spec.buffers):
        if not (name.isidentifier() and name.isascii()):
            raise ValueError(f"{name!r} cannot be a name. Use letters, digits and underscores.")
    for name, parameter in spec.parameters.items():
        if not -1e38 < parameter.min <= parameter.default <= parameter.max < 1e38:
            raise ValueError(f"parameter {name} needs finite values with min <= default <= max.")
    for stage in spec.stages:
        if sum(target is not None for target in (stage.upload, stage.kernel, stage.download)) != 1:
            raise ValueError(f"stage {stage.name!r} needs exactly one of upload, kernel and download.")
        if stage.kernel is None:
            if (buffer := stage.upload or stage.download or "") not in spec.buffers:
                raise ValueError(f"stage {stage.name!r} names no buffer: {buffer!r}. {suggest(buffer, spec.buffers)}")
            if stage.args or stage.global_size or stage.local_size or stage.lasts:
                raise ValueError(f"stage {stage.name!r} is a copy. Remove its args, sizes and lasts.")
        elif not spec.program:
            raise ValueError(f'stage {stage.name!r} runs a kernel. Name its file with program = "FILE.cl".')


def _ordered(spec: Spec) -> dict[str, tuple[str, ...]]:
    """The graph in the file's order, except that a stage listed too early moves behind what it depends on."""
    names = [stage.name for stage in spec.stages]
    graph: dict[str, tuple[str, ...]] = {}
    for index, stage in enumerate(spec.stages):
        if stage.name in graph:
            raise ValueError(f"two stages are named {stage.name!r}. Rename one.")
        graph[stage.name] = tuple(names[index - 1 : index] if stage.after is None else map(str, listed(stage.after)))
        for earlier in graph[stage.name]:
            if earlier not in names:
                raise ValueError(f"stage {stage.name!r} comes after no stage: {earlier!r}. {suggest(earlier, names)}")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        raise ValueError(f"the stages form a cycle: {' → '.join(error.args[1])}. Remove one of those afters.") from None
    ordered: dict[str, tuple[str, ...]] = {}
    while len(ordered) < len(graph):
        name = next(name for name in names if name not in ordered and all(one in ordered for one in graph[name]))
        ordered[name] = graph[name]
    return ordered
