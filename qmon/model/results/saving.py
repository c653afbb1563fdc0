"""Requests to save data during a run, and the engine's replies."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import ClassVar, Literal

from qmon.model.errors import BadInput, suggest
from qmon.model.messages import RunEvent, RunRequest
from qmon.model.results.condition import measures_for
from qmon.model.results.file_names import format_of
from qmon.model.settings import OPTIONS, Settings
from qmon.model.units import format_bytes, format_ns

CUT_SHORT = "The run was cut short before it had drained."
OUTPUT = "output"  # the key of the save that `--output` makes


@dataclass(frozen=True, slots=True)
class SaveOptions:
    """What one save keeps. Each field has the meaning of the setting of that name, and None if it was not given."""

    arrays: str | None = None
    keep: str | None = None
    keep_before: str | None = None
    keep_after: str | None = None
    keep_memory: int | None = None
    split: str | None = None
    records: int | None = None  # that the save holds, not counting any history
    duration: float | None = None

    @classmethod
    def of(cls, settings: Settings) -> "SaveOptions":
        """The run's own options. Its `records` and `duration` end the run, and are no limits of a save."""
        return cls(**{name: getattr(settings, name) for name in RUN_OPTIONS})

    def with_defaults(self, settings: Settings) -> "SaveOptions":
        """A run's options belong to its output. If it has none, they are the defaults of saves started by hand."""
        if settings.output:
            return self
        unset = [name for name in RUN_OPTIONS if getattr(self, name) is None]
        return replace(self, **{name: getattr(settings, name) for name in unset})

    @property
    def measures(self) -> tuple[str, ...]:
        return measures_for(self.keep, self.arrays)


SAVE_OPTIONS = tuple(one.name for one in fields(SaveOptions))
RUN_OPTIONS = tuple(name for name in SAVE_OPTIONS if name not in ("records", "duration"))


@dataclass(frozen=True, slots=True)
class StartSaving(RunRequest):
    """Save from now on. Unlike `--output`, this skips records when the disk falls behind, and never holds the ring.

    It is answered once the file is open. `Saves` then reports on it under its `key`.
    """

    takes_time: ClassVar[bool] = True
    file: str  # on the station's computer
    options: SaveOptions = field(default_factory=SaveOptions)
    force: bool = False
    snapshot: bool = False  # save only the next record; allowed while another save is in progress
    key: str = field(default_factory=lambda: secrets.token_hex(6))

    def options_in(self, settings: Settings) -> SaveOptions:
        options = self.options.with_defaults(settings)
        return SaveOptions(options.arrays, records=1) if self.snapshot else options


@dataclass(frozen=True, slots=True)
class StopSaving(RunRequest):
    """It is answered once the files are on the disk."""

    takes_time: ClassVar[bool] = True
    key: str | None = None  # None for whichever save was started by hand


@dataclass(frozen=True, slots=True)
class AbandonResults(RunRequest):
    """The operator will not wait for the disk: list the unwritten records, close the files and end the run."""


@dataclass(frozen=True, slots=True)
class Disk:
    """The disk that a save writes to."""

    name: str  # where it is mounted
    free_bytes: int  # less what qmon leaves free
    full_in_s: float | None = None  # at the present rate of the run's saves; None while that is unknown or zero
    fits: bool = False  # the save is planned to end before the disk is full
    is_low: bool = False  # it will soon be full

    def __str__(self) -> str:
        when = "" if self.full_in_s is None else f", and will be full in {format_ns(self.full_in_s * 1e9)}"
        return f"The disk at {self.name} has room for {format_bytes(self.free_bytes)}{when}."


@dataclass(frozen=True, slots=True)
class SavingStatus:
    """The progress of one save. Once it is closed, what it counts as saved is on the disk."""

    key: str
    file: str  # as it was asked for
    state: Literal["opening", "saving", "closing", "closed"]
    saved: int = 0  # records
    saved_bytes: int = 0
    skipped: int = 0  # records that should have been saved
    missing: int = 0  # records that the run lost while it was saving
    why_skipped: str = ""
    error: str | None = None  # why it stopped early
    snapshot: bool = False
    keep: str | None = None
    wanted: int | None = None  # the number of records at which it ends
    left_out: int = 0
    events: int = 0
    files: int = 0  # how many it has begun
    first_file: str = ""
    last_file: str = ""
    disk: Disk | None = None
    ended_ns: int | None = None

    @property
    def is_by_hand(self) -> bool:
        return self.key != OUTPUT and not self.snapshot

    @property
    def place(self) -> str:
        """Its file, or the first and last of its files."""
        if self.files > 1:
            return f"{self.files:,} files, {self.first_file} to {Path(self.last_file).name}"
        return self.first_file or self.file


@dataclass(frozen=True, slots=True)
class KeptEvent:
    """A stretch of records that a condition kept."""

    start_ns: int
    end_ns: int


@dataclass(frozen=True, slots=True)
class Saves(RunEvent):
    """The run's saves in progress and the latest that have ended, oldest first. Sent as they change."""

    statuses: tuple[SavingStatus, ...] = ()
    forgotten: int = 0  # how many earlier ones are no longer listed
    events: tuple[KeptEvent, ...] = ()  # the latest

    @property
    def fullest_disk(self) -> Disk | None:
        """The disk that the saves in progress will fill first."""
        disks = [one.disk for one in self.statuses if one.state != "closed" and one.disk]
        filling = [disk for disk in disks if disk.full_in_s is not None]
        return min(filling, key=lambda disk: (not disk.is_low, disk.full_in_s), default=None)

    def find(self, key: str) -> SavingStatus | None:
        return next((status for status in self.statuses if status.key == key), None)


def save_request(file: str, texts: Mapping[str, str], is_local: bool = True, snapshot: bool = False) -> StartSaving:
    """The request for a file and options as they are typed, such as `{"keep-before": "2s", "force": "true"}`.

    If the station is on this computer, a relative name starts from the caller's folder. Raises BadInput.
    """
    format_of(file)
    known = (*SAVE_OPTIONS, "force")
    values = {}
    for key, text in texts.items():
        name = key.replace("-", "_")
        if name not in known:
            raise BadInput(f"A save has no option {key[:60]!r}. {suggest(key, (OPTIONS[one].key for one in known))}")
        values[name] = OPTIONS[name].parse(text)
    if is_local:
        try:
            file = str(Path(file).expanduser().absolute())
        except (OSError, RuntimeError) as error:
            raise BadInput(f"The name {file[:200]} cannot be used: {error}") from None
    force = values.pop("force", False)
    return StartSaving(file, SaveOptions(**values), force, snapshot)
