"""A workload with concrete sizes, for one set of settings on one device."""

from dataclasses import dataclass, field, replace

import msgspec

from qmon.model.arrays import ArrayInfo, Table
from qmon.model.errors import BadInput
from qmon.model.host_stages import HostStage
from qmon.model.trace import StageKind

SPIN = "spin"  # the argument that the engine chooses so that a kernel takes the time that `lasts` asks for
# Arguments that the engine sets for each chain: how many real records it has, the number of the first, how many the
# kernel's state has seen so far, and whether records were lost just before it.
PROGRESS = RECORDS, FIRST_RECORD, RECORDS_BEFORE, AFTER_GAP = (
    "@records",
    "@first_record",
    "@records_before",
    "@after_gap",
)
C_TYPES = {
    "char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16", "int": "int32", "uint": "uint32",
    "long": "int64", "ulong": "uint64", "float": "float32", "double": "float64",
}  # fmt: skip


class Parameter(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    default: int | float
    min: int | float
    max: int | float
    help: str = ""
    label: str = ""  # shown in the window in place of the name, with its unit
    resets: bool = False  # a change resets the state, since totals would otherwise mix two definitions

    @property
    def whole(self) -> bool:
        return all(isinstance(value, int) for value in (self.default, self.min, self.max))


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    kind: StageKind
    target: str  # a buffer or a kernel
    after: tuple[int, ...]
    nbytes: int = 0
    args: tuple[str | float, ...] = ()  # a string is a buffer, a table, state, a constant, SPIN or one of PROGRESS
    global_size: tuple[int, ...] = ()
    local_size: tuple[int, ...] = ()
    lasts_s: float | None = None
    follows: tuple[int, ...] = ()  # the steps of the chain before that it waits for, since it shares their state
    is_ready: bool = False  # its kernel is in the plan's `ready_code`
    outputs: int = 1  # how many of its last arguments a ready kernel writes
    is_early: bool = False  # a download whose result follows the others', although it is made before theirs


@dataclass(frozen=True, slots=True)
class Recipe:
    """How the host works out a constant array for a ready stage."""

    maker: str
    inputs: tuple[str | float, ...]
    dtype: str
    nbytes: int


@dataclass(frozen=True, slots=True)
class Tuner:
    """How a parameter tunes within a spectrum. The pass band's middle is at `centre_hz` + its value × `unit_hz`."""

    result: str  # the spectrum of the whole band
    parameter: str
    unit_hz: float
    centre_hz: float
    width_hz: float


@dataclass(frozen=True, slots=True)
class Plan:
    name: str
    description: str
    folder: str
    code: str
    build_options: tuple[str, ...]
    buffers: dict[str, int]
    steps: tuple[Step, ...]  # each after those that it depends on
    parameters: dict[str, Parameter]
    uses: frozenset[str]  # the names in its formulas
    gives_spectra: bool
    inputs: tuple[str, ...] = ()  # the buffers that a peer-to-peer card fills, in place of uploads
    results: tuple[ArrayInfo, ...] = ()  # of one record, for each download
    tables: tuple[Table, ...] = ()
    state: dict[str, int] = field(default_factory=dict)  # the bytes of each array that passes from record to record
    ready_code: str = ""  # a program of its own, so that neither it nor the user's defines get in the other's way
    constants: dict[str, Recipe] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # that it was read from
    tuner: Tuner | None = None
    host_stages: tuple[HostStage, ...] = ()  # a running setup also lists their results in `results`

    def parameter_values(self, given: tuple[tuple[str, float], ...]) -> dict[str, float]:
        """Every parameter's value, with the defaults of those that are not given."""
        return {name: dict(given).get(name, parameter.default) for name, parameter in self.parameters.items()}

    @property
    def shared_sizes(self) -> list[int]:
        """The bytes of each array that all chains share."""
        tables = (table.array.nbytes for table in self.tables)
        return [*tables, *self.state.values(), *(recipe.nbytes for recipe in self.constants.values())]

    @property
    def first_ordered_step(self) -> int | None:
        """The first step that must know its chain's place among the good records."""
        ordered = {*self.state, *PROGRESS}
        return next((at for at, step in enumerate(self.steps) if ordered.intersection(step.args)), None)

    @property
    def downloads(self) -> list[Step]:
        """In the order of `results`."""
        return sorted((step for step in self.steps if step.kind == "download"), key=lambda step: step.is_early)

    @property
    def own_results(self) -> tuple[ArrayInfo, ...]:
        """The results that raw output holds. They come before the extra ones."""
        return tuple(result for result in self.results if not result.is_extra)

    @property
    def raw_bytes(self) -> int:
        """The size of one record in raw output."""
        return sum(result.nbytes for result in self.own_results)

    @property
    def image(self) -> ArrayInfo | None:
        """The result that regions lie on."""
        return next((result for result in self.results if result.is_image), None)

    @property
    def result_bytes(self) -> int:
        return sum(step.nbytes for step in self.steps if step.kind == "download")


def without_uploads(plan: Plan) -> Plan:
    """The plan for a card that has filled the device's buffers before a chain begins."""
    steps: list[Step] = []
    last_steps: list[tuple[int, ...]] = []
    for at, step in enumerate(plan.steps):
        after = tuple(sorted({index for one in step.after for index in last_steps[one]}))
        if step.kind != "upload":
            last_steps.append((len(steps),))
            steps.append(replace(step, after=after))
        elif any(step.target in (one.args if one.kind == "kernel" else (one.target,)) for one in plan.steps[:at]):
            raise BadInput(
                f"{plan.name} uses {step.target} before stage {step.name!r} uploads into it, and a peer-to-peer card "
                "fills it first. Give that stage a buffer of its own."
            )
        else:
            last_steps.append(after)
    if not steps:
        raise BadInput(f"{plan.name} only uploads, and a peer-to-peer card needs no upload. Add another stage.")
    steps = [replace(step, follows=tuple(last_steps[one][0] for one in step.follows)) for step in steps]
    return replace(plan, steps=tuple(steps), inputs=tuple(step.target for step in plan.steps if step.kind == "upload"))


def assign_queues(kinds: list[StageKind], layout: str, queues: int, buffer: int) -> list[int]:
    """The queue of each stage of one buffer's chain."""
    if layout != "per-stage":
        return [buffer % queues] * len(kinds)
    if queues >= len(kinds):
        return list(range(len(kinds)))
    # An upload must not wait behind the download of the record before it, so the two get the outer queues.
    middle = range(1, queues - 1) or range(queues - 1, queues)
    return [
        {"upload": 0, "download": queues - 1}.get(kind, middle[kinds[:index].count("kernel") % len(middle)])
        for index, kind in enumerate(kinds)
    ]
