"""The doctor's result, as the command line, the report and the window show it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from qmon.model.doctor.measurements import Kind
from qmon.model.messages import DeviceInfo

Verdict = Literal["yes", "no", "inconclusive", "measured", "not measured"]
Table = tuple[tuple[str, ...], ...]

_JSON_VERSION = 1


@dataclass(frozen=True, slots=True)
class Bar:
    """Times count from the first bar of its timeline. Bars of one lane never overlap."""

    lane: str
    label: str
    kind: Kind
    start_ns: int
    end_ns: int


@dataclass(frozen=True, slots=True)
class Check:
    """The verdict answers the title, so yes is not always the good news. A check that is a figure is `measured`."""

    key: str
    title: str
    verdict: Verdict
    answer: str
    advertised: str
    measured: str
    table: Table = ()  # the first row holds the heads
    bars: tuple[Bar, ...] = ()


@dataclass(frozen=True, slots=True)
class Examination:
    device: DeviceInfo
    duration_s: float
    checks: tuple[Check, ...]

    def as_json(self) -> dict[str, Any]:
        checks = {}
        for check in self.checks:
            evidence = asdict(check)
            del evidence["key"]
            checks[check.key] = {name: evidence.pop(name) for name in ("title", "verdict", "answer")}
            checks[check.key]["evidence"] = evidence
        return {
            "version": _JSON_VERSION,
            "device": asdict(self.device),
            "duration_s": self.duration_s,
            "checks": checks,
        }
