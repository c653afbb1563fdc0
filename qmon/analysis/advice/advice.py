"""The types that hold advice, and `Case`, the measurements and predictions that advice is based on."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qmon.analysis.advice.predict import Prediction, Predictor, most_buffers, whole_rounds
from qmon.analysis.explain.load import Load
from qmon.model.messages import Totals
from qmon.model.settings import AUTO, MAX_BATCH, MAX_BUFFERS, MAX_RATE, OPTIONS, Settings
from qmon.model.source_kinds import kind_named
from qmon.model.trace import Activity, Outcome, Rows, Times
from qmon.model.units import format_rate

_MARGIN = 0.9  # the share of the predicted capacity that is offered as a sustainable rate
_LEAST_SPARE = 1.02  # below this ratio of capacity to rate, a backlog never drains
_WORTHWHILE = 1.1
_CALM_SHARE = 0.4  # of the deadline
_RING_MARGIN = 1.5  # times the worst case seen, so that a repeat still leaves headroom
_RING_BYTES = 4 << 30

Changes = dict[str, Any]  # values by the name of their setting


@dataclass(frozen=True, slots=True)
class Advice:
    cause: str
    bottleneck: str
    evidence: str
    action: str
    options: dict[str, str]  # what Apply sets; empty if no setting solves the problem
    gain: str  # always a prediction
    predicted_records_per_s: float | None = None


@dataclass(frozen=True, slots=True)
class Assessment:
    bottleneck: str = "none"
    advice: tuple[Advice, ...] = ()
    sustained: bool = False  # no number of buffers can sustain this rate
    outlook: str = ""  # the cause of an overrun and what would prevent it, or why there is no advice
    settings_ns: int | None = None  # for advice on a past loss: when the settings that it concerns took effect
    cause: str = ""  # of an overrun, in a few words, with which the outlook begins


class Finding(NamedTuple):
    """Advice before its gain has been predicted."""

    cause: str
    bottleneck: str
    evidence: str
    action: str
    changes: Changes | None = None


def round_down(value: float) -> float:
    """Round down to two significant figures."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.floor(value / step + 1e-6) * step:.2g}")


def calm_times(fills: Rows) -> Times:
    """The arrival times of the records that met almost no backlog."""
    calm_ns: Times = fills["complete"][fills["end"] - fills["complete"] < _CALM_SHARE * fills["deadline"]]
    return calm_ns


def _with_deep_ring(predictor: Predictor) -> Settings:
    setup = predictor.profile.setup
    deep = predictor.deep_ring(setup.resolved) if setup.chain_records else MAX_BUFFERS
    return replace(setup.resolved, buffers=max(deep, setup.buffers))


def overloaded(predictor: Predictor, rate: float) -> bool:
    return predictor.capacity(_with_deep_ring(predictor)) < _LEAST_SPARE * rate


