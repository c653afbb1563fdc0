"""A workload as its TOML file states it: a graph of stages over OpenCL sources."""

import os
import re
import tomllib
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from qmon.model.errors import BadInput, suggest
from qmon.model.files import KERNELS, read_text, read_toml
from qmon.model.plan import Parameter
from qmon.model.settings import Settings
from qmon.model.text import is_valid
from qmon.workloads.formula import Formula, evaluate
from qmon.workloads.host_stages import LoadedStage, load_host_stages, python_file, split_stages

VERSION = 2
MAX_STAGES = 64
BUILT_IN = ("spectrum", "camera", "oct", "radio", "pulses", "copy", "busy", "chain", "mixed")

_READY_KEYS = ("name", "ready", "input", "output", "after", "when")
DataType = Literal[
    "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64", "complex64"
]


class Requirement(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    that: Formula
    otherwise: str


class ParameterSpec(Parameter, frozen=True):
    limits: tuple[Formula, Formula] | None = None  # a narrower range that depends on the source


class AxisSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    unit: str = ""
    start: Formula = 0
    step: Formula = 1


class ArraySpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    shape: Formula | tuple[Formula, ...] = ()
    dtype: DataType = "float32"
    axes: tuple[str | AxisSpec, ...] = ()
    unit: str = ""
    is_power: bool = False


class TableSpec(ArraySpec, frozen=True):
    default: Formula = 0
    any_length: bool = False
    capture: str | None = None
    flat_field: bool = False
    dark: str = ""
    help: str = ""


class StageSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    upload: str | None = None
    kernel: str | None = None
    download: str | None = None
    extra: bool = False
    args: tuple[Formula, ...] = ()
    global_size: Formula | tuple[Formula, ...] = ()
    local_size: Formula | tuple[Formula, ...] = ()
    after: str | tuple[str, ...] | None = None
    when: Formula = 1
    lasts: Formula | None = None
    ready: str | None = None
    input: str | None = None
    output: str | None = None
    options: dict[str, Any] = {}  # the other keys of a ready stage


class TunerSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    result: str
    parameter: str
    width_hz: Formula
    unit_hz: float = 1.0


class Spec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    stages: tuple[StageSpec, ...]
    description: str = ""
    program: str | tuple[str, ...] = ()
    build_options: str | tuple[str, ...] = ()
    result: Literal["bytes", "spectrum"] = "bytes"
    parameters: dict[str, ParameterSpec] = {}
    values: dict[str, Formula] = {}
    defines: dict[str, Formula] = {}
    buffers: dict[str, Formula] = {}
    requires: tuple[Requirement, ...] = ()
    arrays: dict[str, ArraySpec] = {}
    tables: dict[str, TableSpec] = {}
    state: dict[str, ArraySpec] = {}
    tuner: TunerSpec | None = None
    record_unit: Formula = 1

    @property
    def memory_names(self) -> list[str]:
        return [*self.buffers, *self.arrays, *self.tables, *self.state]


@dataclass(frozen=True, slots=True)
class Workload:
    path: Path
    spec: Spec
    code: str
    after: dict[str, tuple[str, ...]]  # each stage's dependencies, in an order that respects them
    version: int
    files: tuple[str, ...]
    text: str  # of its TOML file
    host_stages: tuple[LoadedStage, ...] = ()


def listed(value: Formula | tuple[Formula, ...]) -> tuple[Formula, ...]:
    return value if isinstance(value, tuple) else (value,)


def load_workload(name: str) -> Workload:
    path = KERNELS / f"{name}.toml" if name in BUILT_IN else Path(name).expanduser()
    if not path.suffix and not path.exists():
        raise BadInput(f"There is no workload {name!r}. {suggest(name, BUILT_IN)} A TOML file works too.")
    table, on_host = split_stages(read_toml(path, VERSION))
    text = read_text(path)
    version = tomllib.loads(text).get("version", 1)
    try:
        spec = _connected(msgspec.convert(_with_options(table), Spec))
        _check_names(spec)
        _check_stages(spec, version)
        after = _ordered(spec)
        host_stages = load_host_stages(on_host, path.parent, version)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path.name}: {_explained(str(error), table)}") from None
    except ValueError as error:
        raise BadInput(f"{path.name}: {error}") from None
    files = [path.parent / str(file) for file in listed(spec.program)]
    # The directive makes the compiler's log name the user's own file and line.
    code = "".join(f'#line 1 "{file.name.replace(chr(34), "")}"\n{_source(file)}\n' for file in files)
    files += dict.fromkeys(stage.file for stage in host_stages)
    read = tuple(str(file.absolute()) for file in (path, *files))
    return Workload(path, spec, code, after, version, read, text, host_stages)


