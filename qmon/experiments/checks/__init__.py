"""The doctor's verdicts: pure functions of the measurements, which never look at a driver's name."""

from collections.abc import Iterable

from qmon.experiments.examination import Examination
from qmon.model.measurements import Advertised
from qmon.model.messages import Measurement


def judge(measurements: Iterable[Measurement], duration_s: float) -> Examination:
    return Examination(next(one for one in measurements if isinstance(one, Advertised)).device, duration_s, ())
