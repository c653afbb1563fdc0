"""What one chain has to itself on the device: memory, kernels and their arguments."""

from array import array

import pyopencl as cl

from qmon.engine.pipeline.arguments import Argument
from qmon.engine.pipeline.chain_sizes import ChainSizes
from qmon.engine.pipeline.stages import DeviceMemory, Download, Launch, Stage, Upload
from qmon.model.messages import Setup
from qmon.model.plan import assign_queues
from qmon.model.samples import Bytes

Arguments = dict[int, list[Argument]]  # by step


class Workspace:
    """With a fixed batch each buffer of the ring has its own. Automatic batches take turns at a few."""

    def __init__(self, index: int, setup: Setup, queues: list[cl.CommandQueue], program: cl.Program | None) -> None:
        steps, layout, blocking = setup.plan.steps, setup.settings.layout, setup.settings.submit == "blocking"
        self._sizes = setup.plan.buffers
        self.inputs = setup.plan.inputs
        self.memory: DeviceMemory = {}
        self.arguments: Arguments | None = None
        self.records = 0  # that its kernels are sized for, under an automatic batch
        self.queue_numbers = places = assign_queues([step.kind for step in steps], layout, len(queues), index)
        in_order = layout != "out-of-order"
        self.stages: list[Stage] = []
        self.launches: dict[int, Launch] = {}  # by step
        # The queue, the stage and the bytes for each record of each command, as the trace has them.
        self.trace_columns = array("q")
        for at, (step, place) in enumerate(zip(steps, places, strict=True)):
            stage: Stage
            if step.kind == "kernel":
                stage = self.launches[at] = Launch(step, queues[place], blocking, cl.Kernel(program, step.target))
            elif step.kind == "upload":
                stage = Upload(step, queues[place], blocking)
            else:
                stage = Download(step, queues[place], blocking, sum(one.kind == "download" for one in steps[:at]))
            # An in-order queue needs no event for what it holds itself.
            stage.after = tuple(one for one in step.after if not in_order or places[one] != place)
            stage.ends_run = places[at + 1 : at + 2] != [place]
            self.stages.append(stage)
            self.trace_columns.extend((place, setup.first_stage + at, step.nbytes // setup.block_records))
        awaited = {one for step in steps for one in step.after}
        # A chain is complete when these are.
        self.last_stages = [
            at for at, place in enumerate(places) if at not in awaited and not (in_order and place in places[at + 1 :])
        ]

    def allocate(self, context: cl.Context) -> None:
        for name, nbytes in self._sizes.items():
            self.memory[name] = cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes)
        self.arguments = None

    def bind(self, arguments: Arguments) -> None:
        self.arguments, self.records = arguments, 0
        for at, values in arguments.items():
            for index, value in enumerate(values):
                self.launches[at].kernel.set_arg(index, self.memory[value] if isinstance(value, str) else value)

    def resize(self, records: int, sizes: ChainSizes) -> None:
        """Make the kernels run over that many records, and no more."""
        assert self.arguments is not None
        self.records = records
        for at, global_size, local_size, numbers in sizes.of(records):
            launch = self.launches[at]
            launch.global_size, launch.local_size = global_size, local_size
            for index, number in numbers:
                launch.kernel.set_arg(index, type(self.arguments[at][index])(number))

    def enqueue_untraced(self, data: Bytes, results: list[Bytes]) -> list[cl.Event]:
        events: list[cl.Event] = []
        for stage in self.stages:
            events.append(stage.enqueue(self.memory, data, results, [events[at] for at in stage.after]))
            stage.queue.flush()
        return events
