"""What can be asked about saving data during a run, and what the engine answers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qmon.model.messages import RunEvent, RunRequest, Setup

CUT_SHORT = "The run was cut short before it had drained."


@dataclass(frozen=True, slots=True)
class StartSaving(RunRequest):
    """Save results from now on. Unlike an output, this never holds the ring: it skips what it cannot keep."""

    file: str  # an HDF5 file on the station's computer
    with_input: bool = False
    snapshot: bool = False  # only the next record, which can be done while other saving goes on
    force: bool = False


@dataclass(frozen=True, slots=True)
class StopSaving(RunRequest):
    pass


@dataclass(frozen=True, slots=True)
class AbandonResults(RunRequest):
    """The operator will not wait for the disk: list what is not yet written, close the files and end the run."""


@dataclass(frozen=True, slots=True)
class SavingStatus(RunEvent):
    """Of the latest saving that is no snapshot. It is sent a few times a second while it changes."""

    file: str
    state: Literal["opening", "saving", "closing", "closed"]
    saved: int = 0  # records
    saved_bytes: int = 0
    skipped: int = 0
    why_skipped: str = ""
    error: str | None = None  # why it ended without being asked to


@dataclass(frozen=True, slots=True)
class SavingRefused(RunEvent):
    """A `StartSaving` saved nothing."""

    file: str
    reason: str


@dataclass(frozen=True, slots=True)
class SnapshotSaved(RunEvent):
    file: str


def as_sigmf(setup: Setup) -> bool:
    """Whether saved input goes into a SigMF recording, and not into the file of the results."""
    return setup.source.format.components == 2


def sigmf_paths(results: Path) -> list[Path]:
    return [results.with_suffix(".sigmf-data"), results.with_suffix(".sigmf-meta")]


def saved_files(request: StartSaving, setup: Setup) -> list[Path]:
    path = Path(request.file).expanduser()
    return [path, *sigmf_paths(path)] if request.with_input and as_sigmf(setup) else [path]
