"""Everything that the scheduler needs to run one set of settings."""

from dataclasses import dataclass

from qmon.acquisition.arena import Arena
from qmon.engine.pipeline.chain_sizes import ChainSizes
from qmon.engine.pipeline.pipeline import Pipeline
from qmon.engine.pipeline.shared import SharedArrays
from qmon.engine.pipeline.workspace import Arguments
from qmon.model.messages import Setup
from qmon.results.host.workers import Workers
from qmon.workloads.file import Workload


@dataclass(frozen=True, slots=True)
class Build:
    """Each change of settings makes a new Build, which reuses the unchanged parts of the previous one."""

    setup: Setup
    workload: Workload
    arena: Arena  # the input's memory
    pipeline: Pipeline
    arguments: Arguments
    chain_sizes: ChainSizes | None  # under an automatic batch
    shared: SharedArrays
    workers: tuple[Workers, ...] = ()  # of each host stage
