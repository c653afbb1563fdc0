"""Predicting how fast a program's loop would run after a change, by replaying its calls on a model of the device.

Each thread makes its calls in order. A command starts once it has been called, the commands before it have ended, and
its engine is free: one for uploads, one for downloads, and the compute units, of which a kernel takes its share.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

from qmon.model.program.calls import GL_CALLS
from qmon.programs.advice.loop import Call, Loop, Periods, periods_ns

SMALL_BYTES = 64 << 10
_LEAST_MERGED = 8
_PREPARING_NS = 10_000  # a call, in Python


@dataclass(frozen=True, slots=True)
class LoopChange:
    pinned_bytes_per_s: float | None = None  # large transfers use pinned memory, which is this fast
    waits_later: bool = False  # each wait is for the previous record, not the current one
    copies: int = 1  # of each queue; records go to the copies in turn
    reorders: bool = False  # out-of-order queues keep only the order of their wait lists
    reuses_memory: bool = False
    builds_once: bool = False
    merges: bool = False  # a record's small transfers of one kind become one
    batch: int = 1  # records that share the costs of each call
    keeps_gl_objects: bool = False
    leaves_default_stream: bool = False  # its commands go to another stream of their record


@dataclass(slots=True, eq=False)
class _Step:
    length_ns: float = 0
    engine: tuple[str, str] | None = None
    share: float = 1
    ready_ns: float = 0
    unmet: int = 0
    followers: list[tuple["_Step", float]] = field(default_factory=list)  # with the delay after this one's end

    def follow(self, other: "_Step", delay_ns: float) -> None:
        other.followers.append((self, delay_ns))
        self.unmet += 1


def _run(steps: list[_Step]) -> None:
    """Each step's `ready_ns` becomes its start."""
    places = {step: at for at, step in enumerate(steps)}
    ready = [(0.0, at) for at, step in enumerate(steps) if not step.unmet]
    free_ns: dict[tuple[str, str], float] = defaultdict(float)
    while ready:
        step = steps[heapq.heappop(ready)[1]]
        if step.engine:
            step.ready_ns = max(step.ready_ns, free_ns[step.engine])
            free_ns[step.engine] = step.ready_ns + step.length_ns * step.share
        for follower, delay_ns in step.followers:
            follower.ready_ns = max(follower.ready_ns, step.ready_ns + step.length_ns + delay_ns)
            follower.unmet -= 1
            if not follower.unmet:
                heapq.heappush(ready, (follower.ready_ns, places[follower]))


def is_pageable(call: Call) -> bool:
    return bool(call.traits.pageable) and call.nbytes >= SMALL_BYTES


def small_transfers(loop: Loop) -> list[list[Call]]:
    """Groups of small transfers with the same name and record, if there are enough to merge."""
    groups = defaultdict(list)
    for call in loop.commands:
        if call.kind != "kernel" and 0 < call.nbytes < SMALL_BYTES:
            groups[call.record, call.name].append(call)
    return [group for group in groups.values() if len(group) >= _LEAST_MERGED]


