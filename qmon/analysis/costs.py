"""Carrying a measured profile over to other settings."""

import math
from dataclasses import dataclass

import numpy as np

from qmon.analysis.profile import Profile, Values
from qmon.model.messages import DeviceInfo
from qmon.model.settings import Settings
from qmon.model.trace import Activity
from qmon.model.workload import Step

GPU_LANES = 16  # the parts into which the model cuts a GPU: no more kernels run at once than there are queues
_GROUPS_PER_UNIT = 8
_SHORTEST_COMMAND_NS = 3000
_PLAIN_CALL_NS = 15_000
_PLAIN_TAKE_NS = 30_000


@dataclass(frozen=True, slots=True)
class Costs:
    running_ns: Values  # buffers by stages
    calling_ns: Values
    before_ns: Values  # host time before a chain is enqueued
    after_ns: Values  # and from its end until its buffer is free
    needs: list[tuple[str, int]]  # by stage: a part of the device, and how many of its lanes
    lanes: dict[str, int]


def _filled(step: Step, device: DeviceInfo, scale: float) -> float:
    """How many times over a kernel fills the device."""
    if device.kind == "CPU":
        return scale * math.prod(step.global_size) / math.prod(step.local_size) / device.compute_units
    groups = math.prod(step.global_size) / (math.prod(step.local_size) if step.local_size else 256)
    return scale * groups / (device.compute_units * _GROUPS_PER_UNIT)


def costs(profile: Profile, settings: Settings) -> Costs:
    setup, host_ns = profile.setup, profile.host_ns
    measured, device = setup.settings, setup.device
    scale, on_cpu = settings.batch / measured.batch, device.kind == "CPU"
    running_ns, calling_ns, needs = profile.running_ns.copy(), profile.calling_ns.copy(), list[tuple[str, int]]()
    lanes = {"kernel": device.compute_units} if on_cpu else {"upload": 1, "kernel": GPU_LANES, "download": 1}
    plain_ns = min(_PLAIN_CALL_NS, float(np.median(calling_ns, axis=0).min()))
    unburdened = any(getattr(settings, name) != getattr(measured, name) for name in ("submit", "allocate", "memory"))
    for at, step in enumerate(setup.plan.steps):
        if step.lasts_s is not None:  # the same for a buffer of any size
            running_ns[:, at] *= settings.kernel_time / measured.kernel_time
            filled = _filled(step, device, 1)
        elif step.kind == "kernel":
            filled, before = _filled(step, device, scale), _filled(step, device, 1)
            running_ns[:, at] = _scaled(running_ns[:, at], max(1, filled) / max(1, before))
        else:
            filled = 0
            if settings.memory == "pinned" and setup.pinned_upload_ns:
                pinned_ns = setup.pinned_upload_ns * step.nbytes / (setup.record_bytes * measured.batch)
                running_ns[:, at] = np.minimum(running_ns[:, at], max(pinned_ns, _SHORTEST_COMMAND_NS))
            elif settings.memory == "pageable" and not on_cpu:  # the driver copies inside the call
                calling_ns[:, at] = _scaled(calling_ns[:, at], scale)
            running_ns[:, at] = _scaled(running_ns[:, at], scale)
        part = "kernel" if on_cpu else step.kind
        needs.append((part, max(1, min(lanes[part], math.ceil(filled * lanes[part])))))
        if measured.submit == "blocking":
            calling_ns[:, at] = plain_ns
        elif unburdened:
            calling_ns[:, at] = np.minimum(calling_ns[:, at], max(plain_ns, _PLAIN_CALL_NS))
    before_ns = host_ns[Activity.READ] * scale
    if settings.allocate == "per-record":
        before_ns = before_ns + host_ns[Activity.ALLOCATE]
    take_ns = _scaled(host_ns[Activity.TAKE], scale, _PLAIN_TAKE_NS) if settings.output else host_ns[Activity.TAKE]
    work_ns = host_ns[Activity.WORK] if settings.host_time == measured.host_time else settings.host_time * 1e9
    return Costs(running_ns, calling_ns, before_ns, take_ns + work_ns + host_ns[Activity.OUTPUT] * scale, needs, lanes)


def _scaled(times_ns: Values, factor: float, fixed_ns: float = _SHORTEST_COMMAND_NS) -> Values:
    fixed = np.minimum(0.9 * times_ns, fixed_ns)
    return fixed + (times_ns - fixed) * factor
