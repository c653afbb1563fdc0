"""Estimates the time of each command under other settings, from a measured profile."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qmon.analysis.advice.profile import Profile, Values
from qmon.model.messages import DeviceInfo
from qmon.model.plan import Step
from qmon.model.settings import Settings
from qmon.model.trace import Activity, Times

_GPU_LANES = 16  # the model divides a GPU into this many lanes, one for each possible queue
_GROUPS_PER_UNIT = 8
_SHORTEST_COMMAND_NS = 3000
_VARIED = 4  # the ratio of chain sizes needed to separate fixed time from time per record
_PLAIN_CALL_NS = 20_000
_PLAIN_TAKE_NS = 30_000
_LOOP_SHARE = 0.4  # the scheduler's untraced time per buffer, relative to the time to collect a result


@dataclass(frozen=True, slots=True)
class Costs:
    running_ns: Values  # buffers by stages
    calling_ns: Values
    before_ns: Values  # host time before a chain is enqueued
    after_ns: Values  # host time from the end of a chain until its buffer is free
    launch_ns: float
    handoff_ns: list[float]
    needs: list[tuple[str, int]]  # by stage: a part of the device, and how many of its lanes
    lanes: dict[str, int]

    def sample(self, count: int) -> "Costs":
        """Pick `count` buffers evenly from the fastest to the slowest, keeping their order and the mean times."""
        total_ns = self.running_ns.sum(axis=1) + self.calling_ns.sum(axis=1) + self.before_ns + self.after_ns
        rows = np.arange(count) % len(total_ns)
        if count < len(total_ns):
            rows = np.sort(np.argsort(total_ns)[np.linspace(0, len(total_ns) - 1, count).round().astype(int)])

        def part(times_ns: Values) -> Values:
            some_ns = times_ns[rows]
            scaled_ns: Values = some_ns * (times_ns.mean(axis=0) / np.maximum(some_ns.mean(axis=0), 1e-9))
            return scaled_ns

        return replace(
            self, running_ns=part(self.running_ns), calling_ns=part(self.calling_ns),
            before_ns=part(self.before_ns), after_ns=part(self.after_ns),
        )  # fmt: skip


def _scaled(times_ns: Values, factor: Values, fixed_ns: float = _SHORTEST_COMMAND_NS) -> Values:
    fixed = np.minimum(0.9 * times_ns, fixed_ns)
    return fixed + (times_ns - fixed) * factor


def _filled(step: Step, device: DeviceInfo) -> float:
    """How many times over a kernel fills the device."""
    items = math.prod(step.global_size)
    if device.kind == "CPU":
        return items / math.prod(step.local_size) / device.compute_units
    return items / math.prod(step.local_size or (256,)) / (device.compute_units * _GROUPS_PER_UNIT)


def _fixed_part_ns(records: Times, times_ns: Values) -> float | None:
    """The time that does not depend on the record count. None unless there were both short and long chains."""
    short, long = records * _VARIED <= records.max(), records * 2 > records.max()
    if not short.any():
        return None
    few, many = (float(np.median(records[which])) for which in (short, long))
    quick_ns, slow_ns = (float(np.median(times_ns[which])) for which in (short, long))
    return max(0.0, quick_ns - few * max(0.0, slow_ns - quick_ns) / (many - few))


def _running(profile: Profile, settings: Settings, at: int) -> tuple[Values, float]:
    """A stage's times, and the share of the device that it fills."""
    setup, times_ns, records = profile.setup, profile.running_ns[:, at], profile.records
    step, scale = setup.plan.steps[at], settings.batch / records
    fixed_ns = _fixed_part_ns(records, times_ns)
    if step.kind != "kernel":
        if settings.memory == "pinned" and setup.pinned_upload_ns:
            pinned_ns = setup.pinned_upload_ns * step.nbytes / (setup.record_bytes * setup.block_records)
            times_ns = np.minimum(times_ns, np.maximum(pinned_ns * records / setup.block_records, _SHORTEST_COMMAND_NS))
        if fixed_ns is None:
            return _scaled(times_ns, scale), 0
        return _extrapolated(times_ns, records, fixed_ns, settings.batch), 0
    if step.lasts_s is not None:  # the same for a buffer of any size
        return times_ns * (settings.kernel_time / setup.settings.kernel_time), _filled(step, setup.device)
    per_record = _filled(step, setup.device) / setup.block_records
    filled = per_record * settings.batch
    if fixed_ns is None:
        return _scaled(times_ns, max(1, filled) / np.maximum(1, per_record * records)), filled
    return _extrapolated(times_ns, records, fixed_ns, settings.batch), filled


