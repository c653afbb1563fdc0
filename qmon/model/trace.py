"""The rows of a trace. All times are nanoseconds on the host's clock since the run began."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]
Times = NDArray[np.int64]
StageKind = Literal["upload", "kernel", "download", "other"]  # only another program has the last

NONE = -1
NEVER = 1 << 62


class Outcome(IntEnum):
    PROCESSED = 0
    DROPPED = 1
    OVERWRITTEN = 2
    ABORTED = 3


class Activity(IntEnum):
    """What a span shows."""

    CALL = 0  # inside an enqueue call
    TAKE = 1  # collecting a result and its timestamps
    READ = 2  # waiting for a replayed file to be read
    ALLOCATE = 3
    WORK = 4  # simulated host work (--host-time), or waiting for a host stage
    OUTPUT = 5  # waiting for the output to give back a result block
    STALL = 6  # the scheduling thread did not run when it was due to
    REPORT = 7  # publishing this trace
    GATE = 8  # a pre-armed chain waiting for its record
    HELD = 9  # the source held back under `wait`
    LINK = 10  # an entry of another program's wait list: from the call of the awaited command to the call that waits
    BUILD = 11  # another program compiling kernels
    WAIT = 12  # in a call that only waits for the device
    SLEEP = 13  # a thread's sleep between two calls, shown just before the second, whose stage it has
    HOST_STAGE = 14  # one call: `stage` counts the plan's host stages, and `queue` is the worker


_ELSEWHERE = (Activity.GATE, Activity.HELD, Activity.LINK, Activity.HOST_STAGE)
HOST_LANE = tuple(one for one in Activity if one not in _ELSEWHERE)


@dataclass(frozen=True, slots=True)
class Stage:
    """Stages are numbered through the whole run, so that rows keep their meaning when the workload changes."""

    name: str
    kind: StageKind
    after: tuple[int, ...] = ()
    follows: tuple[int, ...] = ()  # the previous chain's stages that it waits for, since it shares their state


def _row(names: str) -> np.dtype[Any]:
    small = dict.fromkeys(("queue", "stage", "outcome", "activity"), "i2") | {"buffer": "i4"}
    return np.dtype([(name, small.get(name, "i8")) for name in names.split()])


# A value that another program's trace lacks is NONE.
# `record` is the first record of a buffer. `start` and `end` of a command are the device's timestamps.
COMMAND = _row("record buffer queue stage bytes call_start call_end queued submitted start end")
# A fill is one block. It starts when the instrument begins to write it, and ends when its result is collected or it
# is abandoned. Under an automatic batch it takes `count` buffers from `buffer` on.
FILL = _row("record count buffer outcome start complete end deadline")
SPAN = _row("record buffer queue stage activity start end")
# `holder` is the record that was still in the buffer, or CARD_STOPPED where qmon had stopped a card for a change.
CARD_STOPPED = -2
LOSS = _row("record count buffer holder outcome start end")


def to_rows(values: Any, dtype: np.dtype[Any]) -> Rows:
    """Rows from integers that are listed row by row."""
    return np.asarray(values, np.int64).reshape(-1).view(_wide(dtype)).astype(dtype)


@cache
def _wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in dtype.names or ()])


def join(parts: list[Rows]) -> Rows:
    """NumPy joins and reorders rows field by field, many times slower than plain blocks of bytes."""
    dtype = parts[0].dtype
    return np.concatenate([part.view(f"V{dtype.itemsize}") for part in parts]).view(dtype)


def lanes_of(commands: Rows) -> set[tuple[int, int]]:
    """The pairs of queue and stage that occur."""
    pairs = np.unique(commands["queue"].astype(np.int64) << 16 | commands["stage"])
    return {(pair >> 16, pair & 0xFFFF) for pair in pairs.tolist()}


def merge_losses(losses: Rows, keep: int) -> Rows:
    """At most `keep` rows that cover the same times and count the same records, by joining the closest neighbours."""
    if len(losses) <= keep:
        return losses
    losses = losses[np.argsort(losses["start"], kind="stable")]
    gaps = losses["start"][1:] - np.maximum.accumulate(losses["end"])[:-1]
    firsts = np.append(0, np.sort(np.argsort(gaps, kind="stable")[len(gaps) - keep + 1 :]) + 1)
    merged: Rows = losses[firsts]
    merged["count"] = np.add.reduceat(losses["count"], firsts)
    merged["end"] = np.maximum.reduceat(losses["end"], firsts)
    return merged
