"""Simulates the engine's loop and the ring rule, with given command times in place of a device."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qmon.acquisition.buffers import Block, Ring
from qmon.acquisition.instrument import PacedInstrument
from qmon.acquisition.schedule import Schedule
from qmon.acquisition.sizing import chain_limit
from qmon.analysis.advice.costs import Costs
from qmon.analysis.advice.profile import Profile, Values
from qmon.model.plan import assign_queues
from qmon.model.settings import AUTO, MAX_RATE, Settings
from qmon.model.trace import NEVER


@dataclass(frozen=True, slots=True)
class Simulation:
    """Arrays have an entry for each processed chain."""

    taken_ns: Values
    latency_ns: Values
    deadline_ns: Values
    loss: float


def reorders(profile: Profile, settings: Settings) -> bool:
    """GPU drivers accept the out-of-order flag and ignore it."""
    return settings.layout == "out-of-order" and profile.setup.device.kind == "CPU"


def workspaces(settings: Settings) -> int:
    """How many chains can be in flight."""
    return max(2, settings.queues) if settings.batch == AUTO else settings.buffers


class _Device:
    """A model device, which schedules commands in the order in which they are enqueued."""

    def __init__(self, profile: Profile, settings: Settings, cost: Costs) -> None:
        self._steps = profile.setup.plan.steps
        self._lanes = {part: [0.0] * count for part, count in cost.lanes.items()}  # when each is free, earliest first
        kinds = [step.kind for step in self._steps]
        self._places = [assign_queues(kinds, settings.layout, settings.queues, at) for at in range(settings.queues)]
        self._queues = [-np.inf] * settings.queues
        self._last_ends_ns = [-np.inf] * len(self._steps)  # of the previous chain
        self._in_order, self._blocking = not reorders(profile, settings), settings.submit == "blocking"

    def enqueue(self, workspace: int, cost: Costs, sample: int, now_ns: float) -> tuple[float, float]:
        """Returns when the host is free again, and when the chain ends."""
        ends_ns: list[float] = []
        for queue, step, handoff_ns, (part, count), running_ns, calling_ns in zip(
            self._places[workspace % len(self._places)], self._steps, cost.handoff_ns, cost.needs,
            cost.running_ns[sample].tolist(), cost.calling_ns[sample].tolist(), strict=True,
        ):  # fmt: skip
            after_ns, lanes = self._queues[queue], self._lanes[part]
            for one in step.after:
                after_ns = max(after_ns, ends_ns[one])
            for one in step.follows:
                after_ns = max(after_ns, self._last_ends_ns[one])
            start_ns = max(now_ns + cost.launch_ns, after_ns + handoff_ns, lanes[count - 1])
            ends_ns.append(end_ns := start_ns + running_ns)
            # Of the lanes that are free by then, take those that have been free for the shortest time.
            last = bisect_right(lanes, start_ns)
            lanes[last - count : last] = [end_ns] * count
            lanes.sort()
            if self._in_order:
                self._queues[queue] = end_ns
            now_ns += calling_ns
            if self._blocking:
                now_ns = max(now_ns, end_ns + cost.launch_ns / 2)
        self._last_ends_ns = ends_ns
        return now_ns, max(ends_ns)


def simulate(
    profile: Profile, settings: Settings, rate: float, cost_of: Callable[[int], Costs], count: int, intake: int = 0
) -> Simulation:
    """Simulate `count` buffers, or `count` chains under an automatic batch.

    `cost_of` is given the records in a chain, and the chains take its rows in turn. `intake` is how many more buffers'
    worth of records can wait in a stream's intake.
    """
    is_auto, batch = settings.batch == AUTO, settings.batch or 1
    ring = Ring(settings.buffers + intake, chain_limit(settings.buffers, profile.setup.record_bytes) * is_auto)
    schedule = Schedule(rate, settings.fill, settings.jitter, settings.burst, settings.seed)
    policy = "wait" if rate == MAX_RATE else "drop"
    instrument = PacedInstrument(ring, batch, policy, schedule, NEVER if is_auto else count * batch)
    device, most = _Device(profile, settings, cost_of(batch)), workspaces(settings)
    chains: deque[tuple[Block, float, float]] = deque()  # with its end, and the host's time after that
    results: list[tuple[float, float, float]] = []
    now_ns, started = 0.0, 0
    while now_ns != NEVER and len(results) < count:
        instrument.advance(int(now_ns))
        if block := ring.next_ready(int(now_ns)) if len(chains) < most else None:
            cost = cost_of(block.count)
            sample = started % len(cost.before_ns)
            now_ns, end_ns = device.enqueue(started % most, cost, sample, now_ns + cost.before_ns.item(sample))
            chains.append((block, end_ns, cost.after_ns.item(sample)))
            started += 1
        if chains and chains[0][1] <= now_ns:
            taken, _, after_ns = chains.popleft()
            now_ns += after_ns
            instrument.advance(int(now_ns))
            ring.take(taken)
            waited_ns = (taken.count - 1) * schedule.period_ns * is_auto  # by its first record, whose slot is due first
            results.append((now_ns, now_ns - taken.complete_ns + waited_ns, taken.deadline_ns + waited_ns))
        elif block is None:
            due_ns = chains[0][1] + profile.notice_ns if chains else NEVER
            now_ns = due_ns if len(chains) == most else min(instrument.next_event_ns(int(now_ns)), due_ns)
    taken_ns, latency_ns, deadline_ns = np.array(results, float).T
    return Simulation(taken_ns, latency_ns, deadline_ns, ring.ledger.lost / ring.ledger.produced)
