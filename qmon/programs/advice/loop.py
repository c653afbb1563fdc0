"""Several iterations of a program's loop as a list of calls and their dependencies: the input of `replay`."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

import numpy as np
from numpy.typing import NDArray

from qmon.model.messages import ExternalTraceInfo
from qmon.model.program.calls import CALLS, activity_of
from qmon.model.program.info import QueueTraits, StageTraits
from qmon.model.trace import NONE, Activity, Rows
from qmon.programs.cycles.steps import called_ns

UNSEEN_WAIT = "Waiting for the device"
_CLOCK_ERROR_NS = 20_000
_WAKING_NS = 300_000  # a call this soon after a command's end is taken to have waited for it
_USUAL_GROUP = 256  # work items, where the program left that to a GPU's driver
_OUTLIER = 3  # times the median of the same call in other cycles
_LEAST_PEERS = 6
_CALL_KINDS = {Activity.ALLOCATE: "allocate", Activity.WAIT: "wait", Activity.BUILD: "build"}
_PARTS = 3  # a gain must show in each of this many parts of the sample
_LEAST_IN_PART = 8  # records

Periods = NDArray[np.float64]  # the mean time per record in the whole sample, and then in each part of it


@dataclass(slots=True, eq=False)
class Call:
    name: str  # of the command, or else of the function
    kind: str  # that of a stage for a command; otherwise "wait", "allocate", "build" or "call"
    traits: StageTraits
    queue: int
    called_ns: int
    returned_ns: int
    stage: int = NONE
    record: int = NONE
    start_ns: int = NONE
    end_ns: int = NONE
    nbytes: int = NONE
    engine: tuple[str, str] | None = None  # the device, and the part of it that the command occupies
    share: float = 1.0  # of that engine
    is_on_default_stream: bool = False
    alone_ns: float = 0  # how long the command would have run with the engine to itself
    think_ns: float = 0  # the time since its thread's previous call returned
    asleep_ns: float = 0  # the part of that in which the thread slept
    cost_ns: float = 0  # the length of the call, unless that was an outlier
    after: list["Call"] = field(default_factory=list)  # the commands that its command depends on
    awaited: list["Call"] = field(default_factory=list)  # the commands that had to end before the call returned
    ahead: "Call | None" = None  # the command before it, if its queue ran in order
    earlier: "Call | None" = None  # the same command of the record before
    later: "Call | None" = None  # and of the record after

    @property
    def is_command(self) -> bool:
        return self.start_ns != NONE

    @property
    def function(self) -> str:
        return self.traits.call or self.name

    @property
    def call_ns(self) -> int:
        return self.returned_ns - self.called_ns

    @property
    def run_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def waits(self) -> bool:
        return self.kind == "wait" or bool(self.awaited)

    @property
    def waits_early(self) -> bool:
        """Whether it waits for a record before the next one has been enqueued as far."""
        last = max(self.awaited, key=lambda one: one.called_ns, default=None)
        return last is not None and last.later is not None and last.later.called_ns > self.called_ns


def _engine(kind: str, nbytes: int, traits: StageTraits, queue: QueueTraits) -> tuple[tuple[str, str] | None, float]:
    """A kernel of unknown size is taken to fill the device. A CPU copies with one of its cores."""
    if kind == "other" and nbytes <= 0:
        return None, 0.0
    if kind != "kernel":
        return (
            ((queue.device, "kernel"), 1 / max(1, queue.compute_units)) if queue.is_cpu else ((queue.device, kind), 1)
        )
    if queue.compute_units <= 0 or traits.work_items == NONE:
        return (queue.device, kind), 1.0
    groups = traits.work_groups
    if groups == NONE:
        groups = traits.work_items if queue.is_cpu else -(-traits.work_items // _USUAL_GROUP)
    return (queue.device, kind), min(1.0, max(1, groups) / queue.compute_units)


def _discount_crowding(commands: list[Call]) -> None:
    """Set `alone_ns`. Commands that together oversubscribe an engine slow each other down."""
    times_ns = np.array([(call.start_ns, call.end_ns) for call in commands]).ravel()
    steps, order = np.array([(call.share, -call.share) for call in commands]).ravel(), np.argsort(times_ns)
    progress_ns = np.zeros(len(order))
    progress_ns[order[1:]] = np.cumsum(np.diff(times_ns[order]) / np.maximum(1, np.cumsum(steps[order])[:-1]))
    for call, (first_ns, last_ns) in zip(commands, progress_ns.reshape(-1, 2).tolist(), strict=True):
        call.alone_ns = last_ns - first_ns


def usual(values: Iterable[int], otherwise: float) -> float:
    listed = list(values)
    return max(0.0, median(listed)) if listed else otherwise


def periods_ns(ends_ns: Iterable[tuple[int, float]]) -> Periods:
    """From each command's record number and end time."""
    last_ns: dict[int, float] = defaultdict(float)
    for record, end_ns in ends_ns:
        last_ns[record] = max(last_ns[record], end_ns)
    # The first records of a replay find an empty device.
    settled_ns = sorted(last_ns.values())[len(last_ns) // 8 :]
    parts = [settled_ns] * _PARTS
    if len(settled_ns) >= _PARTS * _LEAST_IN_PART:
        size = len(settled_ns) // _PARTS
        parts = [settled_ns[at * size : (at + 1) * size + 1] for at in range(_PARTS)]
    return np.array([max(1.0, (part[-1] - part[0]) / (len(part) - 1)) for part in (settled_ns, *parts)])


class Loop:
    """The calls of a sampled loop, from the commands of whole records and the host spans that cover them."""

    def __init__(self, info: ExternalTraceInfo, commands: Rows, spans: Rows) -> None:
        self.info, self.program = info, info.program
        self.commands = sorted(self._commands(commands), key=lambda call: call.called_ns)
        self.calls = sorted([*self.commands, *self._host_calls(spans)], key=lambda call: call.called_ns)
        self.begins_ns = sorted({call.record: call.called_ns for call in reversed(self.commands)}.values())
        self.records = len(self.begins_ns)
        self.period_ns = float(periods_ns((call.record, call.end_ns) for call in self.commands)[0])
        self.keeps_pace = self.program.keeps_pace
        self.times_calls = bool((commands["call_start"] != NONE).any())
        for engine in {call.engine for call in self.commands}:
            _discount_crowding([call for call in self.commands if call.engine == engine])
        self._link(spans[spans["activity"] == Activity.LINK])
        self.serialised: set[int] = set()  # out-of-order queues that never ran two commands at once
        self._order_queues()
        if not self.times_calls:
            self._guess_waits()
        self._find_awaited()
        self._pair_records()
        self._measure_pauses(spans[spans["activity"] == Activity.SLEEP])
        self._leave_out_outliers()
        self._measure_delays()

    def _commands(self, rows: Rows) -> Iterable[Call]:
        columns = (rows[name].tolist() for name in ("record", "queue", "stage", "bytes", "call_end", "start", "end"))
        for call_ns, record, queue, number, nbytes, returned_ns, start_ns, end_ns in zip(
            called_ns(rows).tolist(), *columns, strict=True
        ):
            stage, traits = self.info.stages[number], self.program.stage(number)
            engine, share = _engine(stage.kind, nbytes, traits, self.program.queue(queue))
            times_ns = call_ns, max(call_ns, returned_ns)
            yield Call(
                stage.name,
                stage.kind,
                traits,
                queue,
                *times_ns,
                number,
                record,
                start_ns,
                end_ns,
                nbytes,
                engine,
                share,
                self.program.queue(queue).role == "default stream",
            )

    def _host_calls(self, spans: Rows) -> Iterable[Call]:
        spans = spans[np.isin(spans["activity"], CALLS) & (spans["stage"] != NONE)]
        for _, _, queue, number, _, start_ns, end_ns in spans[spans["stage"] < len(self.info.stages)].tolist():
            name = self.info.stages[number].name
            kind = _CALL_KINDS.get(activity_of(name), "call")
            yield Call(name, kind, self.program.stage(number), queue, start_ns, end_ns, number)

    def _link(self, links: Rows) -> None:
        by_time = {call.called_ns: call for call in self.calls}
        for awaited_ns, waiting_ns in zip(links["start"].tolist(), links["end"].tolist(), strict=True):
            awaited, waiting = by_time.get(awaited_ns), by_time.get(waiting_ns)
            if awaited and waiting and awaited.is_command and awaited_ns < waiting_ns:
                (waiting.awaited if waiting.kind == "wait" else waiting.after).append(awaited)

    def _order_queues(self) -> None:
        by_queue = defaultdict(list)
        for call in self.calls:
            by_queue[call.queue].append(call)
        for queue, calls in by_queue.items():
            commands = [call for call in calls if call.is_command]
            if self.program.queue(queue).out_of_order:
                _apply_barriers(calls)
                by_start = sorted(commands, key=lambda call: call.start_ns)
                overlaps_ns = (max(0, min(a.end_ns, b.end_ns) - b.start_ns) for a, b in pairwise(by_start))
                if 50 * sum(overlaps_ns) > sum(call.run_ns for call in commands):
                    continue
                self.serialised.add(queue)
            for ahead, call in pairwise(commands):
                call.ahead = ahead

    def _guess_waits(self) -> None:
        """The tracer sees no host calls. A pause that ends just after a command does is assumed to be a wait."""
        by_end = sorted(self.commands, key=lambda call: call.end_ns)
        ends_ns = [call.end_ns for call in by_end]
        for before, call in pairwise(self.commands):
            last = by_end[max(0, bisect_right(ends_ns, call.called_ns + _CLOCK_ERROR_NS) - 1)]
            waited_ns, since_ns = last.end_ns - before.called_ns, call.called_ns - last.end_ns
            if last.called_ns <= before.called_ns and waited_ns > _WAKING_NS and since_ns < waited_ns:
                until_ns = min(last.end_ns, call.called_ns - 1)
                self.calls.append(Call(UNSEEN_WAIT, "wait", call.traits, NONE, before.called_ns + 1, until_ns))
                self.calls[-1].awaited.append(last)
        self.calls.sort(key=lambda call: call.called_ns)

    def _find_awaited(self) -> None:
        unfinished: dict[int, list[Call]] = defaultdict(list)
        for call in self.calls:
            if call.is_command:
                unfinished[call.queue].append(call)
                outlasted = call.kind in ("upload", "download") and call.returned_ns >= call.end_ns
                # A download into pageable memory may block whatever the program asks, but then pinning is the cure.
                if call.traits.blocking or (call.traits.blocking is None and outlasted and self.times_calls):
                    call.awaited = [call]
            elif call.kind == "wait" and call.queue != NONE:
                call.awaited = unfinished.pop(call.queue, [])
            elif call.kind == "wait" and not call.awaited:  # unknown, so assume all commands that had ended
                until_ns = call.returned_ns + _CLOCK_ERROR_NS
                for commands in unfinished.values():
                    call.awaited += (one for one in commands if one.end_ns <= until_ns)
                    commands[:] = (one for one in commands if one.end_ns > until_ns)

    def _pair_records(self) -> None:
        seen: Counter[tuple[int, str]] = Counter()
        latest: dict[tuple[str, int], Call] = {}
        for call in self.commands:
            seen[call.record, call.name] += 1
            place = call.name, seen[call.record, call.name]
            call.earlier = latest.get(place)
            latest[place] = call
            if call.earlier:
                call.earlier.later = call

    def _measure_pauses(self, sleeps: Rows) -> None:
        asleep_ns = dict(zip(sleeps["end"].tolist(), (sleeps["end"] - sleeps["start"]).tolist(), strict=True))
        returned_ns: dict[int, int] = {}
        for call in self.calls:
            call.think_ns = max(0, call.called_ns - returned_ns.get(call.traits.thread, call.called_ns))
            call.asleep_ns = min(call.think_ns, asleep_ns.get(call.called_ns, 0))
            returned_ns[call.traits.thread] = call.returned_ns

    def _leave_out_outliers(self) -> None:
        """A busy machine interrupts calls and commands at random."""
        peers = defaultdict(list)
        previous: dict[int, int] = {}
        for call in self.calls:
            call.cost_ns = call.call_ns
            peers[call.stage, call.nbytes.bit_length(), previous.get(call.traits.thread)].append(call)
            previous[call.traits.thread] = call.stage
        for calls in peers.values():
            for name in ("think_ns", "cost_ns", "alone_ns") if len(calls) >= _LEAST_PEERS else ():
                typical_ns = float(np.quantile([getattr(call, name) for call in calls], 0.6))
                for call in calls:
                    if getattr(call, name) > _OUTLIER * typical_ns + _CLOCK_ERROR_NS:
                        setattr(call, name, typical_ns)
            for call in calls:
                call.asleep_ns = min(call.asleep_ns, call.think_ns)

    def place_of(self, calls: Iterable[Call]) -> str | None:
        """Where the program spent the most time in these calls, of the places that it used during its loop."""
        stages = {call.stage for call in calls}
        pace = self.program.pace
        totals_ns: Counter[str] = Counter()
        for site in self.program.sites:
            if site.stage in stages and site.until_ns >= pace.since_ns and site.since_ns <= pace.until_ns:
                totals_ns[site.place] += site.calls_ns
        return totals_ns.most_common(1)[0][0] if totals_ns else None

    def _measure_delays(self) -> None:
        launches, in_queue, across = list[int](), list[int](), list[int]()
        for call in self.commands:
            holder = max(filter(None, [call.ahead, *call.after]), key=lambda one: one.end_ns, default=None)
            if holder is None or holder.end_ns <= call.called_ns:
                launches.append(call.start_ns - (call.called_ns if call.awaited else call.returned_ns))
            elif holder.end_ns > call.returned_ns or call.awaited:
                (in_queue if holder.queue == call.queue else across).append(call.start_ns - holder.end_ns)
        # Some of these waited for the device as well, so the lower half shows the driver's own latency.
        self.launch_ns = usual(sorted(launches)[: len(launches) // 2], 10_000)
        self.gap_ns = usual(in_queue, min(self.launch_ns, 5000))
        self.crossing_ns = usual(sorted(across)[: len(across) // 2], max(self.gap_ns, self.launch_ns))
        last_ns = ((call, max(one.end_ns for one in call.awaited)) for call in self.calls if call.awaited)
        self.waking_ns = usual((call.returned_ns - end for call, end in last_ns if end > call.called_ns), 10_000)
        costs_ns = sorted(call.call_ns for call in self.commands if not call.awaited)
        self.quick_call_ns = usual(costs_ns[: max(1, len(costs_ns) // 2)], 5000)

    def share_of_cycle(self, total_ns: float) -> float:
        return min(1.0, total_ns / self.records / self.period_ns)


def _apply_barriers(calls: list[Call]) -> None:
    """In an out-of-order queue, a marker or barrier with no wait list waits for all before it."""
    since: list[Call] = []
    barrier: list[Call] = []
    for call in calls:
        is_barrier = call.function.startswith("clEnqueueBarrier")
        if (is_barrier or call.function.startswith("clEnqueueMarker")) and not call.after:
            call.after, since = since, []
        call.after = [*call.after, *barrier]
        passed_on = [call] if call.is_command else call.after
        if is_barrier:
            barrier = passed_on
        if is_barrier or call.is_command:
            since += passed_on
