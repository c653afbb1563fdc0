"""What a file says is missing from it."""

from dataclasses import dataclass

from qmon.model.units import counted


@dataclass(frozen=True, slots=True)
class Gaps:
    frames: tuple[int, ...] = ()  # the frame that follows each gap, in order
    missing: int = 0
    left_out: int = 0  # of those, by a condition
    unit: str = "record"

    def followed_by(self, later: "Gaps", start: int) -> "Gaps":
        """With the gaps of a file that begins at this frame."""
        frames = (*self.frames, *(start + frame for frame in later.frames))
        unit = later.unit if later.missing else self.unit
        return Gaps(frames, self.missing + later.missing, self.left_out + later.left_out, unit)

    def notices(self, name: str) -> tuple[str, ...]:
        if not self.missing:
            return ()
        text = f"{name} lacks {counted(self.missing, self.unit)}"
        text += " of its run" if self.unit == "record" else f", first after {self.unit} {self.frames[0]:,}"
        if self.left_out:
            text += f", of which {self.left_out:,} were left out by a condition"
        return (f"{text}. The rest play without a pause, and saved results list each record after a gap as holed.",)
