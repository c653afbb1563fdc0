"""The totals of one loop: its records, their pace and their latencies."""

from copy import copy
from dataclasses import replace

import numpy as np

from qmon.model.messages import Totals
from qmon.model.program.info import Acquisition, Pace
from qmon.model.timing.histogram import Histogram
from qmon.model.trace import FILL, NEVER, NONE, Outcome, Rows, Times

SUMS = ("commands", "uploaded", "downloaded", "length", "untimed")
RECORD = np.dtype([(name, np.int64) for name in ("record", "called", "end", "resumes", *SUMS)])
_DRIFT = 1.0002  # an instrument's clock may run this much slower than the host's
_MAX_WARM_UP = 8  # records
_LONG_PAUSE = 50  # times the usual time between two records


def _advanced(pace: Pace, records: Rows) -> Pace:
    return replace(
        pace,
        until_ns=int(records["end"].max(initial=pace.until_ns)),
        records=pace.records + len(records),
        commands=pace.commands + int(records["commands"].sum()),
        uploaded_bytes=pace.uploaded_bytes + int(records["uploaded"].sum()),
        downloaded_bytes=pace.downloaded_bytes + int(records["downloaded"].sum()),
    )


def _last_of_warm_up(records: Rows) -> int:
    """The first record includes compilation and allocation. A long pause soon after it shows a longer warm-up."""
    periods_ns = np.diff(records["end"])
    early_ns = periods_ns[: min(_MAX_WARM_UP, len(records) // 8)]
    if not len(early_ns):
        return 0
    pauses = np.flatnonzero(early_ns > _LONG_PAUSE * np.quantile(periods_ns, 0.9))
    return int(pauses.max(initial=NONE)) + 1


class Tally:
    """Adds up a loop's records, which arrive in order."""

    def __init__(self, acquisition: Acquisition | None) -> None:
        self._acquisition = acquisition
        self._arrival: tuple[int, float] | None = None  # the last record, and when it was complete
        self._latency_ns = Totals().latency_ns
        self._deadline_used = Totals().deadline_used
        self._resumed_ns = 0  # when the loop last came back from another phase
        self.pace = Pace()
        self.records = 0
        self.device_ns = 0
        self.start_ns = NEVER
        self.is_sampled = False
        self.threads: frozenset[int] = frozenset()

    def copy(self) -> "Tally":
        twin = copy(self)
        twin._latency_ns = self._latency_ns.copy()
        twin._deadline_used = self._deadline_used.copy()
        return twin

    def count_into(self, totals: Totals) -> Totals:
        ledger = replace(totals.ledger, processed=self.records, produced=self.records + totals.ledger.lost)
        return replace(
            totals,
            ledger=ledger,
            latency_ns=self._latency_ns.copy(),
            deadline_used=self._deadline_used.copy(),
            produced_at_ns=self.pace.until_ns,
            processed_at_ns=self.pace.until_ns,
        )

    def add(self, records: Rows) -> Rows:
        """Returns a FILL row for each record whose commands were all timed."""
        if not len(records):
            return np.empty(0, FILL)
        warm_up = 0
        if not self.records:
            warm_up = _last_of_warm_up(records) + 1
            warm_ns = int(records["end"][warm_up - 1])
            self.pace = Pace(warm_ns, warm_ns)
        self._advance(records[warm_up:])
        self.records += len(records)
        self.device_ns += int(records["length"].sum())
        self.start_ns = min(self.start_ns, int(records["called"].min()))
        self.is_sampled |= bool(records["untimed"].any())
        is_timed = records["untimed"] == 0
        fills = (
            self._fills(records).compress(is_timed) if self._acquisition else self._fills(records.compress(is_timed))
        )
        latencies_ns = (fills["end"] - fills["complete"])[np.count_nonzero(is_timed[:warm_up]) :]
        _count(self._latency_ns, latencies_ns)
        if self._acquisition:
            _count(self._deadline_used, latencies_ns / self._acquisition.deadline_ns)
        return fills

    def _advance(self, records: Rows) -> None:
        """The time that the program spent in other phases is not this loop's."""
        for stay in np.split(records, np.flatnonzero(records["resumes"])):
            pace = self.pace
            if len(stay) and stay["resumes"][0] and stay["called"][0] > pace.until_ns:
                self._resumed_ns = int(stay["called"][0])
                pace = replace(pace, away_ns=pace.away_ns + self._resumed_ns - pace.until_ns)
            pace = _advanced(pace, stay)
            since_ns = max(pace.since_ns, self._resumed_ns)
            if pace.until_ns - since_ns > pace.stay_until_ns - pace.stay_since_ns:
                pace = replace(pace, stay_since_ns=since_ns, stay_until_ns=pace.until_ns)
            self.pace = pace

    def _fills(self, records: Rows) -> Rows:
        fills = np.full(len(records), NONE, FILL)
        fills["record"] = records["record"]
        fills["count"] = 1
        fills["outcome"] = Outcome.PROCESSED
        fills["start"] = fills["complete"] = records["called"]
        fills["end"] = np.maximum(records["end"], records["called"])
        if stated := self._acquisition:
            fills["complete"] = self._arrivals_ns(stated, records)
            fills["start"] = np.maximum(0, fills["complete"] - stated.period_ns)
            fills["buffer"] = records["record"] % stated.buffers
            fills["deadline"] = stated.deadline_ns
        return fills

    def _arrivals_ns(self, stated: Acquisition, records: Rows) -> list[int]:
        """Estimates when each record arrived: by its first call, and a period after the last, unless it overran."""
        arrivals_ns = []
        last, arrival_ns = self._arrival or (int(records["record"][0]), float(records["called"][0]))
        for record, call_ns in zip(records["record"].tolist(), records["called"].tolist(), strict=True):
            due_ns = arrival_ns + (record - last) * stated.period_ns * _DRIFT
            arrival_ns = min(call_ns, max(due_ns, call_ns - stated.deadline_ns))
            last = record
            arrivals_ns.append(round(arrival_ns))
        self._arrival = last, arrival_ns
        return arrivals_ns


def _count(histogram: Histogram, values: Times) -> None:
    histogram.add(values, np.ones(len(values), np.int64))
