"""Predicts throughput, loss and headroom for settings that have not been run."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from qmon.acquisition.schedule import Schedule
from qmon.acquisition.sizing import ORDINARY_STALL_NS, chain_limit, wanted_buffers
from qmon.analysis.advice.costs import Costs, costs
from qmon.analysis.advice.profile import Profile
from qmon.analysis.advice.simulate import reorders, simulate, workspaces
from qmon.model.settings import AUTO, MAX_BUFFERS, MAX_RATE, MAX_SLOTS, Settings

_SIMULATED_COMMANDS = 250
_DEEPEST_RING = 64
_LONGEST_SIMULATED_BURST = 32  # buffers
_LEAST_DRAG = 0.02
_UNEVEN = 0.02
_TAIL = 0.01
_LONGEST_PERIOD_NS = 1e15  # so that simulated times fit in 64 bits


@dataclass(frozen=True, slots=True)
class Prediction:
    records_per_s: float
    capacity_per_s: float  # what it would process at full speed
    loss: float  # the share of the records
    headroom: float | None
    latency_p99_ns: float


def whole_rounds(buffers: int, queues: int) -> int:
    """The next count that gives each queue as many buffers as the others."""
    return buffers + -buffers % queues


def _rounded(records: int) -> int:
    """Round up to three significant bits, so that costs are computed for only a few chain sizes."""
    return records + -records % (1 << max(0, records.bit_length() - 3))


def most_buffers(settings: Settings) -> int:
    return MAX_SLOTS if settings.batch == AUTO else MAX_BUFFERS


class Predictor:
    """Predicts the result of any settings from one measured profile. Both batch and buffers may be automatic."""

    def __init__(self, profile: Profile, saturated: bool) -> None:
        """`saturated` says that the profile ran as fast as it could, so that its throughput can correct the model."""
        self.profile, self._speed = profile, 1.0  # how much faster the real clock runs than the model's
        self._capacities: dict[Settings, float] = {}
        self._kernels = np.array([step.kind == "kernel" for step in profile.setup.plan.steps])
        if saturated and profile.records_per_s:
            measured = replace(profile.setup.resolved, buffers=profile.setup.buffers)
            self._speed = float(np.clip(profile.records_per_s / self.capacity(measured), 0.5, 2))

    def ring_bytes(self, settings: Settings) -> int:
        """The ring's host plus device memory, for settings with an explicit number of buffers."""
        setup, batch = self.profile.setup, settings.batch or 1
        work_bytes = (sum(setup.plan.buffers.values()) + setup.plan.result_bytes) / setup.block_records
        records = settings.batch or chain_limit(settings.buffers, setup.record_bytes)
        return round(settings.buffers * batch * setup.record_bytes + workspaces(settings) * records * work_bytes)

    def ring_for(self, settings: Settings, rate: float) -> int:
        """The number of buffers. For an automatic ring, its current size if it is running, else its initial size."""
        setup = self.profile.setup
        if settings.buffers != AUTO:
            return settings.buffers
        wanted = wanted_buffers(
            ORDINARY_STALL_NS, rate, settings.batch or 1, setup.record_bytes * (settings.batch == AUTO)
        )
        if (setup.resolved.buffers, setup.resolved.batch) == (AUTO, settings.batch):
            if settings.memory_limit == setup.resolved.memory_limit:
                return setup.buffers
            wanted = most_buffers(settings)
        affordable = settings.memory_limit * wanted // self.ring_bytes(replace(settings, buffers=wanted))
        return max(2, min(wanted, affordable, most_buffers(settings)))

    def intake(self, settings: Settings, rate: float) -> int:
        """How many buffers' worth of a live source's records can wait outside the ring."""
        setup = self.profile.setup
        return int(setup.intake_at(1e9 * setup.batch / rate) * rate / 1e9 / (settings.batch or 1))

    def deep_ring(self, settings: Settings) -> int:
        """The count of buffers past which more add no throughput."""
        if settings.batch == AUTO:
            return min(MAX_SLOTS, wanted_buffers(0, MAX_RATE, 1, self.profile.setup.record_bytes))
        at_once = self.profile.setup.device.compute_units if reorders(self.profile, settings) else 1
        return whole_rounds(max(6, 3 * settings.queues, min(_DEEPEST_RING, 2 * at_once)), settings.queues)

    def capacity(self, settings: Settings) -> float:
        """Records/s at full speed."""
        buffers = self.ring_for(settings, MAX_RATE)
        if settings.batch == AUTO:  # every chain is then as long as it may be
            records = chain_limit(buffers, self.profile.setup.record_bytes)
            buffers, settings = min(workspaces(settings), buffers // records), replace(settings, batch=records)
        # Where the queues do not divide the ring, some have a buffer more than others and set the pace.
        if buffers > 2 * _DEEPEST_RING or -buffers % settings.queues < _UNEVEN * buffers:
            buffers = min(buffers, self.deep_ring(settings))
        settings = replace(settings, buffers=buffers, rate=None, jitter=0.0, burst=1)
        if settings not in self._capacities:
            cost = costs(self.profile, settings).sample(whole_rounds(self._simulated_count(), buffers))
            per_s = self._full_speed_rate(settings, cost)
            if self.profile.drag > _LEAST_DRAG:
                per_s = self._full_speed_rate(settings, self._with_contention(cost, per_s / settings.batch))
            self._capacities[settings] = per_s
        return self._capacities[settings] * self._speed

    def predict(self, settings: Settings, rate: float, stalls: bool = True) -> Prediction:
        """With `stalls`, the profile's stalls are assumed to recur at their measured frequency."""
        settings, batch = replace(settings, buffers=self.ring_for(settings, rate)), settings.batch or 1
        capacity = self.capacity(settings)
        if rate == MAX_RATE:
            return Prediction(capacity, capacity, 0.0, None, settings.buffers * batch * 1e9 / capacity)
        period_ns, intake = 1e9 * batch / rate, self.intake(settings, rate)
        deadline_ns, filling_ns = (settings.buffers + intake - settings.fill) * period_ns, period_ns * (1 - 1 / batch)
        if capacity < rate and (intake or settings.batch == AUTO or settings.buffers >= self.deep_ring(settings)):
            full_ns = (settings.buffers + intake) * batch * 1e9 / capacity
            return Prediction(capacity, capacity, 1 - capacity / rate, 0.0, full_ns + filling_ns)
        loss, usual_ns, p99_ns, used = self._paced(settings, rate, capacity)
        loss = max(loss, 1 - capacity / rate)
        if stalls and len(stalls_ns := self.profile.stalls_ns):
            # A record that arrives during a stall waits for the rest of it, and is lost if that exceeds the deadline.
            length_ns, delays_ns = self.profile.length_ns, np.linspace(0, stalls_ns.max(), 64)
            loss += float(np.clip(stalls_ns + usual_ns - deadline_ns, 0, stalls_ns).sum()) / length_ns * (1 - loss)
            common = np.maximum(0, stalls_ns[:, None] - delays_ns).sum(axis=0) > _TAIL * length_ns
            p99_ns = max(p99_ns, usual_ns + float(delays_ns[common].max(initial=0)))
            used = max(used, p99_ns / max(deadline_ns, 1))
        loss = min(1.0, loss)
        headroom = 0.0 if loss > _TAIL else max(0.0, 1 - used)
        return Prediction(rate * (1 - loss), capacity, loss, headroom, p99_ns + filling_ns)

    def _simulated_count(self) -> int:
        return max(8, _SIMULATED_COMMANDS // len(self._kernels))

    def _full_speed_rate(self, settings: Settings, cost: Costs) -> float:
        """Steady-state records/s over one pass through the costs, excluding the ring's filling and draining."""
        count, margin = len(cost.before_ns), settings.buffers
        taken_ns = simulate(self.profile, settings, MAX_RATE, lambda _: cost, count + 2 * margin).taken_ns
        return count * settings.batch * 1e9 / max(1.0, float(taken_ns[margin + count - 1] - taken_ns[margin - 1]))

    def _with_contention(self, cost: Costs, buffers_per_s: float) -> Costs:
        """Kernels take longer the more of them run side by side."""
        profile, kernel_s = self.profile, cost.running_ns[:, self._kernels].sum(axis=1).mean() / 1e9
        factor = (1 + profile.drag * max(0, kernel_s * buffers_per_s - 1)) / (1 + profile.drag * profile.neighbours)
        return replace(cost, running_ns=cost.running_ns * np.where(self._kernels, factor, 1))

    def _paced(self, settings: Settings, rate: float, capacity: float) -> tuple[float, float, float, float]:
        """The share lost, the median and 99th percentile of the latency, and the share of the deadline used."""
        batch, count, intake = settings.batch or 1, self._simulated_count(), self.intake(settings, rate)
        burst = settings.burst / batch
        simulated = replace(settings, burst=1) if burst > _LONGEST_SIMULATED_BURST else settings
        per_s = max(rate / self._speed, 1e9 * batch / _LONGEST_PERIOD_NS)

        @cache
        def cost_of(records: int) -> Costs:
            cost = costs(self.profile, replace(settings, batch=records)).sample(count)
            return self._with_contention(cost, min(rate, capacity) / records)

        run = simulate(
            self.profile, simulated, per_s, lambda records: cost_of(settings.batch or _rounded(records)),
            max(count, 3 * simulated.burst // batch), intake,
        )  # fmt: skip
        usual_ns, p99_ns = (np.percentile(run.latency_ns, (50, 99)) / self._speed).tolist()
        used = float(np.percentile(run.latency_ns / np.maximum(run.deadline_ns, 1), 99))
        if simulated is settings:
            return run.loss, usual_ns, p99_ns, used
        # The backlog of a long burst is calculated, because simulating it would take too long.
        spacing_ns = Schedule(rate, burst=settings.burst).complete_ns(0, batch)
        service_ns = 1e9 * batch / capacity
        backlog, room = burst * max(0, 1 - spacing_ns / service_ns), settings.buffers + intake - settings.fill
        occupied = backlog + p99_ns / max(spacing_ns, service_ns)
        loss = max(run.loss, (occupied - room) / burst)
        return loss, usual_ns, p99_ns + min(backlog, room) * service_ns, max(used, occupied / max(room, 1e-9))
