"""Runs a workload's kernels on a device with no engine around them, for tests of numbers and for timing kernels."""

import numpy as np
import pyopencl as cl

from qmon.engine.pipeline.arguments import typed_arguments
from qmon.engine.pipeline.shared import SharedArrays
from qmon.engine.pipeline.tables import GivenTable
from qmon.model.plan import AFTER_GAP, FIRST_RECORD, RECORDS, RECORDS_BEFORE
from qmon.model.samples import SampleFormat
from qmon.model.settings import Settings
from qmon.model.source_kinds import SourceInfo
from qmon.workloads.arrays import GivenShape
from qmon.workloads.file import load_workload
from qmon.workloads.planner import make_plan


class BarePlan:
    """One workspace on one queue. `limits` replaces some of the device's, so that a CPU can run a GPU's kernels."""

    def __init__(self, device, frames, tables={}, limits={}, **options):  # noqa: B006
        settings = Settings().with_options({"batch": "1"} | {name: str(value) for name, value in options.items()})
        form = SampleFormat(settings.dtype or "i16", settings.channels or 1)
        source = SourceInfo("SIMULATED", "", form, settings.sample_rate, shape=settings.shape or ())
        shapes = {name: GivenShape(np.shape(values), name) for name, values in tables.items()}
        plan = make_plan(load_workload(settings.workload), settings, source, frames, device.names | limits, shapes)
        self.plan = plan
        self.batch = settings.batch
        self.queue = device.queue()
        given = {name: GivenTable(np.asarray(values), name) for name, values in tables.items()}
        self.memory = SharedArrays(device, plan, given, None, False).memory
        for name, nbytes in plan.buffers.items():
            self.memory[name] = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, nbytes)
            cl.enqueue_fill_buffer(self.queue, self.memory[name], np.full(1, 255, np.uint8), 0, nbytes)
        self.kernels = []
        for step in plan.steps:
            if step.kind == "kernel":
                program = device.own_program(plan.name, plan.ready_code) if step.is_ready else device.program(plan)
                self.kernels.append(
                    (step, cl.Kernel(program, step.target), typed_arguments(device, program, plan, step))
                )
        self.upload = next(step.target for step in plan.steps if step.kind == "upload")
        self.seen = 0

    def bind(self, records):
        progress = {RECORDS: records, FIRST_RECORD: self.seen, RECORDS_BEFORE: self.seen, AFTER_GAP: 0}
        for step, kernel, arguments in self.kernels:
            for index, (given, value) in enumerate(zip(step.args, arguments, strict=True)):
                value = type(value)(progress[given]) if given in progress else value
                kernel.set_arg(index, self.memory[value] if isinstance(value, str) else value)
        self.seen += records

    def launch(self, queue):
        return [
            cl.enqueue_nd_range_kernel(queue, kernel, step.global_size, step.local_size or None)
            for step, kernel, _ in self.kernels
        ]

    def process(self, records):
        """Each result by its name, with the records first."""
        downloads = [step for step in self.plan.steps if step.kind == "download"]
        downloads.sort(key=lambda step: getattr(step, "is_early", False))  # the benchmarks also run earlier versions
        results = {info.name: np.empty((len(records), *info.shape), info.dtype) for info in self.plan.results}
        for first in range(0, len(records), self.batch):
            chain = np.ascontiguousarray(records[first : first + self.batch])
            cl.enqueue_copy(self.queue, self.memory[self.upload], chain)
            self.bind(len(chain))
            self.launch(self.queue)
            for step, result in zip(downloads, results.values(), strict=True):
                cl.enqueue_copy(self.queue, result[first : first + self.batch], self.memory[step.target])
        return results
