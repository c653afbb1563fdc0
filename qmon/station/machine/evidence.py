"""Which readings of the machine are worth naming beside an overrun."""

import sys
from collections.abc import Iterator, Sequence

from qmon.analysis.events import UNKNOWN_CAUSE
from qmon.model.units import format_byte_rate
from qmon.station.machine.samples import Busiest, Sample

_BUSY_CORES = 0.3
_BUSY_SHARE = 0.9
_WAIT_SHARE = 0.05
_DISK_WAIT_SHARE = 0.2
_DISK_PER_S = 20e6
_SWAPPED_PER_S = 1e6
_SLOW_CLOCK = 0.8  # relative to the clock rate before the overrun
# Windows counts a process's pipes and devices together with its files.
_USED_DISK = "used the disk or other I/O" if sys.platform == "win32" else "used the disk"
# The trace cannot tell what is behind these causes. Any other, such as too few buffers, is the whole answer.
_OPEN_CAUSES = ("brief stall", "host stall", UNKNOWN_CAUSE)
_PARTLY_OPEN_CAUSES = {
    "source too slow": "disk",
    "output too slow": "disk",
    "waiting for the output": "disk",
    "kernel too slow": "gpu",
}


def may_explain(kind: str, cause: str) -> bool:
    """Whether a finding of that kind can add to the cause that the trace gave for an overrun."""
    return cause in _OPEN_CAUSES or kind.startswith(_PARTLY_OPEN_CAUSES.get(cause, ()))


def _named(process: Busiest) -> str:
    name = "".join(letter if letter.isprintable() else "?" for letter in process.name)
    return f"{name} (process {process.pid})"


def _findings(sample: Sample, before: Sample | None) -> Iterator[tuple[str, float, str]]:
    """Yields each finding as (kind, strength, description)."""
    if (cpu := sample.cpu) and cpu.per_s >= min(_BUSY_CORES, _BUSY_CORES / max(1, (sample.load or 0) / sample.cores)):
        yield "cpu", cpu.per_s, f"{_named(cpu)} used {cpu.per_s:.0%} of a core"
    if sample.busy_share >= _BUSY_SHARE:
        load = "" if sample.load is None else f", with a load of {sample.load:.1f}"
        yield "load", sample.busy_share, f"the {sample.cores} cores were {sample.busy_share:.0%} busy{load}"
    if (share := sample.core_wait_share or 0) >= _WAIT_SHARE:
        yield "core wait", share, f"the engine waited for a core {min(share, 1):.0%} of the time"
    if (disk := sample.disk) and disk.per_s >= _DISK_PER_S:
        yield "disk", disk.per_s, f"{_named(disk)} {_USED_DISK} at {format_byte_rate(disk.per_s)}"
    if (share := sample.disk_wait_share or 0) >= _DISK_WAIT_SHARE:
        yield "disk wait", share, f"programs waited for a disk {min(share, 1):.0%} of the time"
    if (per_s := sample.swapped_per_s or 0) >= _SWAPPED_PER_S:
        yield "swap", per_s, f"the system swapped {format_byte_rate(per_s)}"
    if (share := sample.memory_wait_share or 0) >= _WAIT_SHARE:
        yield "memory wait", share, f"programs waited for memory {min(share, 1):.0%} of the time"
    earlier_mhz = {gpu.index: gpu.clock_mhz for gpu in before.gpus} if before else {}
    for gpu in sample.gpus:
        if gpu.throttles or gpu.clock_mhz < _SLOW_CLOCK * earlier_mhz.get(gpu.index, 0):
            why = f", throttled by {' and '.join(gpu.throttles)}" if gpu.throttles else ""
            yield (
                f"gpu {gpu.index}",
                -gpu.clock_mhz,
                f"GPU {gpu.index} ran at {gpu.clock_mhz} of {gpu.top_mhz} MHz{why}",
            )


def evidence(samples: Sequence[Sample], before: Sample | None = None) -> dict[str, str]:
    """Describes the strongest finding of each kind. `before` is the last sample that had no overrun."""
    if any(sample.is_engine_suspended for sample in samples):  # then no load is to blame
        return {"suspended": "the engine was suspended, as by SIGSTOP or a debugger"}
    strongest: dict[str, tuple[float, str]] = {}
    for sample in samples:
        for kind, strength, words in _findings(sample, before):
            if kind not in strongest or strength > strongest[kind][0]:
                strongest[kind] = strength, words
    return {kind: words for kind, (_, words) in strongest.items()}
