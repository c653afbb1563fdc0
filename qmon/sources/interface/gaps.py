"""What a file says is missing from it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from qmon.model.units import counted


@dataclass(frozen=True, slots=True)
class Gaps:
    frames: tuple[int, ...] = ()  # the frame that follows each gap, in order
    missing: int = 0
    left_out: int = 0  # of those, by a condition
    unit: str = "record"
    filled: tuple[range, ...] = ()  # frames that play, though the file has only filler for them

    def scaled(self, frames_each: int, first_frame: int = 0) -> "Gaps":
        """From places that each hold so many frames, in a file that begins at `first_frame`."""
        return replace(
            self,
            frames=tuple(first_frame + place * frames_each for place in self.frames),
            filled=tuple(
                range(first_frame + one.start * frames_each, first_frame + one.stop * frames_each)
                for one in self.filled
            ),
        )

    def followed_by(self, later: "Gaps", start: int) -> "Gaps":
        """With the gaps of a file that begins at this frame."""
        later = later.scaled(1, start)
        return Gaps(
            self.frames + later.frames,
            self.missing + later.missing,
            self.left_out + later.left_out,
            later.unit if later.missing else self.unit,
            self.filled + later.filled,
        )

    def notices(self, name: str) -> tuple[str, ...]:
        if not self.missing:
            return ()
        text = f"{name} lacks {counted(self.missing, self.unit)}"
        if self.unit == "record":
            text += " of its run"
        elif self.unit in ("sample", "row"):
            text += f", first after {self.unit} {self.frames[0]:,}"
        if self.left_out:
            text += f", of which {self.left_out:,} were left out by a condition"
        return (f"{text}. The rest play without a pause, and saved results list each record after a gap as holed.",)


def true_ranges(marks: NDArray[np.bool_]) -> tuple[range, ...]:
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    return tuple(range(start, stop) for start, stop in edges.reshape(-1, 2).tolist())
