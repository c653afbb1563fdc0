"""The times during which a live source sent nothing."""

from dataclasses import dataclass, replace

from qmon.model.messages import Report

_MAX_SPANS = 1000


@dataclass(frozen=True, slots=True)
class Silences:
    """`count` and `total_ns` cover the whole run, even once the shortest spans have been forgotten."""

    spans_ns: tuple[tuple[int, int], ...] = ()  # starts and ends, in order
    count: int = 0
    total_ns: int = 0

    def including(self, report: Report, period_ns: float) -> "Silences":
        length_ns, spans_ns = report.silent_ns, self.spans_ns
        if not report.is_silence(period_ns):
            return self
        start_ns = report.time_ns - length_ns
        if spans_ns:
            last_start_ns, last_end_ns = spans_ns[-1]
            growth_ns = length_ns - (last_end_ns - last_start_ns)
            if start_ns < last_end_ns or not growth_ns:  # it stops growing while the run drains
                longer = last_start_ns, last_end_ns + growth_ns
                return replace(self, spans_ns=(*spans_ns[:-1], longer), total_ns=self.total_ns + growth_ns)
        if len(spans_ns) == _MAX_SPANS:
            shortest = min(spans_ns, key=lambda span: span[1] - span[0])
            spans_ns = tuple(span for span in spans_ns if span != shortest)
        return Silences((*spans_ns, (start_ns, report.time_ns)), self.count + 1, self.total_ns + length_ns)
