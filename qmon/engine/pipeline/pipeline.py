"""The queues and workspaces for one plan, warmed up and ready for the first record."""

from dataclasses import replace
from time import perf_counter_ns

import numpy as np
import pyopencl as cl

from qmon.engine.opencl.devices import Device
from qmon.engine.opencl.memory import host_blocks
from qmon.engine.opencl.waits import driver_hung, finish_within
from qmon.engine.pipeline.arguments import typed_arguments
from qmon.engine.pipeline.chain_sizes import WarmUpSizes
from qmon.engine.pipeline.hangs import Enqueued, explain_hang, hung_in
from qmon.engine.pipeline.result_pool import ResultPool
from qmon.engine.pipeline.shared import SharedArrays
from qmon.engine.pipeline.stages import DeviceMemory, Latest, Upload
from qmon.engine.pipeline.workspace import Arguments, Workspace
from qmon.model.messages import Setup
from qmon.model.plan import SPIN, Plan
from qmon.model.samples import Bytes

_STRUCTURE = ("queues", "layout", "threads", "submit", "memory", "allocate")
_CALIBRATION_NS = 3_000_000


def _structure(setup: Setup) -> object:
    """All that a pipeline depends on, which is everything but the kernels' arguments."""
    steps = tuple(replace(step, args=(), lasts_s=None) for step in setup.plan.steps)
    plan = replace(setup.plan, steps=steps, results=(), tables=(), constants={}, tuner=None)
    return plan, setup.buffers, setup.batch, setup.chain_records, [getattr(setup.settings, one) for one in _STRUCTURE]


def _programs(device: Device, plan: Plan) -> dict[int, cl.Program]:
    """The program of each kernel step, by the step's index."""
    kernels = {at: step for at, step in enumerate(plan.steps) if step.kind == "kernel"}
    users = device.program(plan) if any(not step.is_ready for step in kernels.values()) else None
    ready = device.own_program(plan.name, plan.ready_code) if plan.ready_code else None
    return {at: ready if step.is_ready else users for at, step in kernels.items()}


def _host_time_ns(workspace: Workspace, at: int, data: Bytes) -> int:
    """How long one stage takes by the host's clock. Polling would be too coarse, so this waits in the driver."""
    start_ns = perf_counter_ns()
    workspace.stages[at].enqueue(workspace.memory, data, [], None).wait()
    return perf_counter_ns() - start_ns


