"""Waiting for a disk at the end of a run, when the engine sends no reports and reads no requests."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

_POLL_S = 0.05
_GRACE_S = 0.3  # lets a healthy disk finish even after the operator has given up


class Unfinished(Protocol):
    """A writer that may still have results queued."""

    def has_ended(self, timeout_s: float) -> bool: ...

    def abandon(self) -> None: ...

    def backlog(self) -> str:
        """What is still to be written, as a sentence."""


@dataclass(frozen=True, slots=True)
class Closing:
    """Waits for writers to finish, and reports their backlog meanwhile."""

    tell: Callable[[str], None]
    tell_s: float  # the interval between reports; short enough that the engine is not taken for hung
    given_up: Callable[[], bool]  # whether the operator will wait no longer

    def wait_for(self, work: Unfinished, given_up: bool) -> None:
        began_s = told_s = time.monotonic()
        while not work.has_ended(_POLL_S):
            now_s = time.monotonic()
            if now_s - began_s >= _GRACE_S and (given_up or self.given_up()):
                work.abandon()
            if now_s - told_s >= self.tell_s:
                told_s = now_s
                self.tell(f"The disk is slow: {work.backlog()}")
