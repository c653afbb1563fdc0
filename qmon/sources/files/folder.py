"""A folder of numbered images, played as one stack."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.source_kinds import SourceInfo
from qmon.model.units import counted
from qmon.sources.describe import shape_text
from qmon.sources.files.arrays.stored import listing
from qmon.sources.files.numbering import by_pattern, counter_in, natural_key, next_name
from qmon.sources.files.series import JoinedReplay
from qmon.sources.interface.gaps import Gaps
from qmon.sources.interface.source import Replay

MAX_FILES = 1_000_000
_MOST_PATTERNS = 50  # that are tried as images
_MOST_SIZES = 32  # of which a file is opened before playing, where each file is one image
_TRIED = 3  # files of a pattern, since its first may be damaged
_CHOOSE = "Choose with --source-options files=PATTERN"

Opener = Callable[[Path], Replay]


@dataclass(frozen=True, slots=True)
class _Member:
    """What one file holds."""

    info: SourceInfo
    gaps: Gaps
    files: tuple[Path, ...]  # more than its own, if it is one of a set that plays as a whole

    @property
    def images(self) -> int:
        return _images(self.info, self.info.frames)


def _images(info: SourceInfo, frames: int | None) -> int:
    return (frames or 0) // (info.record_frames or 1)


def _kind(info: SourceInfo) -> str:
    channels = f" × {info.format.channels}" * (info.format.channels > 1)
    return f"{shape_text(info.shape)}{channels} of {info.format.dtype}"


def folder_hint(path: Path, info: SourceInfo) -> tuple[str, ...]:
    """A notice for one numbered image that is played alone."""
    following = next_name(path.name) if info.shape and info.frames == info.record_frames else None
    if following is None or not path.with_name(following).is_file():
        return ()
    return (f"{path.name} is one of several numbered images. To play them all, give their folder as the source.",)


class _Folder:
    """Finds the files to play. It opens as few as it can, since a folder may have very many."""

    def __init__(self, path: Path, open_file: Opener) -> None:
        self.path = path.resolve()  # as a set names its other files
        self.name = self.path.name or str(path)
        self._open_file = open_file
        self._opened: dict[str, _Member | QmonError] = {}
        self.sizes: dict[str, int] = {}
        self._folders: list[str] = []
        with os.scandir(path) as entries:
            for entry in entries:
                if not entry.name.startswith("."):
                    self._note(entry)
                if len(self.sizes) > MAX_FILES:
                    raise BadInput(f"{self.name} has more than {MAX_FILES:,} files, which is the limit. Split it.")

    def _note(self, entry: os.DirEntry[str]) -> None:
        if entry.is_file():
            self.sizes[entry.name] = entry.stat().st_size
        elif entry.is_dir():
            self._folders.append(entry.name)
        elif not Path(entry).exists():  # a broken link is an image that is missing
            self.sizes[entry.name] = 0

    def _refusal(self, cause: str) -> BadInput:
        inner = f" If the images are in a folder inside, give that one: {listing(sorted(self._folders))}."
        return BadInput(f"The folder {self.name} {cause}{inner if self._folders else ''}")

    def member(self, name: str) -> _Member | QmonError:
        if name not in self._opened:
            self._opened[name] = self._open(name)
        return self._opened[name]

    def _open(self, name: str) -> _Member | QmonError:
        try:
            with closing(self._open_file(self.path / name)) as replay:
                member = _Member(replay.info, replay.gaps, replay.files)
        except OSError as error:
            return BadInput(f"Cannot read {name}: {error.strerror}.")
        except QmonError as error:
            return error
        if not member.info.shape:
            return BadInput(f"{name} holds no images. If it has raw pixels, give their dtype and shape.")
        return member if member.images else BadInput(f"{name} is cut short, and holds no whole image.")

    def first_member(self, names: list[str]) -> _Member | None:
        return next((one for one in map(self.member, names[:_TRIED]) if isinstance(one, _Member)), None)

    def choose(self, wanted: str | None) -> list[str]:
        """The names in order. Files that hold no images are left out, and so is a lone image beside numbered ones."""
        names = sorted((name for name in self.sizes if fnmatch(name.lower(), (wanted or "*").lower())), key=natural_key)
        if not names:
            raise self._refusal(f"holds no file like {wanted[:80]}." if wanted else "holds no files.")
        patterns = sorted(by_pattern(names).items(), key=lambda pair: -len(pair[1]))
        if wanted:
            patterns = [(wanted, names)]
        stacks = {pattern: own for pattern, own in patterns[:_MOST_PATTERNS] if self.first_member(own)}
        if not stacks:
            raise self._refusal(f"has no images that qmon plays. {self.member(patterns[0][1][0])}")
        numbered = {pattern: own for pattern, own in stacks.items() if len(own) > 1} or stacks
        first, *others = numbered.values()
        member = self.first_member(first)
        assert member is not None
        if any(self.path / own[0] not in member.files for own in others):
            found = listing([f"{pattern} ({len(own):,})" for pattern, own in numbered.items()])
            raise BadInput(f"The folder {self.name} holds several sets of images. {_CHOOSE} from: {found}.")
        return first

    def members(self, names: list[str]) -> dict[str, _Member | QmonError]:
        """Single images are taken to be like an opened one of their size, or else like the first."""
        first = self.first_member(names)
        assert first is not None
        if first.images > 1:
            return self._each_set(names)
        counts = Counter(self.sizes[name] for name in names)
        examples = {self.sizes[name]: name for name in reversed(names)}
        oddest = sorted(counts, key=lambda size: (counts[size], size))
        tried = {*oddest[:_MOST_SIZES], *oddest[-_TRIED:], self.sizes[names[-1]]}
        by_size = {size: self.member(examples[size]) for size in tried}
        members = {}
        for name in names:
            alike = by_size.get(self.sizes[name], first)
            is_in_doubt = name in self._opened or isinstance(alike, QmonError)
            members[name] = self.member(name) if is_in_doubt else alike
        has_sets = any(isinstance(one, _Member) and one.images > 1 for one in by_size.values())
        return self._each_set(names) if has_sets else members

    def _each_set(self, names: list[str]) -> dict[str, _Member | QmonError]:
        """A file of an OME-TIFF or NDTiff set may play the whole set, so its others are left out."""
        members: dict[str, _Member | QmonError] = {}
        covered: set[Path] = set()
        for name in names:
            if self.path / name not in covered:
                member = self.member(name)
                for file in member.files if isinstance(member, _Member) else ():
                    covered.add(file)
                    members.pop(file.name, None)  # it played alone, since only this file has the description
                members[name] = member
        return members


class FolderReplay(JoinedReplay):
    """A file that cannot be read at the start is a gap. One that differs from what was expected ends the run."""

    def __init__(self, path: Path, wanted: str | None, open_file: Opener) -> None:
        super().__init__(open_file)
        folder = _Folder(path, open_file)
        members = folder.members(folder.choose(wanted))
        whole = {name: member for name, member in members.items() if isinstance(member, _Member)}
        _check_alike(folder.name, whole)
        about_numbers = self._add_members(folder.path, members)
        self.files = tuple(dict.fromkeys([*(folder.path / name for name in members), *_files_of(whole)]))
        images = counted(sum(member.images for member in whole.values()), "image")
        notices = [f"The folder {folder.name} plays {images}, from {next(iter(whole))} on.", *about_numbers]
        if strays := sorted(folder.sizes.keys() - {file.name for file in self.files}, key=natural_key):
            notices.append(f"It leaves out {counted(len(strays), 'other file')}: {listing(strays)}.")
        first = next(iter(whole.values())).info
        notices += [*first.notices, *list(whole.values())[-1].info.notices]
        self.parallel = all(member.images == 1 for member in whole.values())
        self.info = replace(first, name=folder.name, frames=self._starts[-1], notices=tuple(dict.fromkeys(notices)))

    def _add_members(self, path: Path, members: dict[str, _Member | QmonError]) -> list[str]:
        counter = counter_in(list(members))
        usual = Counter(member.images for member in members.values() if isinstance(member, _Member)).most_common(1)
        frames: list[int] = []
        lacking: list[str] = []
        errors = []
        missing = 0
        for at, (name, member) in enumerate(members.items()):
            skipped = counter.skipped[at] if counter else 0
            if skipped:
                lacking.append(name)
            if isinstance(member, QmonError):
                errors.append(member)
                skipped += 1
            if skipped:
                frames.append(self._starts[-1])
                missing += skipped * usual[0][0]
            if isinstance(member, _Member):
                frames += (self._starts[-1] + frame for frame in member.gaps.frames)
                missing += member.gaps.missing
                self._add(path / name, member.images * (member.info.record_frames or 0))
        self.gaps = Gaps(tuple(dict.fromkeys(frames)), missing, unit="image")
        notices = []
        if counter is None:
            notices.append("No one number counts the files, so they play in the order of their names, gaps unseen.")
        elif counter.step > 1:
            notices.append(f"The files are numbered in steps of {counter.step:,}.")
        if lacking:
            notices.append(f"Numbers are missing before {listing(lacking)}.")
        if errors:
            notices.append(f"{counted(len(errors), 'file')} cannot be played. Each counts as a gap. {errors[0]}")
        return notices

    def _open_member(self, at: int) -> Replay:
        replay = super()._open_member(at)
        images = _images(self.info, self._starts[at + 1] - self._starts[at])
        if _kind(replay.info) != _kind(self.info) or _images(replay.info, replay.info.frames) != images:
            replay.close()
            expected = f"{counted(images, 'image')} of {_kind(self.info)}"
            raise Failure(f"{self._members[at].name} does not hold {expected}, as the others do. Move it elsewhere.")
        return replay


def _files_of(members: dict[str, _Member]) -> list[Path]:
    distinct = {id(member): member for member in members.values()}
    return [file for member in distinct.values() for file in member.files]


def _check_alike(folder: str, members: dict[str, _Member]) -> None:
    examples = {_kind(member.info): name for name, member in reversed(members.items())}
    if len(examples) > 1:
        kinds = listing([f"{name} is {kind}" for kind, name in sorted(examples.items(), key=lambda pair: pair[1])])
        raise BadInput(f"The images in {folder} differ in shape or type: {kinds}. {_CHOOSE}, or move the odd ones.")
