"""Consecutive records on their way through the host stages."""

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from qmon.model.arrays import ArrayInfo
from qmon.model.host_stages import HostStage
from qmon.model.samples import Bytes
from qmon.model.trace import Times
from qmon.results.sink import ResultBlock


@dataclass(slots=True, eq=False)
class Records:
    """Some or all of a chain's records. Each holds the chain's result memory once, until `release`."""

    chain: ResultBlock  # whose block has a copy of as much input as the sinks need
    first: int  # counted from the chain's first
    count: int
    stages: tuple[HostStage, ...]  # as they were when the chain started
    arrays: list[ArrayInfo]  # the downloads, and then the results of the stages so far
    parts: list[Bytes]  # the rows of each array
    resets: int  # of the run's state, before the chain started
    times_ns: Times | None = None  # of the chain's records, once it has been split

    @property
    def record(self) -> int:
        return self.chain.block.record + self.first

    def info(self, name: str) -> ArrayInfo:
        return next(array for array in self.arrays if array.name == name)

    def array(self, name: str) -> NDArray[Any]:
        info = self.info(name)
        return self.parts[self.arrays.index(info)].view(info.dtype).reshape(self.count, *info.shape)

    def add(self, array: ArrayInfo, rows: Bytes) -> None:
        self.arrays = [*self.arrays, array]
        self.parts = [*self.parts, rows]

    def split_off(self, count: int) -> "Records":
        """Gives up its first records."""
        if self.times_ns is None:
            self.times_ns = self.chain.block.times_ns()
        self.chain.hold()
        head = replace(self, count=count, parts=[part[:count] for part in self.parts])
        self.first += count
        self.count -= count
        self.parts = [part[count:] for part in self.parts]
        return head

    def release(self) -> None:
        self.chain.release()

    def as_result(self, parts: list[Bytes]) -> ResultBlock:
        """These records alone, as the sinks take them. It shares the chain's count of users."""
        chain = self.chain
        block = chain.block
        if self.times_ns is None:
            return replace(chain, parts=parts)
        end = self.first + self.count
        own = range(self.record, self.record + self.count)
        assert block.data is not None
        input_bytes = len(block.data) // block.count
        block = replace(
            block,
            record=self.record,
            count=self.count,
            begin_ns=self.times_ns.item(self.first - 1) if self.first else block.begin_ns,
            complete_ns=self.times_ns.item(end - 1),
            data=block.data[self.first * input_bytes : end * input_bytes],
            holed=tuple(record for record in block.holed if record in own),
            padded_bytes=block.padded_bytes if end == block.count else 0,
            arrived=[(self.count, self.times_ns[self.first : end])],
        )
        nonfinite = [record for record in chain.nonfinite if record in own]
        return replace(chain, block=block, parts=parts, nonfinite=nonfinite)
