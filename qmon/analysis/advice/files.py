"""Advice on a replayed file or an output that holds the pipeline up."""

import os
from collections.abc import Iterator

from qmon.analysis.advice.advice import Case, Finding
from qmon.model.trace import Activity

_LARGE_READ_SHARE = 0.3
_LARGE_OUTPUT_SHARE = 0.15  # the device works on meanwhile, so even this much means that the output sets the pace
# Of the time inside reads or writes, the share spent on a core. Between the two, the thread may have lacked a core.
_COPYING, _WAITING = 0.5, 0.1


def file_findings(case: Case) -> Iterator[tuple[float, Finding]]:
    """Each with its share of the time. The disk is blamed only where qmon's threads were seen to wait for it."""
    earlier, totals = case.totals
    if (share := case.host_share(Activity.OUTPUT)) > _LARGE_OUTPUT_SHARE:
        evidence, action = _output(case, totals.writing.cpu_share(earlier.writing))
        evidence = f"Results waited for the output {share:.0%} of the time. {evidence}"
        yield share, Finding("output", "output", evidence.strip(), action)
    if (share := case.host_share(Activity.READ)) > _LARGE_READ_SHARE:
        evidence, action = _source(totals.reading.cpu_share(earlier.reading))
        evidence = f"Records waited to be read {share:.0%} of the time. {evidence}"
        yield share, Finding("source", "source", evidence.strip(), action)


def _output(case: Case, cpu_share: float | None) -> tuple[str, str]:
    if case.settings.output == os.devnull:
        return "Nothing is stored, so this is qmon's own handing over of results.", "Free a core for qmon"
    if cpu_share is None:
        return "", "Write less, or free a core for qmon"
    if cpu_share >= _COPYING:
        return f"qmon's own copying took {cpu_share:.0%} of each write.", "Write fewer bytes for each record"
    evidence = f"The writer waited for {1 - cpu_share:.0%} of each write."
    if cpu_share < _WAITING:
        return evidence, "Write to a faster disk, or a faster reader"
    return evidence, "Free a core for qmon, and if that is not enough write elsewhere"


def _source(cpu_share: float | None) -> tuple[str, str]:
    if cpu_share is None:
        return "", "Free cores for qmon, or replay raw samples"
    if cpu_share >= _COPYING:
        return (
            f"qmon's own copying and decoding took {cpu_share:.0%} of each read.",
            "Replay raw samples on more cores, or use a shared ring, which is not copied",
        )
    evidence = f"The readers waited for {1 - cpu_share:.0%} of each read."
    if cpu_share < _WAITING:
        return evidence, "Replay from a faster disk"
    return evidence, "Free cores for qmon, and if that is not enough replay from elsewhere"
