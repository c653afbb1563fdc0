"""Assembles the ready stages' templates into one OpenCL program, with as few kernels as possible."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.files import KERNELS, read_text
from qmon.model.plan import C_TYPES, Recipe, Step

MAX_VALUES = 1 << 31  # in one record's array, since the templates count them in 32 bits
_CPU_GROUP = 64
_C_NAMES = {dtype: name for name, dtype in C_TYPES.items()} | {"complex64": "float2", "complex128": "double2"}

Defines = Mapping[str, object]
OwnArguments = Mapping[str, tuple[str, str | float]]  # by its name in the template: its C type, and its value
_NONE: Mapping[str, Any] = MappingProxyType({})


class Argument(NamedTuple):
    c_type: str
    name: str
    value: str | float


@dataclass(frozen=True, slots=True)
class Signal:
    """An array as a C expression in `record` and `at`. It reads a buffer, or computes each value on demand."""

    info: ArrayInfo
    expression: str
    arguments: tuple[Argument, ...]
    buffer: str | None = None  # set if the values are stored in a buffer
    centre_frequency: float = 0.0
    real_points: int = 0  # of the real FFT whose one-sided result it is

    @property
    def is_complex(self) -> bool:
        return self.info.dtype.startswith("complex")

    @property
    def float_type(self) -> str:
        return "complex64" if self.is_complex else "float32"

    @property
    def last_axis(self) -> Axis:
        return self.info.axes[-1] if self.info.axes else Axis("value", 1)

    @property
    def length(self) -> int:
        return self.last_axis.size

    def with_axes(self, *last: Axis, dropped: int = 1) -> "Signal":
        """The signal with its last `dropped` axes replaced by these."""
        return replace(self, info=replace(self.info, axes=(*self.info.axes[:-dropped], *last)))

    def resized(self, length: int) -> ArrayInfo:
        return self.with_axes(replace(self.last_axis, size=length)).info


@cache
def _template(name: str) -> str:
    return f'#line 1 "{name}.cl"\n{read_text(KERNELS / "stages" / f"{name}.cl")}'


def c_type(dtype: str) -> str:
    return _C_NAMES[dtype]


def _promotion(signal: Signal, to_complex: bool) -> str:
    return "(float2)(value, 0.0f)" if to_complex and not signal.is_complex else "(value)"


class Program:
    """Collects the ready stages' code: kernels, and maps (per-value functions that are inlined where they are read).

    A kernel evaluates all the maps that lead up to it, so a sequence of maps needs one launch and no memory in between.
    """

    def __init__(self, batch: int, group_size: int) -> None:
        self.batch = batch
        self.group_size = group_size
        self.stage_name = ""
        self.constants: dict[str, Recipe] = {}
        self.state: dict[str, int] = {}
        self._parts: list[str] = []
        self._included: set[str] = set()
        self._numbers = count()
        self._steps: list[Step] = []
        self._outputs: list[tuple[str, int]] = []  # the buffer and the bytes that each kernel writes

    @property
    def code(self) -> str:
        return "".join(self._parts)

    @property
    def buffers(self) -> dict[str, int]:
        return dict(sorted(self._outputs))  # so a buffer that serves several kernels gets the largest size

    def take_steps(self) -> list[Step]:
        """The steps of the kernels added since the last call."""
        steps, self._steps = self._steps, []
        return steps

    def include(self, template: str) -> None:
        if template not in self._included:
            self._included.add(template)
            self._parts.append(_template(template))

    def array(self, info: ArrayInfo, shared: bool = False) -> Signal:
        """The buffer of that name. A shared one is the same for all records."""
        name = f"array_{next(self._numbers)}"
        expression = f"{name}[at]" if shared else f"{name}[(record) * {info.size} + (at)]"
        return Signal(info, expression, (Argument(f"global const {c_type(info.dtype)} *", name, info.name),), info.name)

    def number(self, value: float) -> Signal:
        name = f"number_{next(self._numbers)}"
        return Signal(ArrayInfo(name, "float32"), name, (Argument("float", name, value),))

    def constant(self, dtype: str, size: int, maker: str, *inputs: str | float) -> ArrayInfo:
        """An array that the host computes with the function `maker` of `constants.py`."""
        recipe = Recipe(maker, inputs, dtype, size * np.dtype(dtype).itemsize)
        name = f"{self.stage_name}: {maker} {len(self.constants)}"
        self.constants[name] = recipe
        return ArrayInfo(name, dtype, (Axis("value", size),))

    def new_state(self, nbytes: int) -> str:
        self.state[name := f"{self.stage_name}: state"] = nbytes
        return name

    def function(self, template: str, defines: Defines) -> str:
        """Add one use of a template, and return its name."""
        self.include("common")
        name = f"{template.replace('/', '_')}_{next(self._numbers)}"
        defines = {"NAME": name, **defines}
        self._parts += (f"#define {key} {value}\n" for key, value in defines.items())
        self._parts.append(_template(template))
        self._parts += (f"#undef {key.partition('(')[0]}\n" for key in defines)
        return name

    def _over(
        self, template: str, source: Signal, info: ArrayInfo, defines: Defines, own: OwnArguments,
        operand: Signal | None,
    ) -> tuple[str, tuple[Argument, ...]]:  # fmt: skip
        if info.size >= MAX_VALUES:
            raise ValueError(f"would give {info.size:,} values for a record, which is too many. Use smaller records.")
        number, is_complex = next(self._numbers), info.dtype.startswith("complex")
        named = {key: Argument(kind, f"{key}_{number}", value) for key, (kind, value) in own.items()}
        arguments = tuple(dict.fromkeys((*source.arguments, *(operand.arguments if operand else ()), *named.values())))
        macros: dict[str, object] = {
            "PARAMETERS": ", ".join(f"{one.c_type} {one.name}" for one in arguments),
            "INPUT(record, at)": f"convert_{c_type(source.float_type)}({source.expression})",
            "OUT": c_type(info.dtype),
            "AS_OUT(value)": _promotion(source, is_complex),
            "AS_COMPLEX(value)": _promotion(source, True),
            "SIZE": info.size,
            "LENGTH": source.length,
        }
        if operand is not None:
            macros["OPERAND(record, at)"] = f"convert_{c_type(operand.float_type)}({operand.expression})"
            macros["OPERAND_AS_OUT(value)"] = _promotion(operand, is_complex)
            macros["OPERAND_IS_COMPLEX"] = int(operand.is_complex)
            macros["OPERAND_SIZE"] = operand.info.size
        return self.function(
            template, {**macros, **defines, **{key: one.name for key, one in named.items()}}
        ), arguments

    def map(
        self, template: str, source: Signal, info: ArrayInfo, defines: Defines = _NONE, own: OwnArguments = _NONE,
        operand: Signal | None = None,
    ) -> Signal:  # fmt: skip
        name, arguments = self._over(template, source, info, defines, own, operand)
        expression = f"{name}({', '.join(one.name for one in arguments)}, record, at)"
        return replace(source, info=info, expression=expression, arguments=arguments, buffer=None)

    def launch(
        self, template: str, source: Signal, info: ArrayInfo, defines: Defines = _NONE, own: OwnArguments = _NONE,
        operand: Signal | None = None, *, groups: tuple[int, int] | None = None, each_record: bool = True,
        has_output: bool = True, into: Sequence[ArrayInfo] = (),
    ) -> Signal:  # fmt: skip
        """Add a kernel. It has a work-item for each value, unless `groups` gives their number and size for a record."""
        name, arguments = self._over(template, source, info, defines, own, operand)
        items = self.group_size if self.group_size > 1 else _CPU_GROUP
        group_count, items = groups or (-(-info.size // items), items)
        args = tuple(one.value for one in arguments)
        # Whatever else lay in scratch memory has been read by now, since a map is fused only into the next stage.
        scratch = next(one for number in count(1) if (one := f"scratch {number}") not in args)
        if into:
            args += tuple(one.name for one in into)
            self._outputs += ((one.name, one.nbytes * self.batch) for one in into)
        elif has_output:
            args += (scratch,)
            self._outputs.append((scratch, info.nbytes * self.batch))
        sizes = (group_count * items, self.batch if each_record else 1), (items, 1)
        step = Step(self.stage_name, "kernel", name, (), 0, args, *sizes, is_ready=True, outputs=len(into) or 1)
        self._steps.append(step)
        stored = self.array(replace(info, name=scratch))
        return replace(stored, centre_frequency=source.centre_frequency, real_points=source.real_points)

    def in_memory(self, signal: Signal) -> Signal:
        """Store the signal in a buffer, for a stage that reads each value many times."""
        return signal if signal.buffer else self.launch("store", signal, signal.info, {"CONVERT": ""})

    def store(self, signal: Signal, info: ArrayInfo) -> Signal:
        """Put a stage's result into the array of that name and type."""
        users = [at for at, step in enumerate(self._steps) if signal.buffer in step.args]
        if users and self._steps[users[-1]].args[-1] == signal.buffer and signal.info.dtype == info.dtype:
            at = users[-1]  # the kernel that has just written it can write there instead
        else:
            at, rounding = -1, "_sat_rte" * (np.dtype(info.dtype).kind in "iu")
            self.launch("store", signal, info, {"CONVERT": f"convert_{c_type(info.dtype)}{rounding}"})
        self._steps[at] = replace(self._steps[at], args=(*self._steps[at].args[:-1], info.name))
        self._outputs[-1] = (info.name, info.nbytes * self.batch)
        return replace(self.array(info), centre_frequency=signal.centre_frequency, real_points=signal.real_points)
