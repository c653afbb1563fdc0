"""Advice on a replayed file or an output that holds the pipeline up."""

import os
from collections.abc import Iterator

from qmon.analysis.advice.advice import Case, Finding
from qmon.model.timing.effort import Effort
from qmon.model.trace import Activity

_LARGE_READ_SHARE = 0.3
_LARGE_OUTPUT_SHARE = 0.15  # the device works on meanwhile, so even this much means that the output sets the pace
_COPYING, _ASLEEP = 0.5, 0.85  # of the time inside reads or writes


def file_findings(case: Case) -> Iterator[tuple[float, Finding]]:
    """Each with its share of the time. The disk is blamed only where qmon's threads were seen to wait for it."""
    earlier, totals = case.totals
    if (share := case.host_share(Activity.OUTPUT)) > _LARGE_OUTPUT_SHARE:
        evidence, action = _output(case, totals.writing.since(earlier.writing))
        evidence = f"Results waited for the output {share:.0%} of the time. {evidence}"
        yield share, Finding("output", "output", evidence.strip(), action)
    if (share := case.host_share(Activity.READ)) > _LARGE_READ_SHARE:
        evidence, action = _source(totals.reading.since(earlier.reading))
        evidence = f"Records waited to be read {share:.0%} of the time. {evidence}"
        yield share, Finding("source", "source", evidence.strip(), action)


def _shares(effort: Effort) -> tuple[float, float]:
    """On a core, and neither on one nor waiting for one."""
    return min(1.0, effort.cpu_ns / effort.wall_ns), 1 - (effort.cpu_ns + effort.queued_ns) / effort.wall_ns


def _output(case: Case, effort: Effort) -> tuple[str, str]:
    if case.settings.output == os.devnull:
        return "Nothing is stored, so this is qmon's own handing over of results.", "Free a core for qmon"
    if effort.wall_ns <= 0:
        return "", "Write less, or free a core for qmon"
    copying, asleep = _shares(effort)
    if copying >= _COPYING:
        return f"qmon's own copying took {copying:.0%} of each write.", "Write fewer bytes for each record"
    if asleep >= _ASLEEP:
        return f"The writer waited for the file for {asleep:.0%} of each write.", "Write to a faster disk or reader"
    return f"qmon's writer had a core for only {copying:.0%} of each write.", "Free a core for qmon, or write less"


def _source(effort: Effort) -> tuple[str, str]:
    if effort.wall_ns <= 0:
        return "", "Free cores for qmon, or replay raw samples"
    copying, asleep = _shares(effort)
    if copying >= _COPYING:
        return (
            f"qmon's own copying and decoding took {copying:.0%} of each read.",
            "Replay raw samples on more cores, or use a shared ring, which is not copied",
        )
    if asleep >= _ASLEEP:
        return f"The readers waited for the file for {asleep:.0%} of each read.", "Replay from a faster disk"
    return (
        f"qmon's readers, which copy each record, had a core for only {copying:.0%} of each read.",
        "Free cores for qmon, and if that is not enough replay from elsewhere",
    )
