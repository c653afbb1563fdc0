"""Assembles the ready stages' templates into one OpenCL program, with as few kernels as possible."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from itertools import count

import numpy as np

from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.files import KERNELS, read_text
from qmon.model.plan import C_TYPES, Recipe, Step
from qmon.workloads.ready.signal import Argument, Signal

MAX_VALUES = 1 << 31  # in one record's array, since the templates count them in 32 bits
_CPU_GROUP = 64
_WARP = 32
_STORED_BY_ONE = 4  # values for each work-item of a GPU, so that its loads overlap
_C_NAMES = {dtype: name for name, dtype in C_TYPES.items()} | {"complex64": "float2"}
_C_NAMES |= {"float64": "uint2", "complex128": "uint4"}  # as bits; see wide.cl

Defines = Mapping[str, object]
OwnArguments = Mapping[str, tuple[str, str | float]]  # by its name in the template: its C type, and its value


class Reach(Enum):
    """What a map reads of its input."""

    VALUE = auto()  # the value at its own place, whatever that place is
    PLACE = auto()  # the value at its own place
    ANY = auto()


@dataclass(frozen=True, slots=True)
class Limits:
    """What kernels are sized from. A CPU has work-groups of one."""

    group_size: int = 1
    compute_units: int = 1
    local_bytes: int = 32768

    @property
    def is_cpu(self) -> bool:
        return self.group_size == 1

    @property
    def items(self) -> int:
        """The largest work-group that is a power of two."""
        return 1 << self.group_size.bit_length() - 1


@dataclass(frozen=True, slots=True)
class Use:
    """One use of a template, which computes an array like `info` from `source`."""

    template: str
    source: Signal
    info: ArrayInfo
    defines: Defines = field(default_factory=dict)
    own: OwnArguments = field(default_factory=dict)
    operand: Signal | None = None
    others: Sequence[Signal] = ()  # whose expressions the defines contain
    binds: Argument | None = None  # an argument of the maps that the template itself supplies, as BIN


@cache
def _template(name: str) -> str:
    return f'#line 1 "{name}.cl"\n{read_text(KERNELS / "stages" / f"{name}.cl")}'


def c_type(dtype: str) -> str:
    return _C_NAMES[dtype]


def as_float(signal: Signal) -> str:
    """The signal's expression as a float or a float2."""
    value = signal.expression
    if signal.info.dtype == "float64":
        return f"split_double({value}, 0).x"
    return value if signal.is_complex else f"(float)({value})"


def _promotion(signal: Signal, to_complex: bool) -> str:
    return "(float2)(value, 0.0f)" if to_complex and not signal.is_complex else "(value)"


