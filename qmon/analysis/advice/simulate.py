"""The engine's loop and the ring rule, played through with given times in place of a device."""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass

import numpy as np

from qmon.analysis.advice.costs import Costs
from qmon.analysis.advice.profile import Profile, Values
from qmon.model.plan import assign_queues
from qmon.model.ring.buffers import Block, Ring
from qmon.model.ring.instrument import PacedInstrument
from qmon.model.ring.schedule import NEVER, Schedule
from qmon.model.settings import MAX_RATE, Settings


@dataclass(frozen=True, slots=True)
class Played:
    """Arrays have an entry for each buffer that came through."""

    taken_ns: Values
    latency_ns: Values
    deadline_ns: Values
    loss: float


def reorders(profile: Profile, settings: Settings) -> bool:
    """GPU drivers accept the out-of-order flag and ignore it."""
    return settings.layout == "out-of-order" and profile.setup.device.kind == "CPU"


class _Device:
    """Commands take their places in the order in which they are enqueued."""

    def __init__(self, profile: Profile, settings: Settings, cost: Costs) -> None:
        steps, self._launch_ns = profile.setup.plan.steps, cost.launch_ns
        self._running, self._calling = cost.running_ns.tolist(), cost.calling_ns.tolist()
        lanes = {part: [0.0] * count for part, count in cost.lanes.items()}  # when each is free, the earliest first
        self._stages = [
            (step.after, handoff_ns, lanes[part], count)
            for step, handoff_ns, (part, count) in zip(steps, cost.handoff_ns, cost.needs, strict=True)
        ]
        kinds = [step.kind for step in steps]
        self._places = [assign_queues(kinds, settings.layout, settings.queues, at) for at in range(settings.queues)]
        self._queues = [-np.inf] * settings.queues
        self._in_order, self._blocking = not reorders(profile, settings), settings.submit == "blocking"

    def enqueue(self, buffer: int, sample: int, now_ns: float) -> tuple[float, float]:
        """Returns when the host is free again, and when the chain ends."""
        ends_ns: list[float] = []
        places = self._places[buffer % len(self._places)]
        for queue, (after, handoff_ns, lanes, count), running_ns, calling_ns in zip(
            places, self._stages, self._running[sample], self._calling[sample], strict=True
        ):
            after_ns = self._queues[queue]
            for one in after:
                after_ns = max(after_ns, ends_ns[one])
            start_ns = max(now_ns + self._launch_ns, after_ns + handoff_ns, lanes[count - 1])
            ends_ns.append(end_ns := start_ns + running_ns)
            # Of the lanes that are free by then, take those that have been free for the shortest time.
            last = bisect_right(lanes, start_ns)
            lanes[last - count : last] = [end_ns] * count
            lanes.sort()
            if self._in_order:
                self._queues[queue] = end_ns
            now_ns += calling_ns
            if self._blocking:
                now_ns = max(now_ns, end_ns + self._launch_ns / 2)
        return now_ns, max(ends_ns)


def play(profile: Profile, settings: Settings, rate: float, cost: Costs, buffers: int) -> Played:
    """The instrument produces that many buffers, which take the rows of `cost` in turn."""
    ring, device = Ring(settings.buffers), _Device(profile, settings, cost)
    schedule = Schedule(rate, settings.fill, settings.jitter, settings.burst, settings.seed)
    policy = "wait" if rate == MAX_RATE else "drop"
    instrument = PacedInstrument(ring, settings.batch, policy, schedule, buffers * settings.batch)
    before_ns, after_ns = cost.before_ns.tolist(), cost.after_ns.tolist()
    chains: deque[tuple[Block, int, float]] = deque()
    now_ns, started, results = 0.0, 0, []
    while now_ns != NEVER:
        instrument.advance(int(now_ns))
        if fill := ring.next_ready(int(now_ns)):
            sample, started = started % len(before_ns), started + 1
            now_ns, end_ns = device.enqueue(fill.buffer, sample, now_ns + before_ns[sample])
            chains.append((fill, sample, end_ns))
        if chains and chains[0][2] <= now_ns:
            fill, sample, _ = chains.popleft()
            now_ns += after_ns[sample]
            instrument.advance(int(now_ns))
            ring.take(fill)
            results.append((now_ns, now_ns - fill.complete_ns, fill.deadline_ns))
        elif fill is None:
            now_ns = min(instrument.next_event_ns(int(now_ns)), chains[0][2] + profile.notice_ns if chains else NEVER)
    taken_ns, latency_ns, deadline_ns = np.array(results, float).T
    return Played(taken_ns, latency_ns, deadline_ns, ring.ledger.lost / ring.ledger.produced)
