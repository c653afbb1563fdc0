"""The commands of one block, and the threads that enqueue them."""

from queue import SimpleQueue
from threading import Thread
from time import perf_counter_ns

import pyopencl as cl

from qmon.engine.pipeline.stages import Events
from qmon.engine.pipeline.workspace import Workspace
from qmon.results.sink import ResultBlock

STATUS = int(cl.event_info.COMMAND_EXECUTION_STATUS)


class Chain:
    """The commands that take one block from its input memory, through a workspace, to its result memory."""

    __slots__ = ("block", "calls_ns", "enqueued", "events", "records", "result", "signals", "since_ns", "workspace")

    def __init__(self, result: ResultBlock, records: int, workspace: Workspace, signals: Events, since_ns: int) -> None:
        self.block = result.block
        self.result = result
        self.records = records  # how many it copies; a pre-armed chain's block may turn out to have fewer
        self.workspace = workspace
        self.signals = signals  # the events that its first commands wait for
        self.since_ns = since_ns
        self.events: list[cl.Event] = []
        self.calls_ns: list[int] = []  # the start and the end of each enqueue call
        self.enqueued = False

    def enqueue(self, one_run: bool = False, before: int | None = None, polls: bool = True) -> None:
        """Enqueues the remaining commands. `one_run` stops at a change of queue, and `before` at that stage."""
        events, signals, note = self.events, self.signals, self.calls_ns.append
        stages, memory, data, results = self.workspace.stages, self.workspace.memory, self.block.data, self.result.parts
        assert data is not None
        for stage in stages[len(events) : before] if events or before is not None else stages:
            after = None
            if stage.after:
                after = [events[at] for at in stage.after]
            elif signals is not None and stage.is_root:
                after = signals
            note(perf_counter_ns())
            events.append(stage.enqueue(memory, data, results, after))
            if stage.ends_run:
                stage.queue.flush()
            note(perf_counter_ns())
            if one_run and stage.ends_run:
                break
        if before and events:
            stages[before - 1].queue.flush()
        if len(events) == len(stages):
            if polls:
                self.poll()
            self.enqueued = True

    def poll(self) -> None:
        """Queries the status of the last commands once, although only the oldest chain's result can be collected.

        AMD's Windows runtime watches for a command's end only after such a query. Otherwise it shifts the timestamps
        of a queue's last commands to the time of the first query, which gives the idle time before them a false cause.
        """
        for at in self.workspace.last_stages:
            self.events[at].get_info(STATUS)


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
        self._inboxes[chain.workspace.queue_numbers[len(chain.events)]].put(chain)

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
