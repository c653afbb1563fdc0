"""Finding the settings that hold a rate, or that give the highest throughput."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from qmon.experiments.job import Job
from qmon.experiments.trials import Bench, Trial, for_trials, is_live
from qmon.experiments.tune.cells import Cell, map_cells
from qmon.experiments.tune.search import TUNED, Goal, Search, held_s, memory_of
from qmon.model.errors import BadInput, suggest
from qmon.model.settings import AUTO, MAX_RATE, Settings
from qmon.model.source_kinds import kind_named
from qmon.model.units import counted, format_byte_rate, format_bytes, format_ns, format_rate

__all__ = ["TUNED", "Cell", "Goal", "Tuning", "tune"]

BUDGET_S = 24.0


@dataclass(frozen=True, slots=True)
class Tuning:
    holds: bool
    settings: Settings  # the answer, or the best found
    sentence: str
    cells: tuple[Cell, ...]  # row by row of queues, at the answer's layout and batch
    confirmation: Trial  # the confirming run of `settings`
    trials: int

    def as_json(self) -> dict[str, Any]:
        run = self.confirmation
        shown = ("queues", "buffers", "measured", "holds", "records_per_s", "headroom", "loss")
        return {
            "holds": self.holds,
            "settings": {name: self.settings.as_options()[name] for name in TUNED},
            "sentence": self.sentence,
            "memory_bytes": memory_of(run),
            "stall_survived_s": _stall_survived_s(run) if self.holds and run.setup.paced else None,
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
            "cells": [
                {name: getattr(cell, name) for name in shown} | {"buffers": cell.buffers or "auto"}
                for cell in self.cells
            ],
        }


def _ruled_out(run: Trial) -> float:
    """The 95% upper confidence limit for the share of buffers lost, after a run that lost none."""
    return 1 - math.pow(0.05, run.setup.batch / run.records)


def _stall_survived_s(run: Trial) -> float:
    return max(0.0, (run.setup.deadline_ns or 0) / 1e9 - held_s(run)[0])


def _sentence(run: Trial, goal: Goal, search: Search) -> str:
    settings, rate = run.settings, format_rate(search.rate) if search.rate != MAX_RATE else ""
    buffers = counted(settings.buffers, "buffer") if settings.buffers else f"buffers auto ({run.setup.buffers:,})"
    what = (
        f"{counted(settings.queues, 'queue')}, {buffers}, batch {settings.text('batch')} and layout {settings.layout}"
    )
    length = format_ns(run.length_s * 1e9)
    cost = f"a ring of {format_bytes(memory_of(run))} and a p99 latency of {format_ns(run.latency_p99_s * 1e9)}"
    if not (missed := goal.missed_by(run)):
        if not rate:
            return (
                f"The fastest settings found are {what}. A confirming run of {length} gave "
                f"{format_rate(run.records_per_s)} records/s "
                f"({format_byte_rate(run.records_per_s * run.setup.record_bytes)}), with {cost}."
            )
        return (
            f"With {what}, the pipeline holds {rate} records/s with {run.headroom:.0%} headroom. It has {cost}, and "
            f"survives a stall of {format_ns(_stall_survived_s(run) * 1e9)}; a longer stall overruns the ring. "
            f"A confirming run of {length} lost none of {counted(run.records, 'record')}. With 95% confidence, that "
            f"rules out a steady loss above {_ruled_out(run) * 100:.2g}%, and more than one overrun every "
            f"{format_ns(run.length_s * 1e9 / 3)}."
        )
    capacity = max(trial.records_per_s for trial in search.trials)
    limits = ["max-memory"] * bool(goal.max_memory) + ["max-latency"] * bool(goal.max_latency_s)
    remedies = ["lower the rate"] * bool(rate) + [f"raise {one}" for one in limits]
    remedies += [f"unlock {one}" for one in sorted(goal.locked)]
    text = f"Nothing that was tried holds {rate} records/s" if rate else "Nothing that was tried is within the limits"
    if rate and capacity < search.rate:
        text += f": the highest throughput was {format_rate(capacity)} records/s"
        remedies.append("lighten the workload")
    elif rate:
        remedies.append("close programs that stall the host")
    return f"{text}. The nearest settings are {what}, where {missed}. To fix that, {' or '.join(remedies)}."


def _starting_point(settings: Settings, goal: Goal) -> tuple[Settings, tuple[str, ...]]:
    if unknown := sorted(goal.locked.difference(TUNED)):
        raise BadInput(f"{unknown[0][:60]!r} is not tuned, so it cannot be locked. {suggest(unknown[0], TUNED)}")
    if not 0 <= goal.margin < 1:
        raise BadInput(f"The margin cannot be {goal.margin:g}. Give a share from 0 to below 1, such as 0.25.")
    start, notices = for_trials(settings)
    if is_live(settings.source):
        if not (settings.sample_rate or settings.rate):
            raise BadInput(f"Tune does not open {settings.source}, so its rate is unknown. Set sample-rate.")
        start = replace(start, rate=None if settings.sample_rate else settings.rate)
    least: dict[str, Any] = {"queues": 1, "buffers": 1, "batch": 1, "layout": "per-buffer"}
    start = replace(start, max_memory=goal.max_memory)
    return replace(start, records=None, **{name: least[name] for name in TUNED if name not in goal.locked}), notices


def tune(settings: Settings, goal: Goal, job: Job, budget_s: float = BUDGET_S) -> Tuning:
    """The trials shrink and grow with the budget. Slow rates and slow kernels can exceed the budget."""
    settings = settings.with_counts()  # tune searches for counts, unless the user has asked for auto
    automatic = {name for name in ("buffers", "batch") if getattr(settings, name) == AUTO}
    deadline_records = max(0, settings.buffers - settings.fill) * (settings.batch or 1)
    goal = replace(goal, locked=goal.locked | automatic, present_deadline_records=deadline_records)
    start, notices = _starting_point(settings, goal)
    began_s = time.monotonic()

    def spent_s() -> float:
        return time.monotonic() - began_s

    def run(tried: Settings, confirming: bool) -> Trial:
        text = ", ".join(f"{name} {tried.text(name)}" for name in TUNED)
        job.progress(min(0.99, spent_s() / budget_s), f"{'Confirming' if confirming else 'Trying'} {text}")
        return bench.run(tried, until_loss=confirming)

    with closing(Bench(job)) as bench:
        job.progress(0, "Building kernels")
        search = Search(bench.run(replace(start, duration=0.001)), goal, run, spent_s, budget_s)
        best = search.fastest() if search.rate == MAX_RATE else search.smallest_ring()
    job.progress(0.99, "Predicting the other cells")
    answer = replace(settings, **{name: getattr(best.settings, name) for name in TUNED})
    holds = best.setup.rate == search.rate and not goal.missed_by(best)
    if holds and kind_named(settings.source).owns_ring:
        notices += (
            f"The writer sets the size of a shared ring: give the writer {counted(best.setup.ring_records, 'slot')}.",
        )
    if holds and best.setup.paced and answer.batch > 1 and "batch" not in goal.locked:
        notices += ("For lower latency, set batch to auto and tune again: no record then waits for a batch to fill.",)
    sentence = " ".join([_sentence(best, goal, search), *notices])
    at_rate = [trial for trial in search.trials if trial.setup.rate == best.setup.rate]
    return Tuning(holds, answer, sentence, map_cells(answer, best, goal, at_rate, job), best, len(search.trials))
