"""The stages of a workload, each of which enqueues its command for the records of one chain."""

from abc import ABC, abstractmethod

import pyopencl as cl

from qmon.model.plan import Step
from qmon.model.samples import Bytes

# `enqueue_copy` spends longer finding out which of these to call than the driver spends in them.
_write, _read = cl._cl._enqueue_write_buffer, cl._cl._enqueue_read_buffer
_launch = cl.enqueue_nd_range_kernel

Events = list[cl.Event] | None
DeviceMemory = dict[str, cl.Buffer]  # by the workload's names
Latest = dict[int, tuple[cl.Event, cl.CommandQueue]]  # the last command of each step with state


class DeviceStage(ABC):
    """One step of a plan, tied to its queue and to the device memory of one workspace."""

    def __init__(self, step: Step, queue: cl.CommandQueue, blocking: bool) -> None:
        self.queue = queue
        self.after = step.after  # the earlier stages whose events it must wait for
        self.is_root = not step.after
        self.ends_run = True  # the next stage goes to another queue, or there is none
        self._target = step.target
        self._blocking = blocking

    @abstractmethod
    def enqueue(self, memory: DeviceMemory, data: Bytes, results: list[Bytes], after: Events) -> cl.Event:
        """`data` holds the chain's records, and `results` has room for theirs."""


class Upload(DeviceStage):
    def enqueue(self, memory: DeviceMemory, data: Bytes, results: list[Bytes], after: Events) -> cl.Event:
        return _write(self.queue, memory[self._target], data, 0, after, self._blocking)


class Download(DeviceStage):
    def __init__(self, step: Step, queue: cl.CommandQueue, blocking: bool, part: int) -> None:
        super().__init__(step, queue, blocking)
        self._part = part

    def enqueue(self, memory: DeviceMemory, data: Bytes, results: list[Bytes], after: Events) -> cl.Event:
        return _read(self.queue, memory[self._target], results[self._part], 0, after, self._blocking)


class Launch(DeviceStage):
    def __init__(self, step: Step, queue: cl.CommandQueue, blocking: bool, kernel: cl.Kernel) -> None:
        super().__init__(step, queue, blocking)
        self.kernel = kernel
        self.global_size = step.global_size
        self.local_size = step.local_size or None

    def enqueue(self, memory: DeviceMemory, data: Bytes, results: list[Bytes], after: Events) -> cl.Event:
        event = _launch(self.queue, self.kernel, self.global_size, self.local_size, None, after)
        if self._blocking:
            event.wait()
        return event


class StateLaunch(Launch):
    """A kernel with state. It also waits until the previous chain has finished with that state."""

    def __init__(
        self, step: Step, queue: cl.CommandQueue, blocking: bool, kernel: cl.Kernel, at: int,
        latest: Latest, in_order: bool,
    ) -> None:  # fmt: skip
        """All the workspaces of a pipeline share `latest`."""
        super().__init__(step, queue, blocking, kernel)
        self._at, self._follows, self._latest = at, step.follows, latest
        self._ordered_queue = queue if in_order else None  # needs no events for its own commands
        self.has_records = True

    def enqueue(self, memory: DeviceMemory, data: Bytes, results: list[Bytes], after: Events) -> cl.Event:
        followed = (self._latest[at] for at in self._follows if at in self._latest)
        after = [*(after or ()), *(event for event, queue in followed if queue is not self._ordered_queue)]
        if self.has_records:
            event = super().enqueue(memory, data, results, after)
        else:
            event = cl.enqueue_marker(self.queue, after)
        self._latest[self._at] = event, self.queue
        return event
