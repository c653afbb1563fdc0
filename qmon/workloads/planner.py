"""Turns a workload into a `Plan` with concrete sizes, for one set of settings on one device."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from qmon.model.arrays import ArrayInfo, Axis, Table, power_spectra, raw_bytes, shape_text
from qmon.model.errors import BadInput, suggest
from qmon.model.plan import C_TYPES, PROGRESS, RECORDS, RECORDS_BEFORE, SPIN, Parameter, Plan, Step, Tuner
from qmon.model.settings import Settings
from qmon.model.source_kinds import SourceInfo
from qmon.workloads.access import accesses, in_safe_order, read_before_written
from qmon.workloads.arrays import GivenShape, capturing, declared_array, declared_table, input_array
from qmon.workloads.extras import Extras
from qmon.workloads.file import StageSpec, Workload, listed
from qmon.workloads.host_stages import plan_host_stages
from qmon.workloads.ready import stages
from qmon.workloads.ready.options import Options
from qmon.workloads.ready.program import Limits, Program
from qmon.workloads.ready.samples import Samples, planar, unpack, unscaled, widened
from qmon.workloads.ready.signal import Signal
from qmon.workloads.scope import Scope

_PROGRESS_NAMES = {name.removeprefix("@"): name for name in PROGRESS}
_LIMITS = ("group_size", "compute_units", "local_bytes")
_NARROWED = "This device has no double precision, so the float64 samples are converted to float32."


def make_plan(
    workload: Workload, settings: Settings, source: SourceInfo, frames: int, device: Mapping[str, int],
    table_shapes: Mapping[str, GivenShape] = {}, has_doubles: bool = True,
) -> Plan:  # fmt: skip
    """`table_shapes` holds the shapes of the arrays supplied for the workload's tables."""
    try:
        return _Planner(workload, settings.with_counts(), source, frames, device, has_doubles).plan(table_shapes)
    except ValueError as error:
        raise BadInput(f"{workload.path.name}: {error}") from None


def _numbered(steps: list[Step]) -> list[Step]:
    """The steps, with a number after each name that several share."""
    totals = Counter(step.name for step in steps)
    seen: Counter[str] = Counter()
    numbered = []
    for step in steps:
        seen[step.name] += 1
        numbered.append(replace(step, name=f"{step.name} {seen[step.name]}") if totals[step.name] > 1 else step)
    return numbered


