"""Validates settings and builds a pipeline for them, without disturbing the pipeline that is running."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import pyopencl as cl

from qmon.acquisition.sizing import Needs, chain_limit, rate_to_expect, wanted_buffers
from qmon.engine.opencl.devices import Device
from qmon.engine.opencl.memory import check_memory
from qmon.engine.pipeline.build import Build
from qmon.engine.pipeline.chain_sizes import ChainSizes, WarmUpSizes
from qmon.engine.pipeline.pipeline import Pipeline
from qmon.engine.pipeline.result_pool import pool_blocks
from qmon.engine.pipeline.shared import SharedArrays
from qmon.engine.pipeline.tables import NO_EDIT, Edit, GivenTables, ReadArray, fitted, given_tables, no_files
from qmon.engine.producers.producer import Producer, Terms
from qmon.model.errors import BadInput, Failure
from qmon.model.host_stages import HostStage
from qmon.model.messages import Setup, default_buffers
from qmon.model.plan import Plan, without_uploads
from qmon.model.results.needs import check_output
from qmon.model.settings import AUTO, DEFAULT_BUFFERS, MAX_BUFFERS, MAX_SLOTS, NOT_SET, Settings
from qmon.model.source_kinds import SourceInfo
from qmon.model.trace import Stage
from qmon.model.units import format_bytes
from qmon.results.host.stages import with_host_stages, with_known_shapes
from qmon.results.host.workers import Workers
from qmon.workloads.arrays import GivenShape
from qmon.workloads.file import Workload, load_workload
from qmon.workloads.planner import make_plan

_MAX_RUN_STAGES = 32767


@dataclass(frozen=True, slots=True)
class PipelineSpec:
    """A pipeline's plan, sizes and tables: everything that is decided before device memory is allocated."""

    setup: Setup
    workload: Workload
    chain_sizes: ChainSizes | None
    keeps_arena: bool
    keeps_pipeline: bool
    tables: GivenTables
    keeps_state: bool
    keeps_workers: bool  # of those host stages that are the same

    @property
    def warm_up_sizes(self) -> WarmUpSizes:
        return self.chain_sizes.for_warming_up() if self.chain_sizes else {}


@dataclass(frozen=True, slots=True)
class _Shape:
    """The size of the ring and of its chains, and the plan for the longest chain."""

    terms: Terms
    buffers: int
    chain_records: int  # 0 under a fixed batch
    plan: Plan
    chain_sizes: ChainSizes | None


def specify(
    device: Device,
    producer: Producer,
    settings: Settings,
    needs: Needs,
    running: Build | None = None,
    edit: Edit = NO_EDIT,
    read_array: ReadArray = no_files,
    earlier_captures: GivenTables | None = None,
) -> PipelineSpec:
    """Decides how these settings would run. Raises BadInput if they cannot."""
    before = running.setup if running else None
    info = producer.source.info
    same_workload = before is not None and settings.workload == before.settings.workload
    is_loaded = same_workload and not edit.reload
    workload = running.workload if running and is_loaded else load_workload(settings.workload)
    plan_with = partial(_plan, workload, settings, info, producer.frames, device)
    kept = running.shared.kept if running else earlier_captures or {}
    tables = given_tables(workload, settings, kept, edit, read_array)
    tables = fitted(tables, kept, same_workload, partial(plan_with, records=1))
    plan_for = partial(plan_with, tables)
    shape = _best_shape(device, producer, settings, needs, plan_for, before)
    plan = shape.plan
    if plan.state and "overwrite" in (shape.terms.policy, settings.on_overrun):
        raise BadInput(
            f"{plan.name} keeps state from record to record, and one overwritten record would corrupt that state. "
            "Set on-overrun to drop, stop or wait."
        )
    stages, first_stage = _numbered(plan, before)
    setup = Setup(
        settings=settings,
        device=device.info,
        source=info,
        plan=plan,
        stages=stages,
        first_stage=first_stage,
        record_bytes=producer.record_bytes,
        rate=shape.terms.rate,
        policy=shape.terms.policy,
        host_bytes=0,
        device_bytes=0,
        ring_buffers=shape.buffers,
        chain_records=shape.chain_records,
        can_grow=shape.terms.can_grow,
        timed=device.timestamps.trusted,
    )
    _check_output(setup, before)
    setup = _with_memory(producer, setup, needs)
    keeps_arena = before is not None and _arena_shape(before) == _arena_shape(setup)
    keeps_pipeline = running is not None and is_loaded and running.pipeline.serves(setup)
    if not (keeps_pipeline and keeps_arena):
        largest = max(setup.record_bytes * setup.block_records, *plan.buffers.values(), *plan.shared_sizes)
        used = before.device_bytes if before and not keeps_pipeline else 0
        check_memory(device, largest, setup.device_bytes, setup.host_bytes, used)
    keeps_state = before is not None and same_workload and not edit.reset and not _redefines(before, setup)
    return PipelineSpec(setup, workload, shape.chain_sizes, keeps_arena, keeps_pipeline, tables, keeps_state, is_loaded)


