"""The state of Save data in a run."""

from qmon.analysis.history.history import History
from qmon.model.results.saving import SavingStatus


def current_saving(history: History) -> SavingStatus | None:
    """The save in progress, from its request until its file is closed."""
    latest = history.latest_event(SavingStatus)
    return latest if latest and latest.state != "closed" and not history.finished else None


def why_unsaved(history: History) -> str:
    latest = history.latest_event(SavingStatus)
    return (latest.error or latest.why_skipped) if latest else ""