def _with_options(table: dict[str, Any]) -> dict[str, Any]:
    """Move each ready stage's own keys into its `options`."""

    def set_apart(stage: Any) -> Any:
        if not (isinstance(stage, dict) and "ready" in stage):
            return stage
        own = {key: value for key, value in stage.items() if key not in _READY_KEYS}
        return {key: stage[key] for key in _READY_KEYS if key in stage} | {"options": own}

    stages = table.get("stages")
    return table | {"stages": list(map(set_apart, stages))} if isinstance(stages, list) else table


def _connected(spec: Spec) -> Spec:
    """Fill in the defaults: a ready stage reads the previous stage's output, and names its output after itself."""
    stages: list[StageSpec] = []
    above: str | None = None
    for stage in spec.stages:
        if stage.ready is not None:
            if not (above := stage.input or above):
                raise ValueError(
                    f'stage {stage.name!r} has no upload or ready stage before it. Give it input = "ARRAY".'
                )
            stage = msgspec.structs.replace(stage, input=above, output=stage.output or stage.name)
        above = above if stage.download else stage.upload or stage.output
        stages.append(stage)
    return msgspec.structs.replace(spec, stages=tuple(stages))


def _source(file: Path) -> str:
    """Local includes get absolute paths: PoCL searches the working folder first, and allows no space after -I."""

    def in_full(include: re.Match[str]) -> str:
        header = file.absolute().parent / include[2]
        if os.path.isfile(header) and is_valid(str(header)):  # noqa: PTH113
            return f'{include[1]}"{header.as_posix()}"'
        return include[0]

    return re.sub(r'(?m)^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]', in_full, read_text(file))


def with_valid_parameters(settings: Settings) -> Settings:
    """The settings without the parameters and tables that the workload's current file does not accept."""
    if not (settings.param or settings.table):
        return settings
    spec = load_workload(settings.workload).spec
    known, tables = spec.parameters, tuple(pair for pair in settings.table if pair[0] in spec.tables)
    kept = (pair for pair in settings.param if (one := known.get(pair[0])) and one.min <= pair[1] <= one.max)
    return replace(settings, param=tuple(kept), table=tables)


