"""Commands in the form in which cycles are looked for: in the order of their calls, each with a symbol for its name."""

import numpy as np
from numpy.typing import NDArray

from qmon.model.messages import ExternalTraceInfo
from qmon.model.trace import NONE, Rows, StageKind, Times

Flags = NDArray[np.bool_]

# `size` is bytes, or a kernel's work items. `end` is NONE, and `length` an estimate, if the command was only counted.
STEP = np.dtype(
    [(name, np.int64) for name in ("symbol", "thread", "queue", "size", "called", "returned", "end", "length")]
    + [(name, np.int64) for name in ("uploaded", "downloaded")]
    + [("began", np.int64), ("has_fill", np.int64)]  # the record that began here, and whether it has been reported
    + [("resumes", np.int64)]  # whether that record follows another phase, whose steps may have been forgotten
)
_BULK_BYTES = 4096  # a smaller transfer is taken to carry a parameter or a flag, not a frame


def called_ns(commands: Rows) -> Times:
    """When the program enqueued each command, or the earliest timestamp that the trace has for it."""
    earliest_ns = np.where(commands["queued"] != NONE, commands["queued"], commands["start"])
    return np.where(commands["call_start"] != NONE, commands["call_start"], earliest_ns)


def ends_ns(steps: Rows) -> Times:
    """All that is known of a command that was only counted is when its call returned."""
    return np.where(steps["end"] == NONE, steps["returned"], steps["end"])


class Alphabet:
    """Gives each name of a command two symbols: an odd one for bulk transfers, and an even one for all else."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, StageKind], int] = {}
        self._names: list[tuple[str, StageKind]] = []
        self._stages: list[tuple[int, int, int, bool, bool]] = []

    def name(self, symbol: int) -> str:
        return self._names[symbol // 2][0]

    def kind(self, symbol: int) -> StageKind:
        return self._names[symbol // 2][1]

    @staticmethod
    def is_bulk(symbol: int) -> bool:
        return symbol % 2 == 1

    def _learn(self, info: ExternalTraceInfo) -> None:
        for number in range(len(self._stages), len(info.stages)):
            stage = info.stages[number]
            traits = info.program.stage(number)
            if (stage.name, stage.kind) not in self._numbers:
                self._numbers[stage.name, stage.kind] = len(self._names)
                self._names.append((stage.name, stage.kind))
            symbol = 2 * self._numbers[stage.name, stage.kind]
            self._stages.append(
                (symbol, traits.thread, traits.work_items, stage.kind == "upload", stage.kind == "download")
            )

    def steps(self, commands: Rows, info: ExternalTraceInfo) -> Rows:
        self._learn(info)
        by_stage = np.array(self._stages, np.int64).reshape(-1, 5).T
        stages = commands["stage"].astype(np.intp)
        symbols, threads, work_items, is_upload, is_download = (column.take(stages) for column in by_stage)
        nbytes = np.maximum(commands["bytes"], 0)
        steps = np.empty(len(commands), STEP)
        steps["symbol"] = symbols + (is_upload | is_download) * (nbytes >= _BULK_BYTES)
        steps["thread"] = threads
        steps["queue"] = commands["queue"]
        steps["size"] = np.maximum(nbytes, work_items)
        steps["called"] = called_ns(commands)
        steps["returned"] = np.maximum(steps["called"], commands["call_end"])
        steps["end"] = commands["end"]
        steps["length"] = commands["end"] - commands["start"]
        steps["uploaded"] = nbytes * is_upload
        steps["downloaded"] = nbytes * is_download
        steps["began"] = NONE
        steps["has_fill"] = False
        steps["resumes"] = False
        return steps