class Program:
    """Collects the ready stages' code: kernels, and maps (per-value functions that are inlined where they are read).

    A kernel evaluates all the maps that lead up to it, so a sequence of maps needs one launch and no memory in between.
    An FFT also waits for the maps that follow it: see `Signal.pending`.
    """

    def __init__(self, batch: int, limits: Limits) -> None:
        self.batch = batch
        self.limits = limits
        self.stage_name = ""
        self.constants: dict[str, Recipe] = {}
        self.state: dict[str, int] = {}
        self.notices: list[str] = []
        self.planar: dict[str, str] = {}  # for each upload, the buffer that holds its channels one after another
        self.nonfinite: Signal | None = None  # how many values the averages have left out of each record
        self._parts: list[str] = []
        self._included: set[tuple[str, str]] = set()
        self._numbers = count()
        self._steps: list[Step] = []
        self._outputs: list[tuple[str, int]] = []  # the buffer and the bytes that each kernel writes

    @property
    def code(self) -> str:
        if not self._parts:
            return ""
        shared = ["cpu"] * self.limits.is_cpu + ["common", "wide"]
        return "".join([f"#define IS_CPU {int(self.limits.is_cpu)}\n", *map(_template, shared), *self._parts])

    @property
    def buffers(self) -> dict[str, int]:
        return dict(sorted(self._outputs))  # so a buffer that serves several kernels gets the largest size

    def take_steps(self) -> list[Step]:
        """The steps of the kernels added since the last call."""
        steps = self._steps
        self._steps = []
        return steps

    @contextmanager
    def named(self, stage_name: str) -> Iterator[None]:
        """Kernels that are added meanwhile take the name of an earlier stage."""
        own_name = self.stage_name
        self.stage_name = stage_name
        yield
        self.stage_name = own_name

    def argument(self, kind: str, stem: str, value: str | float) -> Argument:
        return Argument(kind, f"{stem}_{next(self._numbers)}", value)

    def array(self, info: ArrayInfo, shared: bool = False, element: str = "") -> Signal:
        """The buffer of that name. A shared one is the same for all records. `element` is its C type, if unusual."""
        pointer = self.argument(f"global const {element or c_type(info.dtype)} *", "array", info.name)
        length = info.shape[-1] if info.axes else 1
        start = "" if shared else f" + (record) * {info.size}"
        expression = f"({pointer.name}{start} + (uint)(row) * {length})[column]"
        is_finite = shared or np.dtype(info.dtype).kind in "iu"
        return Signal(info, expression, (pointer,), info.name, is_flat=True, is_finite=is_finite)

    def number(self, value: float) -> Signal:
        argument = self.argument("float", "number", value)
        return Signal(ArrayInfo(argument.name, "float32"), argument.name, (argument,), is_flat=True, is_finite=True)

    def constant(self, dtype: str, size: int, maker: str, *inputs: str | float) -> ArrayInfo:
        """An array that the host computes with the function `maker` of `constants.py`."""
        recipe = Recipe(maker, inputs, dtype, size * np.dtype(dtype).itemsize)
        name = f"{self.stage_name}: {maker} {len(self.constants)}"
        self.constants[name] = recipe
        return ArrayInfo(name, dtype, (Axis("value", size),))

    def new_state(self, nbytes: int) -> str:
        name = f"{self.stage_name}: state"
        self.state[name] = nbytes
        return name

    def include(self, template: str, defines: Defines | None = None, variant: str = "") -> None:
        """Adds a file that templates share, unless it is there already."""
        if (template, variant) not in self._included:
            self._included.add((template, variant))
            self._add(template, defines or {})

    def function(self, template: str, defines: Defines) -> str:
        """Adds one use of a template, and returns its name."""
        name = f"{template.replace('/', '_')}_{next(self._numbers)}"
        self._add(template, {"NAME": name, **defines})
        return name

    def _add(self, template: str, defines: Defines) -> None:
        self._parts += (f"#define {key} {value}\n" for key, value in defines.items())
        self._parts.append(_template(template))
        self._parts += (f"#undef {key.partition('(')[0]}\n" for key in defines)

    def _instantiate(self, use: Use, is_kernel: bool) -> tuple[str, tuple[Argument, ...]]:
        """Returns the function's name and its arguments."""
        source, info, operand = use.source, use.info, use.operand
        if info.size >= MAX_VALUES:
            raise ValueError(f"would give {info.size:,} values for a record, which is too many. Use smaller records.")
        own = {key: self.argument(kind, key, value) for key, (kind, value) in use.own.items()}
        read = [source, *([operand] if operand else []), *use.others]
        given = dict.fromkeys([*(one for signal in read for one in signal.arguments), *own.values()])
        literals = {one.name: one.value for one in given if one.is_literal and is_kernel}
        arguments = tuple(one for one in given if one != use.binds and one.name not in literals)
        is_complex = info.dtype.startswith("complex")
        place = "0, (at)" if source.is_flat else "(uint)(at) / LENGTH, (uint)(at) % LENGTH"
        macros: dict[str, object] = {
            "PARAMETERS": ", ".join(f"{one.c_type} {one.name}" for one in arguments),
            "INPUT(record, row, column)": as_float(source),
            "FLAT(record, at)": f"INPUT(record, {place})",
            "OUT": c_type(info.dtype),
            "AS_OUT(value)": _promotion(source, is_complex),
            "AS_COMPLEX(value)": _promotion(source, True),
            "SIZE": info.size,
            "LENGTH": source.length,
            "OUT_LENGTH": info.shape[-1] if info.axes else 1,
            "BIN": use.binds.name if use.binds else "bin",
        }
        if operand is not None:
            macros["OPERAND(record, row, column)"] = as_float(operand)
            macros["OPERAND_AS_OUT(value)"] = _promotion(operand, is_complex)
            macros["OPERAND_IS_COMPLEX"] = int(operand.is_complex)
        names = {key: one.name for key, one in own.items()}
        return self.function(use.template, {**macros, **use.defines, **names, **literals}), arguments

    def map(self, use: Use, reach: Reach = Reach.ANY) -> Signal:
        """Adds a function that gives one value. No kernel runs for it until one reads it."""
        if reach is Reach.ANY:
            use = replace(use, source=use.source.settled())
        source = use.source
        name, arguments = self._instantiate(use, is_kernel=False)
        return replace(
            source,
            info=use.info,
            expression=f"{name}({', '.join(one.name for one in arguments)}, record, row, column)",
            arguments=arguments,
            buffer=None,
            is_flat=source.is_flat and reach is Reach.VALUE,
            is_finite=source.is_finite and (use.operand is None or use.operand.is_finite),
            residual=None,
        )

    def launch(
        self,
        use: Use,
        groups: int,
        items: int,
        *,
        depth: int | None = None,
        into: Sequence[tuple[str, int]] | None = None,
    ) -> Signal:
        """Adds a kernel with that many work-groups for each record, or `depth` times for each chain.

        It writes to scratch memory, or to the buffers that `into` gives with their bytes.
        """
        use = replace(use, source=use.source.settled(), defines={"ITEMS": items, **use.defines})
        name, arguments = self._instantiate(use, is_kernel=True)
        args = tuple(one.value for one in arguments)
        if into is None:
            # Whatever else lay in scratch memory has been read by now, since a map is fused only into the next stage.
            scratch = next(one for number in count(1) if (one := f"scratch {number}") not in args)
            into = [(scratch, use.info.nbytes * self.batch)]
        self._outputs += into
        args += tuple(buffer for buffer, _ in into)
        sizes = (groups * items, depth or self.batch), (items, 1)
        step = Step(self.stage_name, "kernel", name, (), 0, args, *sizes, is_ready=True, outputs=len(into))
        self._steps.append(step)
        return self.array(replace(use.info, name=into[0][0] if into else "")).inheriting(use.source)

    def launch_each(
        self, use: Use, held: int = 1, *, depth: int | None = None, into: Sequence[tuple[str, int]] | None = None
    ) -> Signal:
        """Adds a kernel with a work-item for each `held` values of the output. See ROW and COLUMN in common.cl."""
        items = _CPU_GROUP if self.limits.is_cpu else self.limits.items
        items = min(items, max(_WARP, 1 << (use.info.size - 1).bit_length()))
        length = use.info.shape[-1] if use.info.axes else 1
        wasted = -length % (held * items)
        span = length if wasted <= length / 8 else use.info.size  # a group within one row needs no division
        chunks = math.ceil(span / (held * items))
        use = replace(use, defines={"HELD": held, "SPAN": span, "CHUNKS": chunks, **use.defines})
        return self.launch(use, use.info.size // span * chunks, items, depth=depth, into=into)

    def in_memory(self, signal: Signal) -> Signal:
        signal = signal.settled()
        return signal if signal.buffer else self.stored_as(signal, signal.info, "value")

    def stored_as(self, signal: Signal, info: ArrayInfo, conversion: str, others: Sequence[Signal] = ()) -> Signal:
        """Adds a kernel that stores `conversion`, an expression in `value`. `info` may differ in type and shape."""
        signal = signal.settled()
        value = "INPUT(record, row, column)"
        if np.dtype(signal.info.dtype).kind in "iu" and np.dtype(info.dtype).kind in "iu":  # counts stay exact
            value = signal.expression
            conversion = f"convert_{c_type(info.dtype)}_sat(value)"
        defines = {"STORED(record, row, column)": conversion.replace("value", value)}
        is_large = signal.info.size >= 64 * _STORED_BY_ONE * self.limits.items and not self.limits.is_cpu
        use = Use("store", signal, replace(signal.info, dtype=info.dtype), defines, others=others)
        return self.reshaped(self.launch_each(use, _STORED_BY_ONE if is_large else 1), info.axes)

    def reshaped(self, signal: Signal, axes: Sequence[Axis]) -> Signal:
        """The same values, in the same order, along other axes."""
        info = replace(signal.info, axes=tuple(axes))
        length = axes[-1].size if axes else 1
        if length == signal.length:
            return replace(signal, info=info)
        signal = signal.settled()
        if signal.buffer:
            return self.array(replace(info, name=signal.buffer)).inheriting(signal)
        defines = {"ROWS": signal.rows, "SEGMENTS": info.size // length}
        return self.map(Use("split", signal, replace(info, dtype=signal.float_type), defines))

    def store(self, signal: Signal, info: ArrayInfo) -> Signal:
        """Puts a stage's result into the array of that name and type."""
        signal = signal.settled()
        writers = [at for at, step in enumerate(self._steps) if step.outputs and step.args[-1] == signal.buffer]
        if not (writers and signal.info.dtype == info.dtype and self._outputs[-1][0] == signal.buffer):
            self.stored_as(signal, info, _conversion(info.dtype))
            writers = [-1]
        step = self._steps[writers[-1]]  # the kernel that has just written it can write there instead
        self._steps[writers[-1]] = replace(step, args=(*step.args[:-1], info.name))
        self._outputs[-1] = (info.name, info.nbytes * self.batch)
        return self.array(info).inheriting(signal)


def _conversion(dtype: str) -> str:
    if dtype == "float64":
        return "widened(value, 0)"
    return f"convert_{c_type(dtype)}_sat_rte(value)" if np.dtype(dtype).kind in "iu" else "(value)"
