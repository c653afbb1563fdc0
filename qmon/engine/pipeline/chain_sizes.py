"""The sizes and arguments of kernels for any number of records, as an automatic batch needs them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from qmon.model.errors import BadInput
from qmon.model.plan import RECORDS, Plan, Step

_CPU_GROUP = 256
_CACHED = 4096


class KernelSize(NamedTuple):
    step: int
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    numbers: list[tuple[int, float]]  # the index and value of each argument that depends on the record count


WarmUpSizes = dict[int, list[KernelSize]]  # by the number of records; empty under a fixed batch


def _numbers(step: Step) -> list[float]:
    return [*step.global_size, *step.local_size, *(0 if isinstance(arg, str) else arg for arg in step.args)]


def _fixed_part(plan: Plan) -> object:
    steps = [(step.name, step.target, step.after, step.lasts_s, len(step.global_size)) for step in plan.steps]
    return plan.code, plan.ready_code, plan.constants, plan.shared_sizes, plan.build_options, steps


class ChainSizes:
    """Planning each chain would be too slow, so sizes that are linear in the record count are extrapolated."""

    def __init__(self, plan_for: Callable[[int], Plan], most: int, on_cpu: bool) -> None:
        self._plan_for = plan_for
        self._most = most
        self._cache: dict[int, list[KernelSize]] = {}
        name = plan_for(most).name
        try:
            plans = {count: plan_for(count) for count in (1, 2, 3, 7, most - 1, most) if 1 <= count <= most}
            _check(plans, most)
        except BadInput as error:
            raise BadInput(
                f"{name} cannot run with batch auto: {str(error).rstrip('.')}. Set batch to a number."
            ) from None
        self._first = plans[1].steps
        self._growth: dict[int, list[float]] = {}  # by step: how much its sizes and arguments grow per record
        self._groups: dict[int, tuple[int, ...]] = {}
        self._varying: dict[int, list[int]] = {}
        self._is_linear = True
        for at, step in enumerate(self._first):
            alike = {count: plan.steps[at] for count, plan in plans.items()}
            if all(_numbers(one) == _numbers(step) for one in alike.values()):
                continue
            self._growth[at] = [b - a for a, b in zip(_numbers(step), _numbers(alike[2]), strict=True)]
            self._is_linear &= all(_numbers(self._grown(at, count)) == _numbers(one) for count, one in alike.items())
            places = range(len(step.args))
            self._varying[at] = [i for i in places if any(one.args[i] != step.args[i] for one in alike.values())]
            if on_cpu and not step.local_size:
                self._groups[at] = _common_group([one.global_size for one in alike.values()])

    def of(self, records: int) -> list[KernelSize]:
        """The sizes of those kernels that depend on the number of records."""
        if (sizes := self._cache.get(records)) is None:
            if len(self._cache) >= _CACHED:
                self._cache.clear()
            steps = None if self._is_linear else self._plan_for(records).steps
            sizes = [self._size(at, steps[at] if steps else self._grown(at, records)) for at in self._growth]
            self._cache[records] = sizes
        return sizes

    def for_warming_up(self) -> WarmUpSizes:
        """PoCL compiles a kernel again for small global sizes, so the shortest chain is warmed up too."""
        return {records: self.of(records) for records in (1, self._most)}

    def _grown(self, at: int, records: int) -> Step:
        step, growth = self._first[at], iter(self._growth[at])
        whole = tuple(int(size + (records - 1) * next(growth)) for size in step.global_size)
        group = tuple(int(size + (records - 1) * next(growth)) for size in step.local_size)
        args = tuple(
            arg if isinstance(arg, str) else arg + (records - 1) * more
            for arg, more in zip(step.args, growth, strict=True)
        )
        return replace(step, global_size=whole, local_size=group, args=args)

    def _size(self, at: int, step: Step) -> KernelSize:
        group = step.local_size or self._groups.get(at)
        if group and any(whole % size for whole, size in zip(step.global_size, group, strict=True)):
            group = None
        numbers = [(index, float(step.args[index])) for index in self._varying[at]]
        numbers = [(index, int(number) if number.is_integer() else number) for index, number in numbers]
        return KernelSize(at, step.global_size, group, numbers)


def _common_group(global_sizes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """One work-group size for all chains. If PoCL chose, it would recompile for each global size during the run."""
    group, room = [], _CPU_GROUP
    for sizes in zip(*global_sizes, strict=True):
        common = math.gcd(*sizes)
        group.append(max(size for size in range(1, room + 1) if common % size == 0))
        room //= group[-1]
    return tuple(group)


def _check(plans: dict[int, Plan], most: int) -> None:
    one, full = plans[1], plans[most]
    for count, plan in plans.items():
        if _fixed_part(plan) != _fixed_part(full):
            raise BadInput(
                "a shape, a define, a when or a lasts depends on batch, which would differ from chain to chain"
            )
        for name, nbytes in plan.buffers.items():
            if nbytes > full.buffers[name]:
                raise BadInput(f"the buffer {name} shrinks as batch grows")
        for step, single in zip(plan.steps, one.steps, strict=True):
            if step.nbytes != count * single.nbytes:
                raise BadInput(f"{step.target} does not hold one result per record")
    growing = {name for name, nbytes in full.buffers.items() if nbytes != one.buffers[name]}
    for step, single in zip(full.steps, one.steps, strict=True):
        is_told = step.lasts_s is not None or RECORDS in step.args or _numbers(step) != _numbers(single)
        if growing.intersection(step.args) and not is_told:
            raise BadInput(
                f"stage {step.name!r} cannot tell how many records there are, "
                "since neither its global_size nor its args depend on batch"
            )
