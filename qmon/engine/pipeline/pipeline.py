"""The queues and buffers for one plan, warmed up and ready for the first record."""

from dataclasses import replace

import numpy as np
import pyopencl as cl

from qmon.engine.opencl.devices import Device, wait_for
from qmon.engine.opencl.memory import host_blocks
from qmon.engine.pipeline.arguments import typed_arguments
from qmon.engine.pipeline.slot import Arguments, Command, Slot
from qmon.model.plan import SPIN, Plan
from qmon.model.samples import Bytes
from qmon.model.settings import Settings

_STRUCTURE = ("queues", "buffers", "batch", "layout", "threads", "submit", "memory", "allocate")
_CALIBRATION_NS = 3_000_000


def _without_arguments(plan: Plan) -> Plan:
    return replace(plan, steps=tuple(replace(step, args=(), lasts_s=None) for step in plan.steps))


class Pipeline:
    def __init__(self, device: Device, plan: Plan, settings: Settings, first_stage: int, sample: Bytes) -> None:
        self._device, self._plan, self._settings = device, plan, settings
        self._program = device.program(plan) if plan.code else None
        self._idle_ns: dict[int, int] = {}
        self.per_record = settings.allocate == "per-record"
        typed = self._typed(plan)
        self.queues = [device.queue(settings.layout == "out-of-order") for _ in range(settings.queues)]
        # Where it can be out of order, no allocation waits for another, nor for a free core of a busy CPU device.
        unordered = bool(device.cl.queue_properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
        self._side_queue = device.queue(unordered)
        self.slots = [
            Slot(index, plan, settings, self.queues, first_stage, self._kernels()) for index in range(settings.buffers)
        ]
        warmed = self.slots[: settings.queues]
        self.allocate(warmed if self.per_record else self.slots)
        self._clear()
        self._warm_up(warmed, typed, sample)
        self.arguments = self.arguments_for(plan)
        self.pinned_upload_ns = self._try_pinned(warmed[0], len(sample)) if settings.memory == "pageable" else None
        for slot in self.slots:
            if self.per_record:
                slot.free()
            else:
                slot.bind(self.arguments)

    def serves(self, plan: Plan, settings: Settings) -> bool:
        """Whether new arguments are all that it needs to run this."""
        same = all(getattr(settings, name) == getattr(self._settings, name) for name in _STRUCTURE)
        return same and _without_arguments(plan) == _without_arguments(self._plan)

    def allocate(self, slots: list[Slot]) -> None:
        for slot in slots:
            slot.allocate(self._device.context)
        for at, step in enumerate(self._plan.steps):
            if step.kind == "download":
                blocks = host_blocks(self._side_queue, step.nbytes, len(slots), self._settings.memory == "pinned")
                for slot, block in zip(slots, blocks, strict=True):
                    slot.results[at] = block

    def arguments_for(self, plan: Plan) -> Arguments:
        arguments = self._typed(plan)
        for at, step in enumerate(plan.steps):
            if step.lasts_s is not None:
                turns = max(0, step.lasts_s * 1e9 - self._idle_ns[at]) / self._device.turn_ns[self._spin_key(at)]
                arguments |= self._spinning({at: arguments[at]}, round(turns))
        return arguments

    def _kernels(self) -> dict[int, cl.Kernel]:
        steps = enumerate(self._plan.steps)
        return {
            at: cl.Kernel(self._program, step.target) for at, step in steps if self._program and step.kind == "kernel"
        }

    def _typed(self, plan: Plan) -> Arguments:
        return {
            at: typed_arguments(self._device, self._program, plan, step)
            for at, step in enumerate(plan.steps)
            if self._program and step.kind == "kernel"
        }

    @staticmethod
    def _spinning(arguments: Arguments, turns: int) -> Arguments:
        return {
            at: [np.uint64(turns) if isinstance(value, str) and value == SPIN else value for value in values]
            for at, values in arguments.items()
        }

    def _wait(self, events: list[cl.Event]) -> None:
        wait_for(events, self._settings.hang_timeout + 4 * self._settings.kernel_time)

    def _clear(self) -> None:
        """Drivers allocate on first use, which would otherwise fall on the first lap of the ring."""
        events = [
            cl.enqueue_fill_buffer(
                self._side_queue, memory, np.zeros(1, np.uint8 if memory.size % 4 else np.uint32), 0, memory.size
            )
            for slot in self.slots
            for memory in slot.memory.values()
        ]
        self._side_queue.flush()
        self._wait(events)

    def _warm_up(self, slots: list[Slot], typed: Arguments, sample: Bytes) -> None:
        """A first launch compiles, and a queue's first command sets the queue up."""
        events = []
        for slot in slots:
            slot.bind(self._spinning(typed, 0))
            events += slot.enqueue_all(sample)
        self._wait(events)
        for at, step in enumerate(self._plan.steps):
            if step.lasts_s is not None:
                self._calibrate(slots[0], at, typed)

    def _try_pinned(self, slot: Slot, nbytes: int) -> int | None:
        """So that advice to pin memory rests on a measurement."""
        upload = next((slot.commands[at] for at, step in enumerate(self._plan.steps) if step.kind == "upload"), None)
        if upload is None:
            return None
        (block,) = host_blocks(self._side_queue, nbytes, 1, pinned=True)
        return min(self._shortest_ns(upload, block, 1) for _ in range(3))

    def _shortest_ns(self, command: Command, data: Bytes | None, tries: int) -> int:
        events = [command.enqueue(data, None) for _ in range(tries)]
        command.queue.flush()
        self._wait(events)
        return min(int(event.profile.end - event.profile.start) for event in events)

    def _spin_key(self, at: int) -> object:
        step = self._plan.steps[at]
        return self._plan.code, self._plan.build_options, step.target, step.global_size, step.local_size

    def _calibrate(self, slot: Slot, at: int, typed: Arguments) -> None:
        def shortest_ns(turns: int, tries: int) -> int:
            slot.bind(self._spinning(typed, turns))
            return self._shortest_ns(slot.commands[at], None, tries)

        idle_ns = self._idle_ns[at] = shortest_ns(0, 2)
        if self._spin_key(at) in self._device.turn_ns:
            return
        turns = 1 << 12
        while shortest_ns(turns, 2) - idle_ns < max(_CALIBRATION_NS, idle_ns) and turns < 1 << 32:
            turns *= 3
        spun_ns = min(shortest_ns(turns, 1) for _ in range(5)) - idle_ns
        self._device.turn_ns[self._spin_key(at)] = max(spun_ns, 1) / turns