class _Replay:
    def __init__(self, loop: Loop, change: LoopChange, link_bytes_per_s: float) -> None:
        self._loop, self._change = loop, change
        self._steps: list[_Step] = []
        self._threads: dict[int, _Step] = {}  # the last step of each
        self._commands: dict[Call, _Step] = {}
        self._lines: dict[tuple[int, int], _Step] = {}  # the last command of each copy of each queue
        self._turns: dict[int, dict[int, int]] = defaultdict(dict)  # by queue, the place of each record that uses it
        self._own_streams = {call.record: call.queue for call in loop.commands if not call.is_on_default_stream}
        self._dropped: set[Call] = set()
        self._merged_ns: dict[Call, float] = {}
        for group in small_transfers(loop) if change.merges else ():
            self._dropped.update(group[:-1])
            moving_ns = 1e9 * sum(call.nbytes for call in group) / link_bytes_per_s
            self._merged_ns[group[-1]] = min(call.run_ns for call in group) + moving_ns
        for call in loop.calls:
            if change.merges and call.kind == "wait" and call.awaited and self._dropped.issuperset(call.awaited):
                self._dropped.add(call)  # pyopencl waits for each transfer's event
            if change.builds_once and call.kind == "build":
                self._dropped.add(call)
            if (change.reuses_memory and call.kind == "allocate") or (
                change.keeps_gl_objects and call.name in GL_CALLS
            ):
                self._dropped.add(call)
            self._add(call)

    def periods_ns(self) -> Periods:
        _run(self._steps)
        return periods_ns((call.record, step.ready_ns + step.length_ns) for call, step in self._commands.items())

    def _step(self, step: _Step) -> _Step:
        self._steps.append(step)
        return step

    def _is_pinned_now(self, call: Call) -> bool:
        return self._change.pinned_bytes_per_s is not None and is_pageable(call)

    def _cost_ns(self, call: Call) -> float:
        """The cost of the call itself, without any waiting."""
        quick_ns = min(call.call_ns, self._loop.quick_call_ns)
        # A driver may put off an allocation until the first command that uses the memory.
        if call.waits or self._is_pinned_now(call) or (self._change.reuses_memory and not is_pageable(call)):
            return quick_ns / self._change.batch
        return call.cost_ns / self._change.batch

    def _add(self, call: Call) -> None:
        loop, change, dropped = self._loop, self._change, call in self._dropped
        entered = self._step(_Step())
        if previous := self._threads.get(call.traits.thread):
            # A merged transfer also saves the little work of preparing its call.
            saved_ns = max(call.call_ns, _PREPARING_NS) if dropped and change.merges else 0
            paced_ns = call.asleep_ns if loop.keeps_pace else 0  # it only waited for its instrument
            entered.follow(previous, max(0, call.think_ns - saved_ns - paced_ns))
        cost_ns = 0 if dropped else self._cost_ns(call)
        returned = self._threads[call.traits.thread] = self._step(_Step())
        returned.follow(entered, cost_ns)
        if call.is_command:
            command = self._commands[call] = self._step(_Step() if dropped else self._command(call))
            scale = 0 if dropped else 1 / change.batch
            # A staged upload runs during its call.
            command.follow(entered, min(cost_ns, max(0, call.start_ns - call.called_ns)) + loop.launch_ns * scale)
            self._order(call, command, scale)
        is_moved = change.waits_later and call.waits_early
        for awaited in () if dropped else call.awaited:
            if (target := awaited.earlier if is_moved else awaited) in self._commands:
                returned.follow(self._commands[target], loop.waking_ns / change.batch)

    def _command(self, call: Call) -> _Step:
        length_ns = self._merged_ns.get(call, call.alone_ns)
        if (speed := self._change.pinned_bytes_per_s) and is_pageable(call):
            length_ns = min(length_ns, 1e9 * call.nbytes / speed)
        return _Step(length_ns, call.engine, call.share)

    def _order(self, call: Call, command: _Step, scale: float) -> None:
        loop = self._loop
        change = self._change
        queue = call.queue
        if change.leaves_default_stream and call.is_on_default_stream:
            queue = self._own_streams.get(call.record, queue)
        turns = self._turns[queue]
        for other in call.after:
            takes_turns = call.is_on_default_stream != other.is_on_default_stream and call.record != other.record
            if other in self._commands and not (takes_turns and change.leaves_default_stream):
                gap_ns = loop.gap_ns if other.queue == call.queue and not change.reorders else loop.crossing_ns
                command.follow(self._commands[other], gap_ns * scale)
        line = queue, turns.setdefault(call.record, len(turns)) % change.copies
        in_order = call.ahead and not (change.reorders and call.queue in loop.serialised)
        if in_order and line in self._lines:
            command.follow(self._lines[line], loop.gap_ns * scale)
        self._lines[line] = command


def replay(loop: Loop, change: LoopChange, link_bytes_per_s: float) -> Periods:
    """The predicted time of one cycle."""
    return _Replay(loop, change, link_bytes_per_s).periods_ns()
