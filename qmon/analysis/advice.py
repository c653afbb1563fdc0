"""From one window of a troubled run to its bottleneck and a ranked list of cures."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from qmon.analysis.load import Load
from qmon.analysis.predict import Prediction, Predictor
from qmon.model.settings import MAX_RATE, OPTIONS, Settings
from qmon.model.trace import Activity
from qmon.model.units import format_byte_rate, format_ns, format_rate

MARGIN = 0.9  # of the predicted capacity, for a rate that is offered as holding
_WORTHWHILE = 1.1
_SATURATED = 0.85
_LARGE_SHARE = 0.3
_MAX_ADVICE = 3
_BATCH_BYTES = 16 << 20
_RING_BYTES = 4 << 30


@dataclass(frozen=True, slots=True)
class Advice:
    cause: str
    bottleneck: str
    evidence: str
    action: str
    options: dict[str, str]  # what Apply sets; empty where no setting is the cure
    gain: str  # always a prediction
    predicted_records_per_s: float | None = None


@dataclass(frozen=True, slots=True)
class Assessment:
    bottleneck: str = "none"
    advice: tuple[Advice, ...] = ()
    sustained: bool = False  # no count of buffers holds this rate
    outlook: str = ""  # whether it is a brief stall or a sustained overload, and what follows from that


class _Adviser:
    def __init__(self, predictor: Predictor, load: Load, rate: float, worst_latency_ns: float) -> None:
        self._predictor, self._load, self._rate, self._worst_ns = predictor, load, rate, worst_latency_ns
        self._profile, self._setup = predictor.profile, predictor.profile.setup
        self._settings = settings = self._setup.settings
        self._capacity = predictor.capacity(settings)
        self._deep_capacity = predictor.capacity(
            replace(settings, buffers=max(settings.buffers, 4 * settings.queues + 4))
        )
        self._sustained = self._deep_capacity < rate * 1.02
        self._stall_ns = int(self._profile.stalls_ns.max(initial=0))
        self._awake = max(0.05, 1 - self._profile.stalls_ns.sum() / self._profile.length_ns)

    def assess(self) -> Assessment:
        # In the order of rank: what wastes time comes before what merely needs it.
        advice = [*self._ring(), *self._wastes(), *self._batch()]
        if self._sustained or not advice:
            stage, queues = self._stage(), list(self._queues())
            saturated = max(self._load.kinds.values()) / self._awake >= _SATURATED
            advice += [stage, *queues] if saturated else [*queues, stage]
        first = advice[0]
        if self._rate == MAX_RATE:
            outlook = ""
        elif self._sustained:
            outlook = (
                f"A sustained overload that no buffer count fixes. {first.evidence} "
                f"The highest rate that holds is about {format_rate(self._rate_that_holds())} records/s (predicted)."
            )
        else:
            outlook = (
                f"A brief stall or too short a ring: {self._buffers_needed()} buffers would absorb it (predicted)."
            )
            if not first.options:
                outlook = f"A brief stall, longer than the largest ring lasts. {first.evidence}"
        return Assessment(first.bottleneck, tuple(advice[:_MAX_ADVICE]), self._sustained, outlook)

    def _share(self, activity: Activity) -> float:
        return min(1.0, self._load.host[activity] / self._awake)

    def _advice(self, cause: str, bottleneck: str, evidence: str, action: str, **changes: object) -> Advice:
        if not changes:
            return Advice(cause, bottleneck, evidence, action, {}, "")
        settings: Settings = replace(self._settings, **changes)  # type: ignore[arg-type]
        prediction = self._predictor.predict(
            settings, settings.rate if "rate" in changes and settings.rate else self._rate
        )
        options = {OPTIONS[name].key: settings.text(name) for name in changes}
        return Advice(cause, bottleneck, evidence, action, options, self._gain(prediction), prediction.records_per_s)

    def _gain(self, prediction: Prediction) -> str:
        text = f"Predicted: {format_rate(prediction.records_per_s)} records/s"
        if prediction.headroom is None:
            return f"{text}, {prediction.capacity_per_s / self._capacity:.1f} times as many."
        if prediction.loss > 0:
            return f"{text}, still losing {max(prediction.loss, 0.001):.1%}."
        return f"{text}, no loss, {prediction.headroom:.0%} headroom."

    def _helps(self, **changes: object) -> bool:
        return self._predictor.capacity(replace(self._settings, **changes)) > _WORTHWHILE * self._capacity  # type: ignore[arg-type]

    def _rate_that_holds(self) -> float:
        rate = min(self._capacity, self._rate)
        for _ in range(6):
            rate = float(f"{MARGIN * rate:.2g}")
            if not self._predictor.predict(self._settings, rate).loss:
                break
        return rate

    def _buffers_needed(self) -> int:
        settings = self._settings
        period_ns = 1e9 * settings.batch / self._rate
        burst = math.ceil(settings.burst / settings.batch) if settings.burst > 1 else 0
        # A quarter more than the worst case seen, so that the same again leaves headroom.
        needed = math.ceil(1.25 * max(self._worst_ns, self._stall_ns) / period_ns + settings.fill) + burst
        return max(settings.buffers + 1, needed)

    def _ring(self) -> Iterator[Advice]:
        settings, setup = self._settings, self._setup
        if self._rate == MAX_RATE:
            if self._deep_capacity > _WORTHWHILE * self._capacity:
                evidence = f"The ring was full while the device stood idle {1 - self._load.busy:.0%} of the time."
                buffers = max(2 * settings.buffers, 2 * settings.queues + 2)
                yield self._advice("buffers", "ring", evidence, f"Use {buffers} buffers", buffers=buffers)
            return
        if self._sustained:
            return
        needed, deadline_ns = (
            self._buffers_needed(),
            (settings.buffers - settings.fill) * 1e9 * settings.batch / self._rate,
        )
        usual = replace(self._profile, stalls_ns=self._profile.stalls_ns[:0])
        stalled = self._stall_ns > deadline_ns / 2 and not Predictor(usual, False).predict(settings, self._rate).loss
        cause, bottleneck = ("stall", "host") if stalled else ("buffers", "ring")
        evidence = (
            f"The engine stood still for {format_ns(self._stall_ns)}, and the ring lasts {format_ns(deadline_ns)}."
            if stalled
            else f"Results took up to {format_ns(self._worst_ns)}, and the deadline is {format_ns(deadline_ns)}."
        )
        if needed <= 1024 and (setup.host_bytes + setup.device_bytes) / settings.buffers * needed < _RING_BYTES:
            yield self._advice(cause, bottleneck, evidence, f"Use {needed} buffers", buffers=needed)
        elif (batch := math.ceil(settings.batch * needed / 512)) * 512 * setup.record_bytes < _RING_BYTES // 4:
            yield self._advice(
                cause, bottleneck, evidence, f"Use 512 buffers of {batch} records", buffers=512, batch=batch
            )
        else:
            yield self._advice(
                cause, bottleneck, evidence, "Keep other programs and power saving from pausing this one"
            )

    def _wastes(self) -> list[Advice]:
        settings, setup, share, found = self._settings, self._setup, self._share, list[tuple[float, Advice]]()

        def add(size: float, cause: str, bottleneck: str, evidence: str, action: str, **changes: object) -> None:
            if size > _LARGE_SHARE and (not changes or self._helps(**changes)):
                found.append((size, self._advice(cause, bottleneck, evidence.format(size), action, **changes)))

        add(
            2 * share(Activity.OUTPUT),
            "output",
            "output",
            f"Results waited for the output file {share(Activity.OUTPUT):.0%} of the time.",
            "Write to a faster disk",
        )
        add(
            share(Activity.READ),
            "source",
            "source",
            "Reading the file took {:.0%} of the time.",
            "Replay from a faster disk, or from raw samples",
        )
        work = f"Host work takes {format_ns(settings.host_time * 1e9)} a buffer, {{:.0%}} of the time."
        shorter_s = float(f"{settings.host_time / 2 * min(1, 1.5 * self._capacity / self._rate or 1):.2g}")
        add(
            share(Activity.WORK),
            "host",
            "host",
            work,
            f"Cut host work to {format_ns(shorter_s * 1e9)}",
            host_time=shorter_s,
        )
        if settings.allocate == "per-record":  # a driver may put an allocation off until the first call that needs it
            add(
                min(1, share(Activity.ALLOCATE) + share(Activity.CALL)),
                "allocation",
                "allocation",
                "Allocating for each record, and the calls that follow it, took {:.0%} of the time.",
                "Allocate once",
                allocate="once",
            )
        if settings.submit == "blocking":
            add(
                share(Activity.CALL),
                "blocking",
                "host",
                "The host sat in blocking calls {:.0%} of the time.",
                "Enqueue without blocking",
                submit="on-arrival",
            )
        if setup.pinned_upload_ns:
            at = next(at for at, step in enumerate(setup.plan.steps) if step.kind == "upload")
            nbytes, pageable_ns = setup.plan.steps[at].nbytes, float(np.median(self._profile.running_ns[:, at]))
            speeds = [format_byte_rate(nbytes * 1e9 / max(1, one)) for one in (pageable_ns, setup.pinned_upload_ns)]
            copying = min(1, self._load.kinds["upload"] + self._load.kinds["download"])
            if setup.device.kind != "CPU":  # there, all memory is the same
                add(
                    max(copying, share(Activity.CALL)),
                    "pageable",
                    "upload",
                    f"Uploads from pageable memory run at {speeds[0]}, against {speeds[1]} from pinned.",
                    "Use pinned memory",
                    memory="pinned",
                )
        return [advice for _, advice in sorted(found, key=lambda pair: -pair[0])]

    def _batch(self) -> Iterator[Advice]:
        settings, profile = self._settings, self._profile
        plain = settings.submit != "blocking" and settings.allocate == "once"
        overhead_ns = (
            profile.calling_ns.sum(axis=1).mean() + profile.host_ns[Activity.TAKE].mean() + sum(profile.handoff_ns)
        )
        running_ns = profile.running_ns.sum(axis=1).mean()
        batch = min(65536, 16 * settings.batch, _BATCH_BYTES // self._setup.record_bytes)
        if plain and overhead_ns > running_ns / 2 and batch > settings.batch and self._helps(batch=batch):
            evidence = f"Handling a buffer's commands costs {format_ns(overhead_ns)}, and they run for {format_ns(running_ns)}."
            yield self._advice("batch", "host", evidence, f"Put {batch} records into each buffer", batch=batch)

    def _queues(self) -> Iterator[Advice]:
        settings = self._settings
        queues = min(16, max(3, 2 * settings.queues))
        changes = {"queues": queues} | ({"buffers": 2 * queues} if settings.buffers < 2 * queues else {})
        if settings.submit != "blocking" and self._helps(**changes) and queues > settings.queues:
            busiest = max(self._load.kinds, key=self._load.kinds.__getitem__)
            evidence = f"The device was busy {self._load.busy:.0%} of the time, "
            evidence += f"and commands overlapped in {self._load.overlap or 0:.0%} of that."
            action = f"Use {queues} queues" + (f" and {2 * queues} buffers" if len(changes) > 1 else "")
            yield self._advice("queues", busiest, evidence, action, **changes)

    def _stage(self) -> Advice:
        load, setup, mean_ns = self._load, self._setup, self._profile.running_ns.mean(axis=0)
        kind = max(load.kinds, key=load.kinds.__getitem__)
        at = max(range(len(mean_ns)), key=lambda at: (setup.plan.steps[at].kind == kind, mean_ns[at]))
        step = setup.plan.steps[at]
        speed = f" ({format_byte_rate(step.nbytes * 1e9 / max(1, mean_ns[at]))})" if step.nbytes else ""
        evidence = (
            f"The stage {step.name} takes {format_ns(mean_ns[at])} a buffer{speed}, "
            f"and {kind}s ran {min(1, load.kinds[kind] / self._awake):.0%} of the time."
        )
        cure = {"kernel": "Make the kernel faster", "upload": "Upload fewer bytes", "download": "Download fewer bytes"}[
            kind
        ]
        if self._rate == MAX_RATE or setup.source.kind == "LIVE":
            return self._advice(kind, kind, evidence, cure)
        rate = self._rate_that_holds()
        return self._advice(kind, kind, evidence, f"{cure}, or lower the rate to {format_rate(rate)}", rate=rate)


def assess(predictor: Predictor, load: Load, rate: float, worst_latency_ns: float) -> Assessment:
    return _Adviser(predictor, load, rate, worst_latency_ns).assess()
