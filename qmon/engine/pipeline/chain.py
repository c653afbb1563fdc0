"""The commands of one fill, and the threads that enqueue them."""

from queue import SimpleQueue
from threading import Thread
from time import perf_counter_ns

import pyopencl as cl

from qmon.engine.pipeline.slot import Slot
from qmon.model.ring.buffers import Fill


class Chain:
    __slots__ = ("calls_ns", "enqueued", "events", "fill", "signals", "since_ns", "slot")

    def __init__(self, fill: Fill, slot: Slot, signals: list[cl.Event] | None, since_ns: int) -> None:
        self.fill, self.slot, self.signals, self.since_ns = fill, slot, signals, since_ns
        self.events: list[cl.Event] = []
        self.calls_ns: list[int] = []  # the start and the end of each enqueue call
        self.enqueued = False

    def enqueue(self, one_run: bool = False) -> None:
        """Enqueue the commands that are left, or only those up to the next change of queue."""
        events, commands, signals, note = self.events, self.slot.commands, self.signals, self.calls_ns.append
        for command in commands[len(events) :] if events else commands:
            after = None
            if command.after:
                after = [events[at] for at in command.after]
            elif signals is not None and command.is_root:
                after = signals
            note(perf_counter_ns())
            events.append(command.enqueue(self.fill.data, after))
            if command.ends_run:
                command.queue.flush()
            note(perf_counter_ns())
            if one_run and command.ends_run:
                break
        self.enqueued = len(events) == len(commands)


class QueueThreads:
    """A thread for each queue. A chain passes from one to the next, so an event exists before it is waited for."""

    def __init__(self, count: int) -> None:
        self.error: Exception | None = None
        self._inboxes: list[SimpleQueue[Chain | None]] = [SimpleQueue() for _ in range(count)]
        self._threads = [
            Thread(target=self._serve, args=(inbox,), name="qmon queue", daemon=True) for inbox in self._inboxes
        ]
        for thread in self._threads:
            thread.start()

    def enqueue(self, chain: Chain) -> None:
        self._inboxes[chain.slot.commands[len(chain.events)].queue_index].put(chain)

    def _serve(self, inbox: SimpleQueue[Chain | None]) -> None:
        try:
            while (chain := inbox.get()) is not None:
                chain.enqueue(one_run=True)
                if not chain.enqueued:
                    self.enqueue(chain)
        except Exception as error:
            self.error = error

    def close(self, wait: bool) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        for thread in self._threads if wait else ():
            thread.join()
