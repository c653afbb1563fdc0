"""Host stages: the lab's own Python functions, which run on downloaded results."""

from dataclasses import dataclass, field
from pathlib import PurePath

from qmon.model.arrays import ArrayInfo

MAX_WORKERS = 64


@dataclass(frozen=True, slots=True)
class HostStage:
    """One function in a plan. Stages are equal if the same processes can serve both."""

    name: str
    file: str
    function: str
    code: str  # the file's text when the workload was loaded
    workers: int
    args: tuple[str | int | float, ...] = field(default=(), compare=False)  # a string names a result
    result: ArrayInfo | None = field(default=None, compare=False)  # None until the function has given one

    @property
    def title(self) -> str:
        return f"{self.name} ({PurePath(self.file).name}:{self.function})"

    @property
    def array(self) -> ArrayInfo:
        """Its result, or a scalar of that name while the shape is not known."""
        return self.result or ArrayInfo(self.name, "float64", is_host=True)


@dataclass(frozen=True, slots=True)
class HostWork:
    """What the workers of one stage have done so far, added together."""

    records: int = 0
    busy_ns: int = 0  # includes the calls that are under way

    def since(self, earlier: "HostWork") -> "HostWork":
        return HostWork(self.records - earlier.records, self.busy_ns - earlier.busy_ns)
