"""Examining a driver: an engine of its own measures, and the checks judge what it sends."""

import time
from contextlib import closing

from qmon.experiments.doctor.checks import judge
from qmon.experiments.doctor.examination import Bar, Check, Examination
from qmon.experiments.job import Job
from qmon.model.doctor.measurements import Probing
from qmon.model.errors import Failure
from qmon.model.messages import Examine, Finished, Measurement
from qmon.station.engine.engines import start_engine

__all__ = ["Bar", "Check", "Examination", "measure", "run_doctor"]

_SILENCE_S = 60


def run_doctor(device: str | None, job: Job) -> Examination:
    began_s = time.monotonic()
    measurements = measure(device, job)
    return judge(measurements, time.monotonic() - began_s)


def measure(device: str | None, job: Job) -> list[Measurement]:
    measurements: list[Measurement] = []
    step, heard_s = Probing(0, "Opening the device"), time.monotonic()
    with closing(start_engine()) as engine:
        try:
            engine.send(Examine(device))
            while not isinstance(message := engine.inbox.get(0.05), Finished):
                job.check()
                if isinstance(message, Probing):
                    step, heard_s = message, time.monotonic()
                elif isinstance(message, Measurement):
                    measurements.append(message)
                elif time.monotonic() - heard_s > _SILENCE_S:
                    raise Failure(
                        f"The driver has not answered for {_SILENCE_S} s ({step.text}). "
                        "Stop other programs that use the device, and try again."
                    )
                job.progress(step.share, step.text)
        finally:
            engine.kill("The examination is over.")  # it has nothing to drain
    if message.error:
        raise message.error
    job.progress(1, "Done")
    return measurements
