"""A series of numbered files, played as one."""

import re
from bisect import bisect_right
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import get_ident

from qmon.model.errors import BadInput, Failure
from qmon.model.results.file_names import numbered, series_of
from qmon.model.samples import Bytes
from qmon.model.source_kinds import SourceInfo
from qmon.sources.files.arrays.stored import NoSamples
from qmon.sources.interface.gaps import Gaps
from qmon.sources.interface.source import Replay

_NUMBER = re.compile(r"(.+)-(\d{4,9})")


def _kind(info: SourceInfo) -> tuple[object, ...]:
    return info.format, info.record_frames, info.shape, info.sample_rate, info.centre_frequency


def series_hint(path: Path) -> tuple[str, ...]:
    """A notice for one file of a series that is played alone."""
    found = _NUMBER.fullmatch(path.stem)
    whole = path.with_name(found[1] + path.suffix) if found else path
    if whole.exists() or (count := len(series_of(whole))) < 2:
        return ()
    return (f"{path.name} is one of a series of {count:,} files. To play them all, give {whole.name} as the source.",)


class JoinedReplay(Replay):
    """Several files, one after another. Only those that are being read are open, since there can be thousands."""

    def __init__(self, open_file: Callable[[Path], Replay]) -> None:
        self._open_file = open_file
        self._members: list[Path] = []
        self._starts = [0]  # the first frame of each member, and the end
        self._open: dict[int, tuple[int, Replay]] = {}  # the member that each reading thread has open

    def _add(self, member: Path, frames: int) -> None:
        self._members.append(member)
        self._starts.append(self._starts[-1] + frames)

    def _open_member(self, at: int) -> Replay:
        try:
            return self._open_file(self._members[at])
        except OSError as error:
            raise Failure(f"Cannot read {self._members[at].name}: {error.strerror}. Check that it is there.") from None
        except BadInput as error:
            raise Failure(str(error)) from None

    def _opened(self, at: int) -> Replay:
        thread = get_ident()
        if thread in self._open and self._open[thread][0] != at:
            self._open.pop(thread)[1].close()
        if thread not in self._open:
            self._open[thread] = (at, self._open_member(at))
        return self._open[thread][1]

    def read(self, frame: int, into: Bytes) -> None:
        form = self.info.format
        while len(into):
            at = bisect_right(self._starts, frame) - 1
            part = into[: form.nbytes(self._starts[at + 1] - frame)]
            self._opened(at).read(frame - self._starts[at], part)
            frame += form.frames_in(len(part))
            into = into[len(part) :]

    def close(self) -> None:
        while self._open:
            _, (_, replay) = self._open.popitem()
            replay.close()


class SeriesReplay(JoinedReplay):
    """The files into which qmon split a save. It ends before a file of another kind."""

    def __init__(self, path: Path, members: list[Path], open_file: Callable[[Path], Replay]) -> None:
        super().__init__(open_file)
        first: SourceInfo | None = None
        notices: list[str] = []
        files: list[Path] = []
        gaps = Gaps()
        for at, member in enumerate(members):
            if at and member != numbered(path, int(members[at - 1].stem.rpartition("-")[2]) + 1):
                notices.append(f"The series {path.name} lacks the file before {member.name}.")
                gaps = gaps.followed_by(Gaps((0,)), self._starts[-1])
            try:
                with closing(open_file(member)) as replay:
                    info = replay.info
            except NoSamples:
                continue
            first = first or info
            if _kind(info) != _kind(first):
                notices.append(f"{member.name} has another shape, type or tuning, so the series ends before it.")
                break
            files += replay.files
            notices += info.notices
            gaps = gaps.followed_by(replay.gaps, self._starts[-1])
            self._add(member, info.frames or 0)
        if first is None:
            raise BadInput(f"The series {path.name} holds no samples. Check that it is the right one.")
        self.files = tuple(dict.fromkeys([*files, *members]))
        self.gaps = gaps
        played = f"{path.name} is a series, and plays from {self._members[0].name} to {self._members[-1].name}."
        shown = (played, *list(dict.fromkeys(notices))[-5:])
        self.info = replace(first, name=path.name, frames=self._starts[-1], notices=shown)
