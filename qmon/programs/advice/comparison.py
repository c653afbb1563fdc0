"""Two recordings of a program, before and after a change."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from qmon.model.units import format_byte_rate, format_ns, format_rate
from qmon.programs.advice.findings import BATCH_RECORDS

_SAME = 0.05  # two single runs cannot tell a smaller difference from noise
_FIGURES = ("records_per_s", "bytes_per_s", "overlap", "latency_s", "headroom", "advice")


@dataclass(frozen=True, slots=True)
class Comparison:
    before: dict[str, Any]
    after: dict[str, Any]
    basis: str | None  # the figure that `ratio` is of
    ratio: float | None
    predicted_ratio: float | None  # from the first advice for `before` that `after` no longer gets
    cured: list[str]
    verdict: str

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def rows(self) -> list[tuple[str, str]]:
        return [("Before", _words(self.before)), ("After", _words(self.after)), ("Verdict", self.verdict)]


def _causes(advice: list[dict[str, Any]], uses_streams: bool) -> str:
    words = ", ".join(one["cause"] for one in advice)
    return words.replace("queues", "streams") if uses_streams else words


def _side(summary: Mapping[str, Any]) -> dict[str, Any]:
    figures = {name: summary[name] for name in _FIGURES}
    return figures | {"uses_streams": bool(summary.get("uses_streams"))}


def _words(side: dict[str, Any]) -> str:
    parts: list[Any] = [
        side["records_per_s"] and f"{format_rate(side['records_per_s'])} records/s",
        side["bytes_per_s"] and format_byte_rate(side["bytes_per_s"]),
        side["overlap"] is not None and f"overlap {side['overlap']:.0%}",
        side["latency_s"]["p99"] and f"p99 latency {format_ns(side['latency_s']['p99'] * 1e9)}",
        side["headroom"] is not None and f"headroom {side['headroom']:.0%}",
        side["advice"] and f"advice: {_causes(side['advice'], side['uses_streams'])}",
    ]
    return ", ".join(filter(None, parts)) or "No commands."


def _basis(before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
    """Compare records/s, or bytes/s if the record size has changed."""
    records, nbytes = (bool(before[name] and after[name]) for name in ("records_per_s", "bytes_per_s"))
    if records and nbytes:
        first, second = (side["bytes_per_s"] / side["records_per_s"] for side in (before, after))
        return "records_per_s" if abs(second / first - 1) < _SAME else "bytes_per_s"
    return "records_per_s" if records else "bytes_per_s" if nbytes else None


def _change_of(advice: Mapping[str, Any]) -> tuple[str, str]:
    """`batch` is the cause of two changes: merging a record's transfers, and merging records."""
    return advice["cause"], advice["action"] if advice["action"] == BATCH_RECORDS else ""


def compare_summaries(before: Mapping[str, Any], after: Mapping[str, Any]) -> Comparison:
    basis = _basis(before, after)
    ratio = after[basis] / before[basis] if basis else None
    remaining = set(map(_change_of, after["advice"]))
    cured = [one for one in before["advice"] if _change_of(one) not in remaining]
    predicted = cured[0]["predicted_records_per_s"] if cured else None
    predicted_ratio = predicted / before["records_per_s"] if predicted and before["records_per_s"] else None
    if ratio is None:
        verdict = "The runs cannot be compared: both need a repeating cycle, or both need uploads."
    else:
        unit = "records" if basis == "records_per_s" else "bytes"
        speed = "about as fast as" if abs(ratio - 1) < _SAME else f"{ratio:.2f} times as fast as"
        verdict = f"The second is {speed} the first, in {unit}/s, from one run of each."
    if cured:
        verdict += f" No longer advised: {_causes(cured, bool(before.get('uses_streams')))}"
        verdict += f" ({predicted_ratio:.2f} times as fast was predicted)." if predicted_ratio else "."
    causes = [one["cause"] for one in cured]
    return Comparison(_side(before), _side(after), basis, ratio, predicted_ratio, causes, verdict)
