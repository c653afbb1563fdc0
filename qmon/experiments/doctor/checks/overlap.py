"""Whether two independent commands run at once.

Noise can hide an overlap but cannot make one. So a few trials that overlap prove a yes, and a no needs every trial to
be serial, with enough of them fair: the waiting command was in the driver's hands in good time.
"""

from collections.abc import Sequence
from dataclasses import replace

from qmon.experiments.doctor.checks.question import FAIR_CHANCE_NS, NOISY, Finding, Question, draw, span_ns
from qmon.experiments.doctor.examination import Table, Verdict
from qmon.model.doctor.measurements import Advertised, OutOfOrder, Overlaps, Pair, Trial
from qmon.model.units import format_ns

_OVERLAPPING, _SERIAL = 0.25, 0.05  # shares of the shorter command
_PROOFS, _FAIR_TRIALS = 2, 3
_REFUSED = "Refused: the driver will not create an out-of-order queue."


def _share(trial: Trial) -> float:
    shared_ns = min(one.end_ns for one in trial) - max(one.start_ns for one in trial)
    return max(0, shared_ns) / max(1, min(one.run_ns for one in trial))


def _fair(trial: Trial) -> bool:
    first, second = sorted(trial, key=lambda one: one.start_ns)
    chance_ns = first.end_ns - max(first.start_ns, second.returned_ns)
    return second.run_ns > 0 and chance_ns > (FAIR_CHANCE_NS if first.kind == "kernel" else first.run_ns / 2)


def _overlapping(trials: Sequence[Trial]) -> int:
    return sum(_share(trial) >= _OVERLAPPING for trial in trials)


def _verdict(pair: Pair) -> Verdict:
    if _overlapping(pair.trials) >= _PROOFS:
        return "yes"
    serial = all(_share(trial) <= _SERIAL for trial in pair.trials)
    return "no" if serial and sum(map(_fair, pair.trials)) >= _FAIR_TRIALS else "inconclusive"


def _table(pairs: Sequence[Pair]) -> Table:
    rows = (
        (
            " with ".join(one.kind for one in pair.trials[0]),
            _verdict(pair),
            f"{_overlapping(pair.trials)} of {len(pair.trials)}",
            format_ns(min(map(span_ns, pair.trials))),
            format_ns(pair.apart_ns),
        )
        for pair in pairs
    )
    return (("Commands", "Overlap", "Trials that overlapped", "Together, at best", "One after the other"), *rows)


def _find(pairs: Sequence[Pair], yes: str, no: str, lanes: Sequence[str] = ()) -> Finding:
    """Yes if any of the pairs overlaps; the table tells which."""
    verdicts = {_verdict(pair) for pair in pairs}
    verdict: Verdict = "yes" if "yes" in verdicts else "no" if verdicts == {"no"} else "inconclusive"
    trials = [trial for pair in pairs for trial in pair.trials]
    shown = max(trials, key=lambda trial: (_share(trial) >= _OVERLAPPING, _fair(trial), -span_ns(trial)))
    measured = (
        f"{_overlapping(trials)} of {len(trials)} trials overlapped. "
        f"The largest overlap was {max(map(_share, trials)):.0%} of the shorter command."
    )
    if verdict == "inconclusive":
        measured += f" The second command was enqueued in time in {sum(map(_fair, trials))}."
    if verdict == "yes" and (serial := next((pair for pair in pairs if _verdict(pair) == "no"), None)):
        yes = f"{yes[:-1]}, but not {' with '.join(one.kind for one in serial.trials[0])}."
    return Finding(verdict, {"yes": yes, "no": no}.get(verdict, NOISY), measured, _table(pairs), draw(shown, lanes))


def copy_with_kernel(found: Overlaps) -> Finding:
    return _find(
        (found.kernel_upload, found.kernel_download),
        "A copy on one queue runs beside a kernel on another.",
        "A copy waits for a kernel on another queue, so a second queue cannot hide transfers.",
    )


def upload_with_download(found: Overlaps) -> Finding:
    return _find(
        (found.upload_download,),
        "An upload on one queue runs beside a download on another.",
        "Uploads and downloads take turns, even on different queues.",
    )


def kernel_with_kernel(found: Overlaps) -> Finding:
    return _find(
        (found.kernel_kernel,),
        "Two small kernels on different queues run at once.",
        "Kernels take turns, even small ones on different queues.",
    )


def _passed(trial: Trial) -> bool:
    gate, _, free = trial
    return free.end_ns < gate.end_ns


def gate_passing(found: OutOfOrder) -> Finding:
    if found.refusal:
        return Finding("no", _REFUSED, found.refusal)
    passed = sum(map(_passed, found.gated))
    fair = sum(gate.end_ns - free.called_ns >= FAIR_CHANCE_NS for gate, _, free in found.gated)
    measured = f"The free download finished before the upload's gate opened in {passed} of {len(found.gated)} trials."
    bars = draw(max(found.gated, key=_passed), ("Gate", "Enqueued first", "Enqueued second"))
    if passed >= _PROOFS:
        return Finding("yes", "A free command passes one that waits for a signal.", measured, bars=bars)
    if not passed and fair >= _FAIR_TRIALS:
        return Finding("no", "A command that waits for a signal holds up all behind it.", measured, bars=bars)
    return Finding("inconclusive", NOISY, measured, bars=bars)


def out_of_order(found: OutOfOrder) -> Finding:
    if found.refusal:
        return Finding("no", _REFUSED, found.refusal)
    finding = _find(
        found.pairs,
        "Honoured: independent commands in one out-of-order queue run at once.",
        "Ignored: the driver accepts the flag, and still runs one command at a time.",
        ("Enqueued first", "Enqueued second"),
    )
    if finding.verdict == "no" and gate_passing(found).verdict == "yes":
        return replace(finding, answer="The driver changes the order of commands, but still runs one at a time.")
    return finding


def _copy_engines(says: Advertised) -> str:
    return "This driver has no query for it." if says.copy_engines is None else f"Copy engines: {says.copy_engines}."


def _flag(says: Advertised) -> str:
    return f"The device {'lists' if says.out_of_order else 'does not list'} out-of-order execution."


def _units(says: Advertised) -> str:
    return f"Compute units: {says.device.compute_units}."


QUESTIONS = (
    Question(
        "copy_compute_overlap", "Do two queues overlap a copy with a kernel?", Overlaps, copy_with_kernel, _copy_engines
    ),
    Question(
        "duplex", "Do two queues overlap an upload with a download?", Overlaps, upload_with_download, _copy_engines
    ),
    Question("concurrent_kernels", "Do two queues run two kernels at once?", Overlaps, kernel_with_kernel, _units),
    Question("out_of_order", "Does an out-of-order queue overlap commands?", OutOfOrder, out_of_order, _flag),
    Question("gate_passing", "Does a free command pass a gated one, out of order?", OutOfOrder, gate_passing, _flag),
)
