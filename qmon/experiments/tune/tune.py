"""Finding the settings that hold a rate in the least memory, or that give the highest throughput."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from qmon.analysis.advice.analyst import predictor_for, window
from qmon.experiments.job import Job
from qmon.experiments.trials import Bench, Trial, for_trials, is_live
from qmon.experiments.tune.search import QUEUES, TUNED, Goal, Search, memory_of, place_of
from qmon.model.errors import BadInput, suggest
from qmon.model.settings import MAX_BUFFERS, MAX_RATE, Settings
from qmon.model.units import counted, format_byte_rate, format_bytes, format_ns, format_rate

__all__ = ["TUNED", "Cell", "Goal", "Tuning", "tune"]

BUDGET_S = 24.0
_BUFFERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, MAX_BUFFERS)
_COLUMNS = 8


@dataclass(frozen=True, slots=True)
class Cell:
    queues: int
    buffers: int
    settings: Settings
    measured: bool  # else predicted
    holds: bool
    records_per_s: float
    headroom: float | None
    loss: float


@dataclass(frozen=True, slots=True)
class Tuning:
    holds: bool
    settings: Settings  # the answer, or the best found
    sentence: str
    cells: tuple[Cell, ...]  # row by row of queues, at the answer's layout and batch
    confirmation: Trial  # the run of those settings
    trials: int

    def as_json(self) -> dict[str, Any]:
        run = self.confirmation
        shown = ("queues", "buffers", "measured", "holds", "records_per_s", "headroom", "loss")
        return {
            "holds": self.holds,
            "settings": {name: getattr(self.settings, name) for name in TUNED},
            "sentence": self.sentence,
            "memory_bytes": memory_of(run),
            "confirmation": {
                "duration_s": run.length_s,
                "records": run.records,
                "records_per_s": run.records_per_s,
                "loss": run.loss,
                "loss_ruled_out": _ruled_out(run) if self.holds and run.setup.paced else None,
                "headroom": run.headroom,
                "latency_p99_s": run.latency_p99_s,
            },
            "trials": self.trials,
            "cells": [{name: getattr(cell, name) for name in shown} for cell in self.cells],
        }


def _ruled_out(run: Trial) -> float:
    """The share of buffers lost at which a run this long would have lost one in 19 cases of 20."""
    return 1 - math.pow(0.05, run.settings.batch / run.records)


def _sentence(run: Trial, goal: Goal, search: Search) -> str:
    settings, rate = run.settings, format_rate(search.rate) if search.rate != MAX_RATE else ""
    what = (
        f"{counted(settings.queues, 'queue')}, {counted(settings.buffers, 'buffer')}, batch {settings.batch:,}, "
        f"{settings.layout}"
    )
    length = format_ns(run.length_s * 1e9)
    cost = f"a ring of {format_bytes(memory_of(run))} and a p99 latency of {format_ns(run.latency_p99_s * 1e9)}"
    if not (missed := goal.missed_by(run)):
        if not rate:
            return (
                f"The fastest found is {what}. A confirming run of {length} gave {format_rate(run.records_per_s)} "
                f"records/s ({format_byte_rate(run.records_per_s * run.setup.record_bytes)}), with {cost}."
            )
        return (
            f"{what} holds {rate} records/s with {run.headroom:.0%} headroom, {cost}. A confirming run of {length} "
            f"lost none of {counted(run.records, 'record')}. With 95% confidence that rules out a steady loss above "
            f"{_ruled_out(run) * 100:.2g}%, and overruns that come more often than every "
            f"{format_ns(run.length_s * 1e9 / 3)}; a rarer stall can still overrun the ring."
        )
    capacity = max(trial.records_per_s for trial in search.trials)
    limits = ["max-memory"] * bool(goal.max_memory) + ["max-latency"] * bool(goal.max_latency_s)
    cures = ["lower the rate"] * bool(rate) + [f"raise {one}" for one in limits]
    cures += [f"unlock {one}" for one in sorted(goal.locked)]
    text = f"Nothing that was tried holds {rate} records/s" if rate else "Nothing that was tried is within the limits"
    if rate and capacity < search.rate:
        text += f": the most that any settings processed is {format_rate(capacity)} records/s"
        cures.append("lighten the workload")
    elif rate:
        cures.append("close programs that stall the host")
    return f"{text}. The nearest is {what}, where {missed}. To cure that, {' or '.join(cures)}."


def _cells(settings: Settings, run: Trial, goal: Goal, search: Search, job: Job) -> tuple[Cell, ...]:
    trials = {place_of(one.settings): one for one in (*search.trials, run) if one.setup.rate == search.rate}
    ladder = sorted({*_BUFFERS, settings.buffers})
    first = max(0, min(ladder.index(settings.buffers) - _COLUMNS // 2, len(ladder) - _COLUMNS))
    columns = [settings.buffers] if "buffers" in goal.locked else ladder[first : first + _COLUMNS]
    rows = [settings.queues] if "queues" in goal.locked else sorted({*QUEUES, settings.queues})
    predictor, cells = predictor_for(run.history, window(run.history)), []
    for queues, buffers in ((queues, buffers) for queues in rows for buffers in columns):
        job.check()
        own = replace(settings, queues=queues, buffers=buffers)
        if trial := trials.get(place_of(own)):
            holds = not goal.missed_by(trial)
            cells.append(Cell(queues, buffers, own, True, holds, trial.records_per_s, trial.headroom, trial.loss))
        elif predictor:
            guess = predictor.predict(replace(run.settings, queues=queues, buffers=buffers), search.rate)
            holds = not guess.loss and not goal.past_limits(run.buffer_bytes * buffers, guess.latency_p99_ns / 1e9)
            holds = holds and (guess.headroom is None or guess.headroom >= goal.margin)
            headroom = None if guess.headroom is None else float(guess.headroom)
            cells.append(
                Cell(queues, buffers, own, False, bool(holds), float(guess.records_per_s), headroom, float(guess.loss))
            )
    return tuple(cells)


def _starting_point(settings: Settings, goal: Goal) -> tuple[Settings, tuple[str, ...]]:
    if unknown := sorted(goal.locked.difference(TUNED)):
        raise BadInput(f"{unknown[0][:60]!r} is not tuned, so it cannot be locked. {suggest(unknown[0], TUNED)}")
    if not 0 <= goal.margin < 1:
        raise BadInput(f"The margin cannot be {goal.margin:g}. Give a share from 0 to below 1, such as 0.25.")
    start, notices = for_trials(settings)
    if is_live(settings.source):
        if not (settings.sample_rate or settings.rate):
            raise BadInput(f"Tuning does not read {settings.source}, so it cannot tell its rate. Set sample-rate.")
        start = replace(start, rate=None if settings.sample_rate else settings.rate)
    least: dict[str, Any] = {"queues": 1, "buffers": 1, "batch": 1, "layout": "per-buffer"}
    return replace(start, records=None, **{name: least[name] for name in TUNED if name not in goal.locked}), notices


def tune(settings: Settings, goal: Goal, job: Job, budget_s: float = BUDGET_S) -> Tuning:
    """The trials shrink and grow with the budget. Slow rates and slow kernels take longer than it."""
    start, notices = _starting_point(settings, goal)
    began_s = time.monotonic()

    def spent_s() -> float:
        return time.monotonic() - began_s

    def run(tried: Settings, confirming: bool) -> Trial:
        text = ", ".join(f"{name} {getattr(tried, name)}" for name in TUNED)
        job.progress(min(0.99, spent_s() / budget_s), f"{'Confirming' if confirming else 'Trying'} {text}")
        return bench.run(tried, until_loss=confirming)

    with closing(Bench(job)) as bench:
        job.progress(0, "Building kernels")
        search = Search(bench.run(replace(start, duration=0.001)), goal, run, spent_s, budget_s)
        best = search.fastest() if search.rate == MAX_RATE else search.leanest()
    job.progress(0.99, "Predicting the other cells")
    answer = replace(settings, **{name: getattr(best.settings, name) for name in TUNED})
    holds = best.setup.rate == search.rate and not goal.missed_by(best)
    sentence = " ".join([_sentence(best, goal, search), *notices])
    return Tuning(holds, answer, sentence, _cells(answer, best, goal, search, job), best, len(search.trials))
