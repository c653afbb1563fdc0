"""The state of a run's saves."""

from qmon.analysis.history.history import History
from qmon.model.results.saving import OUTPUT, Disk, Saves, SavingStatus
from qmon.model.units import format_ns


def saves_of(history: History) -> Saves:
    return history.latest_event(Saves) or Saves()


def open_saves(history: History) -> list[SavingStatus]:
    """Those in progress, from their requests until their files are closed."""
    return [] if history.finished else [one for one in saves_of(history).statuses if one.state != "closed"]


def current_saving(history: History) -> SavingStatus | None:
    """The save in progress that was started by hand."""
    return next((one for one in open_saves(history) if one.is_by_hand), None)


def current_output(history: History) -> SavingStatus | None:
    return next((one for one in open_saves(history) if one.key == OUTPUT), None)


def fullest_disk(history: History) -> Disk | None:
    return None if history.finished else saves_of(history).fullest_disk


def low_disk_warning(history: History) -> str:
    """Empty unless a disk will soon be full."""
    disk = fullest_disk(history)
    return str(disk) if disk and disk.is_low else ""


def time_to_full(history: History) -> str:
    """For the status line of a run that is saving. Empty once the status itself warns of the disk."""
    disk = fullest_disk(history)
    if disk is None or disk.full_in_s is None or disk.is_low:
        return ""
    return f"The disk has room for {format_ns(disk.full_in_s * 1e9)} of saving."


def latest_skipping(history: History) -> SavingStatus | None:
    return next((one for one in reversed(saves_of(history).statuses) if one.skipped), None)


def why_unsaved(history: History) -> str:
    """Empty if a warning of a failed save already gives the reason."""
    latest = latest_skipping(history)
    if latest is None:
        return ""
    if latest.error and any(fault.text.endswith(latest.error) for fault in history.account.new_faults):
        return ""
    return latest.error or latest.why_skipped
