"""The search: which trials to run to find the settings that meet a goal."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from qmon.acquisition.sizing import ORDINARY_STALL_NS, wanted_buffers
from qmon.analysis.advice.predict import most_buffers
from qmon.experiments.trials import Trial
from qmon.model.errors import BadInput
from qmon.model.settings import AUTO, MAX_BATCH, MAX_RATE, Settings
from qmon.model.units import format_bytes, format_ns

TUNED = ("queues", "buffers", "batch", "layout")
QUEUES = (1, 2, 3, 4, 6, 8)
_LARGEST_INPUT_BYTES = 64 << 20  # of a buffer; above this, a command's fixed cost is negligible
_LARGE_RING_BYTES = 1 << 30
_LARGE_RING_S = 0.25
_PROBE_BUFFERS = 8
_FINALISTS = 4
_TIE = 0.02
_GAIN = 1.2
_LONG_BUFFER_S = 0.005
_STALL_ALLOWANCE, _STALL_MARGIN = 1.2, 3  # times the longest latency: with least_memory, and by default
# Each kind of trial takes this share of the budget, and at least this many buffers.
_PROBE, _FINAL, _SURVEY, _CONFIRM = (0.006, 4), (0.012, 8), (0.07, 6), (0.16, 12)


@dataclass(frozen=True, slots=True)
class Goal:
    margin: float = 0.25  # the minimum headroom
    max_memory: int | None = None  # bytes of the ring, on the host and the device together
    max_latency_s: float | None = None  # the 99th percentile
    locked: frozenset[str] = frozenset()  # the names in TUNED that keep their values
    least_memory: bool = False  # if False, the ring also allows for stalls that the trials were too short to meet
    present_deadline_records: float = 0  # the user's present deadline, which only `least_memory` may shorten

    def past_limits(self, memory_bytes: float, latency_s: float) -> str:
        if self.max_memory and memory_bytes > self.max_memory:
            return f"the ring takes {format_bytes(memory_bytes)}, above the limit of {format_bytes(self.max_memory)}"
        if self.max_latency_s and latency_s > self.max_latency_s:
            return f"latency is {format_ns(latency_s * 1e9)}, above the limit of {format_ns(self.max_latency_s * 1e9)}"
        return ""

    def missed_by(self, trial: Trial) -> str:
        """Why a trial does not meet this goal. Empty if it does."""
        if trial.loss:
            return f"{trial.loss * 100:.2g}% of the records were lost in a trial of {format_ns(trial.length_s * 1e9)}"
        if trial.filling:
            return "the backlog kept growing"
        if trial.setup.paced and (trial.headroom or 0) < self.margin:
            return f"headroom is {trial.headroom or 0:.0%}, below the margin of {self.margin:.0%}"
        return self.past_limits(memory_of(trial), trial.latency_p99_s)


def memory_of(trial: Trial) -> int:
    setup = trial.setup
    input_bytes = setup.record_bytes * setup.batch
    return input_bytes * setup.buffers + (trial.buffer_bytes - input_bytes) * setup.workspaces


def held_s(trial: Trial) -> tuple[float, float]:
    """How long a complete buffer stayed in use: the 99th percentile and the maximum."""
    usual_s, longest_s = trial.held_s
    # Under an automatic batch, the first record of a chain also waited for the others.
    waited_s = max(0, trial.latency_p99_s - usual_s) if trial.settings.batch == AUTO else 0
    return usual_s + waited_s, longest_s + waited_s


def place_of(settings: Settings) -> tuple[int, int, int, str]:
    return settings.queues, settings.buffers, settings.batch, settings.layout


class Search:
    """Chooses and runs the trials of one tuning. `first` is a trial at the smallest batch, for the rate and sizes."""

    def __init__(
        self, first: Trial, goal: Goal, run: Callable[[Settings, bool], Trial], spent_s: Callable[[], float],
        budget_s: float,
    ) -> None:  # fmt: skip
        self._first, self._goal, self._run, self._spent_s, self._budget_s = first, goal, run, spent_s, budget_s
        self.rate = first.setup.rate or MAX_RATE
        self.trials: list[Trial] = []
        self._probes: dict[tuple[int, int, int, str], Trial | None] = {}
        self._bytes = {first.settings.batch: memory_of(first) / first.setup.buffers}  # of a buffer, by batch
        most = min(MAX_BATCH, _LARGEST_INPUT_BYTES // first.setup.record_bytes)
        self._batches = self._choices("batch", [1 << power for power in range(max(1, most.bit_length()))])
        self._batches[1:] = [batch for batch in self._batches[1:] if self._fits(batch)]

    def _choices(self, name: str, values: Iterable[int]) -> list[int]:
        return [getattr(self._first.settings, name)] if name in self._goal.locked else list(values)

    def _past(self, share: float) -> bool:
        return self._spent_s() > share * self._budget_s

    def _buffer_bytes(self, batch: int) -> float:
        if batch in self._bytes:
            return self._bytes[batch]
        nearest = min(self._bytes, key=lambda known: abs(math.log(known / batch)))
        return self._bytes[nearest] * batch / nearest

    def _fits(self, batch: int) -> bool:
        (fewest,) = self._choices("buffers", [2])
        return not self._goal.past_limits(fewest * self._buffer_bytes(batch), (batch - 1) / self.rate)

    def _with_ring(self, settings: Settings, buffers: float) -> Settings:
        """The settings with that many buffers, or as many as the goal allows."""
        room = (self._goal.max_memory or math.inf) / self._buffer_bytes(settings.batch)
        (count,) = self._choices("buffers", [max(1, int(min(buffers, room, most_buffers(settings))))])
        return replace(settings, buffers=count)

    def _for_probe(self, settings: Settings) -> Settings:
        """The settings with enough buffers to reach full speed."""
        if settings.batch == AUTO:
            return self._with_ring(settings, wanted_buffers(0, MAX_RATE, 1, self._first.setup.record_bytes))
        return self._with_ring(settings, max(_PROBE_BUFFERS, 2 * settings.queues))

    def _try(self, settings: Settings, kind: tuple[float, int], rate: float) -> Trial | None:
        """None if the driver or the workload refuses these settings."""
        length_s = max(kind[0] * self._budget_s, kind[1] * max(settings.batch, settings.burst) / rate)
        try:
            trial = self._run(replace(settings, rate=rate, duration=length_s), kind is _CONFIRM)
        except BadInput:
            if not self.trials:
                raise
            return None
        self.trials.append(trial)
        self._bytes[settings.batch] = memory_of(trial) / trial.setup.buffers
        return trial

    def _probe(self, settings: Settings) -> float:
        """Records per second at full speed."""
        if (place := place_of(settings)) not in self._probes:
            self._probes[place] = self._try(settings, _PROBE, MAX_RATE)
        return trial.records_per_s if (trial := self._probes[place]) else 0.0

    def _shapes(self, settings: Settings) -> list[Settings]:
        """The shapes worth trying, simplest first. A shape is a layout with a number of queues."""
        stages = len(self._first.setup.plan.steps)
        shapes = [("per-buffer", 2), ("per-buffer", 4), ("per-stage", min(stages, 8)), ("per-buffer", 8)]
        shapes += [("per-buffer", 3), ("per-buffer", 1), ("out-of-order", 2), ("per-stage", 2)]
        if "layout" in self._goal.locked:
            shapes = [(settings.layout, queues) for _, queues in shapes]
        if "queues" in self._goal.locked:
            shapes = [(layout, settings.queues) for layout, _ in shapes]
        return [
            self._for_probe(replace(settings, layout=layout, queues=queues)) for layout, queues in dict.fromkeys(shapes)
        ]

    def _best_shape(self, settings: Settings, enough: float, until: float) -> Settings:
        best, *others = self._shapes(settings)
        for shape in others:
            if self._probe(best) >= enough or self._past(until):
                break
            if self._probe(shape) > self._probe(best) * (1 + _TIE):
                best = shape
        return best

    def _score(self, trial: Trial | None) -> float:
        """Trials within the limits rank by throughput. Trials past the limits rank below them, by latency."""
        if trial is None:
            return -math.inf
        return -trial.latency_p99_s if self._goal.missed_by(trial) else trial.records_per_s

    def _ranked(self) -> list[Trial]:
        return sorted(filter(None, self._probes.values()), key=self._score, reverse=True)

    def _batch_cannot_help(self, batch: int) -> bool:
        """True if a smaller batch already made buffers slow and gained no throughput."""
        best: dict[int, float] = {}
        for (_, _, tried, _), trial in self._probes.items():
            best[tried] = max(best.get(tried, 0), trial.records_per_s if trial else 0)
        return any(
            one < batch and best[one] < min(one / _LONG_BUFFER_S, _GAIN * best[smaller])
            for smaller, one in pairwise(sorted(best))
        )

    def _probe_all(self, candidates: Iterable[Settings], until: float) -> Settings:
        for settings in candidates:
            if not (self._probes and (self._past(until) or self._batch_cannot_help(settings.batch))):
                self._probe(settings)
        return self._ranked()[0].settings

    def fastest(self) -> Trial:
        """Varies one setting at a time from the best so far, and returns the confirming run."""
        start = self._shapes(self._first.settings)[1 if self._goal.locked.isdisjoint({"queues"}) else 0]
        ladder = [self._with_ring(replace(start, batch=one), start.buffers) for one in self._batches[::2]]
        best = self._probe_all(ladder, 0.25)
        if self._goal.max_latency_s:  # at full speed every buffer waits its turn, so a smaller ring has less latency
            best = self._probe_all([self._with_ring(one, 3) for one in ladder], 0.35)
        shapes = self._shapes(best)
        if self._goal.max_latency_s:
            shapes = [self._with_ring(one, best.buffers) for one in shapes]
        best = self._probe_all(shapes, 0.5)
        near = [one for one in self._batches if best.batch / 4 <= one <= 4 * best.batch]
        best = self._probe_all([self._with_ring(replace(best, batch=one), best.buffers) for one in near], 0.6)
        best = self._probe_all(self._at_limits(best), 0.65)
        counts = [best.buffers * 4, best.buffers // 4] if best.batch == AUTO else [4, 16, 2, 3, 6, 32, 1]
        self._probe_all([self._with_ring(best, count) for count in counts], 0.7)
        return self._confirm_fastest(self._finalists())

    def _at_limits(self, best: Settings) -> Iterator[Settings]:
        """A limit bounds buffers times batch, so the two must be traded against each other and not varied alone."""
        for batch in self._batches:
            records = (self._goal.max_latency_s or math.inf) * max(1, self._score(self._ranked()[0]))
            settings = self._with_ring(replace(best, batch=batch), records / (batch or 1))
            if 2 <= settings.buffers < 2 * _PROBE_BUFFERS:
                yield from (settings, self._with_ring(settings, settings.buffers + 1))

    def _finalists(self) -> list[Settings]:
        """The best of many short trials is partly luck, so the leaders run again in turn. Less memory wins a tie."""
        leaders = [[trial] for trial in self._ranked()[:_FINALISTS]]
        for _ in range(3):
            if len(leaders) > 1 and not self._past(0.82):
                for trials in leaders:
                    trials += filter(None, [self._try(trials[0].settings, _FINAL, MAX_RATE)])
        scored = [(statistics.median(map(self._score, trials[1:] or trials)), trials[0]) for trials in leaders]
        tie = (top := max(score for score, _ in scored)) - abs(top) * _TIE
        scored.sort(key=lambda pair: (-min(pair[0], tie), memory_of(pair[1]), pair[1].settings.queues))
        return [trial.settings for _, trial in scored]

    def _confirm_fastest(self, finalists: list[Settings]) -> Trial:
        confirmed: list[Trial] = []
        for settings in finalists:
            confirmed += filter(None, [self._try(settings, _SURVEY, MAX_RATE)])
            if confirmed and (self._score(confirmed[-1]) > 0 or self._past(1)):
                break
        return max(confirmed or self.trials, key=self._score)

    def _needed(self, trial: Trial) -> int:
        """The fewest buffers that meet the goal. Without loss, latency does not depend on the size of the ring."""
        usual_s, longest_s = held_s(trial)
        deadline_s = max(usual_s * (1 + _TIE) / (1 - self._goal.margin), longest_s * _STALL_ALLOWANCE)
        return self._buffers_for_deadline(trial.settings, deadline_s)

    def _buffers_for_deadline(self, settings: Settings, deadline_s: float) -> int:
        return math.ceil(settings.fill + deadline_s * self.rate / (settings.batch or 1))

    def _wanted(self, trial: Trial) -> int:
        """The number of buffers with a margin for stalls, as far as the memory limit allows."""
        if self._goal.least_memory:
            return self._needed(trial)
        usual_s, longest_s = held_s(trial)
        stall_s = max(ORDINARY_STALL_NS / 1e9, _STALL_MARGIN * self._longest_stall_s())
        safe = max(
            self._buffers_for_deadline(trial.settings, max(usual_s + stall_s, _STALL_MARGIN * longest_s)),
            math.ceil(trial.settings.fill + self._goal.present_deadline_records / (trial.settings.batch or 1)),
        )
        room = (self._goal.max_memory or _LARGE_RING_BYTES) / self._buffer_bytes(trial.settings.batch)
        return max(self._needed(trial), min(safe, int(room)))

    def _longest_stall_s(self) -> float:
        """A stall comes from the host, so one that any trial at the rate met can hit any settings."""
        steady = (held_s(trial) for trial in self.trials if trial.setup.paced and not trial.filling)
        return max((longest_s - usual_s for usual_s, longest_s in steady), default=0)

    def _with_large_ring(self, settings: Settings) -> Settings:
        lasting = (_LARGE_RING_S * self.rate + 2 * settings.burst) / (settings.batch or 1)
        return self._with_ring(
            settings, max(_PROBE_BUFFERS, min(lasting, _LARGE_RING_BYTES / self._buffer_bytes(settings.batch)))
        )

    def _survey(self) -> list[Trial]:
        """Runs the smallest batches that can keep up at the rate, with a large ring. Returns the best trial first."""
        surveys: list[Trial] = []
        least, capacities, shape = 0.0, [0.0, 0.0], self._shapes(self._first.settings)[0]
        for batch in self._batches:
            if batch < least and batch != self._batches[-1]:
                continue
            if self.trials and (self._past(0.55) or self._batch_cannot_help(batch)):
                break
            shape = self._for_probe(replace(shape, batch=batch))
            # Far below the rate only a larger batch can help, so other shapes are tried at that batch instead.
            if self._probe(shape) < 2 * self.rate and (batch == self._batches[0] or self._probe(shape) > self.rate / 3):
                shape = max(shape, self._best_shape(shape, 2 * self.rate, 0.4), key=self._probe)
            capacities.append(capacity := self._probe(shape))
            if capacity < self.rate * (1 + _TIE):
                if capacity < _GAIN * capacities[-3]:
                    break
                least = batch * min(4, self.rate / max(capacity, 1e-9))
            elif trial := self._try(self._with_large_ring(shape), _SURVEY, self.rate):
                surveys.append(trial)
                if self._can_meet_goal(trial) and (
                    capacity > 1.5 * self.rate or sum(map(self._can_meet_goal, surveys)) > 1
                ):
                    break
                least = (
                    batch * self._needed(trial) / (self._with_ring(shape, math.inf).buffers or trial.setup.buffers) / 2
                )
        return sorted(
            surveys,
            key=lambda one: (not self._can_meet_goal(one), self._needed(one) * memory_of(one) / one.setup.buffers),
        )

    def _can_meet_goal(self, survey: Trial) -> bool:
        needed = self._needed(survey)
        has_room = self._with_ring(survey.settings, needed).buffers >= needed or not self._goal.missed_by(survey)
        return has_room and not survey.filling and not self._goal.past_limits(0, survey.latency_p99_s)

    def _should_grow(self, trial: Trial) -> bool:
        """Whether a confirming run met the goal, but with so much latency that an ordinary stall would overrun it."""
        spare_ns = (trial.setup.deadline_ns or 0) - held_s(trial)[0] * 1e9
        can_grow = self._with_ring(trial.settings, self._wanted(trial)).buffers > trial.settings.buffers
        return not self._goal.least_memory and spare_ns < ORDINARY_STALL_NS and can_grow

    def smallest_ring(self) -> Trial:
        """The confirming run of the smallest ring that meets the goal, or else the trial that came nearest."""
        confirmed = []
        for survey in self._survey():
            settings, growth = self._with_ring(survey.settings, self._wanted(survey)), 1.25
            while trial := self._try(settings, _CONFIRM, self.rate):
                confirmed.append(trial)
                if not self._goal.missed_by(trial) and not self._should_grow(trial):
                    return trial
                buffers = max(self._wanted(trial), math.ceil(growth * settings.buffers))
                if self._past(1 - 2 * _CONFIRM[0]):  # there may be time for only one more
                    buffers = max(buffers, self._with_large_ring(settings).buffers)
                settings, growth = self._with_ring(settings, buffers), growth * 1.25
                slow = self._goal.past_limits(0, trial.latency_p99_s)
                if slow or self._past(1):
                    break
                if settings.buffers == trial.settings.buffers:  # only a larger batch can lengthen the deadline now
                    if settings.batch == AUTO or 2 * settings.batch not in self._batches or self._goal.max_memory:
                        break
                    settings = replace(settings, batch=2 * settings.batch)
            if self._past(1):
                break
        if confirmed:
            return min(confirmed, key=lambda one: (bool(self._goal.missed_by(one)), one.loss, -(one.headroom or 0)))
        fastest = max(self.trials, key=lambda trial: trial.records_per_s)
        trial = self._try(fastest.settings, _CONFIRM, self.rate) or fastest
        if trial.setup.paced and not self._goal.missed_by(trial):  # stalls spoiled the probes, whose ring is small
            settings = self._with_ring(trial.settings, self._wanted(trial))
            if settings.buffers > trial.settings.buffers:
                return self._try(settings, _CONFIRM, self.rate) or trial
        return trial
