"""Host stages: the lab's own Python functions, which run on downloaded results."""

from dataclasses import dataclass, field
from operator import add, sub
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

    records: int = 0  # of the calls that returned or raised
    busy_ns: int = 0  # the two times below, and that of the calls that are under way
    answered_ns: int = 0  # in the calls that returned or raised
    lost_ns: int = 0  # in the calls that crashed or hung, and in starting new processes

    def plus(self, more: "HostWork") -> "HostWork":
        return HostWork(*map(add, self._values, more._values))

    def since(self, earlier: "HostWork") -> "HostWork":
        return HostWork(*map(sub, self._values, earlier._values))

    @property
    def _values(self) -> tuple[int, ...]:
        return self.records, self.busy_ns, self.answered_ns, self.lost_ns