def _extrapolated(times_ns: Values, records: Times, fixed_ns: float, batch: int) -> Values:
    """Extrapolate each chain's time linearly to `batch` records, keeping its deviation from the fitted line."""
    long = records * 2 > records.max()
    per_record_ns = max(0.0, float(np.median((times_ns[long] - fixed_ns) / records[long])))
    return np.maximum(times_ns + per_record_ns * (batch - records), 0.5 * (fixed_ns + per_record_ns * batch))


def _calls(profile: Profile, settings: Settings) -> tuple[Values, float, list[float]]:
    """The times in enqueue calls, of a launch, and of each handoff."""
    setup, calling_ns = profile.setup, profile.calling_ns
    measured = setup.resolved
    if (measured.allocate, measured.memory) != (settings.allocate, settings.memory):
        # Any time beyond that of a plain call was spent by the driver on allocating or copying.
        handoff_ns = [min(one, _PLAIN_CALL_NS) for one in profile.handoff_ns]
        return np.minimum(calling_ns, _PLAIN_CALL_NS), min(profile.launch_ns, 2 * _PLAIN_CALL_NS), handoff_ns
    if measured.submit == "blocking":  # the simulation adds the blocking time itself
        calling_ns = np.minimum(calling_ns, _PLAIN_CALL_NS)
    elif settings.memory == "pageable" and setup.device.kind != "CPU":  # the driver copies inside the call
        copies = [step.kind != "kernel" for step in setup.plan.steps]
        scale = (settings.batch / profile.records)[:, None]
        calling_ns = np.where(copies, _scaled(calling_ns, scale, _PLAIN_CALL_NS), calling_ns)
    return calling_ns, profile.launch_ns, profile.handoff_ns


def costs(profile: Profile, settings: Settings) -> Costs:
    """The costs of chains that each carry `settings.batch` records."""
    setup, host_ns = profile.setup, profile.host_ns
    on_cpu = setup.device.kind == "CPU"
    by_mean = settings.batch / float(profile.records.mean())  # a wait for a file falls on whichever chain is next
    lanes = {"kernel": setup.device.compute_units} if on_cpu else {"upload": 1, "kernel": _GPU_LANES, "download": 1}
    running_ns, needs = np.empty_like(profile.running_ns), list[tuple[str, int]]()
    for at, step in enumerate(setup.plan.steps):
        running_ns[:, at], filled = _running(profile, settings, at)
        part = "kernel" if on_cpu else step.kind
        needs.append((part, max(1, min(lanes[part], math.ceil(filled * lanes[part])))))
    take_ns = host_ns[Activity.TAKE]
    before_ns = host_ns[Activity.READ] * by_mean + _LOOP_SHARE * np.minimum(take_ns, 2 * _PLAIN_TAKE_NS)
    if settings.allocate == "per-record":
        before_ns += host_ns[Activity.ALLOCATE]
    after_ns = (
        take_ns
        + np.maximum(0, host_ns[Activity.WORK] + (settings.host_time - setup.settings.host_time) * 1e9)
        + host_ns[Activity.OUTPUT] * by_mean
    )
    calling_ns, launch_ns, handoff_ns = _calls(profile, settings)
    return Costs(running_ns, calling_ns, before_ns, after_ns, launch_ns, handoff_ns, needs, lanes)
