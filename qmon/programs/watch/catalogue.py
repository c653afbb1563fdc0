"""The stages and queues of a watched program, numbered across all of its processes."""

from collections import Counter
from dataclasses import replace

from qmon.model.messages import ExternalTraceInfo
from qmon.model.program.info import MAX_THREADS, QueueTraits, StageTraits
from qmon.model.trace import NONE, Stage, StageKind
from qmon.programs.watch.sites import Sites

MAX_STAGES, MAX_QUEUES = 4000, 1000
_MAX_LAUNCH_SIZES = 16  # of one kernel; further launches share a stage with no size


class Catalogue:
    """Assigns the stage, queue and thread numbers that a `Watcher`'s processes share."""

    def __init__(self) -> None:
        self._stages: dict[tuple[Stage, StageTraits], int] = {}
        self._variants: Counter[str] = Counter()
        self._threads: dict[tuple[int, int], int] = {}
        self._queues: list[QueueTraits] = []
        self._free: list[int] = []  # queues of processes that have ended
        self.sites = Sites()
        self.unseen: dict[str, None] = {}  # the functions, in order

    def thread(self, process: int, thread: int) -> int:
        if len(self._threads) < MAX_THREADS:
            self._threads.setdefault((process, thread), len(self._threads))
        return self._threads.get((process, thread), MAX_THREADS)

    def stage(self, kernel: str, kind: StageKind, traits: StageTraits) -> int:
        stage = Stage(kernel or traits.call, kind)
        if (stage, traits) not in self._stages:
            if len(self._stages) >= MAX_STAGES:
                stage, traits = replace(stage, name=traits.call), StageTraits(traits.call)
            elif self._variants[stage.name] >= _MAX_LAUNCH_SIZES:
                traits = replace(traits, work_items=NONE, work_groups=NONE)
            self._variants[stage.name] += 1
        return self._stages.setdefault((stage, traits), len(self._stages))

    def queue(self, traits: QueueTraits) -> int:
        """A number for a new queue, or NONE past the limit."""
        if (free := next((one for one in self._free if self._queues[one] == traits), None)) is not None:
            self._free.remove(free)
            return free
        if len(self._queues) == MAX_QUEUES:
            return NONE
        self._queues.append(traits)
        return len(self._queues) - 1

    def free(self, queues: list[int]) -> None:
        self._free += (queue for queue in queues if queue != NONE)

    def describe(self, info: ExternalTraceInfo, last: bool) -> ExternalTraceInfo:
        program = replace(info.program, sites=self.sites.named(waits=last), unseen=tuple(self.unseen))
        info = replace(info, program=program)
        if (len(info.stages), len(info.queues)) == (len(self._stages), len(self._queues)):
            return info
        devices = list(dict.fromkeys(queue.device for queue in self._queues))
        names = []
        seen: Counter[str] = Counter()
        for queue in self._queues:
            remarks = [f"device {devices.index(queue.device)}"] * (len(devices) > 1)
            remarks += ["out of order"] * queue.out_of_order
            name = f"{queue.role.capitalize()} {seen[queue.role]}"
            if queue.role == "default stream" and not seen[queue.role]:
                name = "Default stream"
            seen[queue.role] += 1
            names.append(f"{name} ({', '.join(remarks)})" if remarks else name)
        program = replace(info.program, stages=tuple(traits for _, traits in self._stages), queues=tuple(self._queues))
        return replace(
            info,
            stages=tuple(stage for stage, _ in self._stages),
            queues=tuple(names),
            device=", ".join(devices) or None,
            program=program,
        )
