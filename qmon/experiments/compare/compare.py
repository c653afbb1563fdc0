"""Is B really faster than A?"""

import math
import statistics
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from qmon.analysis.history.history import History
from qmon.experiments.compare.ratio import CONFIDENCE, LOOKS, Verdict, estimate, judge
from qmon.experiments.job import Job
from qmon.experiments.trials import Bench, Trial, for_trials
from qmon.model.errors import BadInput, Failure
from qmon.model.settings import MAX_RATE, Settings

TRIAL_S = 0.25
_KEPT_PAIRS = 4  # pairs of trials whose timelines are kept, to choose a typical pair from
_RATIO_WEIGHT = 4  # the typical pair must above all agree with the verdict
_LEAST_BUFFERS = 8  # in a trial, so that filling and draining the pipeline is a small part of it


@dataclass(frozen=True, slots=True)
class Comparison:
    verdict: Verdict
    ratio: float  # B's bytes per second over A's
    interval: tuple[float, float]
    smallest: float
    trials: tuple[tuple[float, float], ...]  # records per second of A and of B, pair by pair
    record_bytes: tuple[int, int]
    settings: tuple[Settings, Settings]
    histories: tuple[History, History]  # of the typical pair
    notices: tuple[str, ...]
    typical_pair: int  # an index into `trials`: a pair whose ratio is close to the overall ratio

    @property
    def records_per_s(self) -> tuple[float, float]:
        return statistics.median(a for a, _ in self.trials), statistics.median(b for _, b in self.trials)

    @property
    def bytes_per_s(self) -> tuple[float, float]:
        return self.records_per_s[0] * self.record_bytes[0], self.records_per_s[1] * self.record_bytes[1]

    @property
    def sentence(self) -> str:
        finding = {
            "a": "A is faster",
            "b": "B is faster",
            "same": f"A and B are the same to within {self.smallest * 100:g}%",
            "inconclusive": f"These trials neither show nor rule out a difference of {self.smallest * 100:g}%",
        }[self.verdict]
        unit = "records" if self.record_bytes[0] == self.record_bytes[1] else "bytes"
        text = (
            f"{finding}: B processes {self.ratio:.2f} times as many {unit} per second as A ({CONFIDENCE:.0%} interval "
            f"{self.interval[0]:.2f} to {self.interval[1]:.2f}, from {len(self.trials)} pairs of trials)."
        )
        remedy = ["For a narrower interval, raise the trial time or close other programs."] * (
            self.verdict == "inconclusive"
        )
        return " ".join([text, *remedy, *self.notices])

    def as_json(self) -> dict[str, Any]:
        sides = {
            name: {
                "records_per_s": self.records_per_s[side],
                "bytes_per_s": self.bytes_per_s[side],
                "trials_records_per_s": [pair[side] for pair in self.trials],
                "settings": self.settings[side].as_options(),
            }
            for side, name in enumerate("ab")
        }
        return {
            "verdict": self.verdict,
            "ratio": self.ratio,
            "interval": list(self.interval),
            "confidence": CONFIDENCE,
            "smallest": self.smallest,
            "sentence": self.sentence,
            **sides,
        }


def _run(bench: Bench, settings: Settings, name: str) -> Trial:
    try:
        trial = bench.run(settings)
    except (BadInput, Failure) as error:
        raise type(error)(f"{name}: {error}") from None
    if not trial.records:
        raise Failure(f"{name} processed no record in a trial. Raise the trial time or the rate.")
    return trial


def _warm_up(bench: Bench, settings: Settings, name: str, trial_s: float) -> Settings:
    """Returns the settings of each later trial."""
    if settings.records:
        _run(bench, settings, name)
        return settings
    settings = replace(settings, duration=max(trial_s, _LEAST_BUFFERS * settings.batch / (settings.rate or MAX_RATE)))
    per_s = _run(bench, settings, name).records_per_s
    return replace(settings, duration=max(trial_s, _LEAST_BUFFERS * settings.batch / per_s))


def _most_typical_first(indices: Iterable[int], pairs: list[tuple[float, float]], ratio: float) -> list[int]:
    """Sorts pairs by how close their ratio of B to A is to this one, and their throughputs to the medians."""
    a_median, b_median = (statistics.median(side) for side in zip(*pairs, strict=True))

    def distance(index: int) -> float:
        a, b = pairs[index]
        return _RATIO_WEIGHT * abs(math.log(b / a / ratio)) + abs(math.log(a * b / (a_median * b_median)))

    return sorted(indices, key=distance)


def compare(a: Settings, b: Settings, job: Job, smallest: float = 0.05, trial_s: float = TRIAL_S) -> Comparison:
    """Trials run in the order ABBA, so that a drift of the machine favours neither. `records` sets their length."""
    pairs: list[tuple[float, float]] = []
    kept: dict[int, tuple[History, History]] = {}  # by index into `pairs`
    with closing(Bench(job)) as bench:
        job.progress(0, "Warming up")
        first, notices = for_trials(bench.with_default_counts(replace(a, rate=a.rate or MAX_RATE)))
        second, more = for_trials(bench.with_default_counts(replace(b, rate=b.rate or MAX_RATE)))
        if first.rate != MAX_RATE or second.rate != MAX_RATE:
            more += ("A set rate caps the throughput; use rate max to compare the highest throughputs.",)
        sides = _warm_up(bench, first, "A", trial_s), _warm_up(bench, second, "B", trial_s)
        for count in range(1, LOOKS[-1] + 1):
            job.progress(count / (LOOKS[-1] + 1), f"Pair {count} of at most {LOOKS[-1]}")
            last = {side: _run(bench, sides[side], "AB"[side]) for side in ((0, 1) if count % 2 else (1, 0))}
            pairs.append((last[0].records_per_s, last[1].records_per_s))
            kept[count - 1] = last[0].history, last[1].history
            middle = statistics.median(b_per_s / a_per_s for a_per_s, b_per_s in pairs)
            kept = {index: kept[index] for index in _most_typical_first(kept, pairs, middle)[:_KEPT_PAIRS]}
            if count in LOOKS:
                sizes = last[0].setup.record_bytes, last[1].setup.record_bytes
                ratio, interval = estimate([(one * sizes[0], other * sizes[1]) for one, other in pairs])
                if (verdict := judge(interval, smallest)) != "inconclusive":
                    break
    typical = _most_typical_first(kept, pairs, ratio * sizes[0] / sizes[1])[0]
    a = last[0].setup.with_sizes(a)
    b = last[1].setup.with_sizes(b)
    return Comparison(
        verdict, ratio, interval, smallest, tuple(pairs), sizes, (a, b), kept[typical],
        tuple(dict.fromkeys(notices + more)), typical,
    )  # fmt: skip