def whole_frames(settings: Settings, frames: int, most: int) -> int:
    """`frames`, rounded up to the workload's `record_unit` if that stays within `most`."""
    spec = load_workload(settings.workload).spec
    names = {name: parameter.default for name, parameter in spec.parameters.items()} | dict(settings.param)
    try:
        unit = max(1, int(evaluate(spec.record_unit, names | {"fft_size": settings.fft_size})))
    except ValueError as error:
        raise BadInput(f"{Path(settings.workload).name}: in record_unit, {error}") from None
    rounded = max(1, -(-frames // unit)) * unit
    return rounded if rounded <= most else frames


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
            "parameters": ParameterSpec,
            "requires": Requirement,
            "arrays": ArraySpec,
            "tables": TableSpec,
            "state": ArraySpec,
            "tuner": TunerSpec,
        }
        keys = (AxisSpec if ".axes[" in problem else tables.get(unknown[2], Spec)).__struct_fields__
        return f"{problem}. {suggest(unknown[1], (key for key in keys if key != 'options'))}"
    if "Invalid enum" in problem and ".dtype" in problem:
        return f"{problem}. Choose from {', '.join(get_args(DataType))}."
    return f"{problem.replace('Object missing required field', 'missing key')}. Correct it there."


def _check_names(spec: Spec) -> None:
    if not 1 <= len(spec.stages) <= MAX_STAGES:
        raise ValueError(f"the workload has {len(spec.stages)} stages. It needs 1 to {MAX_STAGES}.")
    for name in (*spec.parameters, *spec.values, *spec.defines, *spec.memory_names):
        if not (name.isidentifier() and name.isascii()):
            raise ValueError(f"{name!r} cannot be a name. Use letters, digits and underscores.")
    for name, parameter in spec.parameters.items():
        if not -1e38 < parameter.min <= parameter.default <= parameter.max < 1e38:
            raise ValueError(f"parameter {name} needs finite values with min <= default <= max.")
    for name, table in spec.tables.items():
        if table.flat_field and not (table.capture and table.dtype == "float32"):
            raise ValueError(f"the table {name} is a flat field, so it needs float32 and an array to capture.")
        if table.dark and not (table.flat_field and table.dark in spec.tables.keys() - {name}):
            raise ValueError(f"the dark of the table {name} must name another table, and needs flat_field = true.")


def _check_stages(spec: Spec, version: int) -> None:
    if version < 2 and (spec.arrays or spec.tables or spec.state or any(stage.ready for stage in spec.stages)):
        raise ValueError("arrays, tables, state and ready stages need format version 2. Add version = 2 at the top.")
    known = [*spec.buffers, *spec.arrays]  # the buffers that an upload or download may name
    if version > 1:
        known += (stage.upload for stage in spec.stages if stage.upload and stage.upload.isidentifier())
    for stage in spec.stages:
        if stage.output in (*spec.tables, *spec.state, *known) and stage.output not in spec.arrays:
            raise ValueError(f"stage {stage.name!r} outputs {stage.output}, a name already in use. Rename the output.")
        known += [stage.output] if stage.output else []
    for stage in spec.stages:
        _check_stage(spec, stage, known)


def _check_stage(spec: Spec, stage: StageSpec, known: list[str]) -> None:
    place = f"stage {stage.name!r}"
    if sum(target is not None for target in (stage.upload, stage.kernel, stage.download, stage.ready)) != 1:
        raise ValueError(f"{place} needs exactly one of upload, kernel, ready and download.")
    if stage.extra and stage.download is None:
        raise ValueError(f"{place} is not a download. Remove its extra.")
    if stage.ready is not None:
        if not stage.ready or str(stage.output).startswith("@") or re.match(r"scratch \d", str(stage.output)):
            raise ValueError(f"{place} needs the name of a ready stage, and a plain name for its output.")
    elif stage.input or stage.output or stage.options:
        raise ValueError(f"{place} is not a ready stage. Remove its input, output and options.")
    elif stage.kernel is None:
        if (buffer := stage.upload or stage.download or "") in (*spec.tables, *spec.state):
            raise ValueError(f"{place} copies {buffer}, which all records share. Copy a per-record array instead.")
        if buffer not in known:
            raise ValueError(f"{place} names an unknown buffer {buffer!r}. {suggest(buffer, known)}")
        if stage.args or stage.global_size or stage.local_size or stage.lasts:
            raise ValueError(f"{place} is an upload or download. Remove its args, sizes and lasts.")
    elif not spec.program:
        raise ValueError(f'{place} runs a kernel. Name its file with program = "FILE.cl".')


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
                raise ValueError(
                    f"stage {stage.name!r} comes after an unknown stage {earlier!r}. {suggest(earlier, names)}"
                )
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        raise ValueError(f"the stages form a cycle: {' → '.join(error.args[1])}. Remove one `after` entry.") from None
    ordered: dict[str, tuple[str, ...]] = {}
    while len(ordered) < len(graph):
        name = next(name for name in names if name not in ordered and all(one in ordered for one in graph[name]))
        ordered[name] = graph[name]
    return ordered


def python_files(workload: str) -> frozenset[Path]:
    """The Python files that a workload would run, even if it has mistakes. None if it cannot be read at all."""
    if workload in BUILT_IN:
        return frozenset()
    path = Path(workload).expanduser()
    try:
        return frozenset(python_file(stage, path.parent) for stage in split_stages(read_toml(path, VERSION))[1])
    except (BadInput, ValueError):
        return frozenset()
