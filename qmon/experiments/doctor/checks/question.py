"""What all checks share: their form, and the drawing of a trial."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from qmon.experiments.doctor.examination import Bar, Check, Table, Verdict
from qmon.model.doctor.measurements import Advertised, Command, ProbeFailed, Trial
from qmon.model.messages import Measurement

FAIR_CHANCE_NS = 10_000_000  # long enough for a driver's thread to get its turn on a busy machine
NOISY = "The trials do not agree well enough to tell; try again when the machine is quiet."


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict
    answer: str
    measured: str
    table: Table = ()
    bars: tuple[Bar, ...] = ()


@dataclass(frozen=True, slots=True)
class Question:
    """`find` sees the measurement alone, so nothing that the driver says of itself can sway a verdict."""

    key: str
    title: str
    needs: type[Measurement]
    find: Callable[[Any], Finding]
    advertised: Callable[[Advertised], str] = lambda says: "OpenCL has no query for this."

    def check(self, measurement: Measurement, says: Advertised) -> Check:
        if isinstance(measurement, ProbeFailed):
            found = Finding("inconclusive", "The driver gave an error during the measurement.", measurement.reason)
        else:
            found = self.find(measurement)
        return Check(
            self.key, self.title, found.verdict, found.answer, self.advertised(says), found.measured,
            found.table, found.bars,
        )  # fmt: skip


def span_ns(trial: Sequence[Command]) -> int:
    return max(one.end_ns for one in trial) - min(one.start_ns for one in trial)


def draw(trial: Trial, lanes: Sequence[str] = (), labels: Sequence[str] = (), call: str = "") -> tuple[Bar, ...]:
    """A lane for each queue, unless `lanes` names one for each command. `call` labels the last command's call."""
    lanes = lanes or ["Host" if one.queue is None else f"Queue {one.queue}" for one in trial]
    rows = [
        (lane, label, one.kind, one.start_ns, one.end_ns)
        for one, lane, label in zip(trial, lanes, labels or [one.kind for one in trial], strict=True)
    ]
    if call:
        rows.insert(0, ("Host", call, "host", trial[-1].called_ns, trial[-1].returned_ns))
    zero_ns = min(row[3] for row in rows)
    return tuple(Bar(lane, label, kind, start - zero_ns, end - zero_ns) for lane, label, kind, start, end in rows)