class _Planner:
    """Makes one plan. It resolves the names first, then the arrays, and then turns each stage into steps."""

    def __init__(
        self, workload: Workload, settings: Settings, source: SourceInfo, frames: int, device: Mapping[str, int],
        has_doubles: bool,
    ) -> None:  # fmt: skip
        notices = []
        if workload.spec.result == "spectrum" and source.record_frames and 2 <= frames < settings.fft_size:
            notices.append(f"Each record has {frames:,} samples, so the FFT is shortened to that many.")
            settings = replace(settings, fft_size=frames)
        self._workload = workload
        self._spec = workload.spec
        self._settings = settings
        self._frames = frames
        has_both = bool(workload.code) and any(stage.ready for stage in workload.spec.stages)
        reads_samples = re.search(r"\bSAMPLE\b", workload.code) or has_both  # ready stages alone need no doubles
        self._narrows = bool(source.format.dtype.endswith("f64") and not has_doubles and reads_samples)
        if self._narrows:
            source = replace(source, format=replace(source.format, dtype=source.format.dtype.replace("64", "32")))
        self._packing = source.format.packing
        self._packed_bytes = source.format.nbytes(frames) * settings.batch
        form = source.format.unpacked
        self._source = replace(source, format=form)
        self._input_bytes = frames * form.frame_bytes * settings.batch
        self._scope = Scope({
            "batch": settings.batch,
            "frames": frames,
            "channels": form.channels,
            "components": form.components,
            "record_bytes": frames * form.frame_bytes,
            "input_bytes": self._input_bytes,
            "input_values": self._input_bytes // form.component.itemsize,
            "fft_size": settings.fft_size,
            "kernel_time": settings.kernel_time,
            "output": int(settings.output is not None),
            **{name: value for name, value in device.items() if name != "local_bytes"},
        })  # fmt: skip
        self._progress: dict[str, str] = {}
        if workload.version > 1:  # a file of version 1 may already use these names
            rows, columns = source.shape or (1, frames)
            self._scope.names |= {"rows": rows, "columns": columns, "is_image": int(bool(source.shape))}
            self._scope.names["sample_rate"] = source.sample_rate or 0
            self._progress = _PROGRESS_NAMES
        self._program = Program(settings.batch, Limits(**{key: device[key] for key in device.keys() & _LIMITS}))
        self._buffers: dict[str, int] = {}
        self._declared: dict[str, ArrayInfo] = {}
        self._tables: dict[str, Table] = {}
        self._state: dict[str, int] = {}
        self._signals: dict[str, Signal] = {}  # the typed arrays so far, by the names that stages know them by
        self._uploaded: set[str] = set()
        self._aliases: dict[str, str] = {}  # maps a disabled ready stage's output to its input
        self._results: list[ArrayInfo] = []
        self._extras = Extras(self._program, settings, workload)
        self._program.notices += notices + [_NARROWED] * self._narrows

    def plan(self, table_shapes: Mapping[str, GivenShape]) -> Plan:
        spec, scope, code = self._spec, self._scope, self._workload.code
        parameters = self._resolve_names()
        self._declare(table_shapes)
        steps = self._steps()
        self._results += self._extras.add(steps, self._results, self._signals)
        steps = _numbered(steps)
        host_stages = plan_host_stages(self._workload.host_stages, self._results, scope)
        buffers, state = self._buffers | self._program.buffers, self._state | self._program.state
        if self._workload.version > 1:
            used = {name for step in steps for name, _ in accesses(step, code)}
            buffers = {name: nbytes for name, nbytes in buffers.items() if name in used}
            state = {name: nbytes for name, nbytes in state.items() if name in used}
        steps = in_safe_order(steps, code, buffers, state)
        notices = [*dict.fromkeys(self._program.notices)] + [
            f"The stage {stage!r} of {self._workload.path.name} reads {name} before any stage has written it. "
            "It will find zeros or an earlier record's data. To keep values from record to record, use [state]."
            for name, stage in read_before_written(steps, code, buffers).items()
        ]
        plan = Plan(
            self._workload.path.stem, spec.description, str(self._workload.path.parent.resolve()), code,
            self._build_options(), buffers, tuple(steps), parameters, frozenset(scope.uses),
            spec.result == "spectrum", results=tuple(self._results), tables=self._capturing_tables(buffers),
            state=state, ready_code=self._program.code, constants=self._program.constants, notices=tuple(notices),
            files=self._workload.files, host_stages=host_stages, tuner=self._tuner(parameters),
        )  # fmt: skip
        self._check_result(plan)
        return plan

    def _resolve_names(self) -> dict[str, Parameter]:
        """Returns the parameters, with the ranges that they have for this source."""
        spec, scope = self._spec, self._scope
        taken = [*scope.names, SPIN, *self._progress, *spec.parameters, *spec.values, *spec.memory_names]
        taken += (f"{name}_size" for name in spec.tables)
        if twice := next((name for name, times in Counter(taken).items() if times > 1), None):
            raise ValueError(f"the name {twice!r} is already in use. Choose another.")
        parameters = scope.add_parameters(spec.parameters, dict(self._settings.param))
        for requirement in spec.requires:
            if not scope.number(requirement.that, "requires"):
                raise BadInput(requirement.otherwise)
        for name, formula in spec.values.items():
            scope.names[name] = scope.number(formula, f"value {name}")
        return parameters

    def _declare(self, table_shapes: Mapping[str, GivenShape]) -> None:
        spec, scope = self._spec, self._scope
        for name, table in spec.tables.items():
            self._tables[name] = declared_table(name, table, scope, table_shapes.get(name))
            scope.names[f"{name}_size"] = self._tables[name].array.size
        self._buffers = {name: scope.whole(formula, f"buffer {name}") for name, formula in spec.buffers.items()}
        self._state = {name: declared_array(name, array, scope).nbytes for name, array in spec.state.items()}
        for name, array in spec.arrays.items():
            info = self._declared[name] = declared_array(name, array, scope)
            self._buffers[name] = info.nbytes * self._settings.batch
            self._signals[name] = self._program.array(info)

    def _capturing_tables(self, buffers: Mapping[str, int]) -> tuple[Table, ...]:
        tables = dict(self._tables)
        for name, spec in self._spec.tables.items():
            if spec.capture is not None:
                if (source := self._resolved(spec.capture)) not in self._signals or source not in buffers:
                    raise ValueError(
                        f"the table {name} captures an unknown array {source!r}. {suggest(source, self._signals)}"
                    )
                tables[name] = capturing(tables[name], self._signals[source].info)
            if spec.dark and tables[spec.dark].array.shape != tables[name].array.shape:
                raise ValueError(f"the tables {name} and {spec.dark} differ in shape. Make them agree.")
        return tuple(tables.values())

    def _tuner(self, parameters: Mapping[str, Parameter]) -> Tuner | None:
        if (spec := self._spec.tuner) is None:
            return None
        band = next((result for result in self._results if result.name == spec.result and result.axes), None)
        if band is None or spec.parameter not in parameters or not spec.unit_hz > 0:
            raise ValueError("the tuner needs a downloaded spectrum, a parameter, and a unit_hz above 0.")
        if band.axes[-1].unit != "Hz":  # the source states no sample rate
            return None
        width_hz = self._scope.number(spec.width_hz, "the tuner")
        return Tuner(spec.result, spec.parameter, spec.unit_hz, band.axes[-1].start, width_hz)

    def _build_options(self) -> tuple[str, ...]:
        form = self._source.format
        defines: dict[str, object] = {
            "SAMPLE": next(name for name, dtype in C_TYPES.items() if dtype == form.component.name),
            "SAMPLE_ZERO": f"{form.silence}.0f",
            "SAMPLE_FULL_SCALE": f"{form.full_scale}.0f",
        }
        for name, formula in self._spec.defines.items():
            value = self._scope.number(formula, f"define {name}")
            defines[name] = int(value) if value == int(value) else value
        return *(f"-D{name}={value}" for name, value in defines.items()), *map(str, listed(self._spec.build_options))

    def _resolved(self, name: str) -> str:
        return self._aliases.get(name, name)

    def _active_stages(self) -> list[StageSpec]:
        """The stages enabled by `when`, in order. A disabled ready stage passes its input through."""
        specs, active = {stage.name: stage for stage in self._spec.stages}, []
        for stage in (specs[name] for name in self._workload.after):
            if self._scope.number(stage.when, f"stage {stage.name!r}"):
                active.append(stage)
            elif stage.ready and stage.output not in self._declared:
                self._aliases[str(stage.output)] = self._resolved(str(stage.input))
        if not active:
            raise ValueError("every stage is disabled by its `when`. Enable at least one.")
        return active

    def _fused(self, active: list[StageSpec]) -> set[str]:
        """The ready stages whose output needs no memory, since nothing reads it but the ready stage after them."""
        named = [table.capture for table in self._spec.tables.values()]
        for stage in active:
            named += (str(one) for one in (stage.input, stage.download, *stage.args, *stage.options.values()))
        readers = Counter(self._resolved(name) for name in named if name)
        return {
            stage.name
            for stage, following in pairwise(active)
            if stage.ready and following.ready and stage.output not in self._declared
            if self._resolved(str(following.input)) == stage.output and readers[stage.output] == 1
        }

    def _steps(self) -> list[Step]:
        active = self._active_stages()
        fused, by_name = self._fused(active), {stage.name: stage for stage in active}
        steps: list[Step] = []
        last_steps: dict[str, tuple[int, ...]] = {}  # by stage; a stage with no step inherits its dependencies' steps
        for name, earlier in self._workload.after.items():
            after = tuple(sorted({index for one in earlier for index in last_steps[one]}))
            own = self._steps_of(by_name[name], name in fused) if name in by_name else []
            for step in own:
                steps.append(replace(step, after=after))
                after = (len(steps) - 1,)
            last_steps[name] = after
            if own and own[0].kind == "upload":
                steps += self._extras.of_input(input_array(str(by_name[name].upload), self._source, self._frames))
        return steps

    def _steps_of(self, stage: StageSpec, is_fused: bool) -> list[Step]:
        self._program.stage_name = stage.name
        if stage.upload:
            return self._upload(stage, stage.upload)
        if stage.download:
            return [self._download(stage, stage.download)]
        if not stage.ready:
            self._program.planar.clear()  # the kernel may change an upload
            return [self._kernel(stage)]
        try:
            self._ready(stage, is_fused)
        except ValueError as error:
            raise ValueError(f"stage {stage.name!r} {error}") from None
        return self._program.take_steps()

    def _upload(self, stage: StageSpec, name: str) -> list[Step]:
        if name not in self._spec.memory_names:
            self._buffers[name] = self._input_bytes
            uploaded = self._program.array(input_array(name, self._source, self._frames))
            self._signals[name] = replace(uploaded, centre_frequency=self._source.centre_frequency or 0.0)
            self._uploaded.add(name)
        if self._buffers[name] < self._input_bytes:
            raise ValueError(
                f"stage {stage.name!r} uploads into {name}, which is too small. Set its size to input_bytes."
            )
        if self._packing:
            packed = f"{name}, packed"
            self._buffers[packed] = self._packed_bytes
            pixels = self._frames * self._source.format.channels
            unpack(self._program, self._packing, packed, pixels, (name, self._buffers[name]))
            return [Step(stage.name, "upload", packed, (), self._packed_bytes), *self._program.take_steps()]
        if not self._narrows:
            return [Step(stage.name, "upload", name, (), self._input_bytes)]
        wide, values = f"{name} as float64", Axis("value", self._input_bytes // 4 // self._settings.batch)
        self._buffers[wide] = 2 * self._input_bytes
        self._program.store(
            self._program.array(ArrayInfo(wide, "float64", (values,))), ArrayInfo(name, "float32", (values,))
        )
        return [Step(stage.name, "upload", wide, (), 2 * self._input_bytes), *self._program.take_steps()]

    def _download(self, stage: StageSpec, name: str) -> Step:
        buffer, buffers = self._resolved(name), self._buffers | self._program.buffers
        if buffer not in buffers:
            raise ValueError(f"stage {stage.name!r} downloads {name} before any stage has written it. Move it later.")
        if self._spec.result == "spectrum":
            result = power_spectra(name, self._source, self._settings.fft_size)
            if buffer in self._signals and self._signals[buffer].info.dtype == "float64":
                result = replace(result, dtype="float64")
        elif buffer in self._signals:
            result = replace(self._signals[buffer].info, name=name)
        else:
            result = raw_bytes(name, buffers[buffer] // self._settings.batch)
        self._results.append(replace(result, is_extra=stage.extra))
        return Step(stage.name, "download", buffer, (), buffers[buffer])

    def _find(self, name: str, with_residual: bool) -> Signal | None:
        """A table or an array, as an operand."""
        program = self._program
        if name not in self._tables:
            name = self._resolved(name)
            return self._samples(name).values() if name in self._uploaded else self._signals.get(name)
        table = program.array(self._tables[name].array, shared=True)
        if not with_residual:
            return table
        residuals = program.constant(table.float_type, table.info.size, "residuals", name)
        return replace(table, residual=program.array(replace(residuals, axes=table.info.axes), shared=True))

    def _samples(self, name: str) -> Samples:
        signal = self._signals[name]
        return Samples(self._program, signal.info, signal.centre_frequency)

    def _ready(self, stage: StageSpec, is_fused: bool) -> None:
        name, output = self._resolved(str(stage.input)), str(stage.output)
        if (kind := str(stage.ready)) not in stages.READY:
            raise ValueError(f"names an unknown ready stage {kind[:60]!r}. {suggest(kind, stages.READY)}")
        if name not in self._signals:
            raise ValueError(f"has no typed array {name!r} as its input. {suggest(name, self._signals)}")
        if name == output:
            raise ValueError("uses the same array as input and output. Give the output another name.")
        signal = self._signals[name]
        samples = None
        if name in self._uploaded or (kind == "convert" and Samples.could_be(signal)):
            samples = self._samples(name)
            signal = samples.values()
        known = [*self._tables, *self._signals]
        options = Options(
            stage.options, lambda formula: self._scope.evaluate(formula, set(known) - self._scope.names.keys()),
            self._find, self._tables, self._source, samples,
        )  # fmt: skip
        signal = stages.apply(kind, self._program, signal, options)
        options.check_none_left()
        if signal.scaling and not is_fused:
            is_wide = not signal.is_complex and self._declared.get(output, ArrayInfo("", "float64")).dtype == "float64"
            signal = (widened if is_wide else unscaled)(self._program, signal)
        info = self._declared.get(output) or replace(signal.info, name=output)
        if (info.size, info.dtype.startswith("complex")) != (signal.info.size, signal.is_complex):
            raise ValueError(
                f"gives {shape_text(signal.info.shape)} of {signal.info.dtype}, and {output} is declared as "
                f"{shape_text(info.shape)} of {info.dtype}. Make them agree."
            )
        self._signals[output] = signal if is_fused else self._program.store(planar(self._program, signal), info)

    def _kernel(self, stage: StageSpec) -> Step:
        place, scope = f"stage {stage.name!r}", self._scope
        whole = tuple(scope.whole(formula, f"global_size of {place}") for formula in listed(stage.global_size))
        group = tuple(scope.whole(formula, f"local_size of {place}") for formula in listed(stage.local_size))
        if not 1 <= len(whole) <= 3 or len(group) not in (0, len(whole)):
            raise ValueError(
                f"{place} needs a global_size of 1 to 3 dimensions, and a local_size, if any, with as many."
            )
        if any(items % size for items, size in zip(whole, group, strict=False)):
            raise ValueError(f"{place} has global_size {whole}. Make it a multiple of local_size {group}.")
        if (stage.lasts is not None) != (SPIN in stage.args):
            raise ValueError(f'{place} needs both lasts and "{SPIN}" among its args, or neither.')
        memory = {name: name for name in (*self._buffers, *self._signals, *self._tables, *self._state)}
        memory |= self._aliases | self._progress
        misused = [name for name in memory if name not in scope.names]  # a stage may be named after its parameter
        alone = {name: memory[name] for name in misused} | {SPIN: SPIN}
        args = tuple(
            alone[arg] if isinstance(arg, str) and arg in alone else scope.number(arg, f"args of {place}", misused)
            for arg in stage.args
        )
        lasts_s = None if stage.lasts is None else scope.number(stage.lasts, place)
        if lasts_s is not None and not 0 <= lasts_s <= 10:
            raise ValueError(f"{place} lasts {lasts_s:g} s. Keep that from 0 to 10 s.")
        step = Step(stage.name, "kernel", str(stage.kernel), (), 0, args, whole, group, lasts_s)
        self._check_shared(step, place)
        return step

    def _check_shared(self, step: Step, place: str) -> None:
        has_state = any(arg in self._state for arg in step.args)
        if has_state and RECORDS not in step.args and self._settings.batch > 1:
            raise ValueError(
                f'{place} uses state, so its kernel must know the number of records in a batch. Add "records" to its '
                "args and process the records in order, or set batch to 1."
            )
        if RECORDS_BEFORE in step.args and not has_state:
            raise ValueError(f'{place} uses "records_before", which needs a state array. Use "first_record".')
        for name, access in accesses(step, self._workload.code):
            if name in self._tables and access.is_declared and access.may_write:
                raise ValueError(f"{place} could write into the table {name}. Declare that argument as const.")

    def _check_result(self, plan: Plan) -> None:
        settings, form = self._settings, self._source.format
        downloads = plan.downloads
        for step in downloads:
            if step.nbytes % settings.batch:
                raise ValueError(f"{step.target} does not hold one result per record. Multiply its size by batch.")
        bins = settings.fft_size if form.components == 2 else settings.fft_size // 2 + 1
        if plan.own_results != plan.results[: len(plan.own_results)]:
            raise ValueError("a download with extra = true comes before one without. Move it to the end.")
        own = [step.nbytes for step in downloads[: len(plan.own_results)]]
        if plan.gives_spectra and (len(own) != 1 or own[0] != settings.batch * plan.results[0].nbytes):
            raise ValueError(f'result = "spectrum" needs one download of {bins} floats for each record and channel.')
