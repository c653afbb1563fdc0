"""Turning settings into something that can run, or into a refusal before anything is disturbed."""

from dataclasses import dataclass, replace

import pyopencl as cl

from qmon.engine.feeds.feed import Feed
from qmon.engine.opencl.devices import Device
from qmon.engine.opencl.memory import check_memory
from qmon.engine.pipeline.pipeline import Pipeline
from qmon.engine.pipeline.slot import Arguments
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Setup
from qmon.model.plan import Plan, without_uploads
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.trace import Stage
from qmon.workloads.file import Workload, load_workload
from qmon.workloads.planner import make_plan

_MAX_RUN_STAGES = 32767


@dataclass(frozen=True, slots=True)
class Build:
    setup: Setup
    workload: Workload
    blocks: list[Bytes]
    pipeline: Pipeline
    arguments: Arguments


@dataclass(frozen=True, slots=True)
class PipelineSpec:
    """What can be worked out without touching the device."""

    setup: Setup
    workload: Workload
    keeps_blocks: bool
    keeps_pipeline: bool


def draft(
    device: Device, feed: Feed, settings: Settings, running: Build | None = None, reload: bool = False
) -> PipelineSpec:
    before = running.setup.settings if running else None
    known = running is not None and not reload and settings.workload == running.setup.settings.workload
    workload = running.workload if running and known else load_workload(settings.workload)
    plan = make_plan(workload, settings, feed.source.info.format, feed.frames, device.names)
    if feed.source.info.peer:
        plan = without_uploads(plan)
    feed.accept(plan, settings)
    if running and settings.output and plan.result_bytes // settings.batch != running.setup.result_bytes:
        raise BadInput("That would change the size of the results in the output file. Stop the run first.")
    block_bytes, blocks = feed.shape(settings)
    stages, first_stage = _numbered(plan, running.setup if running else None)
    setup = Setup(
        settings, device.info, feed.source.info, plan, stages, first_stage, feed.record_bytes,
        feed.rate(settings), feed.policy(settings),
        host_bytes=feed.blocks_on_host * block_bytes * blocks + plan.result_bytes * settings.buffers,
        device_bytes=sum(plan.buffers.values()) * settings.buffers, intake_ns=feed.intake_ns,
    )  # fmt: skip
    keeps_blocks = (
        before is not None and feed.shape(before) == feed.shape(settings) and before.memory == settings.memory
    )
    keeps_pipeline = running is not None and known and running.pipeline.serves(plan, settings)
    if not keeps_pipeline:
        largest = max(block_bytes, *plan.buffers.values(), 0)
        check_memory(
            device, largest, setup.device_bytes, setup.host_bytes, running.setup.device_bytes if running else 0
        )
    return PipelineSpec(setup, workload, keeps_blocks, keeps_pipeline)


def _numbered(plan: Plan, before: Setup | None) -> tuple[tuple[Stage, ...], int]:
    """The run's stages with this plan's among them, and where those begin."""
    known = before.stages if before else ()
    for first in range(len(known) + 1):
        stages = tuple(Stage(step.name, step.kind, tuple(first + at for at in step.after)) for step in plan.steps)
        if known[first : first + len(stages)] == stages:
            return known, first
    if len(known) + len(stages) > _MAX_RUN_STAGES:
        raise BadInput("This run has had too many different workloads. Start a new one.")
    return known + stages, len(known)


def build(device: Device, feed: Feed, wanted: PipelineSpec, running: Build | None = None) -> Build:
    setup, settings = wanted.setup, wanted.setup.settings
    if running and wanted.keeps_pipeline:
        setup = replace(setup, pinned_upload_ns=running.pipeline.pinned_upload_ns)
        return replace(running, setup=setup, arguments=running.pipeline.arguments_for(setup.plan))
    try:
        blocks = running.blocks if running and wanted.keeps_blocks else feed.allocate(device.queue(), settings)
        sample = blocks[0][: setup.record_bytes * settings.batch]
        pipeline = Pipeline(device, setup.plan, settings, setup.first_stage, sample)
        feed.equip(pipeline.slots, blocks)
    except (MemoryError, cl.MemoryError) as error:
        raise Failure(f"Memory could not be allocated ({error}). Lower buffers, batch or record-size.") from None
    except cl.LogicError as error:
        raise BadInput(
            f"The driver refuses the workload {setup.plan.name} ({error}). Check its sizes and args."
        ) from None
    setup = replace(setup, pinned_upload_ns=pipeline.pinned_upload_ns)
    return Build(setup, wanted.workload, blocks, pipeline, pipeline.arguments)
