"""Checking a stage's arguments against what its kernel declares."""

from typing import TypeAlias

import numpy as np
import pyopencl as cl

from qmon.engine.opencl.devices import Device
from qmon.model.errors import BadInput, suggest
from qmon.model.plan import C_TYPES, FIRST_RECORD, PROGRESS, RECORDS, RECORDS_BEFORE, SPIN, Plan, Step

Argument: TypeAlias = str | np.generic | cl.LocalMemory | cl.Buffer  # a string is a buffer's name, or SPIN
_SPACE = cl.kernel_arg_address_qualifier


def typed_arguments(device: Device, program: cl._cl._Program, plan: Plan, step: Step) -> list[Argument]:
    try:
        names = str(program.get_info(cl.program_info.KERNEL_NAMES)).replace(";", " ").split()
        if step.target not in names:
            raise ValueError(f"names no kernel: {step.target!r}. {suggest(step.target, names)}")
        kernel = cl.Kernel(program, step.target)
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.cl)
        if np.prod(step.local_size) > most:
            raise ValueError(f"has local_size {step.local_size}. Keep that within {most} work-items on this device.")
        declared = [str(kernel.get_arg_info(index, cl.kernel_arg_info.NAME)) for index in range(kernel.num_args)]
        if len(declared) != len(step.args):
            raise ValueError(
                f"gives {len(step.args)} args, and {step.target} takes {len(declared)}: ({', '.join(declared)}). "
                "List one for each."
            )
        return [_typed(kernel, index, name, step.args[index]) for index, name in enumerate(declared)]
    except ValueError as error:
        raise BadInput(f"{plan.name}: stage {step.name!r} {error}") from None


def _typed(kernel: cl.Kernel, index: int, name: str, given: str | float) -> Argument:
    space = kernel.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER)
    c_type = str(kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)).replace("unsigned ", "u")
    wrong = f"gives {given!r} for the argument {c_type} {name}.".replace("'@", "'")
    if given in PROGRESS:
        if space != _SPACE.PRIVATE or c_type not in ("int", "uint", "long", "ulong"):
            raise ValueError(f"{wrong} Declare it as uint or ulong.")
        if given in (FIRST_RECORD, RECORDS_BEFORE) and "long" not in c_type:
            raise ValueError(f"{wrong} Declare it as ulong, since a long run overflows 32 bits.")
        given = int(given == RECORDS)  # until the first chain
    if space in (_SPACE.GLOBAL, _SPACE.CONSTANT):
        if not isinstance(given, str) or given == SPIN:
            raise ValueError(f"{wrong} Give the name of a buffer.")
        return given
    if given == SPIN:
        if c_type != "ulong":
            raise ValueError(f"{wrong} Declare it as ulong.")
        return SPIN
    if isinstance(given, str):
        raise ValueError(f"{wrong} Give a number.")
    if space == _SPACE.LOCAL:
        if given < 1 or given != int(given):
            raise ValueError(f"{wrong} Give its size in bytes.")
        return cl.LocalMemory(int(given))
    if c_type not in C_TYPES:
        raise ValueError(f"{wrong} Declare it as one of {', '.join(C_TYPES)}.")
    dtype = np.dtype(C_TYPES[c_type])
    if dtype.kind != "f" and (given != int(given) or not np.iinfo(dtype).min <= given <= np.iinfo(dtype).max):
        raise ValueError(f"{wrong} Give a whole number that fits, or change its type.")
    value: np.generic = dtype.type(given)
    return value
