"""The data itself, as the window shows it: recent previews, and the trend of each scalar."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from qmon.analysis.history.subjects import Subject, subjects_of
from qmon.model.messages import Setup
from qmon.model.processing import CameraChanged
from qmon.model.results.preview import Preview, ScalarStatistics, without_images

KEPT_PREVIEWS = 600
_KEPT_BYTES = 32 << 20
_KEPT_REPEATS = 4
_KEPT_CAMERA_CHANGES = 200
_TREND_POINTS = 4096

Point = tuple[int, ScalarStatistics]  # with its time


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The data as it stood at one moment, which a frozen plot keeps."""

    subjects: tuple[Subject, ...] = ()
    previews: tuple[Preview, ...] = ()  # the newest last
    trends: dict[int, tuple[Point, ...]] = field(default_factory=dict)  # by result
    repeats: tuple[Preview, ...] = ()
    first_records: dict[Subject, int] = field(default_factory=dict)  # earlier previews hold something else
    camera_changes: tuple[CameraChanged, ...] = ()

    @property
    def camera_words(self) -> str:
        """The exposure and gain of the newest preview, if they have changed during the run."""
        record = self.previews[-1].record
        change = next((one for one in reversed(self.camera_changes) if one.earliest <= record), None)
        if change is None:
            return ""
        if record < change.certain:
            return "may have the old exposure and gain or the new"
        return f"{change.controls.in_words()} since record {change.certain:,}"

    def of(self, subject: Subject) -> "Snapshot":
        """Without the previews from before that subject existed, and empty if it does not exist now."""
        if subject not in self.subjects:
            return Snapshot()
        first = bisect_left(self.previews, self.first_records.get(subject, 0), key=lambda preview: preview.record)
        return replace(self, previews=self.previews[first:]) if first else self

    @property
    def latest(self) -> Preview:
        """The newest preview, with any detail tiles that arrived for it later."""
        preview = self.previews[-1]
        later = (tile for one in reversed(self.repeats) if one.record == preview.record for tile in one.details)
        return replace(preview, details=(*later, *preview.details))


class Signal:
    """The history's store of previews. `version` rises on every change, so that plots know when to redraw."""

    def __init__(self) -> None:
        self.version = 0
        self.since_ns = 0  # earlier previews were computed for other axes
        self.camera_changes: deque[CameraChanged] = deque(maxlen=_KEPT_CAMERA_CHANGES)
        self._setup: Setup | None = None
        self._subjects: tuple[Subject, ...] = ()
        self._previews: deque[Preview] = deque()
        self._repeats: deque[Preview] = deque(maxlen=_KEPT_REPEATS)
        self._trends: dict[int, list[Point]] = {}
        self._first_records: dict[Subject, int] = {}

    def add(self, previews: Iterable[Preview], setup: Setup) -> None:
        if setup is not self._setup:
            self._setup, self.version = setup, self.version + 1
            if (subjects := subjects_of(setup)) != self._subjects:
                self._change_subjects(subjects)
        for preview in previews:
            if (preview.time_ns or self.since_ns) >= self.since_ns and all(
                subject.fits(preview) for subject in self._subjects
            ):
                self._add(preview, setup)
                self.version += 1

    def _change_subjects(self, subjects: tuple[Subject, ...]) -> None:
        """What has not changed keeps its past: a radio's band while it is tuned, or a region as another is added."""
        trends = {one.info: self._trends[one.result] for one in self._subjects if one.result in self._trends}
        self._trends = {one.result: trends[one.info] for one in subjects if one.info in trends}
        if not any(one.origin == "device" and one in self._subjects for one in subjects):
            self._previews.clear()
        next_record = self._previews[-1].record + 1 if self._previews else 0
        self._first_records = {one: self._first_records.get(one, next_record) for one in subjects}
        self._subjects = subjects

    def _add(self, preview: Preview, setup: Setup) -> None:
        if preview.is_repeat:
            self._repeats.append(preview)
        for summary in preview.summaries:
            self._add_point(preview.time_ns or 0, summary)
        if self._previews and preview.record <= self._previews[-1].record:
            return
        if preview.time_ns is None:  # in a recording of format 1
            time_ns = round(preview.record / setup.batch * setup.period_ns)
            preview = replace(preview, time_ns=time_ns, ordinal=preview.record)
        if self._previews and preview.overviews:  # only the latest image is ever drawn
            self._previews[-1] = without_images(self._previews[-1])
        most = min(KEPT_PREVIEWS, _KEPT_BYTES // max(1, self._previews[-1].nbytes)) if self._previews else 1
        self._previews.append(preview)
        while len(self._previews) > max(1, most):
            self._previews.popleft()

    def _add_point(self, time_ns: int, summary: ScalarStatistics) -> None:
        points = self._trends.setdefault(summary.result, [])
        points.append((time_ns, summary))
        if len(points) >= _TREND_POINTS:  # halve the resolution of the older half
            half = _TREND_POINTS // 2
            pairs = zip(points[:half:2], points[1:half:2], strict=True)
            points[:half] = [(end_ns, earlier.joined(later)) for (_, earlier), (end_ns, later) in pairs]

    def snapshot(self) -> Snapshot:
        trends = {result: tuple(points) for result, points in self._trends.items()}
        previews = tuple(self._previews)
        changes = tuple(self.camera_changes)
        return Snapshot(self._subjects, previews, trends, tuple(self._repeats), self._first_records, changes)
