"""The iterator that `run.results()` returns."""

import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

from qmon.client.script.links import Links
from qmon.client.script.results import Results, Timeout
from qmon.model.results.reading import Play


class Following(Iterator[Results]):
    """Every record from its creation on, in pieces. It can go on after an interrupt or a timeout."""

    def __init__(self, links: Links, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s
        self._until: int | None = None
        self._has_played = False
        with ExitStack() as stack:
            self._reader = stack.enter_context(links.lend())
            self._reader.begin(None, reset=False)
            self._reader.confirm()
            self._close = weakref.finalize(self, stack.pop_all().close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Results:
        if not self._close.alive:
            raise StopIteration
        if not self._has_played:
            self._reader.client.ask(Play())
            self._has_played = True
        deadline_s = None if self._timeout_s is None else time.monotonic() + self._timeout_s
        try:
            while (part := self._reader.next_part(deadline_s)) is not None:
                since = part.span.start if self._until is None else self._until  # an interrupt can drop a piece
                self._until = part.span.stop
                if since < part.span.stop:
                    return replace(part, span=range(since, part.span.stop))
        except TimeoutError:
            raise Timeout(f"No record came for {self._timeout_s:g} s.") from None
        error = self._reader.client.await_state().error
        self.close()
        if error:
            raise error
        raise StopIteration

    def close(self) -> None:
        """Ends the reading, as dropping the iterator does."""
        self._close()
