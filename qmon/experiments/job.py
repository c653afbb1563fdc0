"""How a long experiment tells of its progress and is cancelled."""

from collections.abc import Callable
from dataclasses import dataclass

from qmon.model.errors import QmonError


class Cancelled(QmonError):
    def __init__(self) -> None:
        super().__init__("Cancelled.")


@dataclass(frozen=True, slots=True)
class Job:
    """An experiment runs on the caller's thread, and calls these on it."""

    progress: Callable[[float, str], None] = lambda share, text: None
    cancelled: Callable[[], bool] = lambda: False

    def check(self) -> None:
        """To be called at least every 0.1 s."""
        if self.cancelled():
            raise Cancelled