class Pipeline:
    """The device's side of a run: queues, a workspace for each chain that can be in flight, and the result pool.

    The builder creates it, on a background thread during a run. From then on only the scheduler uses it.
    """

    def __init__(self, device: Device, setup: Setup, sizes: WarmUpSizes, sample: Bytes, shared: SharedArrays) -> None:
        """`sample` is a block's worth of input to warm up with."""
        plan, settings = setup.plan, setup.settings
        self._device, self._setup, self._plan, self._settings = device, setup, plan, settings
        self._programs = _programs(device, plan)
        self._timeout_s = settings.hang_timeout + 4 * settings.kernel_time
        self._idle_ns: dict[int, int] = {}
        self.per_record = settings.allocate == "per-record"
        typed = self._typed(plan, shared.for_warming_up())
        self.queues = [device.queue(settings.layout == "out-of-order") for _ in range(settings.queues)]
        # On an out-of-order queue, allocations wait neither for each other nor for a core of a busy CPU device.
        unordered = bool(device.cl.queue_properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
        self._side_queue = device.queue(unordered)
        self.results = ResultPool(self._side_queue, setup)
        latest: Latest = {}
        self.workspaces = [Workspace(at, setup, self.queues, self._programs, latest) for at in range(setup.workspaces)]
        warmed = self.workspaces[: settings.queues]
        for workspace in warmed if self.per_record else self.workspaces:
            workspace.allocate(device.context)
        self._clear()
        self._warm_up(warmed, typed, sizes, sample)
        self.arguments = self.arguments_for(plan, shared)
        tries_pinned = settings.memory == "pageable" and setup.timed
        self.pinned_upload_ns = self._try_pinned(warmed[0], len(sample)) if tries_pinned else None
        for workspace in self.workspaces:
            if self.per_record:
                workspace.memory.clear()
            else:
                workspace.bind(self.arguments)

    def serves(self, setup: Setup) -> bool:
        """Whether this pipeline can run `setup` with only new kernel arguments."""
        return _structure(setup) == _structure(self._setup)

    def arguments_for(self, plan: Plan, shared: SharedArrays) -> Arguments:
        arguments = self._typed(plan, shared.memory)
        for at, step in enumerate(plan.steps):
            if step.lasts_s is not None:
                turns = max(0, step.lasts_s * 1e9 - self._idle_ns[at]) / self._device.turn_ns[self._spin_key(at)]
                arguments |= self._spinning({at: arguments[at]}, round(turns))
        return arguments

    def _typed(self, plan: Plan, shared: DeviceMemory) -> Arguments:
        return {
            at: [
                shared.get(value, value) if isinstance(value, str) else value
                for value in typed_arguments(self._device, program, plan, plan.steps[at])
            ]
            for at, program in self._programs.items()
        }

    @staticmethod
    def _spinning(arguments: Arguments, turns: int) -> Arguments:
        return {
            at: [np.uint64(turns) if isinstance(value, str) and value == SPIN else value for value in values]
            for at, values in arguments.items()
        }

    def _clear(self) -> None:
        """Touches every buffer now. Drivers allocate on first use, which would slow the ring's first lap."""
        events = [
            cl.enqueue_fill_buffer(
                self._side_queue, memory, np.zeros(1, np.uint8 if memory.size % 4 else np.uint32), 0, memory.size
            )
            for workspace in self.workspaces
            for memory in workspace.memory.values()
        ]
        self._side_queue.flush()
        if not finish_within(events, self._timeout_s):
            raise driver_hung(self._device.info, self._timeout_s, "The command was clearing device memory.")

    def _warm_up(self, workspaces: list[Workspace], typed: Arguments, sizes: WarmUpSizes, sample: Bytes) -> None:
        """Drivers compile on first launch and set a queue up on first use."""
        for records in sizes or [self._setup.block_records]:
            data, results = sample[: records * self._setup.record_bytes], self.results.scratch(records)
            chains = []
            for workspace in workspaces:
                workspace.bind(self._spinning(typed, 0))
                if sizes:
                    workspace.resize(records, sizes[records])
                chains.append(Enqueued(workspace.enqueue_untraced(data, results)))
            if not finish_within([event for chain in chains for event in chain.events], self._timeout_s):
                raise explain_hang(self._setup, chains, self._timeout_s)
        for at, step in enumerate(self._plan.steps):
            if step.lasts_s is not None:
                self._calibrate(workspaces[0], at, typed, sample)

    def _try_pinned(self, workspace: Workspace, nbytes: int) -> int | None:
        """Times an upload from pinned memory, so that advice to pin memory rests on a measurement."""
        upload = next((at for at, stage in enumerate(workspace.stages) if isinstance(stage, Upload)), None)
        if upload is None:
            return None
        (block,) = host_blocks(self._side_queue, nbytes, 1, pinned=True)
        return min(self._shortest_ns(workspace, upload, block, 1) for _ in range(3))

    def _shortest_ns(self, workspace: Workspace, at: int, data: Bytes, tries: int) -> int:
        stage = workspace.stages[at]
        if not self._setup.timed:
            return min(_host_time_ns(workspace, at, data) for _ in range(tries))
        events = [stage.enqueue(workspace.memory, data, [], None) for _ in range(tries)]
        stage.queue.flush()
        if not finish_within(events, self._timeout_s):
            raise hung_in(self._setup, [self._plan.steps[at]], self._timeout_s)
        ticks = min(int(event.profile.end - event.profile.start) for event in events)
        return round(ticks * self._device.timestamps.tick_ns)

    def _spin_key(self, at: int) -> object:
        step = self._plan.steps[at]
        return self._plan.code, self._plan.build_options, step.target, step.global_size, step.local_size

    def _calibrate(self, workspace: Workspace, at: int, typed: Arguments, sample: Bytes) -> None:
        def shortest_ns(turns: int, tries: int) -> int:
            workspace.bind(self._spinning(typed, turns))
            return self._shortest_ns(workspace, at, sample, tries)

        idle_ns = self._idle_ns[at] = shortest_ns(0, 2)
        if self._spin_key(at) in self._device.turn_ns:
            return
        turns = 1 << 12
        while shortest_ns(turns, 2) - idle_ns < max(_CALIBRATION_NS, idle_ns) and turns < 1 << 32:
            turns *= 3
        spun_ns = min(shortest_ns(turns, 1) for _ in range(5)) - idle_ns
        self._device.turn_ns[self._spin_key(at)] = max(spun_ns, 1) / turns
