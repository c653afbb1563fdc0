"""Running the probes in an engine process. If the driver hangs or crashes, a new process runs the remaining probes."""

import time
from collections.abc import Collection
from contextlib import closing

from qmon.experiments.doctor.checks import NEEDED
from qmon.experiments.job import Job
from qmon.model.doctor.measurements import Advertised, ProbeFailed, Probing
from qmon.model.errors import Failure
from qmon.model.messages import Examine, Finished, Measurement
from qmon.station.engines import start_engine

Measurements = dict[type[Measurement], Measurement]  # a probe that failed has a ProbeFailed under its type

_SETUP_TIMEOUT_S = 60  # for loading the driver and compiling the probes' kernels
_POLL_S = 0.05


def measure(device: str | None, job: Job, timeout_s: float, skip: Collection[type[Measurement]] = ()) -> Measurements:
    """A probe counts as hung when none of its trials has finished for `timeout_s`."""
    found: Measurements = {}
    while True:
        request = Examine(device, tuple(kind.__name__ for kind in (*skip, *found)))
        if (interruption := _run_engine(request, job, timeout_s, found)) is None:
            return found
        step, fault = interruption
        says = found.get(Advertised)
        if not isinstance(says, Advertised):
            raise Failure(f"The OpenCL driver {fault} while qmon opened the device. Restart or reinstall the driver.")
        reason = f"The driver ({says.device.platform} {says.device.driver}) {fault} in this step: {step.text}."
        for kind in [step.wanted] if step.wanted else NEEDED.difference(skip):
            found.setdefault(kind, ProbeFailed(kind, reason, fatal=True))
        if step.wanted is None:  # no probe can run without the setup
            return found


def _run_engine(request: Examine, job: Job, timeout_s: float, found: Measurements) -> tuple[Probing, str] | None:
    """Adds to `found`. If the driver hung or crashed, returns the step that was running and what happened."""
    step, heard_s = Probing(0, "Opening the device"), time.monotonic()
    with closing(start_engine()) as engine:
        try:
            engine.send(request)
            while not isinstance(message := engine.inbox.get(_POLL_S), Finished):
                job.check()
                limit_s = timeout_s if step.wanted else max(timeout_s, _SETUP_TIMEOUT_S)
                if isinstance(message, Probing):
                    step, heard_s = message, time.monotonic()
                elif isinstance(message, Measurement):
                    found[message.wanted if isinstance(message, ProbeFailed) else type(message)] = message
                elif time.monotonic() - heard_s > limit_s:
                    return step, f"did not respond for {limit_s:g} s"
                job.progress(step.share, step.text)
            if not engine.alive:
                return step, "crashed"
        finally:
            engine.kill("The doctor has finished.")  # probes leave nothing to drain
    if message.error:
        raise message.error
    return None
