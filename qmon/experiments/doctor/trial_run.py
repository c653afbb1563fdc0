"""A short run of the user's settings, which shows what the pipeline needs for each record."""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from qmon.analysis.advice.analyst import predictor_for, window
from qmon.experiments.job import Job
from qmon.experiments.trials import Bench, Trial, for_trials, is_live
from qmon.model.settings import MAX_RATE, Settings
from qmon.model.trace import Activity

_TRIAL_S = 1.5
_FEWEST_BUFFERS = 4


@dataclass(frozen=True, slots=True)
class ChainTimes:
    """Medians for one chain, which is the commands of one buffer."""

    records: float
    enqueue_ns: float  # host time in enqueue calls and in collecting the result
    kernels_ns: float
    copies_ns: float


@dataclass(frozen=True, slots=True)
class TrialRun:
    trial: Trial
    times: ChainTimes | None  # None if no buffer was traced
    source: str = "sim"  # the user's source; the simulator stood in for a live one
    notices: tuple[str, ...] = ()
    longest_stall_ns: int = 0  # of the host


def _host_times(trial: Trial) -> ChainTimes | None:
    """For a driver whose timestamps cannot be trusted. Its enqueue calls are traced as spans."""
    spans, fills = trial.history.detail.spans.rows, trial.history.detail.fills.rows
    spans = spans[np.isin(spans["activity"], (Activity.CALL, Activity.TAKE))]
    if not (len(spans) and len(fills)):
        return None
    _, chains = np.unique(spans["record"], return_inverse=True)
    enqueue_ns = np.median(np.bincount(chains, spans["end"] - spans["start"]))
    return ChainTimes(float(np.median(fills["count"])), float(enqueue_ns), kernels_ns=0, copies_ns=0)


def _longest_stall_ns(trial: Trial) -> int:
    spans = trial.history.detail.spans.rows
    stalls = spans[spans["activity"] == Activity.STALL]
    return int((stalls["end"] - stalls["start"]).max(initial=0))


def chain_times(trial: Trial) -> ChainTimes | None:
    if not trial.setup.timed:
        return _host_times(trial)
    if (predictor := predictor_for(trial.history, window(trial.history))) is None:
        return None
    profile = predictor.profile
    is_kernel = np.array([step.kind == "kernel" for step in trial.setup.plan.steps])
    return ChainTimes(
        records=float(np.median(profile.records)),
        enqueue_ns=float(np.median(profile.calling_ns.sum(axis=1) + profile.host_ns[Activity.TAKE])),
        kernels_ns=float(np.median(profile.running_ns[:, is_kernel].sum(axis=1))),
        copies_ns=float(np.median(profile.running_ns[:, ~is_kernel].sum(axis=1))),
    )


def run_trial(settings: Settings, job: Job) -> TrialRun:
    """Never opens a live source, and writes no file."""
    with closing(Bench(job)) as bench:
        return _run_on(bench, bench.with_default_counts(replace(settings, records=None, engine="process")))


def _run_on(bench: Bench, settings: Settings) -> TrialRun:
    tried, notices = for_trials(settings)
    live = is_live(settings.source)
    if live and settings.sample_rate:
        tried = replace(tried, rate=None)
    elif live and not settings.rate:
        tried = replace(tried, rate=MAX_RATE)
        notices += (f"The rate of {settings.source} is not known. Set sample-rate to check the pipeline against it.",)
    trial = timed = bench.run(replace(tried, duration=_TRIAL_S))
    if trial.setup.paced and trial.setup.period_ns * _FEWEST_BUFFERS > _TRIAL_S * 1e9:
        # At this rate too few buffers arrive to time the stages, so a few more run at full speed.
        timed = bench.run(replace(tried, rate=MAX_RATE, records=_FEWEST_BUFFERS * trial.setup.batch))
    return TrialRun(trial, chain_times(timed), settings.source, notices, _longest_stall_ns(trial))