def with_new_state(running: Build) -> PipelineSpec:
    """The running pipeline after a reset. It is not planned again, since a scan resets at every position."""
    return PipelineSpec(
        running.setup,
        running.workload,
        running.chain_sizes,
        keeps_arena=True,
        keeps_pipeline=True,
        tables=running.shared.kept,
        keeps_state=False,
        keeps_workers=True,
    )


def _best_shape(
    device: Device,
    producer: Producer,
    settings: Settings,
    needs: Needs,
    plan_for: Callable[[int], Plan],
    before: Setup | None,
) -> _Shape:
    """Where the user has set no batch, a live source gets an automatic one unless something refuses it."""
    info = producer.source.info
    buffers = default_buffers(info)
    # The memory limit is for a ring that the user asked qmon to size. A default ring is never refused for it.
    least = DEFAULT_BUFFERS if settings.buffers == NOT_SET and settings.max_memory is None else 0
    if settings.batch == NOT_SET and info.kind == "LIVE":
        with suppress(BadInput):
            return _shape(device, producer, settings.with_counts(buffers, AUTO), needs, plan_for, before, least)
    return _shape(device, producer, settings.with_counts(buffers), needs, plan_for, before, least)


def _shape(
    device: Device,
    producer: Producer,
    settings: Settings,
    needs: Needs,
    plan_for: Callable[[int], Plan],
    before: Setup | None,
    least_buffers: int,
) -> _Shape:
    terms = producer.terms(settings)
    if settings.batch == AUTO and settings.submit == "pre-armed":
        raise BadInput("Pre-armed submission needs a fixed batch. Set batch to a number, or submit to on-arrival.")
    plan = plan_for(settings.batch or 1)
    wanted = _wanted_buffers(settings, terms, needs, producer.record_bytes, before)
    buffers = _buffers(settings, terms, wanted, least_buffers, producer.record_bytes, plan)
    if settings.batch != AUTO:
        return _Shape(terms, buffers, 0, plan, None)
    chain_records = chain_limit(buffers, producer.record_bytes)
    chain_sizes = ChainSizes(plan_for, chain_records, device.info.kind == "CPU")
    return _Shape(terms, buffers, chain_records, plan_for(chain_records), chain_sizes)


def _wanted_buffers(settings: Settings, terms: Terms, needs: Needs, record_bytes: int, before: Setup | None) -> int:
    """The size of an automatic ring, if memory allows."""
    slot_bytes = record_bytes if settings.batch == AUTO else 0
    wanted = wanted_buffers(needs.stall_ns, terms.rate or needs.measured_rate, settings.batch or 1, slot_bytes)
    if before and before.rate is None and (before.resolved.buffers, before.resolved.batch) == (AUTO, settings.batch):
        return max(wanted, before.buffers)  # a stream that proves slow keeps the ring that it started with
    return wanted


def _with_memory(producer: Producer, setup: Setup, needs: Needs) -> Setup:
    rate = needs.measured_rate
    if setup.resolved.buffers == AUTO and setup.policy != "wait":
        rate = rate_to_expect(rate, setup.record_bytes)
    setup = producer.fit(setup, rate)
    plan = setup.plan
    return replace(
        setup,
        host_bytes=setup.input_bytes + plan.result_bytes * pool_blocks(setup),
        device_bytes=sum(plan.buffers.values()) * setup.workspaces + sum(plan.shared_sizes),
    )


def _redefines(before: Setup, after: Setup) -> bool:
    old, new = (setup.plan.parameter_values(setup.settings.param) for setup in (before, after))
    resetting = [name for name, parameter in after.plan.parameters.items() if parameter.resets]
    return any(old.get(name) != new[name] for name in resetting) or _moves_axes(before.plan, after.plan)


def _moves_axes(before: Plan, after: Plan) -> bool:
    """Whether a result keeps its shape on other axes, as after retuning. An average would then mix the two."""
    pairs = zip((array for array in before.results if not array.is_host), after.results, strict=False)
    return any(old.shape == new.shape and old.axes != new.axes for old, new in pairs)


