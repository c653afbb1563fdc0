"""Where the gaps of a played file fall among the records of a run."""

from bisect import bisect_left, bisect_right

from qmon.model.trace import NEVER
from qmon.sources.interface.gaps import Gaps


class FileGaps:
    """A file that loops has its gaps again in each play.

    A record is holed if a gap lies in it or just before it, or if it holds filler. Filters restart at the first record
    that lies wholly after a gap, so no result but a holed record's mixes samples from both sides.
    """

    def __init__(self, gaps: Gaps, file_frames: int, record_frames: int) -> None:
        self._play_records = -(-file_frames // record_frames)
        places = [frame for frame in gaps.frames if 0 < frame < file_frames]
        holed = {frame // record_frames for frame in places}
        for filled in gaps.filled:
            holed.update(range(filled.start // record_frames, -(-filled.stop // record_frames)))
        self._holed = sorted(holed)
        self._restarts = sorted({-(-frame // record_frames) for frame in places} - {self._play_records})

    def __bool__(self) -> bool:
        return bool(self._holed)

    def holed(self, first: int, end: int) -> tuple[int, ...]:
        found = []
        for start in range(first - first % self._play_records, end, self._play_records):
            within = slice(bisect_left(self._holed, first - start), bisect_left(self._holed, end - start))
            found += [start + record for record in self._holed[within]]
        return tuple(found)

    def next_restart(self, record: int) -> int:
        """The first after this record."""
        if not self._restarts:
            return NEVER
        plays, place = divmod(record, self._play_records)
        more_plays, at = divmod(bisect_right(self._restarts, place), len(self._restarts))
        return (plays + more_plays) * self._play_records + self._restarts[at]
