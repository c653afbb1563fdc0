"""What the doctor saw of kernels that enqueue kernels."""

from dataclasses import dataclass

from qmon.model.doctor.measurements import Trial
from qmon.model.messages import Measurement


@dataclass(frozen=True, slots=True)
class DeviceEnqueue(Measurement):
    """Has no trials where the driver does not advertise it."""

    expected: int = 0  # work items of the child kernel, in each trial
    counted: tuple[int, ...] = ()  # those that ran
    statuses: tuple[int, ...] = ()  # what enqueue_kernel returned
    trials: tuple[Trial, ...] = ()  # the parent kernel, and the host's wait for it and its child