def _check_output(setup: Setup, before: Setup | None) -> None:
    """An output that needs the shape of a host stage's result is checked only once the first has come."""
    if not setup.plan.host_stages:
        check_output(setup, before)
    elif before and all(stage.result for stage in before.plan.host_stages):
        check_output(with_known_shapes(setup, before), before)


def _plan(
    workload: Workload,
    settings: Settings,
    info: SourceInfo,
    frames: int,
    device: Device,
    tables: GivenTables,
    records: int,
) -> Plan:
    shapes = {
        name: GivenShape(table.values.shape, table.origin) for name, table in tables.items() if not table.is_set_aside
    }
    plan = make_plan(workload, replace(settings, batch=records), info, frames, device.names, shapes, device.has_doubles)
    plan = replace(plan, notices=(*plan.notices, *(text for table in tables.values() for text in table.notices)))
    return without_uploads(plan) if info.peer else plan


def _buffers(settings: Settings, terms: Terms, wanted: int, least: int, record_bytes: int, plan: Plan) -> int:
    """The number of buffers in the ring. `plan` is sized for one buffer."""
    batch = settings.batch or 1
    is_slots = settings.batch == AUTO
    most = MAX_SLOTS if is_slots else MAX_BUFFERS
    if terms.ring_records is not None:
        return min(most, terms.ring_records // batch)
    if settings.buffers > most:
        raise BadInput(f"buffers cannot be above {most:,} with a fixed batch. Lower it, or set batch to auto.")
    if settings.buffers != AUTO:
        return settings.buffers
    # A slot needs only its input. The few workspaces of an automatic batch hold a quarter of the ring each.
    work_bytes = plan.result_bytes + sum(plan.buffers.values())
    if is_slots:
        work_bytes = work_bytes * max(2, settings.queues) // 4
    buffer_bytes = record_bytes * batch + work_bytes
    affordable = max(least, settings.memory_limit // buffer_bytes)
    if affordable < 2:
        raise BadInput(
            f"Two buffers take {format_bytes(2 * buffer_bytes)}, which is more than max-memory. "
            "Raise max-memory, or lower batch or record-size."
        )
    return min(wanted, affordable, most)


def _arena_shape(setup: Setup) -> tuple[object, ...]:
    return setup.buffers, setup.batch, setup.chain_records, setup.input_bytes, setup.settings.memory


def _numbered(plan: Plan, before: Setup | None) -> tuple[tuple[Stage, ...], int]:
    """Returns all the run's stages, including this plan's, and the index of this plan's first stage."""
    known = before.stages if before else ()
    for first in range(len(known) + 1):
        stages = tuple(
            Stage(step.name, step.kind, *(tuple(first + at for at in some) for some in (step.after, step.follows)))
            for step in plan.steps
        )
        if known[first : first + len(stages)] == stages:
            return known, first
    if len(known) + len(stages) > _MAX_RUN_STAGES:
        raise BadInput("This run has had too many different workloads. Start a new one.")
    return known + stages, len(known)


def build(device: Device, producer: Producer, spec: PipelineSpec, running: Build | None = None) -> Build:
    setup = spec.setup
    if setup.settings.submit == "pre-armed":
        device.check_user_events()
    try:
        arena = running.arena if running and spec.keeps_arena else producer.allocate(device.queue(), setup)
        shared = SharedArrays(device, setup.plan, spec.tables, running.shared if running else None, spec.keeps_state)
        if running and spec.keeps_pipeline:
            pipeline = running.pipeline
        else:
            pipeline = Pipeline(device, setup, spec.warm_up_sizes, arena.view(0, setup.block_records), shared)
    except (MemoryError, cl.MemoryError) as error:
        raise Failure(f"Memory could not be allocated ({error}). Lower buffers, batch or record-size.") from None
    except cl.LogicError as error:
        raise BadInput(
            f"The driver refuses the workload {setup.plan.name} ({error}). Check its sizes and args."
        ) from None
    arguments = pipeline.arguments_for(setup.plan, shared) if spec.keeps_pipeline else pipeline.arguments
    setup = replace(setup, pinned_upload_ns=pipeline.pinned_upload_ns)
    workers = tuple(_workers_for(stage, spec, running) for stage in setup.plan.host_stages)
    if workers:
        setup = with_host_stages(setup, setup.plan.host_stages)
    return Build(setup, spec.workload, arena, pipeline, arguments, spec.chain_sizes, shared, workers)


def _workers_for(stage: HostStage, spec: PipelineSpec, running: Build | None) -> Workers:
    """Workers keep their state through every change but a reload."""
    for workers in running.workers if running and spec.keeps_workers else ():
        if workers.stage == stage:
            return workers
    return Workers(stage, spec.setup.settings.hang_timeout)
