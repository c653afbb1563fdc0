"""What if: the ring rule played through with measured times, under settings that have not been run."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from qmon.analysis.costs import Costs, costs
from qmon.analysis.profile import Profile
from qmon.model.instrument import PacedInstrument
from qmon.model.ring import Fill, Ring
from qmon.model.schedule import NEVER, Schedule
from qmon.model.settings import MAX_RATE, Settings
from qmon.model.workload import assign_queues

_PLAYED_BUFFERS = 160
_LOOP_NS = 4000  # the scheduler's own time for a buffer, which no span shows
_DEEPEST_RING = 64


@dataclass(frozen=True, slots=True)
class Prediction:
    records_per_s: float
    capacity_per_s: float  # what it would process at full speed
    loss: float  # the share of the records
    headroom: float | None
    latency_p99_ns: float


class _Device:
    """Commands take their places in the order in which they are enqueued."""

    def __init__(self, profile: Profile, settings: Settings, cost: Costs) -> None:
        self._profile, self._settings, self._needs = profile, settings, cost.needs
        self._running, self._calling = cost.running_ns.tolist(), cost.calling_ns.tolist()
        kinds = [step.kind for step in profile.setup.plan.steps]
        self._places = [assign_queues(kinds, settings.layout, settings.queues, at) for at in range(settings.queues)]
        self._queues = [0.0] * settings.queues
        self._lanes = {part: [0.0] * count for part, count in cost.lanes.items()}
        # GPU drivers accept the out-of-order flag and ignore it.
        self._in_order = settings.layout != "out-of-order" or profile.setup.device.kind != "CPU"

    def enqueue(self, buffer: int, sample: int, now_ns: float) -> tuple[float, float]:
        """Returns when the host is free again, and when the chain ends."""
        profile, ends = self._profile, list[float]()
        for at, queue in enumerate(self._places[buffer % len(self._places)]):
            after_ns = max(
                [ends[one] for one in profile.setup.plan.steps[at].after] + [self._queues[queue] * self._in_order]
            )
            ready_ns = max(now_ns + profile.launch_ns, after_ns + profile.handoff_ns[at])
            part, count = self._needs[at]
            lanes = self._lanes[part]
            lanes.sort()
            start_ns = max(ready_ns, lanes[count - 1])
            # Of the lanes that are free by then, take those that have been free for the shortest time.
            last = sum(free_ns <= start_ns for free_ns in lanes)
            ends.append(start_ns + self._running[sample][at])
            lanes[last - count : last] = [ends[-1]] * count
            self._queues[queue] = ends[-1]
            now_ns += self._calling[sample][at]
            if self._settings.submit == "blocking":
                now_ns = max(now_ns, ends[-1] + profile.launch_ns / 2)
        return now_ns, max(ends)


def _play(
    profile: Profile, settings: Settings, rate: float, cost: Costs
) -> tuple[float, float, list[tuple[float, int]]]:
    """Returns records a second, the share lost, and each good buffer's latency and deadline."""
    ring, device, samples = Ring(settings.buffers), _Device(profile, settings, cost), len(cost.before_ns)
    played = max(_PLAYED_BUFFERS, 4 * settings.buffers, min(4000, 3 * settings.burst // settings.batch))
    schedule = Schedule(rate, settings.fill, settings.jitter, settings.burst, settings.seed)
    policy = "wait" if rate == MAX_RATE else "drop"
    instrument = PacedInstrument(ring, settings.batch, policy, schedule, played * settings.batch)
    before_ns, after_ns = cost.before_ns.tolist(), cost.after_ns.tolist()
    chains: deque[tuple[Fill, int, float]] = deque()
    now_ns, started, taken_ns, results = 0.0, 0, [], []
    while True:
        instrument.advance(int(now_ns))
        if fill := ring.next_ready(int(now_ns)):
            sample, started = started * max(1, samples // played) % samples, started + 1
            now_ns, end_ns = device.enqueue(fill.buffer, sample, now_ns + before_ns[sample] + _LOOP_NS)
            chains.append((fill, sample, end_ns))
        if chains and chains[0][2] <= now_ns:
            fill, sample, _ = chains.popleft()
            now_ns += after_ns[sample]
            instrument.advance(int(now_ns))
            ring.take(fill)
            taken_ns.append(now_ns)
            results.append((now_ns - fill.complete_ns, fill.deadline_ns))
        elif fill is None:
            next_ns = min(instrument.next_event_ns(int(now_ns)), chains[0][2] + profile.notice_ns if chains else NEVER)
            if next_ns == NEVER:
                break
            now_ns = next_ns
    # Whole rounds of the queues, between the filling of the ring and its draining.
    first = min(max(settings.buffers, len(taken_ns) // 8), len(taken_ns) // 3)
    count = len(taken_ns) - 1 - 2 * first
    count -= count % settings.queues if count > settings.queues else 0
    per_s = count * settings.batch * 1e9 / (taken_ns[first + count] - taken_ns[first]) if count > 0 else 0.0
    return per_s, ring.ledger.lost / ring.ledger.produced, results


class Predictor:
    def __init__(self, profile: Profile, saturated: bool) -> None:
        """`saturated` says that the profile ran as fast as it could, so that its throughput can correct the model."""
        self.profile, self._correction = profile, 1.0
        if saturated and profile.records_per_s:
            self._correction = float(np.clip(profile.records_per_s / self.capacity(profile.setup.settings), 0.5, 2))

    def capacity(self, settings: Settings) -> float:
        shallow = replace(settings, buffers=min(settings.buffers, _DEEPEST_RING), jitter=0.0, burst=1)
        return _play(self.profile, shallow, MAX_RATE, self._costs(settings))[0]

    def _costs(self, settings: Settings) -> Costs:
        cost, factor = costs(self.profile, settings), 1 / self._correction
        return replace(
            cost, running_ns=cost.running_ns * factor, calling_ns=cost.calling_ns * factor,
            before_ns=cost.before_ns * factor, after_ns=cost.after_ns * factor,
        )  # fmt: skip

    def predict(self, settings: Settings, rate: float) -> Prediction:
        capacity = self.capacity(settings)
        if rate == MAX_RATE:
            return Prediction(capacity, capacity, 0.0, None, settings.buffers * settings.batch * 1e9 / capacity)
        period_ns = 1e9 * settings.batch / rate
        deadline_ns = (settings.buffers - settings.fill) * period_ns
        if capacity < rate and settings.buffers > _DEEPEST_RING // 8:  # it would take too long to play until it fills
            return Prediction(capacity, capacity, 1 - capacity / rate, 0.0, deadline_ns + period_ns)
        shallow = replace(settings, buffers=min(settings.buffers, _DEEPEST_RING + settings.burst))
        _, loss, results = _play(self.profile, shallow, rate, self._costs(settings))
        latency_ns = np.array([latency for latency, _ in results])
        # Every record that is complete during a stall waits for what is left of it, and those past the ring are lost.
        stalls_ns, length_ns = self.profile.stalls_ns, self.profile.length_ns
        usual_ns = float(np.median(latency_ns))
        loss = max(loss, 1 - capacity / rate) + np.maximum(0, stalls_ns + usual_ns - deadline_ns).sum() / length_ns
        delays_ns = np.linspace(0, stalls_ns.max(initial=0), 64)
        common = np.maximum(0, stalls_ns[:, None] - delays_ns).sum(axis=0) > 0.01 * length_ns
        p99_ns = max(float(np.percentile(latency_ns, 99)), usual_ns + delays_ns[common].max(initial=0))
        loss = min(1.0, float(loss))
        headroom = 0.0 if loss > 0.01 else max(0.0, 1 - p99_ns / max(deadline_ns, 1))
        return Prediction(rate * (1 - loss), capacity, loss, headroom, p99_ns + period_ns * (1 - 1 / settings.batch))