class Case:
    """One measured window of a run that is in trouble. The advice rules query it for figures and predictions."""

    def __init__(
        self, predictor: Predictor, load: Load, rate: float, fills: Rows, losses: Rows, totals: tuple[Totals, Totals]
    ) -> None:
        """The fills and losses are all those since the last analysis, and may extend beyond the measured window.

        `totals` holds the totals at the last change of settings, and the current ones.
        """
        self.predictor, self.load, self.rate, self.totals = predictor, load, rate, totals
        self._fills, self._losses, self._calm_ns = fills, losses, calm_times(fills)
        self.profile, self.setup = predictor.profile, predictor.profile.setup
        self.settings = replace(self.setup.resolved, buffers=self.setup.buffers)  # with the ring's real size
        self.ring_is_shared = kind_named(self.settings.source).owns_ring
        self.ring_is_auto = self.setup.resolved.buffers == AUTO and not self.ring_is_shared
        self.paced = rate != MAX_RATE
        self.period_ns = 1e9 * self.setup.batch / rate
        latency_ns = fills["end"] - fills["complete"]
        if self.setup.chain_records:  # the first record of a chain also waited for the others
            latency_ns = latency_ns + (fills["count"] - 1) * self.period_ns
        self.worst_ns = int(latency_ns.max(initial=0))
        self.capacity = predictor.capacity(self.settings)
        self._deep = _with_deep_ring(predictor)
        self.deep_capacity = predictor.capacity(self._deep)
        self.overloaded = overloaded(predictor, rate)
        self.stall_ns = int(self.profile.stalls_ns.max(initial=0))
        self._awake = max(0.05, 1 - float(self.profile.stalls_ns.sum()) / self.profile.length_ns)

    @property
    def sets_ring(self) -> bool:
        """Whether the number of buffers is the operator's choice."""
        return not (self.ring_is_auto or self.ring_is_shared)

    @property
    def processed_share(self) -> float:
        fills = self._fills
        produced = int((fills["record"] + fills["count"]).max() - fills["record"].min()) if len(fills) else 1
        return int(fills["count"][fills["outcome"] == Outcome.PROCESSED].sum()) / produced

    def changed(self, changes: Changes) -> Settings:
        """The settings with these changes. An automatic or shared ring is resized to match."""
        if self.ring_is_shared and "batch" in changes:
            slots = self.setup.ring_records + self.setup.intake_records
            changes = {"buffers": slots // (changes["batch"] or 1)} | changes
        elif self.ring_is_auto and changes.keys() & {"batch", "max_memory"}:
            changes = {"buffers": AUTO} | changes
        return replace(self.settings, **changes)

    def host_share(self, *activities: Activity) -> float:
        """The share of time spent in these activities, not counting stalls."""
        return self.outside_stalls(sum(self.load.host[one] for one in activities))

    def outside_stalls(self, share: float) -> float:
        return min(1.0, share / self._awake)

    def _sized(self, changes: Changes) -> Settings:
        settings = self.changed(changes)
        return replace(settings, buffers=self.predictor.ring_for(settings, self.rate))

    def helps(self, changes: Changes, against: float | None = None) -> bool:
        return self.predictor.capacity(self._sized(changes)) > _WORTHWHILE * (against or self.capacity)

    def fits(self, changes: Changes) -> bool:
        """Whether the ring would stay within the options' limits and a reasonable size."""
        if self.ring_is_shared and changes.get("batch", 1) > self.setup.ring_records // 4:
            return False
        new, nbytes = self._sized(changes), self.predictor.ring_bytes
        room = max(min(_RING_BYTES, self.setup.device.memory_bytes // 2), nbytes(self.settings))
        return new.buffers <= most_buffers(new) and new.batch <= MAX_BATCH and nbytes(new) <= room

    @cached_property
    def usual(self) -> Prediction:
        """The prediction for the current settings without stalls."""
        return self.predictor.predict(self.settings, self.rate, stalls=False)

    def buffers_for(self, latency_ns: float, rate: float) -> int:
        settings, batch = self.settings, self.setup.batch
        burst = math.ceil(settings.burst / batch) if settings.burst > 1 else 0
        periods = _RING_MARGIN * latency_ns * rate / batch / 1e9
        buffers = math.ceil(periods + settings.fill + settings.jitter) + burst - self.predictor.intake(settings, rate)
        buffers = max(1, buffers)
        # Under an automatic batch the ring also bounds the length of a chain, and so the capacity.
        enough = min(_RING_MARGIN * rate, (rate + self.deep_capacity) / 2)
        while self.setup.chain_records and buffers < self._deep.buffers:
            if self.predictor.capacity(self.changed({"buffers": buffers})) >= enough:
                break
            buffers *= 2
        return buffers

    @cached_property
    def buffers_needed(self) -> int:
        """The number of buffers that would have absorbed the measured delays."""
        settings = self.settings
        needed = max(settings.buffers + 1, self.buffers_for(max(self.worst_ns, self.stall_ns), self.rate))
        if len(losses := self._losses) and len(self._calm_ns):
            # Lost records would have waited too, and the spare capacity at each calm buffer would have caught up.
            lost, intake = losses["count"] / self.setup.batch, self.predictor.intake(settings, self.rate)
            calm = np.searchsorted(self._calm_ns, losses["start"]) * self.profile.records.mean() / self.setup.batch
            after = np.cumsum(lost) - max(0, self.deep_capacity / self.rate - 1) * calm
            backlog = (after - np.minimum.accumulate(after - lost)).max()
            needed = max(needed, math.ceil(_RING_MARGIN * (settings.buffers + intake + backlog)) - intake)
        return whole_rounds(needed, settings.queues)

    @cached_property
    def sustainable(self) -> Changes:
        """The highest sustainable rate, with a larger number of buffers if that rate needs one."""
        deep = self.settings.buffers >= self.predictor.deep_ring(self.settings) or not self.sets_ring
        rate = round_down(_MARGIN * min(self.capacity if deep else self.deep_capacity, self.rate))
        if not self.sets_ring:
            return {"rate": rate}
        roomy = self.predictor.predict(replace(self._deep, burst=1), rate, stalls=False)
        latency_ns = roomy.latency_p99_ns - (self.setup.batch - 1) * 1e9 / rate
        for delay_ns in (self.stall_ns, 0):
            needed = self.buffers_for(latency_ns + delay_ns, rate)
            more = {"buffers": whole_rounds(needed, self.settings.queues)}
            if needed > self.settings.buffers and self.fits(more):
                return {"rate": rate, **more}
        return {"rate": rate}

    def advise(self, cause: str, bottleneck: str, evidence: str, action: str, changes: Changes | None = None) -> Advice:
        if not changes:
            return Advice(cause, bottleneck, evidence, action, {}, "")
        settings = self.changed(changes)
        prediction = self.predictor.predict(settings, changes.get("rate", self.rate))
        options = {OPTIONS[name].key: settings.text(name) for name in changes}
        return Advice(cause, bottleneck, evidence, action, options, self._gain(prediction), prediction.records_per_s)

    def _gain(self, prediction: Prediction) -> str:
        text = f"Predicted: {format_rate(prediction.records_per_s)} records/s"
        if prediction.headroom is None:
            return f"{text}, {prediction.capacity_per_s / self.capacity:.1f} times the current rate."
        if prediction.loss > 0:
            return f"{text}, still losing {max(prediction.loss, 0.001):.1%}."
        return f"{text}, no loss, {prediction.headroom:.0%} headroom."
