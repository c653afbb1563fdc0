"""What the rows of the benchmark table share."""

import statistics
from contextlib import closing
from dataclasses import dataclass

from qmon.model.settings import Settings
from qmon.station.session import Session


@dataclass
class Row:
    work: str
    figure: str
    baseline: str
    result: str
    target: str
    met: bool | None

    def __str__(self):
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return f"| {self.work} | {self.figure} | {self.baseline} | {self.result} | {self.target} | {verdict} |"


def settings(**options):
    return Settings().with_options({name: str(value) for name, value in options.items() if value is not None})


def steady_rate(history):
    """Records a second, leaving out the filling and the draining of the ring."""
    end_ns = history.totals.produced_at_ns
    if not (rate := history.trends.rate("processed", end_ns // 5, end_ns)):
        raise RuntimeError("The run was too short to show a steady rate. Raise --scale.")
    return rate


def run(engine, **options):
    with closing(Session(settings(**options), engine)) as session:
        session.wait()
    if error := session.history.finished.error:
        raise error
    return session.history


def in_turn(rounds, *measures):
    """The median of each measure, taken in turn so that a drift of the machine favours none."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]
