"""The device memory, kernels and kernel arguments that one chain uses exclusively."""

from array import array

import pyopencl as cl

from qmon.engine.pipeline.arguments import Argument
from qmon.engine.pipeline.chain_sizes import KernelSize
from qmon.engine.pipeline.stages import DeviceMemory, DeviceStage, Download, Latest, Launch, StateLaunch, Upload
from qmon.model.messages import Setup
from qmon.model.plan import AFTER_GAP, PROGRESS, RECORDS, RECORDS_BEFORE, assign_queues
from qmon.model.samples import Bytes

Arguments = dict[int, list[Argument]]  # by step


class Workspace:
    """With a fixed batch, each buffer of the ring has a workspace. With an automatic batch, chains share a few."""

    def __init__(
        self,
        index: int,
        setup: Setup,
        queues: list[cl.CommandQueue],
        programs: dict[int, cl.Program],
        latest: Latest,
    ) -> None:
        """`programs` has the program of each kernel's step."""
        steps, layout, blocking = setup.plan.steps, setup.settings.layout, setup.settings.submit == "blocking"
        self._sizes = setup.plan.buffers
        self.inputs = setup.plan.inputs
        self.memory: DeviceMemory = {}
        self.arguments: Arguments | None = None
        self.records = 0  # the record count that the kernels are sized for, under an automatic batch
        self.queue_numbers = places = assign_queues([step.kind for step in steps], layout, len(queues), index)
        in_order = layout != "out-of-order"
        self.stages: list[DeviceStage] = []
        self.launches: dict[int, Launch] = {}  # by step
        self._with_state: list[StateLaunch] = []
        self._progress: list[tuple[int, int, str, str]] = []  # the step, the argument, its name, and the step's state
        # The queue, the stage and the bytes for each record of each command, as the trace has them.
        self.trace_columns = array("q")
        for at, (step, place) in enumerate(zip(steps, places, strict=True)):
            stage: DeviceStage
            if step.kind == "kernel":
                kernel = cl.Kernel(programs[at], step.target)
                if state := next((str(arg) for arg in step.args if arg in setup.plan.state), ""):
                    stage = StateLaunch(step, queues[place], blocking, kernel, at, latest, in_order)
                    self._with_state.append(stage)
                else:
                    stage = Launch(step, queues[place], blocking, kernel)
                self.launches[at] = stage
                self._progress += ((at, i, str(arg), state) for i, arg in enumerate(step.args) if arg in PROGRESS)
            elif step.kind == "upload":
                stage = Upload(step, queues[place], blocking)
            else:
                stage = Download(step, queues[place], blocking, setup.plan.downloads.index(step))
            # An in-order queue needs no events to order its own commands.
            stage.after = tuple(one for one in step.after if not in_order or places[one] != place)
            stage.ends_run = places[at + 1 : at + 2] != [place]
            self.stages.append(stage)
            self.trace_columns.extend((place, setup.first_stage + at, step.nbytes // setup.block_records))
        self.minds_gaps = any(name == AFTER_GAP for _, _, name, _ in self._progress)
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

    def resize(self, records: int, sizes: list[KernelSize]) -> None:
        """Make the kernels run over that many records, and no more."""
        assert self.arguments is not None
        self.records = records
        for at, global_size, local_size, numbers in sizes:
            launch = self.launches[at]
            launch.global_size, launch.local_size = global_size, local_size
            for index, number in numbers:
                launch.kernel.set_arg(index, type(self.arguments[at][index])(number))

    def set_progress(self, values: dict[str, int], records_before: dict[str, int]) -> None:
        """`values` are by the names in PROGRESS, and `records_before` by the name of the state."""
        assert self.arguments is not None
        for at, index, name, state in self._progress:
            value = records_before[state] if name == RECORDS_BEFORE else values[name]
            self.launches[at].kernel.set_arg(index, type(self.arguments[at][index])(value))
        for launch in self._with_state:
            launch.has_records = values[RECORDS] > 0

    def enqueue_untraced(self, data: Bytes, results: list[Bytes]) -> list[cl.Event]:
        events: list[cl.Event] = []
        for stage in self.stages:
            events.append(stage.enqueue(self.memory, data, results, [events[at] for at in stage.after]))
            stage.queue.flush()
        return events
