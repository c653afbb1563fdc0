"""The interfaces through which the engine reads a source of records."""

import traceback
from abc import ABC, abstractmethod
from collections import Counter, deque
from functools import cached_property
from pathlib import Path
from typing import Any

from qmon.model.errors import Failure, QmonError
from qmon.model.messages import Notice
from qmon.model.samples import Bytes
from qmon.model.source_kinds import SourceInfo
from qmon.sources.interface.gaps import Gaps
from qmon.sources.interface.library_warnings import LibraryWarnings


class Source(ABC):
    info: SourceInfo
    files: tuple[Path, ...] = ()  # every file that it reads, so that none of them is taken as an output

    def wait_until_ready(self, timeout_s: float) -> bool:
        """Whether `info` is known, after waiting at most this long. Nothing may read `info` until this is true."""
        return True

    def news(self) -> list[Notice]:
        """New notices for the operator, each returned once. Not called from the thread that reads the data."""
        return []

    def close(self) -> None:  # noqa: B027
        """Close files and sockets."""


class Pattern(Source):
    """An endless stream that repeats, so that it can be uploaded from one pool with no copy for each record."""

    @abstractmethod
    def period(self) -> Bytes: ...


class Replay(Source):
    """A recorded stream with random access."""

    parallel = False  # whether several threads may call `read` at once
    gaps = Gaps()

    @cached_property
    def warnings(self) -> LibraryWarnings:
        """Whoever calls `read` listens with these."""
        return LibraryWarnings()

    def news(self) -> list[Notice]:
        return [Notice(text) for text in self.warnings.notices(self.info.name)]

    @abstractmethod
    def read(self, frame: int, into: Bytes) -> None:
        """Fill `into` with whole frames, starting at `frame`. The caller stays within `info.frames`."""


class LiveSource(Source):
    """A source that sets its own pace, and so has news and losses of its own while the run goes on."""

    def __init__(self) -> None:
        self.losses: Counter[str] = Counter()  # by the name of a kind in `model/losses.py`
        self._news: deque[Notice] = deque()

    def tell(self, notice: Notice | str) -> None:
        """Queues a notice for the operator, from any thread."""
        self._news.append(Notice(notice) if isinstance(notice, str) else notice)

    def news(self) -> list[Notice]:
        return [self._news.popleft() for _ in range(len(self._news))]


class CardSource(LiveSource):
    """A plug-in's `qmon.plugin.Card`, which the engine drives."""

    def __init__(self, name: str, card: Any) -> None:
        super().__init__()
        self.name = name
        self.card = card

    def close(self) -> None:
        try:
            self.card.close()
        except (Exception, SystemExit) as error:
            if not isinstance(error.__context__, QmonError):  # do not hide an earlier failure
                raise card_failure(self.name, error) from None


def card_failure(name: str, error: BaseException) -> Failure:
    """Turn a plug-in's exception into a one-line failure that names the file and line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    text = " ".join(str(error).split()).rstrip(".")[:1000]
    kind = type(error).__name__
    return Failure(f"The plug-in {name} failed with {kind}: {text}{place}. Check the plug-in and the card.")
