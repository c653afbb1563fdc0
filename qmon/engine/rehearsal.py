"""Compiling a change's kernels in another process first.

PoCL compiles a kernel at its first launch, and runs no other kernel of that process meanwhile, which can take seconds.
A live source would overrun. After a rehearsal the kernels are in PoCL's cache on disk, and the launch only loads them.
"""

from dataclasses import dataclass

import numpy as np

from qmon.engine.opencl.devices import Device
from qmon.engine.pipeline.chain_sizes import WarmUpSizes
from qmon.engine.pipeline.pipeline import Pipeline
from qmon.engine.pipeline.shared import SharedArrays
from qmon.engine.pipeline.tables import GivenTables
from qmon.model.messages import Setup
from qmon.model.plan import Plan

_POCL = "Portable Computing Language"


def _code(plan: Plan) -> object:
    return plan.code, plan.ready_code, plan.build_options


def would_stall(running: Setup, wanted: Setup) -> bool:
    cannot_wait = running.source.kind == "LIVE" and running.policy != "wait"
    return cannot_wait and running.device.platform == _POCL and _code(running.plan) != _code(wanted.plan)


@dataclass(frozen=True, slots=True)
class Rehearsal:
    """All that another process needs to warm up the same pipeline."""

    setup: Setup
    tables: GivenTables
    sizes: WarmUpSizes

    def perform(self) -> None:
        setup = self.setup
        device = Device(str(setup.device.index))
        shared = SharedArrays(device, setup.plan, self.tables, None, keeps_state=False)
        sample = np.zeros(setup.record_bytes * setup.block_records, np.uint8)
        Pipeline(device, setup, self.sizes, sample, shared)
