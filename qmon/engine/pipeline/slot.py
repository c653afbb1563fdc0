"""One buffer of the ring as the device sees it: its memory, its kernels, and the commands of its chain."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from qmon.engine.pipeline.arguments import Argument
from qmon.model.plan import Plan, Step, assign_queues
from qmon.model.samples import Bytes
from qmon.model.settings import Settings

# `enqueue_copy` spends longer finding out which of these to call than the driver spends in them.
_write, _read = cl._cl._enqueue_write_buffer, cl._cl._enqueue_read_buffer

Enqueue = Callable[[Any, list[cl.Event] | None], cl.Event]
Arguments = dict[int, list[Argument]]  # by step


@dataclass(slots=True)
class Command:
    queue: cl.CommandQueue
    queue_index: int
    stage: int
    nbytes: int
    after: tuple[int, ...]  # the commands that the order of its queue does not already put before it
    is_root: bool
    ends_run: bool  # the next command of the chain goes to another queue
    enqueue: Enqueue


class Slot:
    def __init__(
        self, index: int, plan: Plan, settings: Settings, queues: list[cl.CommandQueue], first_stage: int,
        kernels: dict[int, cl.Kernel],
    ) -> None:  # fmt: skip
        self._plan, self._blocking, self.kernels = plan, settings.submit == "blocking", kernels
        self.inputs = plan.inputs
        self.memory: dict[str, cl.Buffer] = {}
        self.results: dict[int, Bytes] = {}  # by step
        self.arguments: Arguments | None = None
        steps, in_order = plan.steps, settings.layout != "out-of-order"
        places = assign_queues([step.kind for step in steps], settings.layout, len(queues), index)
        self.commands = [
            Command(
                queues[place], place, first_stage + at, step.nbytes,
                tuple(one for one in step.after if not in_order or places[one] != place),
                not step.after, places[at + 1 : at + 2] != [place], self._enqueuer(at, step, queues[place]),
            )
            for at, (step, place) in enumerate(zip(steps, places, strict=True))
        ]  # fmt: skip
        # The buffer, queue, stage and bytes of each command, as the trace has them.
        self.places = array("q", [x for one in self.commands for x in (index, one.queue_index, one.stage, one.nbytes)])
        awaited = {one for step in steps for one in step.after}
        # The chain is complete when these are.
        self.sinks = [
            at for at, place in enumerate(places) if at not in awaited and not (in_order and place in places[at + 1 :])
        ]

    def _enqueuer(self, at: int, step: Step, queue: cl.CommandQueue) -> Enqueue:
        memory, results, name, blocking = self.memory, self.results, step.target, self._blocking
        if step.kind == "upload":
            return lambda data, after: _write(queue, memory[name], data, 0, after, blocking)
        if step.kind == "download":
            return lambda data, after: _read(queue, memory[name], results[at], 0, after, blocking)
        kernel, whole, group, launch = (
            self.kernels[at],
            step.global_size,
            step.local_size or None,
            cl.enqueue_nd_range_kernel,
        )

        def launch_and_wait(data: Any, after: list[cl.Event] | None) -> cl.Event:
            event = launch(queue, kernel, whole, group, None, after)
            event.wait()
            return event

        return launch_and_wait if blocking else lambda data, after: launch(queue, kernel, whole, group, None, after)

    def allocate(self, context: cl.Context) -> None:
        for name, nbytes in self._plan.buffers.items():
            self.memory[name] = cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes)
        self.arguments = None

    def free(self) -> None:
        self.memory.clear()
        self.results.clear()

    def bind(self, arguments: Arguments) -> None:
        self.arguments = arguments
        for at, values in arguments.items():
            for index, value in enumerate(values):
                self.kernels[at].set_arg(index, self.memory[value] if isinstance(value, str) else value)

    def enqueue_all(self, data: Bytes) -> list[cl.Event]:
        """The whole chain, untraced."""
        events: list[cl.Event] = []
        for command in self.commands:
            events.append(command.enqueue(data, [events[at] for at in command.after]))
            command.queue.flush()
        return events
