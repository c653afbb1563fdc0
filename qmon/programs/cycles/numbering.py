"""Assigning each command of another program to a record, which is one repetition of the program's cycle."""

import numpy as np

from qmon.model.trace import NONE, Rows, Stage, Times
from qmon.programs.cycles.cycle import Cycle, Flags, find_cycle

_SAMPLE = 1 << 15  # commands
_RECENT_NS = 2_000_000_000
_MIN_SHARED_COMMANDS = 0.9


def called_ns(commands: Rows) -> Times:
    """When the program enqueued each command, or the earliest timestamp that the trace has for it."""
    earliest_ns = np.where(commands["queued"] != NONE, commands["queued"], commands["start"])
    return np.where(commands["call_start"] != NONE, commands["call_start"], earliest_ns)


def _search(sample: Times, is_kernel: Flags, is_upload: Flags) -> Cycle | None:
    symbols, queues, times_ns, returned_ns = sample
    pauses_ns = np.append(0, times_ns[1:] - returned_ns[:-1])
    firsts = sorted({0, len(symbols) // 2, int(np.argmax(times_ns >= times_ns[-1] - _RECENT_NS))})
    tried = (find_cycle(symbols[first:], pauses_ns[first:], is_kernel, is_upload) for first in firsts)
    overall = next(filter(None, tried), None)
    # If every queue runs the whole chain, each has its own cycle. The merged order may repeat more slowly, or never.
    busiest = queues == np.bincount(queues).argmax()
    if busiest.all() or np.isin(symbols, symbols[busiest]).mean() < _MIN_SHARED_COMMANDS:
        return overall
    own = find_cycle(symbols[busiest], pauses_ns[busiest], is_kernel, is_upload)
    return own if own and (overall is None or overall.is_multiple_of(own)) else overall


class Numbering:
    """Finds the cycle and assigns record numbers. `Records` passes it the commands in call order."""

    def __init__(self) -> None:
        self.cycle: Cycle | None = None
        self._names: dict[tuple[str, str], int] = {}
        self._symbols = np.empty(0, np.int64)  # by stage
        self._sample = np.empty((4, 0), np.int64)  # the latest commands' symbols, queues, and calls' starts and ends
        self._count = self._record = 0  # of the commands, and of the records begun
        # For each queue: the last record that it began, and the command count at that time. Key NONE means any queue.
        self._begun: dict[int, tuple[int, int]] = {}

    def _describe(self, commands: Rows, stages: tuple[Stage, ...]) -> Times:
        new = [self._names.setdefault((one.name, one.kind), len(self._names)) for one in stages[len(self._symbols) :]]
        self._symbols = np.append(self._symbols, np.array(new, np.int64))
        times_ns = called_ns(commands)
        columns = [
            self._symbols[commands["stage"]],
            commands["queue"],
            times_ns,
            np.maximum(times_ns, commands["call_end"]),
        ]
        return np.hstack([self._sample, columns])

    def look_for_cycle(self, coming: Rows, stages: tuple[Stage, ...]) -> bool:
        """Searches the latest commands and those still to be numbered. Returns whether it found a new cycle."""
        sample = self._describe(coming, stages)[:, -_SAMPLE:]
        kinds = np.array([kind for _, kind in self._names])
        found = _search(sample, kinds == "kernel", kinds == "upload") if sample.size else None
        if found is None or (self.cycle and found.matches(self.cycle)):
            return False
        self.cycle, self._begun = found, {}
        return True

    def number(self, commands: Rows, stages: tuple[Stage, ...]) -> None:
        """A command belongs to the record that its queue began last, or else to the last that any queue began."""
        known = self._sample.shape[1]
        described = self._describe(commands, stages)
        self._sample = described[:, -_SAMPLE:]
        places = self._count + np.arange(len(commands))
        self._count += len(commands)
        if self.cycle is None:
            return
        begins = self.cycle.beginnings(described[0]) - known
        if not self._begun:
            begins = np.union1d(self.cycle.first_beginning(described[0, known:]), begins)
        begins = begins[begins >= 0]
        records = self._record + np.arange(len(begins))
        self._record += len(begins)
        queues = sorted({*self._begun, *commands["queue"][begins].tolist()} - {NONE})
        reach = (2 * len(self.cycle.symbols) + 8) * max(1, len(queues))
        for queue in [NONE, *queues]:
            on_queue = (commands["queue"] == queue) | (queue == NONE)
            record, place = self._begun.get(queue, (NONE, NONE))
            queue_records = np.append(record, records[on_queue[begins]])
            queue_places = np.append(place, places[begins][on_queue[begins]])
            latest = np.searchsorted(queue_places, places, "right") - 1
            belongs = on_queue & (queue_records[latest] != NONE) & (places - queue_places[latest] < reach)
            commands["record"][belongs] = queue_records[latest[belongs]]
            if queue_records[-1] != NONE:
                self._begun[queue] = int(queue_records[-1]), int(queue_places[-1])
